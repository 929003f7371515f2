"""Decides how each server gets its tokens, and holds what outlives any one of them."""

from collections.abc import Callable

from substrate.adapter import Host, Provider
from substrate.base.tasks import Tasks
from substrate_adapters.mcp.oauth.credentials import ClientCredentials
from substrate_adapters.mcp.oauth.party import Party
from substrate_adapters.mcp.oauth.provider import LoginProvider, Notify
from substrate_adapters.mcp.oauth.tools import LoginTools
from substrate_adapters.mcp.servers.server import Endpoint, Server

_WAIT_FOR_REFRESHES = 20


class OAuthClient:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._errands = Tasks()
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
        party = Party(name, server.target, host.guard.through(server.target.network), host.vault, self._errands)
        if party.settings.grant == "client_credentials":
            return build(ClientCredentials(party).equip(server), notify)
        return LoginProvider(party, server, build, notify, agent)

    async def close(self) -> None:
        """A refresh under way may have spent the only refresh token, so it gets to store the next."""
        await self._errands.wait(_WAIT_FOR_REFRESHES)
        await self._errands.close()
