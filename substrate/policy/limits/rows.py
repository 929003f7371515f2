"""The limits' SQL."""

from typing import NamedTuple

from substrate.policy.limits.charges import PURSES, Charge, Count, Counter
from substrate.policy.limits.settings import DAY_MS
from substrate.store import Reader, Row, Transaction

_SLICES = 20
_LONGEST_HISTORY = 32 * (_SLICES + 1)
"""Characters that hold every slice which still counts, as the store writes them."""


class Slice(NamedTuple):
    used: int
    ends_ms: int


def slice_start(ends_ms: int, period_ms: int) -> int:
    """A slice that ends before this is closed to a call that counts until `ends_ms`."""
    return ends_ms - ends_ms % -(-period_ms // _SLICES)


def counted(newest: Slice, earlier: str, most: int, now_ms: int) -> Slice:
    """How many calls count now, and when one more fits. The store may have cut `earlier` in the middle of a slice."""
    slices = [newest, *(Slice(*map(int, one.split(":"))) for one in earlier.split(" ")[:-1])]
    used, fits_ms = 0, now_ms
    for one in slices:
        if one.ends_ms > now_ms:
            if used < most <= used + one.used:
                fits_ms = one.ends_ms
            used += one.used
    return Slice(used, fits_ms)


_FULL = 8 * 10**18
"""A sum stops growing here, far above any budget, since one more amount could overflow a BIGINT."""

# Both add whatever the count, and their caller rolls back if that is then too high. The row is locked until either end.
_TAKE = f"""
INSERT INTO limit_counters AS c VALUES ($1, $2, $3, $4, $5, $6, $7, '')
ON CONFLICT (key) DO UPDATE SET
    used    = CASE WHEN c.used > {_FULL} THEN c.used ELSE c.used + $2 END,
    keep_ms = CASE WHEN c.call_id IS NOT NULL AND c.keep_ms < $4 THEN $4 ELSE c.keep_ms END,
    name    = $6,
    most    = $7
RETURNING used, ends_ms
"""
_COUNT_CALL = f"""
INSERT INTO limit_counters AS c VALUES ($1, 1, $2, $2, NULL, $3, $4, '')
ON CONFLICT (key) DO UPDATE SET
    earlier = CASE
        WHEN c.ends_ms <= $6 THEN ''
        WHEN c.ends_ms >= $5 THEN c.earlier
        ELSE substr(
            CAST(c.used AS TEXT) || ':' || CAST(c.ends_ms AS TEXT) || ' ' || c.earlier, 1, {_LONGEST_HISTORY}
        )
    END,
    used    = CASE WHEN c.ends_ms >= $5 THEN c.used + 1 ELSE 1 END,
    ends_ms = CASE WHEN c.ends_ms > $2 THEN c.ends_ms ELSE $2 END,
    keep_ms = CASE WHEN c.ends_ms > $2 THEN c.ends_ms ELSE $2 END
RETURNING used - 1, ends_ms, earlier
"""
_ADJUST = f"""
UPDATE limit_counters SET used = CASE WHEN used > {_FULL} THEN used WHEN used + $2 < 0 THEN 0 ELSE used + $2 END
WHERE key = $1
"""
_SPEND = f"""
INSERT INTO spending AS s VALUES ($1, $2, $3, $5, $4)
ON CONFLICT (day_ms, agent, tool) DO UPDATE SET
    calls = s.calls + $5, spent = CASE WHEN s.spent > {_FULL} THEN s.spent ELSE s.spent + $4 END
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


async def take(tx: Transaction, charge: Charge, now_ms: int) -> Count:
    """Returns the count as it was before."""
    counter = charge.counter
    if counter.period_ms:
        ends_ms = now_ms + counter.period_ms
        start_ms = slice_start(ends_ms, counter.period_ms)
        (window,) = await tx.fetch(_COUNT_CALL, counter.key, ends_ms, counter.name, counter.most, start_ms, now_ms)
        return _in_window(window, counter, now_ms)
    row = counter.key, charge.amount, counter.ends_ms, counter.keep_ms, counter.call_id, counter.name, counter.most
    ((used, ends_ms),) = await tx.fetch(_TAKE, *row)
    return Count(used - charge.amount, ends_ms)


async def count(db: Reader, counter: Counter, now_ms: int) -> Count:
    sql = "SELECT used, ends_ms, earlier FROM limit_counters WHERE key = $1 AND ends_ms > $2"
    row = await db.fetch_one(sql, counter.key, now_ms) or (0, counter.ends_ms, "")
    return _in_window(row, counter, now_ms) if counter.period_ms else Count(*row[:2])


def _in_window(row: Row, counter: Counter, now_ms: int) -> Count:
    used, ends_ms, earlier = row
    return Count(*counted(Slice(used, ends_ms), earlier, counter.most, now_ms))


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


async def spend(tx: Transaction, day_ms: int, agent: str, tool: str, cost: int, calls: int = 1) -> None:
    await tx.execute(_SPEND, day_ms, agent, tool, cost, calls)


async def spending(db: Reader, first_ms: int, last_ms: int, agent: str | None) -> list[Row]:
    """Day, agent, tool, calls and cost."""
    sql = "SELECT * FROM spending WHERE day_ms BETWEEN $1 AND $2 AND agent = COALESCE($3, agent)"
    return await db.fetch(sql, first_ms, last_ms, agent)


async def prune_counters(tx: Transaction, before_ms: int, most: int) -> int:
    return await tx.execute(_PRUNE_COUNTERS, before_ms, most)


async def prune_spending(tx: Transaction, before_ms: int, most: int) -> int:
    return await tx.execute(_PRUNE_SPENDING, before_ms - DAY_MS, most)
