"""The clients whose files we read, and how each spells a server."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from substrate.adapter import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.config.source import KeyPath


@dataclass(frozen=True, slots=True)
class Dialect:
    """One client: where its files are, and what their keys and variables mean."""

    name: str
    title: str
    usual_file: str
    paths: str
    """A regular expression for the end of its files' paths."""
    roots: tuple[KeyPath, ...] = (("mcpServers",),)
    """Where its servers are."""
    variables: Literal["braces", "shell", "editor", "roo", "env", "windsurf", "opencode"] | None = None
    timeout_unit: float | None = None
    """The seconds in one unit of `timeout`, if it has that key."""
    url_key: str | None = "url"
    """What it calls the address of a streamable HTTP server, if its file can hold one."""
    command_type: str | None = None
    """The `type` of an entry with a command, if its entries must state one."""
    url_type: str | None = None
    env_key: str = "env"
    listed: bool = False
    """Whether `command` is a list that holds the arguments too."""
    reads_cwd: bool = True
    streamable_only: bool = False
    passes_few_variables: bool = False
    """Whether a command gets only the MCP SDK's half dozen, and any other has to be written `${env:NAME}`."""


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
    command_type="stdio",
    url_type="http",
    reads_cwd=False,
)
CURSOR = Dialect("cursor", "Cursor", "~/.cursor/mcp.json", r"\.cursor/[^/]+\.json", variables="editor")
VSCODE = Dialect(
    "vscode",
    "VS Code",
    ".vscode/mcp.json",
    r"\.vscode/[^/]+\.json|(code[^/]*|vscodium)/user/(profiles/[^/]+/)?[^/]+\.json|[^/]+\.code-workspace",
    roots=(("servers",), ("mcp", "servers"), ("settings", "mcp", "servers")),
    variables="editor",
    command_type="stdio",
    url_type="http",
)
WINDSURF = Dialect(
    "windsurf",
    "Windsurf",
    "~/.codeium/windsurf/mcp_config.json",
    r"\.?(codeium|windsurf[^/]*)/mcp_config\.json",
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
QWEN = replace(
    GEMINI, name="qwen", title="Qwen Code", usual_file="~/.qwen/settings.json", paths=r"\.qwen/settings\.json"
)
CODEX = Dialect(
    "codex", "Codex", "~/.codex/config.toml", r"\.?codex[^/]*/[^/]+\.toml", (("mcp_servers",),), streamable_only=True
)
ZED = Dialect(
    "zed",
    "Zed",
    "~/.config/zed/settings.json",
    r"\.?zed/settings\.json",
    roots=(("context_servers",),),
    timeout_unit=1,
    streamable_only=True,
)
ROO = Dialect(
    "roo",
    "Roo Code",
    ".roo/mcp.json",
    r"\.roo/mcp\.json|rooveterinaryinc\.[^/]+/settings/[^/]+\.json",
    variables="roo",
    timeout_unit=1,
    url_type="streamable-http",
    passes_few_variables=True,
)
KILOCODE = replace(
    ROO,
    name="kilocode",
    title="Kilo Code",
    usual_file=".kilocode/mcp.json",
    paths=r"\.kilocode/mcp\.json|(kilocode\.[^/]+|\.kilocode/.+)/settings/mcp_settings\.json",
)
CLINE = Dialect(
    "cline",
    "Cline",
    "cline_mcp_settings.json",
    r"cline_mcp_settings\.json",
    variables="env",
    timeout_unit=1,
    url_type="streamableHttp",
    passes_few_variables=True,
)
KIRO = Dialect(
    "kiro",
    "Kiro",
    "~/.kiro/settings/mcp.json",
    r"\.kiro/(settings/mcp|agents/[^/]+)\.json",
    variables="braces",
    timeout_unit=0.001,
)
AMAZON_Q = Dialect(
    "amazon-q",
    "Amazon Q",
    "~/.aws/amazonq/mcp.json",
    r"\.?amazonq/((cli-)?agents/)?[^/]+\.json",
    variables="env",
    timeout_unit=0.001,
    url_type="http",
    reads_cwd=False,
)
COPILOT = Dialect(
    "copilot",
    "Copilot CLI",
    "~/.copilot/mcp-config.json",
    r"\.copilot/mcp-config\.json|\.github/mcp\.json",
    variables="shell",
    timeout_unit=0.001,
    command_type="local",
    url_type="http",
)
OPENCODE = Dialect(
    "opencode",
    "opencode",
    "opencode.json",
    r"opencode\.jsonc?|opencode/config\.json",
    roots=(("mcp",), ("mcp", "servers")),
    variables="opencode",
    command_type="local",
    url_type="remote",
    env_key="environment",
    listed=True,
)
KILO = replace(OPENCODE, name="kilo", title="Kilo", usual_file="kilo.json", paths=r"kilo\.jsonc?|kilo/config\.json")
OTHER = Dialect("other", "an MCP client", "its config", r"(?!)", variables="braces")

DIALECTS = {
    dialect.name: dialect
    for dialect in (
        *(CLAUDE_DESKTOP, CLAUDE_CODE, CURSOR, VSCODE, WINDSURF, GEMINI, QWEN, CODEX, ZED),
        *(ROO, KILOCODE, CLINE, KIRO, AMAZON_Q, COPILOT, OPENCODE, KILO, OTHER),
    )
}
_ALIASES = {
    "vs-code": "vscode",
    "gemini-cli": "gemini",
    "codex-cli": "codex",
    "qwen-code": "qwen",
    "roo-code": "roo",
    "kilo-code": "kilocode",
    "amazonq": "amazon-q",
    "copilot-cli": "copilot",
}


def named(name: str) -> Dialect:
    spelled = re.sub(r"[ _]", "-", name.lower())
    if dialect := DIALECTS.get(_ALIASES.get(spelled, spelled)):
        return dialect
    hint = suggestion(spelled, DIALECTS) or f" Choose from {', '.join(DIALECTS)}."
    raise SubstrateError(Reason.BAD_USAGE, f"There is no client called {name}.{hint}")
