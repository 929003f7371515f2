"""The mediator's clients that are not enrolled, where the config takes any.

A stranger is no agent. It has no name, rights or record, and can do nothing but have forwards kept and pick them up.
So it leaves nothing behind, which an agent in the roster and its calls in the ledger would.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.store import Store, Transaction
from substrate_adapters.didcomm.dids import digest_of, same_did
from substrate_adapters.didcomm.mediator.recipients import LOCK, Recipients
from substrate_adapters.didcomm.replay import ReplayGuard, stranger_name
from substrate_adapters.didcomm.settings import StrangerSettings
from substrate_adapters.didcomm.transport import Component, Transport

LONGEST_WAIT = 300
"""Seconds after which a client's `watch` returns though nothing has changed."""

_DELIVERY_BYTES = 3 * 2**20
_REMEMBERED_MS = 7 * 86_400_000

_OWN = "FROM didcomm_stranger_mail WHERE stranger = $1"
_WAITING, _RECEIVED = f"{_OWN} AND bytes > 0", f"{_OWN} AND bytes = 0"
_INDEX = f"SELECT id, recipient, bytes, number {_WAITING} AND expires_ms > $2 ORDER BY number"
_SEALED = f"SELECT id, sealed {_WAITING} AND id = $2"
_EMPTY = """
UPDATE didcomm_stranger_mail SET sealed = '', bytes = 0, expires_ms = $3 WHERE stranger = $1 AND id = $2 AND bytes > 0
"""
_KEEP_LATEST = f"DELETE {_RECEIVED} AND number <= (SELECT number {_RECEIVED} ORDER BY number DESC LIMIT 1 OFFSET $2)"
# The stranger's row stays locked until the commit, so no two senders can both take the last place.
_NUMBER = "UPDATE didcomm_strangers SET arrivals = arrivals + $2 WHERE digest = $1 RETURNING arrivals"
_ADD = "INSERT INTO didcomm_stranger_mail VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"

_LONGEST_UNNOTED_MS = 3_600_000

_ONE = "FROM didcomm_strangers WHERE digest = $1"
_IDLE = "SELECT digest FROM didcomm_strangers WHERE heard_ms < $1 LIMIT 1"
_HOLDER = """
SELECT s.digest, s.did FROM didcomm_stranger_dids d JOIN didcomm_strangers s ON s.digest = d.stranger
WHERE d.digest = $1 AND s.heard_ms >= $2
"""
_ALL = """
SELECT digest, did, heard_ms,
    (SELECT count(*) FROM didcomm_stranger_dids WHERE stranger = s.digest),
    (SELECT count(*) FROM didcomm_stranger_mail WHERE stranger = s.digest AND bytes > 0 AND expires_ms > $1)
FROM didcomm_strangers s WHERE digest > $2 ORDER BY digest LIMIT $3
"""


@dataclass(frozen=True, slots=True)
class Waiting:
    """Some of a client's oldest messages."""

    sealed: dict[str, bytes]
    """By their ids, in order."""
    count: int
    """Of all that were asked about, given or not."""


@dataclass(frozen=True, slots=True)
class Listing:
    ids: Sequence[str]
    version: str
    """It changes whenever `ids` does."""


