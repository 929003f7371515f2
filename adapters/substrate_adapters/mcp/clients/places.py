"""Whose a file is, and for which project, from where it lies and what it holds."""

import os
import re
from dataclasses import replace
from pathlib import Path

from substrate.adapter import JsonObject
from substrate_adapters.mcp.clients import dialects
from substrate_adapters.mcp.clients.dialects import DIALECTS, OTHER, Dialect
from substrate_adapters.mcp.clients.files import Document
from substrate_adapters.mcp.clients.files.toml import TomlDocument

_USUAL_NAME = re.compile(r"(.*mcp.*|settings|config)\.(jsonc?|toml)", re.IGNORECASE)
_USER_FOLDERS = (".config", "Library")
_INNER_FOLDERS = ("settings", "mcp", "agents", "cli-agents")

# For a copy that lies anywhere: the top-level keys, and the text among its servers, that give its client away.
_SIGNS: tuple[tuple[Dialect, set[str], str], ...] = (
    (dialects.CLAUDE_CODE, {"numStartups"}, r"'headersHelper':"),
    (dialects.CLAUDE_DESKTOP, {"globalShortcut"}, r"(?!)"),
    (dialects.GEMINI, {"selectedAuthType"}, r"'(httpUrl|includeTools|excludeTools|trust)':"),
    (dialects.WINDSURF, set(), r"'serverUrl':|\$\{file:"),
    (dialects.CURSOR, set(), r"'envFile':|\$\{(userHome|workspaceFolder\w*)\}"),
)


def detect(document: Document) -> Dialect | None:
    """None if nothing but `mcpServers` marks it as a client's."""
    usual, data = by_path(document.path), document.data
    shape = dialects.CODEX if isinstance(document, TomlDocument) else by_root(data)
    if usual and (shape.roots == usual.roots if shape else "mcpServers" not in data or usual.roots == OTHER.roots):
        return usual
    if _is_a_programs(document.path):
        return anonymous(shape) if shape else None
    return shape or _by_signs(data)


def anonymous(dialect: Dialect) -> Dialect:
    """A client that we do not know, whose file is laid out like this one's."""
    return replace(dialect, name=OTHER.name, title=OTHER.title, usual_file=OTHER.usual_file)


def by_path(path: Path) -> Dialect | None:
    spelled = path.as_posix().lower()
    return next((dialect for dialect in DIALECTS.values() if re.search(rf"(^|/)({dialect.paths})$", spelled)), None)


def by_root(data: JsonObject) -> Dialect | None:
    """The client that keeps its servers where this file does, unless that is the `mcpServers` which most share."""
    if "mcpServers" in data:
        return None
    mcp = _mapping(data.get("mcp"))
    servers = [*mcp.values(), *_mapping(mcp.get("servers")).values()]
    if any(_mapping(server).get("type") in ("local", "remote") for server in servers):
        return dialects.OPENCODE
    if "servers" in data or "servers" in mcp or "servers" in _mapping(_mapping(data.get("settings")).get("mcp")):
        return dialects.VSCODE
    return dialects.ZED if "context_servers" in data else dialects.CODEX if "mcp_servers" in data else None


def project_of(path: Path) -> Path | None:
    """None for a file that applies to every project."""
    if path.name in (".mcp.json", ".claude.json"):
        return path.parent if path.name == ".mcp.json" else None
    if not (by_path(path) or _is_a_programs(path)):
        return None if _is_users(path, _USER_FOLDERS) else path.parent
    if folder := _settings_folder(path):
        return None if folder.parent == Path.home() else folder.parent
    return None if _is_users(path, (".", *_USER_FOLDERS)) else path.parent


def claude_folder() -> Path:
    """Where Claude Code keeps the user's settings."""
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute()


def _is_a_programs(path: Path) -> bool:
    """Whether it is named and placed as some program's settings are, rather than a copy that someone made."""
    placed = _settings_folder(path) or _is_users(path, (".", *_USER_FOLDERS))
    return bool(placed and _USUAL_NAME.fullmatch(path.name))


def _settings_folder(path: Path) -> Path | None:
    folder = path.parent.parent if path.parent.name in _INNER_FOLDERS else path.parent
    return folder if folder.name.startswith(".") else None


def _is_users(path: Path, beginnings: tuple[str, ...]) -> bool:
    inside = path.parent.relative_to(Path.home()).parts if path.parent.is_relative_to(Path.home()) else ()
    return bool(inside) and inside[0].startswith(beginnings)


def _by_signs(data: JsonObject) -> Dialect | None:
    if any("mcpServers" in _mapping(project) for project in _mapping(data.get("projects")).values()):
        return dialects.CLAUDE_CODE
    if _mapping(data.get("mcp")).keys() & {"allowed", "excluded"}:
        return dialects.GEMINI
    servers = repr(data.get("mcpServers"))
    return next((dialect for dialect, keys, text in _SIGNS if keys & data.keys() or re.search(text, servers)), None)


def _mapping(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}
