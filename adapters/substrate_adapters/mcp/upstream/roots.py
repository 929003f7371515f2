"""For a server from which the broker's files are not hidden: which calls could reach them under a caller's root.

Only a call's words are there to go by, so this takes each string for a path, and doubts a call that names none.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from substrate.adapter import Invocation, JsonObject, NotDelivered, Reason, SubstrateError
from substrate.base.network.url import Origin
from substrate_adapters.mcp.servers.paths import Route, exists, routes, spelled_out
from substrate_adapters.mcp.servers.private import Private, Survey
from substrate_adapters.mcp.servers.server import Command, Server

# fmt: off
_FOLDER_WORDS = frozenset({"path", "paths", "dir", "dirs", "directory", "directories", "folder", "cwd", "root"})
_PATH_WORDS = _FOLDER_WORDS | {
    "file", "files", "filename", "filepath", "source", "src", "destination", "dest", "dst", "repo", "uri",
}
_SWEEPING_WORDS = frozenset({"search", "grep", "find", "glob", "tree", "file", "files", "workspace", "index"})
# fmt: on
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FROM_A_WILDCARD = re.compile(r"[^/]*[*?\[{].*", re.DOTALL)

UNDER_ROOTS = (
    "The broker's home cannot be hidden from it. Under a root that contains the home, calls are judged by the paths "
    "that they name. Open clients in narrower folders, or run it as another user or in a sandbox."
)


class CouldReachHome(NotDelivered):
    def __init__(self, root: str) -> None:
        message = (
            f"The root {root} contains the broker's home, which cannot be hidden from this server, and this call could "
            "reach it. Name a path that neither holds the home nor lies in it, or open the client in a narrower "
            "folder, such as one project's."
        )
        SubstrateError.__init__(self, Reason.NOT_ALLOWED, message, {"root": root})


class RootsGuard:
    def __init__(self, private: Private, user_folder: str, cwd: Path) -> None:
        self.definitions: Mapping[str, JsonObject] = {}
        """The server's tools."""
        self._private = private
        self._user_folder = user_folder
        self._cwd = cwd
        # Nothing tells when a server has dropped a root, so each counts for as long as the session does.
        self._folders: set[Path] = set()
        self._wide_root: str | None = None

    def note(self, answer: Any) -> None:
        """`answer` is a caller's to `roots/list`, and the server has not seen it yet."""
        survey = self._private.survey()
        roots = answer.get("roots") if isinstance(answer, dict) else None
        for _, uri in (pair for pair in _strings("", roots) if pair[0] != "name"):
            for way in routes(uri, self._user_folder, [self._cwd]):
                self._folders.add(way.end)
                if survey.opened_by(way):
                    self._wide_root = uri

    def check(self, call: Invocation) -> None:
        if self._wide_root is None:
            return
        survey, strings = self._private.survey(), set(_strings("", call.arguments))
        names_a_path = any(_words(name) & _PATH_WORDS for name, _ in strings)
        if (not names_a_path and _sweeps(call.tool, self.definitions.get(call.tool, {}))) or any(
            self._reaches(survey, name, text) for name, text in strings
        ):
            raise CouldReachHome(self._wide_root)

    def _reaches(self, survey: Survey, name: str, text: str) -> bool:
        is_path = bool(_words(name) & _PATH_WORDS)
        texts = {text, _FROM_A_WILDCARD.sub("", text)} if is_path else {text}
        is_path |= spelled_out(text, self._user_folder).startswith("/")
        return any(
            survey.holds(way) or (is_path and survey.opened_by(way))
            for one in texts
            for way in self._routes(survey, one, is_path)
        )

    def _routes(self, survey: Survey, text: str, is_path: bool) -> Iterator[Route]:
        """A server often runs in the home, and then not every word is meant as a file there."""
        for start in {*self._folders, self._cwd}:
            for way in routes(text, self._user_folder, [start]):
                in_doubt = start.resolve().is_relative_to(survey.home) and not spelled_out(text, "/").startswith("/")
                if not in_doubt or (exists(way.end) and (is_path or "/" in text)):
                    yield way


def guard_for(server: Server) -> RootsGuard | None:
    """A server on the web shares this machine's files only if it is on loopback."""
    target = server.target
    if server.private is None:
        return None
    if isinstance(target, Command):
        return RootsGuard(server.private, target.user_folder, target.cwd)
    host = urlsplit(target.url).hostname or ""
    on_loopback = Origin("http", host, 0).is_loopback
    return RootsGuard(server.private, str(Path.home()), Path.home()) if on_loopback else None


def _sweeps(tool: str, definition: JsonObject) -> bool:
    """Whether a tool that is given no path is likely to work on its roots as a whole."""
    schema = definition.get("inputSchema")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    takes_a_folder = isinstance(properties, dict) and any(_words(name) & _FOLDER_WORDS for name in properties)
    return takes_a_folder or bool(_words(tool) & _SWEEPING_WORDS)


def _strings(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each string of a JSON value, with the name of its member."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(name, item)
    elif isinstance(value, dict):
        for key, member in value.items():
            if "/" in key:
                yield name, key
            yield from _strings(key, member)


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}
