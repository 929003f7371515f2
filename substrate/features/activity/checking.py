"""Holds all that a trace shows of a call, and all that can be opened from it, to what the broker signed."""

import asyncio
from dataclasses import dataclass, field

from substrate.base.errors import SubstrateError
from substrate.kernel.ledger.kept import CONTENT, PRUNED, fault_in, load_call
from substrate.kernel.ledger.records import NOTE, SEAL, Record, Seal
from substrate.model.lineage import Lineage
from substrate.model.receipt import Receipt
from substrate.store import Reader

_WINDOW = 2000
_SEAL = "SELECT start, payload, signature FROM ledger_seals WHERE start <= $1 ORDER BY start DESC LIMIT 1"
_NOTES = """
SELECT payload, signature, position FROM ledger WHERE arrival > $1 AND arrival <= $2 AND kind = 'note' AND agent IS NULL
"""


@dataclass(frozen=True, slots=True)
class Finding:
    fault: str | None = None
    uncovered: list[str] = field(default_factory=list)
    """What is kept of the call, and yet cannot be checked."""


class Checker:
    """For one trace, whose calls mostly share their seals."""

    def __init__(self, store: Reader, lineage: Lineage) -> None:
        self._store = store
        self._lineage = lineage
        self._seals: dict[int, Seal | None] = {}
        self._pruned_through = ""
        self._unread: int | None = None

    async def check(self, call_id: str, receipt: Record) -> Finding:
        call = await load_call(self._store, call_id)
        if call is None:
            return Finding("its record was removed")
        if fault := await fault_in(self._store, call, receipt, self._lineage):
            return Finding(fault)
        try:
            signed = Receipt(receipt.payload, receipt.signature)
            claims = signed.verify(self._lineage.current, handovers=self._lineage.to_json())
        except SubstrateError:
            return Finding("its receipt is not signed as it says")
        if receipt.position is not None and not await self._is_sealed_at(receipt.position, call_id):
            return Finding("its position in the ledger is not the one that was sealed")
        if call.pruned and not await self._pruning_has_reached(claims["time"]):
            return Finding("its content was removed, and no pruning has reached its time")
        uncovered = {
            "error": call.error is not None and (call.pruned or "error_hash" not in claims),
            "late_result": call.late_result is not None and call.pruned,
        }
        return Finding(uncovered=[part for part, is_so in uncovered.items() if is_so])

    async def _is_sealed_at(self, position: int, call_id: str) -> bool:
        if (row := await self._store.fetch_one(_SEAL, position)) is None:
            return False
        if row[0] not in self._seals:
            record = Record.stored(SEAL, *row[1:])
            size = record.claims.get("size")
            is_signed = isinstance(size, int) and record.is_signed_by(self._lineage.key_at(size))
            self._seals[row[0]] = Seal.of(record) if is_signed else None
        seal = self._seals[row[0]]
        return seal is not None and seal.start <= position < seal.size and seal.ids[position - seal.start] == call_id

    async def _pruning_has_reached(self, time: str) -> bool:
        """No index leads to pruning's notes. The latest, which reaches furthest, is mostly near the ledger's end."""
        if self._unread is None:
            self._unread = int((await self._store.fetch("SELECT COALESCE(MAX(arrival), 0) FROM ledger"))[0][0])
        while self._pruned_through < time and self._unread > 0:
            for row in await self._store.fetch(_NOTES, self._unread - _WINDOW, self._unread):
                note = Record.stored(NOTE, *row)
                said = note.claims
                if (said.get("event"), said.get("what")) == (PRUNED, CONTENT) and note.is_genuine(self._lineage):
                    self._pruned_through = max(self._pruned_through, said["through"])
            self._unread -= _WINDOW
            await asyncio.sleep(0)
        return self._pruned_through >= time
