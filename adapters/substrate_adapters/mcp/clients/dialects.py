"""The clients whose files we read, and how to tell whose a file is."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from substrate.adapter import JsonObject, KeyPath, Reason, SubstrateError, suggestion


@dataclass(frozen=True, slots=True)
class Dialect:
    name: str
    title: str
    usual_file: str
    paths: str
    """A regular expression for the end of its files' paths."""
    roots: tuple[KeyPath, ...] = (("mcpServers",),)
    """Where its servers are."""
    variables: Literal["braces", "shell", "editor", "windsurf"] | None = None
    timeout_unit: float | None = None
    """The seconds in one unit of `timeout`, if it has that key."""
    url_key: str | None = "url"
    """What it calls the address of a streamable HTTP server, if its file can hold one."""
    typed: bool = False
    """Whether its entries state their `type`."""
    streamable_only: bool = False


CLAUDE_DESKTOP = Dialect(
    "claude-desktop", "Claude Desktop", "claude_desktop_config.json", r"claude_desktop_config\.json", url_key=None
)
CLAUDE_CODE = Dialect(
    "claude-code",
    "Claude Code",
    ".mcp.json or ~/.claude.json",
    r"\.mcp\.json|\.claude\.json",
    variables="braces",
    timeout_unit=0.001,
    typed=True,
)
CURSOR = Dialect("cursor", "Cursor", "~/.cursor/mcp.json", r"\.cursor/[^/]+\.json", variables="editor")
VSCODE = Dialect(
    "vscode",
    "VS Code",
    ".vscode/mcp.json",
    r"\.vscode/[^/]+\.json|(code[^/]*|vscodium)/user/.+\.json|[^/]+\.code-workspace",
    roots=(("servers",), ("mcp", "servers"), ("settings", "mcp", "servers")),
    variables="editor",
    typed=True,
)
WINDSURF = Dialect(
    "windsurf",
    "Windsurf",
    "~/.codeium/windsurf/mcp_config.json",
    r"mcp_config\.json",
    variables="windsurf",
    url_key="serverUrl",
)
GEMINI = Dialect(
    "gemini",
    "Gemini CLI",
    "~/.gemini/settings.json",
    r"(\.gemini|gemini-cli)/settings\.json",
    variables="shell",
    timeout_unit=0.001,
    url_key="httpUrl",
)
CODEX = Dialect("codex", "Codex", "~/.codex/config.toml", r"[^/]+\.toml", (("mcp_servers",),), streamable_only=True)
ZED = Dialect(
    "zed",
    "Zed",
    "~/.config/zed/settings.json",
    r"\.?zed/settings\.json",
    roots=(("context_servers",),),
    timeout_unit=1,
    streamable_only=True,
)
OTHER = Dialect("other", "an MCP client", "its config", r"(?!)", variables="braces")

DIALECTS = {
    dialect.name: dialect
    for dialect in (CLAUDE_DESKTOP, CLAUDE_CODE, CURSOR, VSCODE, WINDSURF, GEMINI, CODEX, ZED, OTHER)
}
_ALIASES = {"vs-code": "vscode", "gemini-cli": "gemini", "codex-cli": "codex"}

# For a file that is not in its usual place: the top-level keys, and the text among its servers, that give it away.
_SIGNS: tuple[tuple[Dialect, set[str], str], ...] = (
    (CLAUDE_CODE, {"projects", "numStartups"}, r"'headersHelper':"),
    (CLAUDE_DESKTOP, {"globalShortcut", "preferences"}, r"(?!)"),
    (GEMINI, {"mcp", "selectedAuthType", "general", "ui"}, r"'(httpUrl|includeTools|excludeTools|trust)':"),
    (WINDSURF, set(), r"'(serverUrl|disabledTools)':"),
    (CURSOR, set(), r"'envFile':|\$\{(userHome|workspaceFolder\w*)\}"),
)


def named(name: str) -> Dialect:
    spelled = re.sub(r"[ _]", "-", name.lower())
    if dialect := DIALECTS.get(_ALIASES.get(spelled, spelled)):
        return dialect
    hint = suggestion(spelled, DIALECTS) or f" Choose from {', '.join(DIALECTS)}."
    raise SubstrateError(Reason.BAD_USAGE, f"There is no client called {name}.{hint}")


def by_path(path: Path) -> Dialect | None:
    spelled = path.as_posix().lower()
    return next((dialect for dialect in DIALECTS.values() if re.search(rf"(^|/)({dialect.paths})$", spelled)), None)


def by_root(data: JsonObject) -> Dialect | None:
    """The client that keeps its servers where this file does, unless that is the `mcpServers` which most share."""
    if "mcpServers" in data:
        return None
    if "servers" in data or any(
        "servers" in _mapping(_mapping(top).get("mcp")) for top in (data, data.get("settings"))
    ):
        return VSCODE
    return ZED if "context_servers" in data else CODEX if "mcp_servers" in data else None


def by_signs(data: JsonObject) -> Dialect | None:
    servers = repr(data.get("mcpServers"))
    return next((dialect for dialect, keys, text in _SIGNS if keys & data.keys() or re.search(text, servers)), None)


def _mapping(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}
