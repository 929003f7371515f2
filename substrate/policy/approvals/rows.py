"""The approvals' SQL."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.request import Hold
from substrate.kernel.calls.rows import topic_of
from substrate.kernel.calls.states import NOWHERE
from substrate.model.call import Event
from substrate.policy.approvals.quorum import Approval
from substrate.store import Reader, Row, Transaction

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


@dataclass(frozen=True, slots=True)
class Earlier:
    id: str
    state: str
    ended_ms: int | None


def likeness(principal: str, tool: str, arguments: JsonObject, grant: str | None) -> str:
    """What a request has in common with its retries."""
    return hashlib.sha256(strictjson.canonical([principal, tool, arguments, *filter(None, [grant])])).hexdigest()


async def insert(
    tx: Transaction, call_id: str, agent: str, asked: str, expires_ms: int, holds: Sequence[Hold], caller: JsonObject
) -> bool:
    """`asked` is its `likeness`, or its id if no retry is to find it so. False if another call has that likeness."""
    sql = "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
    stored = strictjson.dump([asdict(hold) for hold in holds]), strictjson.dump(caller), b"[]"
    return bool(await tx.execute(sql, call_id, agent, asked, expires_ms, *stored))


async def asked_before(db: Reader, asked: str) -> Earlier | None:
    row = await db.fetch_one(
        "SELECT id, state, ended_ms FROM approvals JOIN calls ON id = call_id WHERE asked = $1", asked
    )
    return Earlier(*row) if row else None


async def give_way(tx: Transaction, asked: str, ended_by_ms: int) -> None:
    """Free a likeness for a new call, unless the call that has it can still be joined."""
    joinable = "SELECT 1 FROM calls WHERE id = approvals.call_id AND (ended_ms IS NULL OR ended_ms > $2)"
    await tx.execute(f"DELETE FROM approvals WHERE asked = $1 AND NOT EXISTS ({joinable})", asked, ended_by_ms)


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


async def announce(tx: Transaction, call_id: str, data: JsonObject) -> None:
    """Tell those who follow the call that it waits for approval."""
    event = Event(await calls.count_events(tx, call_id) + 1, "held", {"id": call_id} | data)
    await calls.add_events(tx, call_id, [(event, strictjson.dump(event.data))])


async def forget_if_keyed(tx: Transaction, call_id: str) -> bool:
    return bool(await tx.execute("DELETE FROM approvals WHERE call_id = $1 AND asked = call_id", call_id))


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
