"""coordinate-mediation 2.0 and 3.0. They differ in a few names, and in that 3.0 grants a list of routing DIDs."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from substrate.adapter import JsonObject
from substrate_adapters.didcomm.addresses import BROKER
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.inbound import Protocol, Received
from substrate_adapters.didcomm.mediator.clients import client_of
from substrate_adapters.didcomm.mediator.recipients import MOST_RECIPIENTS, MOST_UPDATES, Update
from substrate_adapters.didcomm.transport import Component, Transport


@dataclass(frozen=True, slots=True)
class Version:
    uri: str
    noun: str
    """What the names of its messages call the registered DIDs."""
    listed_as: str
    grants_list: bool


VERSIONS = (
    Version("https://didcomm.org/coordinate-mediation/2.0", "keylist", "keys", grants_list=False),
    Version("https://didcomm.org/coordinate-mediation/3.0", "recipient", "dids", grants_list=True),
)


class _Updates(BaseModel):
    updates: list[Update] = Field(max_length=MOST_UPDATES)


class _Paginate(BaseModel):
    limit: int = Field(ge=0)
    offset: int = Field(ge=0)


class _Query(BaseModel):
    paginate: _Paginate | None = None


class Coordination(Component):
    """The handlers of one version."""

    def __init__(self, transport: Transport, version: Version) -> None:
        super().__init__(transport)
        self._version = version
        update, query = f"{version.noun}-update", f"{version.noun}-query"
        handlers = {"mediate-request": self._request, update: self._update, query: self._query}
        self.protocol = Protocol(version.uri, ("mediator",), handlers, for_strangers=handlers, harmless={query})

    async def _request(self, received: Received) -> Message:
        if not await client_of(self._transport, received).ask_for_mediation():
            return self._reply(received, "mediate-deny", {})
        did = await self._addresses.of(BROKER, websocket=True)
        if did != received.address.did:
            did = await self._addresses.of(BROKER)
        return self._reply(received, "mediate-grant", {"routing_did": [did] if self._version.grants_list else did})

    async def _update(self, received: Received) -> Message:
        outcomes = await client_of(self._transport, received).update(received.body(_Updates).updates)
        return self._reply(received, f"{self._version.noun}-update-response", outcomes.model_dump())

    async def _query(self, received: Received) -> Message:
        asked = received.body(_Query).paginate
        limit, offset = (asked.limit, asked.offset) if asked else (MOST_RECIPIENTS, 0)
        page = await client_of(self._transport, received).page(
            min(limit, MOST_RECIPIENTS), min(offset, MOST_RECIPIENTS)
        )
        body: JsonObject = {self._version.listed_as: [{"recipient_did": did} for did in page.dids]}
        if asked:
            body["pagination"] = {"count": len(page.dids), "offset": offset, "remaining": page.remaining}
        return self._reply(received, self._version.noun, body)

    def _reply(self, received: Received, name: str, body: JsonObject) -> Message:
        return received.reply(f"{self._version.uri}/{name}", body)
