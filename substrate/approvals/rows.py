"""The approvals' SQL."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from substrate import strictjson
from substrate.approvals.quorum import Approval, Hold
from substrate.calls.rows import NOWHERE, topic_of
from substrate.store import Reader, Row, Transaction
from substrate.strictjson import JsonObject

QUEUE = "approvals"

_HELD = """
SELECT call_id, calls.agent, tool, started_ms, expires_ms, holds, approvals.caller, given, claims
FROM approvals JOIN calls ON calls.id = call_id WHERE ended_ms IS NULL AND state = 'held'
"""


@dataclass(frozen=True, slots=True)
class Held:
    id: str
    agent: str
    tool: str
    started_ms: int
    expires_ms: int
    holds: Sequence[Hold]
    caller: JsonObject
    given: Sequence[Approval]
    claims: JsonObject


async def insert(
    tx: Transaction, call_id: str, agent: str, asked: str, expires_ms: int, holds: Sequence[Hold], caller: JsonObject
) -> bool:
    """False if the same request is held already."""
    sql = "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
    stored = strictjson.dump([asdict(hold) for hold in holds]), strictjson.dump(caller), b"[]"
    return bool(await tx.execute(sql, call_id, agent, asked, expires_ms, *stored))


async def asked_before(db: Reader, asked: str) -> str | None:
    row = await db.fetch_one("SELECT call_id FROM approvals WHERE asked = $1", asked)
    return row[0] if row else None


async def count_held(db: Reader, agent: str) -> int:
    sql = "SELECT COUNT(*) FROM approvals JOIN calls ON id = call_id WHERE approvals.agent = $1 AND state = 'held'"
    return int((await db.fetch(sql, agent))[0][0])


async def held(db: Reader, call_id: str) -> Held | None:
    row = await db.fetch_one(f"{_HELD} AND call_id = $1", call_id)
    return _held(row) if row else None


async def all_held(db: Reader) -> list[Held]:
    return [_held(row) for row in await db.fetch(f"{_HELD} ORDER BY call_id")]


async def set_given(tx: Transaction, call_id: str, given: Sequence[Approval]) -> None:
    stored = strictjson.dump([asdict(approval) for approval in given])
    await tx.execute("UPDATE approvals SET given = $1 WHERE call_id = $2", stored, call_id)


async def hold_again(tx: Transaction, call_id: str, node: str) -> bool:
    """Take back a call that was released to a node and has not started. False if it is no longer that node's."""
    sql = "UPDATE calls SET state = 'held', node = $1 WHERE id = $2 AND node = $3 AND ended_ms IS NULL"
    tx.signal(topic_of(call_id))
    return bool(await tx.execute(sql, NOWHERE, call_id, node))


async def stop_timers(tx: Transaction, call_id: str) -> None:
    await tx.execute("DELETE FROM queue WHERE name = $1 AND call_id = $2", QUEUE, call_id)


async def forget(tx: Transaction, call_id: str) -> None:
    await tx.execute("DELETE FROM approvals WHERE call_id = $1", call_id)
    await stop_timers(tx, call_id)


def _held(row: Row) -> Held:
    holds, caller, given, claims = map(json.loads, row[5:])
    return Held(
        row[0],
        row[1],
        row[2],
        row[3],
        row[4],
        [Hold(**one) for one in holds],
        caller,
        [Approval(**one) for one in given],
        claims,
    )
