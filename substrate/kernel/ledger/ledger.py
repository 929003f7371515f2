"""The ledger as the rest of the broker uses it."""

import logging
from collections.abc import Callable

from substrate.base import strictjson
from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.tasks import Tasks
from substrate.config.model import Config
from substrate.kernel.ledger.publisher import Publisher
from substrate.kernel.ledger.records import NOTE, RECEIPT, Record
from substrate.kernel.ledger.sealer import Sealer, stored_lineage
from substrate.kernel.ledger.tools import AuditTools
from substrate.model.lineage import Lineage
from substrate.model.receipt import RECEIPT_TYPE, Receipt
from substrate.store import Reader, Store, Transaction
from substrate.store.base import unavailable
from substrate_identity import Key, Signed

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
    def __init__(self, store: Store, key: Key, config: Callable[[], Config]) -> None:
        self._store = store
        self._key = key
        self.lineage = Lineage.of(key.did)
        self._sealer: Sealer = Sealer(store, key, on_sealed=lambda: self._publisher.wake())
        self._publisher = Publisher(key, config, self._sealer.checkpoint)
        self._tasks = Tasks()

    async def start(self) -> None:
        """Seal what the last run left, and begin background work."""
        try:
            self.lineage = await stored_lineage(self._store, self._key.did)
        except SubstrateError as error:
            if error.reason != Reason.LEDGER_BROKEN:
                raise
            log.error("%s Until then, only the current key is trusted", error.message)
        await self._sealer.try_to_seal()
        self._tasks.spawn(self._sealer.run())
        self._tasks.spawn(self._publisher.run())

    async def sweep(self) -> None:
        """Another node may have ended before it had sealed its entries."""
        self._sealer.wake()

    async def stop(self) -> None:
        """End background work with a last seal and checkpoint. Nothing is appended after this."""
        await self._tasks.close()
        await self._sealer.try_to_seal()
        await self._publisher.publish()

    def toolsets(self) -> list[object]:
        """The objects whose `@builtin` methods are the ledger's tools."""
        return [AuditTools(self._store, self._key, self.lineage, self._sealer)]

    def sign_receipt(self, claims: JsonObject) -> Receipt:
        """Sign before the transaction, so that other writers do not wait for it."""
        signed = Signed.by(self._key, RECEIPT_TYPE, strictjson.dump(claims))
        return Receipt(signed.payload, signed.signature)

    async def add_receipt(self, tx: Transaction, claims: JsonObject, receipt: Receipt) -> None:
        await self._append(tx, RECEIPT, claims, receipt)

    async def add_note(self, tx: Transaction, event: str, facts: JsonObject) -> None:
        """Record something that is not a call's outcome."""
        note = Record.sign(self._key, NOTE, {"id": new_id(), "event": event, **facts})
        await self._append(tx, NOTE, note.claims, note)

    async def receipt(self, call_id: str, db: Reader | None = None) -> Receipt | None:
        row = await (db or self._store).fetch_one(_RECEIPT, call_id)
        return Receipt(*row) if row else None

    async def _append(self, tx: Transaction, kind: str, claims: JsonObject, signed: Receipt | Record) -> None:
        copies = claims["time"], claims.get("agent"), claims.get("tool"), claims.get("state")
        row = claims["id"], kind, *copies, signed.signature, signed.payload
        if not self._store.shared:
            await tx.execute(_APPEND, *row)
        elif not await tx.execute(_APPEND_UNLESS_RETIRED, *row, self._key.did):
            raise unavailable("it belongs to a newer key than this node's")
        tx.after_commit(self._sealer.wake)
