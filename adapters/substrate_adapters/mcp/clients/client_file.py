"""A client's whole file as a list of servers, with those that its user has switched off elsewhere."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from substrate.adapter import JsonObject, SubstrateError
from substrate.base.names import suggestion
from substrate.base.textfile import read_text
from substrate.config.model import Include
from substrate.config.source import KeyPath, Source
from substrate.config.variables import escape
from substrate_adapters.mcp.clients import dialects, places
from substrate_adapters.mcp.clients.dialects import (
    CLAUDE_CODE,
    CODEX,
    COPILOT,
    CURSOR,
    GEMINI,
    OTHER,
    QWEN,
    ZED,
    Dialect,
)
from substrate_adapters.mcp.clients.files import Document
from substrate_adapters.mcp.clients.files.jsonc import JsonDocument
from substrate_adapters.mcp.clients.files.toml import TomlDocument
from substrate_adapters.mcp.clients.places import claude_folder
from substrate_adapters.mcp.clients.references import Context
from substrate_adapters.mcp.clients.translation import translate

_TOML_TABLE = re.compile(r"^[ \t]*\[mcp_servers[.\]]", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ClientServer:
    """One server of a client's file, and what it would be in ours."""

    name: str
    where: KeyPath
    entry: JsonObject
    """As our config would spell it. It is valid, unless there is a fault."""
    notes: tuple[tuple[KeyPath, str], ...]
    fault: str | None
    """With file, line and key, why it must not start."""
    context: Context

    @property
    def disabled(self) -> bool:
        return bool(self.entry.get("disabled"))


@dataclass(frozen=True, slots=True)
class ClientFile:
    """A client's file that has been read."""

    dialect: Dialect
    document: Document
    source: Source
    servers: tuple[ClientServer, ...]

    def emptiness(self) -> str:
        """What to say if it has no servers."""
        root = ".".join(map(str, self.dialect.roots[0]))
        near = suggestion(root, self.document.data.keys() - {root}).replace("Did you mean", "Is that meant by")
        return f"{self.source.path} has no servers under `{root}`, where {self.dialect.title} keeps them.{near}"


def parse(text: str, path: Path, client: str | None = None) -> Document:
    toml = path.suffix.lower() == ".toml" or (client and dialects.named(client) is CODEX) or _TOML_TABLE.search(text)
    return TomlDocument(text, path) if toml else JsonDocument(text, path)


def read_client_file(include: Include, text: str, *, importing: bool = False) -> ClientFile:
    """For an import, entries leave to the client's session what the client would decide when it launches a server."""
    document = parse(text, include.path, include.client)
    dialect = _dialect_of(document, include.client)
    context = Context(
        dialect,
        include.path.parent,
        include.workspace or places.project_of(include.path),
        importing=importing,
        follows_session=importing and not include.workspace,
    )
    source = Source(include.path)
    found = list(_servers(document, source, context))
    counts = Counter(where[-1] for where, _ in found)
    servers = []
    for where, scope in found:
        # Claude Code's projects may each have a server of the same name.
        shared = counts[where[-1]] > 1 and where[0] == "projects"
        name = f"{where[-1]}-{Path(str(where[1])).name}" if shared else str(where[-1])
        servers.append(_server(name, where, document, source, scope))
    return ClientFile(dialect, document, source, tuple(servers))


def _dialect_of(document: Document, client: str | None) -> Dialect:
    if not client:
        return places.detect(document) or OTHER
    dialect = dialects.named(client)
    shape = places.by_root(document.data) if dialect is OTHER else None
    return places.anonymous(shape) if shape else dialect


def _servers(document: Document, source: Source, context: Context) -> Iterator[tuple[KeyPath, Context]]:
    for root, scope in _scopes(document, context):
        servers = document.at(root)
        if servers is None or servers == []:
            continue
        lines = document.lines(root) or [1]
        source.lines[root] = lines[-1]
        if not isinstance(servers, dict):
            raise source.error(root, "this must be a mapping of names to servers.")
        if len(lines) > 1:
            raise source.error(root, f"this key is already on line {lines[-2]}. Join the two.")
        is_off = switched_off(document, context.dialect, root, scope.workspace)
        for name, server in servers.items():
            # opencode has had its servers both in `mcp` and, beside settings for them all, one level down.
            if root != ("mcp",) or name not in ("servers", "timeout") or _has_a_type(server):
                yield (*root, name), replace(scope, disabled=is_off(name))


def _has_a_type(server: Any) -> bool:
    return isinstance(server, dict) and isinstance(server.get("type"), str)


