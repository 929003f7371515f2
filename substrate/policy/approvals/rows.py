"""The approvals' SQL. A row's `asked` is what the call has in common with its retries, or its id if it has a key."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from substrate.base import strictjson
from substrate.kernel.calls import lookup
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.request import Hold
from substrate.kernel.record import CallRecord
from substrate.policy.approvals.quorum import Approval, Held
from substrate.store import Reader, Transaction

QUEUE = "approvals"


async def insert(tx: Transaction, held: Held, asked: str) -> bool:
    """False if another call has asked the same."""
    sql = "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
    stored = strictjson.dump([asdict(hold) for hold in held.holds]), strictjson.dump(held.caller), b"[]"
    return bool(await tx.execute(sql, held.record.id, held.record.agent, asked, held.expires_ms, *stored))


async def asked_before(db: Reader, asked: str) -> lookup.Progress | None:
    row = await db.fetch_one("SELECT call_id FROM approvals WHERE asked = $1", asked)
    return await lookup.progress(db, row[0]) if row else None


async def held(db: Reader, call_id: str) -> Held | None:
    record, is_held = await calls.record_of(db, call_id) or (None, False)
    return await with_terms(db, record) if record and is_held else None


async def with_terms(db: Reader, record: CallRecord) -> Held | None:
    row = await db.fetch_one("SELECT expires_ms, holds, caller, given FROM approvals WHERE call_id = $1", record.id)
    if row is None:
        return None
    holds, caller, given = map(json.loads, row[1:])
    return Held(record, row[0], [Hold(**one) for one in holds], caller, [Approval(**one) for one in given])


async def set_given(tx: Transaction, call_id: str, given: Sequence[Approval]) -> None:
    stored = strictjson.dump([asdict(approval) for approval in given])
    await tx.execute("UPDATE approvals SET given = $1 WHERE call_id = $2", stored, call_id)


async def give_way(tx: Transaction, asked: str) -> bool:
    """Forget the call that asked this. False if there is none."""
    return bool(await tx.execute("DELETE FROM approvals WHERE asked = $1", asked))


async def forget(tx: Transaction, call_id: str) -> None:
    await tx.execute("DELETE FROM approvals WHERE call_id = $1", call_id)
