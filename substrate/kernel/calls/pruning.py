"""Prunes ended calls: first their content, and later their records.

Neither can hide tampering. A call is held to its receipt before anything of it is removed, and each batch leaves a
signed note of how far it reached, without which `audit verify` takes what is missing for stolen.
"""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.ledger.kept import CALL_COLUMNS, CONTENT, PRUNED, RECORDS, KeptCall, fault_in
from substrate.kernel.ledger.ledger import Ledger
from substrate.kernel.ledger.records import RECEIPT, Record
from substrate.kernel.retention.schedule import BATCH, DAY, KEY_MEMORY, Retention
from substrate.store import Row, Store, Transaction
from substrate_identity import Key


def arguments_digest(broker_key: Key, call_id: str, arguments: JsonObject) -> bytes:
    derivation = HKDF(SHA256(), length=32, salt=None, info=b"substrate arguments 1 " + call_id.encode())
    secret = derivation.derive(broker_key.ed25519.private_bytes_raw())
    return hmac.digest(secret, strictjson.canonical(arguments), "sha256")


_BATCH_BYTES = 4 * 2**20

_UNREFERENCED = "NOT EXISTS (SELECT 1 FROM queue WHERE queue.call_id = calls.id)"
_DUE = f"""
SELECT ended_ms, id, COALESCE(length(body), 0) + COALESCE(length(result), 0) + COALESCE(length(late_result), 0)
FROM calls
WHERE pruned = $1 AND ended_ms IS NOT NULL AND ended_ms <= $2 AND (ended_ms, id) > ($3, $4) AND {_UNREFERENCED}
ORDER BY ended_ms, id LIMIT {BATCH}
"""
_WITH_RECEIPTS = f"""
SELECT ledger.payload, ledger.signature, ledger.position, {CALL_COLUMNS}
FROM calls LEFT JOIN ledger ON ledger.id = calls.id WHERE calls.id IN ({{}})
"""
_DROP_EVENTS = f"""
DELETE FROM call_events
WHERE (call_id, seq) IN (SELECT call_id, seq FROM call_events WHERE call_id IN ({{}}) LIMIT {BATCH})
"""
_DROP_CONTENT = f"""
UPDATE calls SET pruned = TRUE, body = NULL, result = NULL, late_result = NULL, salt = $2, error = $3,
                 idempotency_key = $4, arguments_digest = $5
WHERE id = $1 AND NOT pruned AND {_UNREFERENCED}
"""
_DROP_RECORDS = f"DELETE FROM calls WHERE id IN ({{}}) AND {_UNREFERENCED}"


class CallPruners:
    def __init__(self, retention: Retention, store: Store, ledger: Ledger, key: Key) -> None:
        self._retention, self._store, self._ledger, self._key = retention, store, ledger, key

    async def contents(self) -> AsyncIterator[int]:
        async for calls in self._due(self._retention.settings.content, pruned=False):
            await self._drop_events([call.id for call in calls])
            yield await self._noted(CONTENT, calls, partial(_drop_content, [self._remains(call) for call in calls]))

    async def records(self) -> AsyncIterator[int]:
        async for calls in self._due(self._retention.settings.calls, pruned=True):
            yield await self._noted(RECORDS, calls, partial(_execute, _DROP_RECORDS, [call.id for call in calls]))

    async def _due(self, period: float, *, pruned: bool) -> AsyncIterator[list[KeptCall]]:
        """Batches of intact calls, oldest first. Any others are reported after the last."""
        before, after = self._retention.before(period), (0, "")
        faults: list[str] = []
        while due := _within_size(await self._store.fetch(_DUE, pruned, before, *after)):
            after, ids, intact = due[-1][:2], [row[1] for row in due], []
            for row in await self._store.fetch(_listing(_WITH_RECEIPTS, ids), *ids):
                call, receipt = KeptCall(*row[3:]), Record.stored(RECEIPT, *row[:3])
                if fault := await fault_in(self._store, call, receipt, self._ledger.lineage):
                    faults.append(f"{call.id}: {fault}")
                elif call.pruned == pruned:
                    intact.append(call)
                await asyncio.sleep(0)
            if intact:
                yield intact
        if faults:
            raise SubstrateError(
                Reason.LEDGER_BROKEN,
                f"Calls that differ from their receipts are kept as evidence ({len(faults)} in all, the first being "
                f"{faults[0]}). Run `substrate audit verify`.",
            )

    async def _drop_events(self, ids: list[str]) -> None:
        """Apart from the rest, because one call can have thousands."""
        while await self._store.write(partial(_execute, _DROP_EVENTS, ids)):
            pass

    async def _noted(self, what: str, calls: list[KeptCall], drop: Callable[[Transaction], Awaitable[int]]) -> int:
        through = rfc3339(max(call.ended_ms for call in calls))

        async def write(tx: Transaction) -> int:
            await tx.lock("retention:calls")
            if count := await drop(tx):
                await self._ledger.add_note(tx, PRUNED, {"what": what, "through": through, "count": count})
            return count

        return await self._store.write(write)

    def _remains(self, call: KeptCall) -> Row:
        """The arguments of `_DROP_CONTENT`."""
        key = digest = None
        # With time to spare, since each node goes by its own clock in letting a key go.
        if call.idempotency_key and call.body and call.ended_ms > self._retention.before(KEY_MEMORY + DAY):
            arguments = strictjson.parse(call.body, max_depth=strictjson.DEEPEST)
            key, digest = call.idempotency_key, arguments_digest(self._key, call.id, arguments)
        return call.id, b"", strictjson.dump(_notice(call).to_json()), key, digest


def _notice(call: KeptCall) -> SubstrateError:
    """It takes the place of the call's error, which every door shows. Any reason that the call had is kept."""
    parts = [name for name in ("body", "result", "late_result", "salt") if getattr(call, name)] + ["events"]
    gone = f"Its {', '.join(parts[:-1])} and events" if parts[:-1] else "Its events"
    message = f"{gone} have been pruned since (retention.content)."
    if call.error is None:
        ended = f"The call {call.id} {call.state} at {rfc3339(call.ended_ms)}, and is not run again."
        return SubstrateError(Reason.PRUNED, f"{ended} {message}", {"pruned": parts})
    error = SubstrateError.from_json(strictjson.load(call.error))
    return SubstrateError(error.reason, f"{error.message} {message}", {"pruned": parts})


async def _drop_content(remains: list[Row], tx: Transaction) -> int:
    return sum([await tx.execute(_DROP_CONTENT, *one) for one in remains])


async def _execute(sql: str, ids: list[str], tx: Transaction) -> int:
    return await tx.execute(_listing(sql, ids), *ids)


def _listing(sql: str, ids: Sequence[str]) -> str:
    return sql.format(", ".join(f"${number}" for number in range(1, len(ids) + 1)))


def _within_size(due: list[Row]) -> list[Row]:
    size = 0
    for count, row in enumerate(due, 1):
        if (size := size + row[2]) >= _BATCH_BYTES:
            return due[:count]
    return due
