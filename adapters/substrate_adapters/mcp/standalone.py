"""An MCP server outside the broker, for `substrate provide -- COMMAND`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from substrate.adapter import Home, Invocation, JsonObject, Notice, Provider, Reason, SubstrateError, Tool
from substrate_adapters.mcp.servers.entry import Entry
from substrate_adapters.mcp.servers.private import Private
from substrate_adapters.mcp.servers.server import Server, Unusable, resolve
from substrate_adapters.mcp.supervision.limit import ProcessLimit
from substrate_adapters.mcp.supervision.outcomes import SEE_STATUS
from substrate_adapters.mcp.supervision.provider import McpProvider
from substrate_adapters.mcp.upstream.connector import Connector
from substrate_adapters.mcp.upstream.process import Reaper

_LARGEST_MESSAGE = 64 * 2**20
_MOST_CHILDREN = 64


def from_command(
    words: Sequence[str],
    env: Mapping[str, str],
    name: str,
    notify: Callable[[Notice], None],
    *,
    home: Home,
    key: Path | None,
    shared: bool,
) -> Provider:
    """`home` and `key` are the providing agent's, and the server is kept from them."""
    if not words[0]:
        raise SubstrateError(Reason.BAD_USAGE, "The command is empty. Name the server's program after --.")
    entry = Entry(command=words[0], args=tuple(words[1:]), env=dict(env), isolation="shared" if shared else "per-agent")
    server = resolve(entry, Path.cwd(), os.environ, _private(home, key))
    if isinstance(server, Unusable):
        raise SubstrateError(Reason.BAD_USAGE, server.cause.replace("Start the broker", "Run this"))
    return _Standalone(name, replace(server, stays=True), notify)


def _private(home: Home, key: Path | None) -> Private | None:
    """The home of this machine has the agent's key, and perhaps a broker's too."""
    if not (home.path.is_dir() or key):
        return None
    last = home.announcement()
    return replace(Private.of(home, last.store if last else None), key=key)


class _Standalone(McpProvider):
    def __init__(self, name: str, server: Server, notify: Callable[[Notice], None]) -> None:
        self._reaper = Reaper()
        self._see_log = f"The log of {name} says why."
        connector = Connector(server, self._reaper, lambda: _LARGEST_MESSAGE)
        super().__init__(name, server, connector, ProcessLimit(lambda: _MOST_CHILDREN, setting=None), notify)

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            await self._reaper.close()

    def tools(self, agent: str) -> Mapping[str, Tool]:
        """The offer is made for no agent, and is one list for them all."""
        return super().tools(agent) if agent else self._tools.of_anyone()

    async def call(self, invocation: Invocation) -> JsonObject:
        try:
            return await super().call(invocation)
        except SubstrateError as error:
            error.message = error.message.replace(SEE_STATUS, self._see_log)  # the broker knows nothing of this child
            raise
