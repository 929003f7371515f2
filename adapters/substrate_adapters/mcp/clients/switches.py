"""The servers that a user has switched off elsewhere than in their own entries."""

import json
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from substrate.adapter import JsonObject, SubstrateError
from substrate.base.textfile import read_text
from substrate.config.source import KeyPath
from substrate_adapters.mcp.clients.dialects import CLAUDE_CODE, COPILOT, CURSOR, GEMINI, QWEN, Dialect
from substrate_adapters.mcp.clients.files.document import Document
from substrate_adapters.mcp.clients.files.jsonc import JsonDocument
from substrate_adapters.mcp.clients.places import claude_folder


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
