"""The mediator's two kinds of client, and the protocol by which they ask for mediation and register their DIDs."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls.following import Follow
from substrate.model.envelope import Draft
from substrate.store import Transaction
from substrate_adapters.didcomm.dids import DidError, Document, did_of, digest_of, is_did_url, same_did
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.inbound import Inbound, Protocol, Received
from substrate_adapters.didcomm.mail.mailboxes import OutgoingMail
from substrate_adapters.didcomm.mediator.recipients import (
    LIST,
    LOCK,
    MOST_RECIPIENTS,
    MOST_UPDATES,
    UPDATE,
    Outcomes,
    Page,
    Recipients,
    Result,
    Update,
    Updated,
    label_of,
)
from substrate_adapters.didcomm.mediator.strangers import LONGEST_WAIT, Listing, StrangerMail, Strangers, Waiting
from substrate_adapters.didcomm.parties import BROKER
from substrate_adapters.didcomm.problems import value_of
from substrate_adapters.didcomm.resolver import resolve_offline
from substrate_adapters.didcomm.settings import MEDIATE
from substrate_adapters.didcomm.transport import Component, Transport

_DENIALS = (Reason.NOT_ALLOWED, Reason.DENIED, Reason.APPROVAL_DENIED, Reason.APPROVAL_EXPIRED)

_OWN = "FROM didcomm_stranger_dids WHERE stranger = $1"
_CLAIM = "SELECT stranger, proved FROM didcomm_stranger_dids WHERE digest = $1"
_IS_CLIENT = "SELECT 1 FROM didcomm_strangers WHERE digest = $1"
_ADD = """
INSERT INTO didcomm_stranger_dids VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (digest) DO UPDATE SET did = $2, stranger = $3, proved = $4, added_ms = $5
"""


class PeerClient(Component):
    """An enrolled peer. All that it asks for is its own call of a tool, and so passes the gate."""

    def __init__(self, transport: Transport, inbound: Inbound) -> None:
        super().__init__(transport)
        self.name = inbound.caller.name
        self._caller = inbound.caller
        self._key = inbound.idempotency_key
        self._outgoing = OutgoingMail(transport)
        self._earlier = StrangerMail(self._store, digest_of(inbound.sender))
        """What was kept for its DID before it was enrolled, which it picks up first."""

    async def ask_for_mediation(self) -> bool:
        try:
            await self._call(MEDIATE, {})
        except SubstrateError as error:
            if error.reason not in _DENIALS:
                raise
            return False
        return True

    async def update(self, updates: list[Update]) -> Outcomes:
        return Outcomes.model_validate(await self._call(UPDATE, {"updates": [one.model_dump() for one in updates]}))

    async def page(self, limit: int, offset: int) -> Page:
        return Page.model_validate(await self._call(LIST, {"limit": limit, "offset": offset}))

    async def peek(self, most: int, *, did: str | None = None, ids: Sequence[str] | None = None) -> Waiting:
        """Up to `most` messages, of those for `did` or with these `ids`. They stay where they are."""
        earlier = await self._earlier.peek(most, did, ids)
        label = label_of(did, self._roster.named(self.name)) if did else None
        found = await self._outgoing.ask(self._caller, "peek", max=0 if earlier.count else most, label=label, ids=ids)
        sealed = {letter["id"]: await self._outgoing.seal(letter, self.name) for letter in found["messages"]}
        return Waiting(earlier.sealed | sealed, earlier.count + found["count"])

    async def remove(self, ids: Sequence[str]) -> None:
        await self._outgoing.ask(self._caller, "ack_peeked", ids=ids)
        if (await self._earlier.peek(0)).count:
            await self._earlier.remove(ids)

    async def watch(self, seen: Listing | None) -> Listing:
        """What is waiting: at once, or when it may differ from `seen`."""
        waiting = {"unlike": seen.version, "wait": LONGEST_WAIT} if seen else {}
        return Listing(**await self._outgoing.ask(self._caller, "peek_ids", **waiting))

    def while_welcome(self) -> AbstractAsyncContextManager[None]:
        """Ends the block with an error if the client is revoked or paused."""
        return self._host.gateway.while_valid(self._caller)

    async def _call(self, tool: str, arguments: JsonObject) -> Any:
        draft = Draft(tool, strictjson.dump(arguments), self._key)
        return value_of(await self._host.gateway.call(self._caller, draft, Follow(briefly=True)))


class StrangerClient(Component):
    """A DID that is not enrolled. It may register only DIDs that it can be shown to have a claim to."""

    def __init__(self, transport: Transport, received: Received) -> None:
        super().__init__(transport)
        self.name = digest_of(received.sender)
        self._did = received.sender
        self._kid = received.sender_kid
        self._recipients = Recipients(transport)
        self._strangers = Strangers(transport)
        self._mail = StrangerMail(self._store, self.name)

    async def ask_for_mediation(self) -> bool:
        return await self._strangers.admit(self._did)

    async def update(self, updates: list[Update]) -> Outcomes:
        await self._check()
        # Reading a DID takes time, which other writers should not wait for.
        proofs = [await self._proof(one.recipient_did) if one.action == "add" else None for one in updates]

        async def write(tx: Transaction) -> list[Updated]:
            await tx.lock(LOCK)
            if not await tx.fetch_one(_IS_CLIENT, self.name):
                raise _no_client()
            return [one.ended(await self._apply(tx, one, proved)) for one, proved in zip(updates, proofs, strict=True)]

        return Outcomes(updated=await self._store.write(write))

    async def page(self, limit: int, offset: int) -> Page:
        await self._check()
        rows = await self._store.fetch(f"SELECT did {_OWN} ORDER BY added_ms, digest", self.name)
        return Page.of(rows, limit, offset)

    async def peek(self, most: int, *, did: str | None = None, ids: Sequence[str] | None = None) -> Waiting:
        await self._check()
        return await self._mail.peek(most, did, ids)

    async def remove(self, ids: Sequence[str]) -> None:
        await self._check()
        await self._mail.remove(ids)

    async def watch(self, seen: Listing | None) -> Listing:
        await self._check()
        return await self._mail.watch(seen)

    def while_welcome(self) -> AbstractAsyncContextManager[None]:
        """`watch` checks each time, and nothing is kept for a stranger that has been dropped."""
        return nullcontext()

    async def _check(self) -> None:
        if not (await self._strangers.takes(self._did) and await self._strangers.is_client(self._did)):
            raise _no_client()

    async def _proof(self, url: str) -> bool | None:
        """True if it has proved that it holds a key of this DID, and None if it may not have the DID at all.

        False for a peer DID that names this mediator. Wallets make those with fresh keys and prove nothing, but they
        register one before anybody else can know it.
        """
        if not is_did_url(url) or await self._recipients.is_reserved(did_of(url)):
            return None
        if same_did(url, self._did):
            return True
        document = _offline(did_of(url))
        used = {one.key.thumbprint() for one in _offline(self._did).key_agreement if one.id == self._kid}
        if any(one.key.thumbprint() in used for one in document.key_agreement):
            return True
        hops = (hop for service in document.services for hop in (service.uri, *service.routing_keys))
        return False if any([await self._addresses.find(did_of(hop)) for hop in hops]) else None

    async def _apply(self, tx: Transaction, update: Update, proved: bool | None) -> Result:
        url = update.recipient_did
        if not is_did_url(url):
            return "client_error"
        digest = digest_of(url)
        if update.action == "remove":
            return "success" if await tx.execute(f"DELETE {_OWN} AND digest = $2", self.name, digest) else "no_change"
        holder, holder_proved = await tx.fetch_one(_CLAIM, digest) or (None, False)
        if holder == self.name:
            return "no_change"
        if proved is None or holder_proved or await self._recipients.holder_of(tx, url):
            return "client_error"
        if not proved and (holder or await tx.fetch_one(_IS_CLIENT, digest)):
            return "client_error"
        (count,) = await tx.fetch_one(f"SELECT count(*) {_OWN}", self.name) or (0,)
        if count >= self._settings.strangers.dids:
            return "client_error"
        await tx.execute(_ADD, digest, url, self.name, int(proved), self._store.now_ms())
        return "success"


Client: TypeAlias = PeerClient | StrangerClient
"""The sender of one request. Both have the same methods, which raise `Problem` or `SubstrateError`."""


def client_of(transport: Transport, received: Received) -> Client:
    return PeerClient(transport, received) if isinstance(received, Inbound) else StrangerClient(transport, received)


def _offline(did: str) -> Document:
    """Empty for one that would have to be fetched, which a stranger is not to cause."""
    try:
        return resolve_offline(did)
    except DidError:
        return Document(did)


def _no_client() -> SubstrateError:
    return SubstrateError(Reason.UNAUTHENTICATED, "This DID is no client of the mediator. Send a `mediate-request`.")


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
    """One version of coordinate-mediation. 2.0 and 3.0 differ in a few names, and in the form of the grant."""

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
