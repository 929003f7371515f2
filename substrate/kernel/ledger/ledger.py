"""The ledger as the rest of the broker uses it."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from substrate.base import strictjson
from substrate.base.background import background, spawn
from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.ledger.publisher import Publisher
from substrate.kernel.ledger.records import NOTE, RECEIPT, Record
from substrate.kernel.ledger.sealer import Sealer, stored_lineage
from substrate.model.lineage import Lineage
from substrate.model.receipt import RECEIPT_TYPE, Receipt
from substrate.store import Reader, Row, Store, Transaction
from substrate.store.base import unavailable
from substrate_identity import Key, pae

log = logging.getLogger("substrate.ledger")

_APPEND = """
INSERT INTO ledger (id, kind, time, agent, tool, state, signature, payload) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
"""
# A node that was cut off may return after a rotation, and one entry by its retired key would break the ledger for good.
_APPEND_UNLESS_RETIRED = """
INSERT INTO ledger (id, kind, time, agent, tool, state, signature, payload) SELECT $1, $2, $3, $4, $5, $6, $7, $8
WHERE EXISTS (SELECT 1 FROM broker WHERE did = $9)
"""
_RECEIPT = "SELECT payload, signature FROM ledger WHERE id = $1 AND kind = 'receipt'"


class Ledger:
    """Appends receipts and notes within their writers' transactions. Sealing and checkpoints follow by themselves."""

    def __init__(self, store: Store, key: Key, config: Callable[[], Config]) -> None:
        self._store = store
        self._key = key
        self.lineage = Lineage.of(key.did)
        self.sealer: Sealer = Sealer(store, key, on_sealed=lambda: self._publisher.wake())
        self._publisher = Publisher(key, config, self.sealer.checkpoint)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Seals what the last run left, then whatever is appended within the block, and ends with a checkpoint."""
        try:
            self.lineage = await stored_lineage(self._store, self._key.did)
        except SubstrateError as error:
            if error.reason != Reason.LEDGER_BROKEN:
                raise
            log.error("%s Until then, only the current key is trusted", error.message)
        await self.sealer.try_to_seal()
        try:
            async with background() as tasks:
                spawn(tasks, self.sealer.run())
                spawn(tasks, self._publisher.run())
                yield
        finally:
            await self.sealer.try_to_seal()
            await self._publisher.publish()

    def sign_receipt(self, claims: JsonObject) -> tuple[Receipt, Row]:
        """With its entry for `append`. Sign before the transaction, so that other writers do not wait for it."""
        payload = strictjson.dump(claims)
        signature = self._key.sign(pae(RECEIPT_TYPE, payload))
        copies = claims["time"], claims["agent"], claims["tool"], claims["state"]
        return Receipt(payload, signature), (claims["id"], RECEIPT, *copies, signature, payload)

    async def add_note(self, tx: Transaction, event: str, facts: JsonObject) -> None:
        """Record something that is not a call's outcome."""
        note = Record.sign(self._key, NOTE, {"id": new_id(), "event": event, **facts})
        claims = note.claims
        copies = claims["time"], claims.get("agent"), claims.get("tool"), claims.get("state")
        await self.append(tx, [(claims["id"], NOTE, *copies, note.signature, note.payload)])

    async def append(self, tx: Transaction, entries: Sequence[Row]) -> None:
        if not self._store.shared:
            await tx.execute_many(_APPEND, entries)
        elif not all(await tx.execute_each(_APPEND_UNLESS_RETIRED, [(*row, self._key.did) for row in entries])):
            raise unavailable("it belongs to a newer key than this node's")
        tx.after_commit(self.sealer.wake)

    async def receipt(self, call_id: str, db: Reader | None = None) -> Receipt | None:
        row = await (db or self._store).fetch_one(_RECEIPT, call_id)
        return Receipt(*row) if row else None
