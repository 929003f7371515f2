"""What features and adapters may read of calls. Nothing here checks a right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls.states import NOWHERE
from substrate.kernel.record import CallRecord
from substrate.model.call import Event
from substrate.model.envelope import Envelope
from substrate.store import Reader, Row
from substrate.store.cluster.queue import one_of

CALLS = "(SELECT id, state, COALESCE(ended_ms, started_ms) AS changed_ms FROM calls)"
"""A subquery to join, with a row for each call that is kept. `changed_ms` is its end, or until then its start."""

SUCCEEDED = """(
    SELECT id, agent, tool, started_ms, ended_ms FROM calls
    WHERE pruned = FALSE AND ended_ms IS NOT NULL AND state = 'succeeded'
)"""
"""Another, for the calls that have succeeded and whose content is kept."""

_STANDING = """
SELECT COALESCE(ended_ms, started_ms), seq, kind, data
FROM calls
LEFT JOIN call_events ON call_id = calls.id AND ended_ms IS NULL AND seq = (
    SELECT MAX(seq) FROM call_events WHERE call_id = $1 AND kind IN ('progress', 'held')
)
WHERE calls.id = $1
"""


@dataclass(frozen=True, slots=True)
class Asked:
    agent: str
    started_ms: int
    arguments: JsonObject


@dataclass(frozen=True, slots=True)
class SentCall:
    agent: str
    started_ms: int
    envelope: Envelope | None
    """None if a part of it is no longer kept."""


async def sent(db: Reader, call_ids: Sequence[str | None]) -> dict[str | None, SentCall]:
    if not call_ids:
        return {}
    among, ids = one_of(call_ids)
    sql = f"SELECT id, agent, started_ms, header, signature, body, salt FROM calls WHERE id {among}"
    rows = await db.fetch(sql, *ids)
    return {row[0]: SentCall(row[1], row[2], None if None in row else Envelope(*row[3:])) for row in rows}


async def asked(db: Reader, call_id: str) -> Asked | None:
    """None once its content has been pruned."""
    row = await db.fetch_one("SELECT agent, started_ms, body FROM calls WHERE id = $1", call_id)
    return Asked(row[0], row[1], strictjson.load(row[2])) if row and row[2] else None


async def standing(db: Reader, call_id: str) -> tuple[int, Event | None] | None:
    """A call's `changed_ms` and, until it ends, the last word on how it is getting on."""
    if (row := await db.fetch_one(_STANDING, call_id)) is None:
        return None
    changed_ms, seq, kind, data = row
    return changed_ms, Event(seq, kind, strictjson.load(data)) if seq else None


async def id_for_key(db: Reader, agent: str, key: str) -> str | None:
    row = await db.fetch_one("SELECT id FROM calls WHERE agent = $1 AND idempotency_key = $2", agent, key)
    return row[0] if row else None


async def key_is_taken(db: Reader, agent: str, key: str) -> bool:
    return await id_for_key(db, agent, key) is not None


async def count_held(db: Reader, agent: str | None = None) -> int:
    sql = f"SELECT COUNT(*) FROM calls WHERE ended_ms IS NULL AND node = '{NOWHERE}' AND agent = COALESCE($1, agent)"
    return int((await db.fetch(sql, agent))[0][0])


async def not_ended(db: Reader, but: str, limit: int) -> Sequence[Row]:
    """The id and the node of calls that have no outcome. `but` is a table with the `id` of those to leave out."""
    others = f"NOT EXISTS (SELECT 1 FROM {but} AS other WHERE other.id = calls.id)"
    return await db.fetch(f"SELECT id, node FROM calls WHERE ended_ms IS NULL AND {others} LIMIT $1", limit)


class Progress(NamedTuple):
    id: str
    state: str
    ended_ms: int | None


async def progress(db: Reader, call_id: str) -> Progress | None:
    row = await db.fetch_one("SELECT id, state, ended_ms FROM calls WHERE id = $1", call_id)
    return Progress(*row) if row else None


async def held(db: Reader, after: str) -> list[CallRecord]:
    """The calls that wait for approval, by id."""
    found = await db.fetch(f"SELECT id, claims, salt FROM calls WHERE ended_ms IS NULL AND node = '{NOWHERE}'")
    return [CallRecord.from_claims(strictjson.load(row[1]), row[2]) for row in sorted(found) if row[0] > after]


def has_ended(column: str) -> str:
    """An SQL condition, for another table's column that has a call's id or null."""
    return f"NOT EXISTS (SELECT 1 FROM calls WHERE calls.id = {column} AND calls.ended_ms IS NULL)"


class ChainCall(NamedTuple):
    """A call's row beside its receipt, as they are stored, which may be damaged."""

    id: str
    agent: str
    tool: str
    state: str
    started_ms: int
    ended_ms: int | None
    opening: bytes | None
    error: bytes | None
    result: bytes | None
    payload: bytes | None
    signature: bytes | None
    position: int | None


async def chain_of(db: Reader, call_id: str, most: int) -> tuple[str, list[ChainCall], bool] | None:
    """The root of a call's chain, the call and the root with `most` others of the chain, and whether it has more."""
    select = """
    SELECT calls.id, calls.agent, calls.tool, calls.state, started_ms, ended_ms, claims, error,
           CASE WHEN length(result) <= $2 THEN result END, payload, ledger.signature, position
    FROM calls LEFT JOIN ledger ON ledger.id = calls.id
    """
    found = await db.fetch_one("SELECT COALESCE(root, id) FROM calls WHERE id = $1", call_id)
    if found is None:
        return None
    # All their results are in memory at once, so only small ones are read.
    caused = await db.fetch(f"{select} WHERE root = $1 ORDER BY calls.id LIMIT $3", found[0], 2**15, most + 1)
    ends = [row for one in {found[0], call_id} for row in await db.fetch(f"{select} WHERE calls.id = $1", one, 2**22)]
    return found[0], list({row[0]: ChainCall(*row) for row in (*caused[:most], *ends)}.values()), len(caused) > most
