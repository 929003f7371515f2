"""Which DIDs lead to which peer."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, Field

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.roster import Roster
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.store import Reader, Row, Transaction
from substrate_adapters.didcomm.dids import did_of, digest_of, is_did_url, same_did, short_form
from substrate_adapters.didcomm.inbound import DOOR
from substrate_adapters.didcomm.parties import PEERS_CHANGED
from substrate_adapters.didcomm.settings import MEDIATE, SEND, may_be_mediated
from substrate_adapters.didcomm.transport import Component

UPDATE, LIST = "substrate.didcomm_recipient_update", "substrate.didcomm_recipient_list"
MOST_RECIPIENTS = 1000
MOST_UPDATES = 100
LOCK = "didcomm_recipients"
"""Held by whoever registers a DID, for a peer or for a stranger."""

Result: TypeAlias = Literal["success", "no_change", "client_error"]

_PEER = "SELECT peer FROM didcomm_recipients WHERE digest = $1"
_OF_PEER = "FROM didcomm_recipients WHERE peer = $1"
_STRANGER = """
SELECT s.did FROM didcomm_stranger_dids d JOIN didcomm_strangers s ON s.digest = d.stranger WHERE d.digest = $1
"""
_ADD = """
INSERT INTO didcomm_recipients VALUES ($1, $2, $3, $4)
ON CONFLICT (digest) DO UPDATE SET did = $2, peer = $3, added_ms = $4
"""


class Update(BaseModel):
    recipient_did: str = Field(max_length=10_000)
    action: Literal["add", "remove"]

    def ended(self, result: Result) -> "Updated":
        return Updated(result=result, **self.model_dump())


class Updated(Update):
    result: Result


class Outcomes(BaseModel):
    updated: list[Updated]


class Page(BaseModel):
    dids: list[str]
    remaining: int

    @classmethod
    def of(cls, rows: Sequence[Row], limit: int, offset: int) -> "Page":
        return cls(dids=[did for (did,) in rows[offset : offset + limit]], remaining=max(len(rows) - offset - limit, 0))


def label_of(url: str, peer: Agent) -> str:
    """What marks the mail for one of a peer's DIDs. That for its own has no mark, like its ordinary mail."""
    return "" if same_did(url, peer.did) else digest_of(url)


async def _departed(db: Reader, roster: Roster) -> list[str]:
    peers = await db.fetch("SELECT DISTINCT peer FROM didcomm_recipients")
    return [name for (name,) in peers if (peer := roster.agents.get(name)) and peer.state != "active"]


_Limit = Annotated[int, Field(ge=0, le=MOST_RECIPIENTS, description="The most to list.")]
_Offset = Annotated[int, Field(ge=0, le=MOST_RECIPIENTS, description="How many to skip.")]
_Updates = Annotated[
    list[Update], Field(max_length=MOST_UPDATES, description="Each a DID, and whether to add or remove it.")
]


class Recipients(Component):
    """Owns `didcomm_recipients`, with the tools by which a peer registers its DIDs there."""

    @builtin(MEDIATE, Kind.CHANGE)
    async def mediate(self, call: BuiltinCall) -> None:
        """Ask the broker to be your DIDComm mediator. A peer does this with a `mediate-request`."""
        self._check(call)

    @builtin(UPDATE, Kind.CHANGE, within=MEDIATE)
    async def update(self, call: BuiltinCall, updates: _Updates) -> Outcomes:
        """Add or remove DIDs whose forwarded messages come to you. A peer does this with a `recipient-update`."""
        self._check(call)
        await call.tx.lock(LOCK)
        return Outcomes(updated=[one.ended(await self._apply(call.tx, call.agent, one)) for one in updates])

    @builtin(LIST, Kind.QUERY, within=MEDIATE)
    async def page(
        self,
        call: BuiltinCall,
        limit: _Limit = MOST_RECIPIENTS,
        offset: _Offset = 0,
    ) -> Page:
        """List the DIDs whose forwarded messages come to you, oldest first."""
        rows = await self._store.fetch(f"SELECT did {_OF_PEER} ORDER BY added_ms, digest", call.agent)
        return Page.of(rows, limit, offset)

    async def peer_for(self, url: str) -> Agent | None:
        """Who is to get a forward now."""
        name = await self.holder_of(self._store, url) or ""
        await self._host.replicas.fresh()
        peer = self._roster.agents.get(name)
        return peer if peer and may_be_mediated(peer) and self.enrolled_by(url) in (None, name) else None

    async def holder_of(self, db: Reader, url: str) -> str | None:
        """The peer that has registered this DID."""
        row = await db.fetch_one(_PEER, digest_of(url))
        return row[0] if row else None

    def enrolled_by(self, url: str) -> str | None:
        """The agent whose own DID this is, or ever was."""
        return self._roster.key_owners.get(self._peers.as_enrolled(short_form(did_of(url))))

    async def is_reserved(self, did: str) -> bool:
        """Whether it is an agent's or the broker's, and so nobody else's to register."""
        return bool(self.enrolled_by(did) or did == self._host.gateway.did or await self._addresses.find(did))

    async def run(self) -> None:
        """Forgets the DIDs of peers that have left, so that the next to bear a name does not inherit them."""
        with self._store.signals.watch(PEERS_CHANGED) as watch:
            while True:
                with suppress(SubstrateError):  # they lead nowhere meanwhile, and go with the next
                    if await _departed(self._store, self._roster):
                        await self._store.write(self._forget_departed)
                await watch.again()

    async def _forget_departed(self, tx: Transaction) -> None:
        for peer in await _departed(tx, await self._host.agents.locked(tx)):
            await tx.execute(f"DELETE {_OF_PEER}", peer)

    def _check(self, call: BuiltinCall) -> None:
        if call.caller.door != DOOR:
            raise SubstrateError(Reason.NOT_ALLOWED, "Only a peer has a mediator. Ask for this over DIDComm.")
        if not may_be_mediated(self._roster.named(call.agent)):
            advice = f"Mediation takes the rights {MEDIATE} and {SEND}:{call.agent}. Ask an operator."
            raise SubstrateError(Reason.NOT_ALLOWED, advice)

    async def _apply(self, tx: Transaction, peer: str, update: Update) -> Result:
        url = update.recipient_did
        if not is_did_url(url):
            return "client_error"
        if update.action == "remove":
            removed = await tx.execute(f"DELETE {_OF_PEER} AND digest = $2", peer, digest_of(url))
            return "success" if removed else "no_change"
        holder = await self.holder_of(tx, url)
        if not await self._may_claim(tx, peer, did_of(url), holder):
            return "client_error"
        if holder == peer:
            return "no_change"
        (count,) = await tx.fetch_one(f"SELECT count(*) {_OF_PEER}", peer) or (0,)
        if count >= MOST_RECIPIENTS:
            return "client_error"
        await tx.execute("DELETE FROM didcomm_stranger_dids WHERE digest = $1", digest_of(url))
        await tx.execute(_ADD, digest_of(url), url, peer, self._store.now_ms())
        return "success"

    async def _may_claim(self, tx: Transaction, peer: str, did: str, holder: str | None) -> bool:
        """The protocol asks for no proof. Enrolling is one, so it outranks whoever claimed the DID first."""
        if owner := self.enrolled_by(did):
            return owner == peer
        if stranger := await tx.fetch_one(_STRANGER, digest_of(did)):
            return self.enrolled_by(stranger[0]) == peer  # it registered this before it was enrolled
        return holder in (None, peer) and not await self.is_reserved(did)
