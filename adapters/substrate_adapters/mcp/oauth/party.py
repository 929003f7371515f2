"""All that the parts of this package share about one server."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from substrate.adapter import Reason, SubstrateError
from substrate.base.network.url import Origin, Url
from substrate.base.tasks import Tasks
from substrate.store.outgoing.exchange import Fetched
from substrate.store.outgoing.guard import Guard
from substrate.store.vault import Label, Vault
from substrate_adapters.mcp.oauth.settings import OAuth
from substrate_adapters.mcp.servers.server import Endpoint

EVERYONE = ""
"""The holder of a login that all agents share."""


@dataclass(frozen=True, slots=True)
class Party:
    name: str
    endpoint: Endpoint
    guard: Guard
    vault: Vault
    errands: Tasks
    """For work that must finish even if its caller leaves, or the server is reloaded."""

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


def failed(message: str) -> SubstrateError:
    return SubstrateError(Reason.LOGIN_FAILED, message)