def _scopes(document: Document, context: Context) -> Iterator[tuple[KeyPath, Context]]:
    context = replace(context, defaults={} if context.importing else _defaults(document, context))
    for root in context.dialect.roots:
        inputs = as_list(document.at((*root[:-1], "inputs")))
        if not (context.dialect.listed and _has_a_type(document.at(root))):
            yield root, replace(context, inputs={str(one.get("id")): one for one in inputs if isinstance(one, dict)})
    if context.dialect is CLAUDE_CODE and isinstance(projects := document.at(("projects",)), dict):
        for project in projects:
            yield ("projects", project, "mcpServers"), replace(context, workspace=context.folder / project)


def _defaults(document: Document, context: Context) -> JsonObject:
    seconds = document.at(("context_server_timeout",))
    if context.dialect is ZED and isinstance(seconds, int) and seconds > 0:
        return {"call_timeout": f"{seconds}s"}
    if context.dialect in (GEMINI, QWEN):
        folders = (context.folder, context.workspace or Path.home(), Path.home() / f".{context.dialect.name}")
        files = [escape(str(folder / ".env")) for folder in folders if (folder / ".env").is_file()]
        return {"call_timeout": "10m"} | ({"variables_file": files[0]} if files else {})
    return {}


def _server(name: str, where: KeyPath, document: Document, source: Source, context: Context) -> ClientServer:
    written = document.at(where)
    translation = translate(written, context)
    notes: list[tuple[KeyPath, str]] = [((*where, key), note) for key, note in translation.notes]
    for place in (where, *((*where, key) for key in (written if isinstance(written, dict) else ()))):
        if lines := document.lines(place):
            source.lines[place] = lines[-1]
            notes += [(place, f"this replaces the same key on line {line}.") for line in lines[:-1]]
    fault = None
    if translation.fault:
        key, cause = translation.fault
        fault = source.describe((*where, key) if key else where, cause)
    return ClientServer(name, where, translation.entry, tuple(notes), fault, context)


def switched_off(document: Document, dialect: Dialect, root: KeyPath, project: Path | None) -> Callable[[str], bool]:
    """A test for the names of the servers under `root`."""
    if dialect in (GEMINI, QWEN):
        return _by_geminis_lists(document, dialect)
    names: list[Any] = []
    if dialect is CLAUDE_CODE:
        names = [*as_list(document.at((*root[:-1], "disabledMcpServers"))), *_declined(document.path.absolute())]
    elif dialect is COPILOT:
        folder = document.path.parent if project is None else Path.home() / ".copilot"
        names = as_list(_settings_in(folder / "settings.json").get("disabledMcpServers"))
    elif dialect is CURSOR and project:
        names = _disabled_in_cursor(project)
    return lambda name: name in names


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if isinstance(value, str) else []


def _by_geminis_lists(document: Document, dialect: Dialect) -> Callable[[str], bool]:
    allowed = [as_list(document.at(where)) for where in (("mcp", "allowed"), ("allowMCPServers",))]
    excluded = [*as_list(document.at(("mcp", "excluded"))), *as_list(document.at(("excludeMCPServers",)))]
    if dialect is GEMINI:
        states = _settings_in(Path.home() / ".gemini" / "mcp-server-enablement.json")
        excluded += [
            name for name, state in states.items() if isinstance(state, dict) and state.get("enabled") is False
        ]

    def is_among(name: str, listed: list[Any]) -> bool:
        if dialect is QWEN:
            return any(fnmatchcase(name, str(pattern).replace("[", "[[]")) for pattern in listed)
        return name.strip().lower() in [str(one).strip().lower() for one in listed]

    return lambda name: is_among(name, excluded) or any(listed and not is_among(name, listed) for listed in allowed)


def _declined(path: Path) -> Iterator[Any]:
    """The servers of a project's file that the user has told Claude Code not to run. It keeps that in other files."""
    if path.name != ".mcp.json":
        return
    project = path.parent
    files = [project / ".claude" / name for name in ("settings.local.json", "settings.json")]
    settings: list[Any] = [_settings_in(file) for file in (*files, claude_folder() / "settings.json")]
    for folder in (Path.home(), claude_folder()):
        if isinstance(projects := _settings_in(folder / ".claude.json").get("projects"), dict):
            settings += [projects.get(str(spelled)) for spelled in (project, project.resolve())]
    for one in (one for one in settings if isinstance(one, dict)):
        yield from (*as_list(one.get("disabledMcpjsonServers")), *as_list(one.get("disabledMcpServers")))


def _disabled_in_cursor(project: Path) -> list[Any]:
    """By its command line. The editor's toggles are in a database."""
    folder = "-".join(re.findall(r"[A-Za-z0-9]+", str(project.resolve())))
    try:
        return as_list(json.loads(read_text(Path.home() / ".cursor" / "projects" / folder / "mcp-disabled.json")))
    except (SubstrateError, ValueError):
        return []


def _settings_in(path: Path) -> JsonObject:
    """A file that is missing or broken sets nothing."""
    try:
        return JsonDocument(read_text(path), path).data
    except SubstrateError:
        return {}
