"""The limits' SQL."""

from substrate.limits.draws import PURSES, Count, Counter, Draw
from substrate.limits.periods import DAY_MS
from substrate.store import Reader, Row, Transaction

_FULL = 8 * 10**18
"""A sum stops growing here, far above any budget, since one more amount could overflow a BIGINT."""

# It adds whatever the count, and its caller rolls back if that is then too high. The row is locked until either end.
_TAKE = f"""
INSERT INTO limit_counters AS c VALUES ($1, $2, $3, $4, $5, $6, $7)
ON CONFLICT (key) DO UPDATE SET
    used    = CASE WHEN c.ends_ms <= $8 THEN $2 WHEN c.used > {_FULL} THEN c.used ELSE c.used + $2 END,
    ends_ms = CASE WHEN c.ends_ms <= $8 THEN $3 ELSE c.ends_ms END,
    keep_ms = CASE WHEN c.ends_ms <= $8 OR (c.call_id IS NOT NULL AND c.keep_ms < $4) THEN $4 ELSE c.keep_ms END
RETURNING used, ends_ms
"""
_ADJUST = f"""
UPDATE limit_counters SET used = CASE WHEN used > {_FULL} THEN used WHEN used + $2 < 0 THEN 0 ELSE used + $2 END
WHERE key = $1
"""
_SPEND = f"""
INSERT INTO spending AS s VALUES ($1, $2, $3, 1, $4)
ON CONFLICT (day_ms, agent, tool) DO UPDATE SET
    calls = s.calls + 1, spent = CASE WHEN s.spent > {_FULL} THEN s.spent ELSE s.spent + $4 END
"""
_PRUNE_COUNTERS = """
DELETE FROM limit_counters WHERE keep_ms < $1 AND key IN (
    SELECT key FROM limit_counters
    WHERE keep_ms < $1 AND NOT EXISTS (SELECT 1 FROM calls WHERE id = limit_counters.call_id AND ended_ms IS NULL)
    LIMIT $2 FOR UPDATE SKIP LOCKED
)
"""
_PRUNE_SPENDING = """
DELETE FROM spending
WHERE (day_ms, agent, tool) IN (SELECT day_ms, agent, tool FROM spending WHERE day_ms < $1 LIMIT $2)
"""
_OF_RUNNING_CALLS = """
SELECT id, used FROM calls JOIN limit_counters ON key = $1 || id
WHERE ended_ms IS NULL AND agent = COALESCE($2, agent)
"""


async def take(tx: Transaction, draw: Draw, now_ms: int) -> Count:
    """Returns the count as it was before."""
    counter = draw.counter
    row = counter.key, draw.amount, counter.ends_ms, counter.keep_ms, counter.call_id, counter.name, counter.most
    ((used, ends_ms),) = await tx.fetch(_TAKE, *row, now_ms)
    return Count(used - draw.amount, ends_ms)


async def count(db: Reader, counter: Counter, now_ms: int) -> Count:
    sql = "SELECT used, ends_ms FROM limit_counters WHERE key = $1 AND ends_ms > $2"
    return Count(*await db.fetch_one(sql, counter.key, now_ms) or (0, counter.ends_ms))


async def adjust(tx: Transaction, key: str, by: int) -> None:
    await tx.execute(_ADJUST, key, by)


async def used_under(db: Reader, prefix: str) -> dict[str, int]:
    """By the rest of the key. `prefix` ends with a slash."""
    sql = "SELECT key, used FROM limit_counters WHERE key >= $1 AND key < $2"
    return {key.removeprefix(prefix): used for key, used in await db.fetch(sql, prefix, prefix[:-1] + "0")}


async def used_by_running_calls(db: Reader, prefix: str, agent: str | None) -> dict[str, int]:
    return dict(await db.fetch(_OF_RUNNING_CALLS, prefix, agent))


async def purses(db: Reader, now_ms: int) -> list[Row]:
    """Key, name, amount and use of each."""
    sql = "SELECT key, name, most, used FROM limit_counters WHERE key > $1 AND key < $2 AND keep_ms > $3 ORDER BY key"
    return await db.fetch(sql, f"{PURSES}/", f"{PURSES}0", now_ms)


async def spend(tx: Transaction, day_ms: int, agent: str, tool: str, cost: int) -> None:
    await tx.execute(_SPEND, day_ms, agent, tool, cost)


async def spending(db: Reader, first_ms: int, last_ms: int, agent: str | None) -> list[Row]:
    """Day, agent, tool, calls and cost."""
    sql = "SELECT * FROM spending WHERE day_ms BETWEEN $1 AND $2 AND agent = COALESCE($3, agent)"
    return await db.fetch(sql, first_ms, last_ms, agent)


async def prune_counters(tx: Transaction, before_ms: int, most: int) -> int:
    return await tx.execute(_PRUNE_COUNTERS, before_ms, most)


async def prune_spending(tx: Transaction, before_ms: int, most: int) -> int:
    return await tx.execute(_PRUNE_SPENDING, before_ms - DAY_MS, most)
