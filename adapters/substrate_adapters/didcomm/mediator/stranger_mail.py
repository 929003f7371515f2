"""The forwards that wait for a stranger. It is no agent, so it has no mailbox.

One that has been received leaves its row behind, emptied, so that a sender's retry is not delivered as a new message.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from substrate.adapter import Reason, SubstrateError
from substrate.store import Store, Transaction
from substrate_adapters.didcomm.dids import digest_of
from substrate_adapters.didcomm.mediator.clients import LONGEST_WAIT, Listing, Waiting
from substrate_adapters.didcomm.settings import StrangerSettings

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
_PRUNE = """
DELETE FROM didcomm_stranger_mail
WHERE (stranger, id) IN (SELECT stranger, id FROM didcomm_stranger_mail WHERE expires_ms <= $1 LIMIT 200)
"""


class StrangerMail:
    """Those of one stranger, named by the digest of its DID."""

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
        with self._store.signals.watch(self._topic) as changed:
            if (listing := await self._listing()) != seen:
                return listing
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), LONGEST_WAIT)
        return await self._listing()

    async def discard(self, tx: Transaction) -> None:
        await tx.execute(f"DELETE {_OWN}", self._stranger)
        tx.signal(self._topic)

    async def _listing(self) -> Listing:
        rows = await self._store.fetch(_INDEX, self._stranger, self._store.now_ms())
        return Listing([row[0] for row in rows], f"{len(rows)}:{rows[-1][3]}" if rows else "")


async def prune_expired(store: Store, tx: Transaction) -> int:
    return await tx.execute(_PRUNE, store.now_ms())
