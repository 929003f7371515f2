"""Decides how each server gets its tokens, and holds what outlives any one of them."""

from collections.abc import Callable, Coroutine
from typing import Any
from weakref import WeakSet

import anyio

from substrate.adapter import Host, Provider
from substrate_adapters.mcp.oauth.bearer import ClientCredentials
from substrate_adapters.mcp.oauth.context import OAuthContext
from substrate_adapters.mcp.oauth.provider import LoginProvider, Notify
from substrate_adapters.mcp.oauth.tools import LoginTools
from substrate_adapters.mcp.servers.server import Endpoint, Server

_WAIT_FOR_REFRESHES = 20


class OAuthClient:
    """Wraps each server's provider in what its tokens need. It owns the refreshes, which outlast a reload."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._detached: WeakSet[anyio.TaskHandle[Any]] = WeakSet()
        self.tools = LoginTools(host)

    def provider(self, name: str, server: Server, build: Callable[[Server, Notify], Provider]) -> Provider:
        """Any URL without credentials of its own can take a login, as entries written for MCP clients expect."""
        return self.provider_for(None, name, server, build, self._host.notify)

    def provider_for(
        self, agent: str | None, name: str, server: Server, build: Callable[[Server, Notify], Provider], notify: Notify
    ) -> Provider:
        """One that serves only this agent, if one is given."""
        host = self._host
        if not isinstance(server.target, Endpoint) or server.target.has_authorization:
            return build(server, notify)
        context = OAuthContext(name, server.target, host.guard.through(server.target.network), host.vault, self._detach)
        if context.settings.grant == "client_credentials":
            return build(ClientCredentials(context).with_tokens(server), notify)
        return LoginProvider(context, server, build, notify, agent)

    async def close(self) -> None:
        """A refresh under way may have spent the only refresh token, so it gets to store the next."""
        with anyio.move_on_after(_WAIT_FOR_REFRESHES):
            for task in list(self._detached):
                await task.wait()

    def _detach(self, work: Coroutine[Any, Any, Any]) -> anyio.TaskHandle[Any]:
        self._detached.add(task := self._host.tasks.create_task(work))
        return task
