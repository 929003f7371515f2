"""Puts the mediator together, and speaks coordinate-mediation 2.0 and 3.0."""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import BaseModel, Field

from substrate.adapter import Host, JsonObject
from substrate_adapters.didcomm.addresses import BROKER, Addresses
from substrate_adapters.didcomm.dids import digest_of
from substrate_adapters.didcomm.dispatch import Dispatcher
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.inbound import Inbound, Protocol, Received
from substrate_adapters.didcomm.mail.mailboxes import OutgoingMail
from substrate_adapters.didcomm.mediator.clients import Client, PeerClient, StrangerClient
from substrate_adapters.didcomm.mediator.forwards import Forwards
from substrate_adapters.didcomm.mediator.pickup import Pickup
from substrate_adapters.didcomm.mediator.recipients import MOST_RECIPIENTS, MOST_UPDATES, Recipients, Update
from substrate_adapters.didcomm.mediator.strangers import StrangerMail, Strangers
from substrate_adapters.didcomm.peers import Peers
from substrate_adapters.didcomm.transport import Transport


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


class Coordination:
    def __init__(self, version: Version, addresses: Addresses, client_of: Callable[[Received], Client]) -> None:
        self._version = version
        self._addresses = addresses
        self._client_of = client_of
        update, query = f"{version.noun}-update", f"{version.noun}-query"
        handlers = {"mediate-request": self._request, update: self._update, query: self._query}
        self.protocol = Protocol(version.uri, ("mediator",), handlers, for_strangers=handlers, harmless={query})

    async def _request(self, received: Received) -> Message:
        if not await self._client_of(received).ask_for_mediation():
            return self._reply(received, "mediate-deny", {})
        did = await self._addresses.of(BROKER, websocket=True)
        if did != received.address.did:
            did = await self._addresses.of(BROKER)
        return self._reply(received, "mediate-grant", {"routing_did": [did] if self._version.grants_list else did})

    async def _update(self, received: Received) -> Message:
        outcomes = await self._client_of(received).update(received.body(_Updates).updates)
        return self._reply(received, f"{self._version.noun}-update-response", outcomes.model_dump())

    async def _query(self, received: Received) -> Message:
        asked = received.body(_Query).paginate
        limit, offset = (asked.limit, asked.offset) if asked else (MOST_RECIPIENTS, 0)
        page = await self._client_of(received).page(min(limit, MOST_RECIPIENTS), min(offset, MOST_RECIPIENTS))
        body: JsonObject = {self._version.listed_as: [{"recipient_did": did} for did in page.dids]}
        if asked:
            body["pagination"] = {"count": len(page.dids), "offset": offset, "remaining": page.remaining}
        return self._reply(received, self._version.noun, body)

    def _reply(self, received: Received, name: str, body: JsonObject) -> Message:
        return received.reply(f"{self._version.uri}/{name}", body)


class Mediator:
    def __init__(
        self,
        host: Host,
        addresses: Addresses,
        peers: Peers,
        transport: Transport,
        outgoing: OutgoingMail,
        dispatcher: Dispatcher,
    ) -> None:
        self._host = host
        self._addresses = addresses
        self._outgoing = outgoing
        self.recipients = Recipients(host, addresses, peers)
        self.strangers = Strangers(host, self.recipients, dispatcher.seen)
        self.protocols = [
            Forwards(host, addresses, self.recipients, self.strangers, dispatcher.receive_one_way).protocol,
            *(Coordination(version, addresses, self._client_of).protocol for version in VERSIONS),
            Pickup(transport, self._client_of).protocol,
        ]

    def _client_of(self, received: Received) -> Client:
        if isinstance(received, Inbound):
            earlier = StrangerMail(self._host.store, digest_of(received.sender))
            return PeerClient(self._host, self._outgoing, received, earlier)
        return StrangerClient(self._host, self._addresses, self.recipients, self.strangers, received)
