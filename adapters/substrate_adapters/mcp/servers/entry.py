"""One server as the config spells it."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from substrate.adapter import Duration, Section, Text
from substrate_adapters.mcp.oauth.settings import OAuth

SECTION = "mcpServers"
HANDED = "SUBSTRATE_VALUE_"
"""A client's variable of this name and NAME is its value for `${NAME}` in an imported entry. No server gets it."""

Era: TypeAlias = Literal["auto", "legacy", "modern"]

_COMMAND_KEYS = ("args", "env", "cwd", "user", "launcher")


def _usual_spelling(kind: Any) -> Any:
    return "streamable-http" if kind in ("streamableHttp", "streamable_http") else kind


class Entry(Section):
    command: Text | None = None
    """The program of a server that speaks over its standard streams.

    A bare name is looked for on `PATH`, then beside the broker's Python. A relative path starts at the config's folder.
    """
    args: tuple[Text, ...] = ()
    """The command's arguments."""
    env: dict[Text, Text] = Field(default_factory=dict)
    """Added to the few variables that a child inherits."""
    env_file: Text | None = None
    """A file of NAME=value lines. A command gets them all, and `${NAME}` finds them."""
    variables_file: Text | None = None
    """A file of NAME=value lines that only `${NAME}` finds."""
    cwd: Text | None = None
    """Where the command runs. The default is the config's folder."""
    default_cwd: Text | None = None
    """In an imported entry, what stands for the session's folder when a caller brings none. `import` writes this."""
    url: Text | None = None
    """The address of a server that speaks HTTP. Redirects are followed only within its origin."""
    headers: dict[Text, Text] = Field(default_factory=dict)
    """Sent with each request. A value may use `${VARIABLES}`."""
    oauth: OAuth | None = None
    """How to get tokens for it. A server that lets clients register themselves needs only `substrate login`."""
    type: Annotated[Literal["stdio", "http", "streamable-http", "sse"], BeforeValidator(_usual_spelling)] | None = None
    """Without it, a url is tried as streamable HTTP and then as SSE."""
    disabled: bool = False
    """Keep the entry, and offer none of its tools."""
    isolation: Literal["per-agent", "per-session", "shared"] = "per-agent"
    """Whether each agent gets a process or session of its own, or each of a client's sessions, or all share one."""
    imported_for: tuple[Text, ...] = ()
    """The agents whose `substrate stdio` on this machine gives it their folder and variables. `import` writes this."""
    protocol: Era = "auto"
    """The era of MCP to speak: legacy is 2025-11-25 and earlier.

    `auto` is the caller's if the server speaks it, and otherwise the other. The era that is found is remembered for
    later processes.
    """
    idle: Duration = 900.0
    """How long a process or session that no client uses is kept, and a client with no stream counts as there."""
    start_timeout: Duration | None = None
    """How long the server gets to start and list its tools. The default is 60s, or 10m while it may be installing."""
    user: Text | None = None
    """The account that the command runs as. The broker must be root."""
    launcher: tuple[Text, ...] = ()
    """A program and its arguments to put in front of the command, such as a sandbox."""
    include_tools: tuple[Text, ...] | None = None
    """Offer only these of its tools."""
    exclude_tools: tuple[Text, ...] = ()
    """Offer none of these, even if `include_tools` has them."""
    call_timeout: Duration | None = None
    """For a call that states none.

    The default is `timeouts.call`, or for a per-session server `timeouts.longest_call`.
    """
    pin: bool = True
    """Withhold a tool whose definition changes, until an operator accepts the change."""
    forward_elicitation: bool = True
    """Let it put questions to the caller's user."""
    forward_sampling: bool = True
    """Let it ask for the use of the caller's model."""
    forward_roots: bool = False
    """Tell it the caller's roots.

    Some servers, such as `server-filesystem`, then drop the folders that they were configured with. An imported server
    gets its own client's roots without this.
    """

    # READMEs written for particular clients carry these, and their blocks must paste unchanged.
    description: Text | None = None
    """A note for people."""
    timeout: Any = None
    """Ignored, with a warning. Each call states its own."""
    autoApprove: Any = None
    """Ignored, with a warning. Rights decide what an agent may call."""
    alwaysAllow: Any = None
    """Ignored, with a warning. Rights decide what an agent may call."""

    @property
    def client_settings(self) -> list[str]:
        return [key for key in ("timeout", "autoApprove", "alwaysAllow") if getattr(self, key)]

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server needs either `command` or `url`" + (", not both" if self.url else ""))
        given, other = ("url", "command") if self.url else ("command", "url")
        if self.type and (self.type == "stdio") != (given == "command"):
            raise ValueError(f"`type: {self.type}` needs `{other}`, but this server has `{given}`; remove `type`")
        for key in _COMMAND_KEYS if self.url else ("headers", "oauth"):
            if getattr(self, key):
                raise ValueError(f"`{key}` applies to a server with `{other}`, but this one has `{given}`; remove it")
        return self
