"""A right is a glob, `TOOL` or `TOOL:OBJECT`. Whatever no right names is denied."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from urllib.parse import unquote

_ADMIN = "admin."
_URI = re.compile(r"(?P<origin>[A-Za-z][A-Za-z0-9+.-]*:(?://[^/?#\\]*)?)(?P<path>[^?#]*)(?P<rest>.*)", re.DOTALL)
_UNRESERVED_ESCAPE = re.compile(r"%(2[DdEe]|3[0-9]|[46][1-9A-Fa-f]|[57][0-9Aa]|5[Ff]|7[Ee])")


class Rights:
    """A set of patterns, and which tools and objects they allow."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        self._objects_by_tool: dict[str, tuple[str, ...]] = {}

    def names(self, tool: str) -> bool:
        """Whether the tool is allowed for at least some object."""
        return bool(self._objects(tool))

    def allows(self, tool: str, thing: str | None = None) -> bool:
        """With no object given, only a right that names none will do."""
        objects = self._objects(tool)
        if "" in objects:
            return True
        return thing is not None and any(in_each_reading(_matches, glob, thing) for glob in objects)

    def includes(self, pattern: str) -> bool:
        """Whether one of these rights allows all that `pattern` does. In doubt, it does not."""
        tool, _, thing = pattern.partition(":")
        held = (own.partition(":") for own in self.patterns if own.startswith(_ADMIN) == tool.startswith(_ADMIN))
        return any(
            _contains(glob, tool) and (not scope or (thing and in_each_reading(_contains, scope, thing)))
            for glob, _, scope in held
        )

    def reaches(self, provider: str) -> bool:
        """Whether any tool of this provider could be allowed, whatever its tools turn out to be."""
        prefix = f"{provider}."
        tools = (pattern.partition(":")[0] for pattern in self.patterns)
        stems = (re.split(r"[*?\[]", tool)[0] for tool in tools if tool.startswith(_ADMIN) == (prefix == _ADMIN))
        return any(stem.startswith(prefix) or prefix.startswith(stem) for stem in stems)

    def _objects(self, tool: str) -> tuple[str, ...]:
        objects = self._objects_by_tool.get(tool)
        if objects is None:
            admin = tool.startswith(_ADMIN)
            parts = (pattern.partition(":") for pattern in self.patterns if pattern.startswith(_ADMIN) == admin)
            objects = tuple(thing for glob, _, thing in parts if _matcher(glob)(tool))
            if len(self._objects_by_tool) < 64:
                self._objects_by_tool[tool] = objects
        return objects


@lru_cache(maxsize=4096)
def _matcher(glob: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(glob)).match


def _matches(glob: str, text: str) -> bool:
    return bool(_matcher(glob)(text))


def _contains(outer: str, inner: str) -> bool:
    """Whether the glob `outer` matches whatever the glob `inner` does."""
    if outer == inner:
        return True
    if not re.search(r"[*?[]", inner):
        return _matches(outer, inner)
    # Read as text, a wildcard of `inner` can be matched only by a star, provided that `outer` has no other kind.
    head, bracket, _ = inner.partition("[")
    return not re.search(r"[?[]", outer) and _matches(outer, head + "*" * len(bracket))


def in_each_reading(holds: Callable[[str, str], bool], glob: str, thing: str) -> bool:
    # We cannot know how a server reads a URI, so it must fall under the right in each of the usual readings.
    readings = (_by_the_standard, _as_a_file_path, lambda text: _as_a_file_path(text, with_query=False))
    return all(holds(reading(glob), reading(thing)) for reading in readings)


def _by_the_standard(text: str) -> str:
    """RFC 3986's normal form. What is not a URI stays as it is."""
    uri = _URI.fullmatch(text)
    if not uri:
        return text
    segments: list[str] = []
    for segment in _UNRESERVED_ESCAPE.sub(lambda escape: unquote(escape[0]), uri["path"]).split("/"):
        if segment == ".." and len(segments) > 1:
            segments.pop()
        elif segment not in (".", ".."):
            segments.append(segment)
    return uri["origin"].lower() + "/".join(segments) + uri["rest"]


def _as_a_file_path(text: str, *, with_query: bool = True) -> str:
    """What a careless server makes of a URI: all decoded, with backslashes and doubled slashes as separators."""
    uri = _URI.fullmatch(text)
    if not uri:
        return text
    path = re.sub(r"[\t\r\n]", "", unquote(unquote(uri["path"] + uri["rest"] * with_query))).replace("\\", "/")
    return uri["origin"].lower() + (posixpath.normpath(path) + "/" * path.endswith("/") if path else "")