class StrangerMail:
    """The forwards that wait for one stranger, which is named by the digest of its DID.

    One that has been received leaves an emptied row behind, so that a sender's retry is not delivered as a new message.
    """

    def __init__(self, store: Store, stranger: str) -> None:
        self._store = store
        self._stranger = stranger
        self._topic = f"didcomm-stranger:{stranger}"

    async def keep(self, sealed: Mapping[str, bytes], to: str, ttl: float | None, limits: StrangerSettings) -> bool:
        """Keeps all of them, by their ids, or none. False if the stranger has gone."""
        if sum(map(len, sealed.values())) > limits.bytes:
            raise SubstrateError(Reason.TOO_LARGE, "The message is over `didcomm.strangers.bytes`. Send less.")

        async def write(tx: Transaction) -> bool:
            if (row := await tx.fetch_one(_NUMBER, self._stranger, len(sealed))) is None:
                return False
            now = self._store.now_ms()
            expires_ms = now + round(1000 * min(ttl or limits.age, limits.age))
            await tx.execute(f"DELETE {_OWN} AND expires_ms <= $2", self._stranger, now)
            await tx.execute(_KEEP_LATEST, self._stranger, limits.messages)
            for number, (id, data) in enumerate(sealed.items(), row[0] - len(sealed)):
                await tx.execute(_ADD, self._stranger, id, number, digest_of(to), len(data), expires_ms, data.decode())
            usage = f"SELECT count(*), coalesce(sum(bytes), 0) {_WAITING}"
            messages, size = await tx.fetch_one(usage, self._stranger) or ()
            if messages > limits.messages or size > limits.bytes:
                raise SubstrateError(Reason.MAILBOX_FULL, "Too much is waiting for this client. Try again later.")
            tx.signal(self._topic)
            return True

        return await self._store.write(write)

    async def peek(self, most: int, did: str | None = None, ids: Sequence[str] | None = None) -> Waiting:
        wanted = digest_of(did) if did else None
        found = [
            (id, size)
            for id, recipient, size, _ in await self._store.fetch(_INDEX, self._stranger, self._store.now_ms())
            if wanted in (None, recipient) and (ids is None or id in ids)
        ]
        sealed, room = dict[str, bytes](), _DELIVERY_BYTES
        for id, size in found[:most]:
            if sealed and size > room:
                break
            room -= size
            sealed |= {id: text.encode() for id, text in await self._store.fetch(_SEALED, self._stranger, id)}
        return Waiting(sealed, len(found))

    async def remove(self, ids: Sequence[str]) -> None:
        rows = [(self._stranger, id, self._store.now_ms() + _REMEMBERED_MS) for id in ids]
        await self._store.write(lambda tx: tx.execute_many(_EMPTY, rows))

    async def watch(self, seen: Listing | None) -> Listing:
        with self._store.signals.watch(self._topic) as watch:
            if (listing := await self._listing()) != seen:
                return listing
            await watch.again(1000 * LONGEST_WAIT)
        return await self._listing()

    async def discard(self, tx: Transaction) -> None:
        await tx.execute(f"DELETE {_OWN}", self._stranger)
        tx.signal(self._topic)

    async def _listing(self) -> Listing:
        rows = await self._store.fetch(_INDEX, self._stranger, self._store.now_ms())
        return Listing([row[0] for row in rows], f"{len(rows)}:{rows[-1][3]}" if rows else "")


class StrangerView(BaseModel):
    id: str
    did: str
    heard: str = Field(description="When it last wrote, to within an hour.")
    dids: int
    messages: int


class StrangerList(BaseModel):
    strangers: list[StrangerView]
    next: str | None


_StrangerId = Annotated[str, Field(pattern="^[0-9a-f]{64}$", description="As didcomm_strangers lists it.")]
_Limit = Annotated[int, Field(ge=1, le=100, description="The most to list.")]


