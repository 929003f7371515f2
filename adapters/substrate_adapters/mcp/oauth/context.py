"""All that the parts of this package share about one server."""

import json
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from anyio import TaskHandle, to_thread

from substrate.adapter import Reason, SubstrateError
from substrate.base.network.url import Origin, Url
from substrate.store.outgoing.exchange import Fetched
from substrate.store.outgoing.guard import Guard
from substrate.store.vault import Label, Vault
from substrate_adapters.mcp.oauth.settings import OAuth
from substrate_adapters.mcp.servers.server import Endpoint

EVERYONE = ""
"""The holder of a login that all agents share."""


@dataclass(frozen=True, slots=True)
class OAuthContext:
    """One wrapped server, with the guard for requests about it, and the vault for its tokens."""

    name: str
    endpoint: Endpoint
    guard: Guard
    vault: Vault
    detach: Callable[[Coroutine[Any, Any, Any]], TaskHandle[Any]]
    """Starts work that must finish even if its caller leaves, or the server is reloaded."""

    @property
    def settings(self) -> OAuth:
        return self.endpoint.oauth or OAuth()

    @property
    def url(self) -> Url:
        """Without its query, which may hold a key."""
        try:
            return Url.parse(urlsplit(self.endpoint.url)._replace(query="").geturl())
        except ValueError as fault:
            raise failed(f"The `url` of {self.name} will not do for OAuth, as {fault}.") from None

    @property
    def trusted(self) -> list[Origin]:
        """The origins that the config itself gives."""
        issuer = self.settings.issuer
        return [self.url.origin, Url.parse(issuer).origin] if issuer else [self.url.origin]

    def label(self, kind: str, holder: str) -> Label:
        """What is kept under it is forgotten when the entry is pointed at another server, client or issuer."""
        bound_to = json.dumps([self.endpoint.url, self.settings.client_id, self.settings.issuer])
        return Label(f"mcp.{kind}", self.name, holder, bound_to)

    async def get(self, url: str) -> Fetched:
        return await self.guard.fetch(url, headers={"accept": "application/json"}, trusted=self.trusted)

    async def post(self, url: str, content_type: str, body: bytes, headers: Mapping[str, str]) -> Fetched:
        headers = {"accept": "application/json", "content-type": content_type, **headers}
        return await self.guard.fetch(url, method="POST", headers=headers, body=body, trusted=self.trusted)


async def load_sdk() -> None:
    """Importing any of the MCP SDK takes half a second, which must neither slow the start nor block the loop."""
    await to_thread.run_sync(import_module, "mcp.client.auth")


def failed(message: str) -> SubstrateError:
    return SubstrateError(Reason.LOGIN_FAILED, message)
