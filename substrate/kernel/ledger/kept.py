"""Holds what the store keeps of a call to what the broker signed of it."""

import asyncio
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.ledger.records import NOTE, SEAL, Record, Seal, as_bytes
from substrate.model.envelope import SALT_BYTES, salted_hash
from substrate.model.lineage import Lineage
from substrate.model.receipt import Receipt, covers_error
from substrate.store import Reader

PRUNED = "pruned"
"""The event of a note which says that calls that ended `through` some time may lack their `what`:"""
CONTENT, RECORDS = "content", "records"

_WINDOW = 2000
_LATEST_TIME_MS = 2**46
_SPAN = "SELECT arrival, (SELECT MAX(arrival) FROM ledger) FROM ledger WHERE id = $1"
_NOTES = """
SELECT payload, signature, position FROM ledger WHERE arrival >= $1 AND arrival < $2 AND kind = 'note' AND agent = $3
"""


class KeptCall(NamedTuple):
    id: str
    agent: str
    tool: str
    state: str
    started_ms: int
    ended_ms: int
    root: str | None
    pruned: bool
    idempotency_key: str | None
    error: bytes | None
    salt: bytes
    header: bytes | None
    body: bytes | None
    result: bytes | None
    late_result: bytes | None

    def altered_part(self, claims: JsonObject) -> str | None:
        """What departs from the claims of its receipt, by being changed or by being gone."""
        copies = {"id": self.id, "agent": self.agent, "tool": self.tool, "state": self.state, "root": self.root}
        if column := differing(copies | {"started": _dated(self.started_ms), "time": _dated(self.ended_ms)}, claims):
            return "start" if column == "started" else column
        if (None if self.header is None else sha256(as_bytes(self.header)).hexdigest()) != claims.get("request_hash"):
            return "header"
        if not self._holds(self.body, claims.get("body_hash"), optional=self.state == "refused"):
            return "body"
        if not self._holds(self.result, claims.get("result_hash")):
            return "result"
        return None if self._holds_error(claims) else "error"

    def holds_late_answer(self, note: JsonObject) -> bool:
        # An answer can come after the salt has been pruned, and then nothing binds it.
        return bool(self.pruned) or self._holds(self.late_result, note.get("result_hash"))

    def _holds_error(self, claims: JsonObject) -> bool:
        if self.error is None:
            return "reason" not in claims
        try:
            error = SubstrateError.from_json(strictjson.load(self.error))
            return covers_error(claims, as_bytes(self.salt), error, pruned=bool(self.pruned))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return False

    def _holds(self, content: bytes | None, signed_hash: object, *, optional: bool = False) -> bool:
        if content is None:
            return signed_hash is None or optional or bool(self.pruned)
        # With a salt of any other length, bytes could be moved between salt and content under one hash.
        salt = as_bytes(self.salt)
        return len(salt) == SALT_BYTES and salted_hash(salt, as_bytes(content)) == signed_hash


def _dated(ms: object) -> str | None:
    return rfc3339(ms) if isinstance(ms, int) and 0 <= ms < _LATEST_TIME_MS else None


CALL_COLUMNS = ", ".join(f"calls.{name}" for name in KeptCall._fields)


async def load_call(store: Reader, call_id: object) -> KeptCall | None:
    row = await store.fetch_one(f"SELECT {CALL_COLUMNS} FROM calls WHERE id = $1", str(call_id))
    return KeptCall(*row) if row else None


async def fault_in(store: Reader, call: KeptCall, receipt: Record, broker: Lineage) -> str | None:
    """What `audit verify` would find wrong with this one call."""
    if not receipt.is_genuine(broker):
        return "its receipt was removed or edited"
    if part := call.altered_part(receipt.claims):
        return f"its stored {part} is not what was signed for"
    if call.late_result is not None and not call.holds_late_answer(await _late_note(store, call, broker)):
        return "its stored late answer is not what was signed for"
    return None


def differing(copies: JsonObject, claims: JsonObject) -> str | None:
    return next((name for name, copy in copies.items() if copy != claims.get(name)), None)


async def _late_note(store: Reader, call: KeptCall, broker: Lineage) -> JsonObject:
    """No index leads to it, but it mostly follows close on the receipt."""
    ((first, last),) = await store.fetch(_SPAN, call.id)
    for start in range(first, last + 1, _WINDOW):
        for row in await store.fetch(_NOTES, start, start + _WINDOW, call.agent):
            note = Record.stored(NOTE, *row)
            if note.claims.get("call") == call.id and "result_hash" in note.claims and note.is_genuine(broker):
                return note.claims
        await asyncio.sleep(0)
    return {}


_SEAL = "SELECT start, payload, signature FROM ledger_seals WHERE start <= $1 ORDER BY start DESC LIMIT 1"
_PRUNING_NOTES = """
SELECT payload, signature, position FROM ledger WHERE arrival > $1 AND arrival <= $2 AND kind = 'note' AND agent IS NULL
"""


@dataclass(frozen=True, slots=True)
class CallFinding:
    fault: str | None = None
    uncovered: list[str] = field(default_factory=list)
    """What is kept of the call, and yet cannot be checked."""


class CallChecker:
    """For one trace, whose calls mostly share their seals."""

    def __init__(self, store: Reader, lineage: Lineage) -> None:
        self._store = store
        self._lineage = lineage
        self._seals: dict[int, Seal | None] = {}
        self._pruned_through = ""
        self._unread: int | None = None

    async def check(self, call_id: str, receipt: Record) -> CallFinding:
        call = await load_call(self._store, call_id)
        if call is None:
            return CallFinding("its record was removed")
        if fault := await fault_in(self._store, call, receipt, self._lineage):
            return CallFinding(fault)
        try:
            signed = Receipt(receipt.payload, receipt.signature)
            claims = signed.verify(self._lineage.current, handovers=self._lineage.to_json())
        except SubstrateError:
            return CallFinding("its receipt is not signed as it says")
        if receipt.position is not None and not await self._is_sealed_at(receipt.position, call_id):
            return CallFinding("its position in the ledger is not the one that was sealed")
        if call.pruned and not await self._pruning_has_reached(claims["time"]):
            return CallFinding("its content was removed, and no pruning has reached its time")
        uncovered = {
            "error": call.error is not None and (call.pruned or "error_hash" not in claims),
            "late_result": call.late_result is not None and call.pruned,
        }
        return CallFinding(uncovered=[part for part, is_so in uncovered.items() if is_so])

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
            for row in await self._store.fetch(_PRUNING_NOTES, self._unread - _WINDOW, self._unread):
                note = Record.stored(NOTE, *row)
                claims = note.claims
                if (claims.get("event"), claims.get("what")) == (PRUNED, CONTENT) and note.is_genuine(self._lineage):
                    self._pruned_through = max(self._pruned_through, claims["through"])
            self._unread -= _WINDOW
            await asyncio.sleep(0)
        return self._pruned_through >= time