class Strangers(Component):
    """Owns `didcomm_strangers`: admits them while there is room, and drops them with all that is theirs."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self._recipients = Recipients(transport)
        self._replays = ReplayGuard(transport)

    @builtin("admin.didcomm_strangers", Kind.QUERY)
    async def list_strangers(
        self,
        limit: _Limit = 100,
        cursor: Annotated[str | None, Field(pattern="^[0-9a-f]{64}$", description="The last page's `next`.")] = None,
    ) -> StrangerList:
        """List the mediator's clients that are not enrolled."""
        rows = await self._store.fetch(_ALL, self._store.now_ms(), cursor or "", limit + 1)
        strangers = [
            StrangerView(id=id, did=did, heard=rfc3339(heard_ms), dids=dids, messages=messages)
            for id, did, heard_ms, dids, messages in rows[:limit]
        ]
        return StrangerList(strangers=strangers, next=strangers[-1].id if len(rows) > limit else None)

    @builtin("admin.didcomm_drop_stranger", Kind.CHANGE)
    async def drop(self, call: BuiltinCall, id: _StrangerId) -> None:
        """Forget a client of the mediator that is not enrolled, with its DIDs and the messages that wait for it."""
        await call.tx.lock(LOCK)
        if not await self._drop(call.tx, id):
            advice = "There is no such stranger. `substrate didcomm strangers` lists them."
            raise SubstrateError(Reason.NOT_FOUND, advice)

    async def takes(self, did: str) -> bool:
        """Whether this DID is to be heard as a stranger's. One that has ever been enrolled is not."""
        if not self._settings.strangers.clients:
            return False
        await self._host.replicas.fresh()
        return not self._recipients.enrolled_by(did) and not self._roster.operator_only

    async def is_client(self, did: str) -> bool:
        """GetBody counts as having heard from it."""
        digest, now = digest_of(did), self._store.now_ms()
        row = await self._store.fetch_one(f"SELECT heard_ms {_ONE}", digest)
        if row and now - row[0] > min(_LONGEST_UNNOTED_MS, self._settings.strangers.idle * 100):
            sql = "UPDATE didcomm_strangers SET heard_ms = $2 WHERE digest = $1"
            return bool(await self._store.write(lambda tx: tx.execute(sql, digest, now)))
        return row is not None

    async def admit(self, did: str) -> bool:
        """False if there is no room."""

        async def write(tx: Transaction) -> bool:
            await tx.lock(LOCK)
            if await tx.fetch_one(f"SELECT 1 {_ONE}", digest_of(did)):
                return True
            (count,) = await tx.fetch_one("SELECT count(*) FROM didcomm_strangers") or (0,)
            most = self._settings.strangers.clients
            if count >= most and count - await self.drop_an_idle_one(tx) >= most:
                return False
            row = digest_of(did), did, self._store.now_ms()
            await tx.execute("INSERT INTO didcomm_strangers VALUES ($1, $2, $3, 0)", *row)
            return True

        return await self._store.write(write)

    async def keep(self, sealed: Mapping[str, bytes], to: str, ttl: float | None) -> bool:
        """Keeps a forward's payloads, by their ids. False if no stranger is to get forwards for that DID."""
        holder = await self._store.fetch_one(_HOLDER, digest_of(to), self._idle_before())
        if not holder or not await self.takes(holder[1]) or self._recipients.enrolled_by(to):
            return False
        return await StrangerMail(self._store, holder[0]).keep(sealed, to, ttl, self._settings.strangers)

    async def long_form(self, short: str) -> str | None:
        """A client may go by the short form of its did:peer:4 once it has been admitted."""
        row = await self._store.fetch_one(f"SELECT did {_ONE}", digest_of(short))
        return row[0] if row else None

    def _idle_before(self) -> int:
        return self._host.retention.before(self._settings.strangers.idle)

    async def drop_an_idle_one(self, tx: Transaction) -> int:
        await tx.lock(LOCK)
        row = await tx.fetch_one(_IDLE, self._idle_before())
        return await self._drop(tx, row[0]) if row else 0

    async def _drop(self, tx: Transaction, digest: str) -> int:
        row = await tx.fetch_one(f"SELECT did {_ONE} FOR UPDATE", digest)  # so that no forward is kept meanwhile
        if row is None:
            return 0
        await StrangerMail(self._store, digest).discard(tx)
        await tx.execute("DELETE FROM didcomm_stranger_dids WHERE stranger = $1", digest)
        await tx.execute(f"DELETE {_ONE}", digest)
        peer = self._roster.agents.get(self._recipients.enrolled_by(row[0]) or "")
        if peer and same_did(peer.did, row[0]):
            await self._replays.keep_while_in_use(tx, stranger_name(digest), peer.did)
        else:
            await self._replays.stop_counting(tx, stranger_name(digest))
        return 1
