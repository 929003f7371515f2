"""The counters' SQL. Every transaction locks counters in the order of their keys, and `spending` after them.

A rate counts calls by slices of its period, and each slice counts until one period after its last call. So no span of
one period has more than the limit, and a call is held against its agent for one slice too long at the most.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

from substrate.base import money
from substrate.base.errors import SubstrateError
from substrate.kernel.calls import lookup
from substrate.kernel.calls import rows as call_rows
from substrate.kernel.record import CallRecord
from substrate.kernel.retention.schedule import BATCH
from substrate.policy.limits.counters import LIFELONG, Count, Counter, Debit, worst
from substrate.policy.limits.settings import DAY_MS
from substrate.store import Reader, Row, Transaction

_SLICES = 20
_LONGEST_HISTORY = 32 * (_SLICES + 1)
"""Characters that hold every slice which still counts, as the store writes them."""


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
_COUNT_CALLS = f"""
INSERT INTO limit_counters AS c VALUES ($1, $7, $2, $2, NULL, $3, $4, '')
ON CONFLICT (key) DO UPDATE SET
    earlier = CASE
        WHEN c.ends_ms <= $6 THEN ''
        WHEN c.ends_ms >= $5 THEN c.earlier
        ELSE substr(
            CAST(c.used AS TEXT) || ':' || CAST(c.ends_ms AS TEXT) || ' ' || c.earlier, 1, {_LONGEST_HISTORY}
        )
    END,
    used    = CASE WHEN c.ends_ms >= $5 THEN c.used + $7 ELSE $7 END,
    ends_ms = CASE WHEN c.ends_ms > $2 THEN c.ends_ms ELSE $2 END,
    keep_ms = CASE WHEN c.ends_ms > $2 THEN c.ends_ms ELSE $2 END
RETURNING used - $7, ends_ms, earlier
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
_PRUNE_COUNTERS = f"""
DELETE FROM limit_counters WHERE keep_ms < $1 AND key IN (
    SELECT key FROM limit_counters
    WHERE keep_ms < $1 AND {lookup.has_ended("limit_counters.call_id")}
    LIMIT $2 FOR UPDATE SKIP LOCKED
)
"""
_PRUNE_SPENDING = """
DELETE FROM spending
WHERE (day_ms, agent, tool) IN (SELECT day_ms, agent, tool FROM spending WHERE day_ms < $1 LIMIT $2)
"""
_AMOUNT = attrgetter("amount")


async def take(tx: Transaction, calls: Sequence[Sequence[Debit]], now_ms: int) -> None:
    """Take the debits of these calls, with one statement for each counter.

    Raises unless all of them fit, which must roll the transaction back. For one call, that is its refusal.
    """
    by_key, faults = defaultdict[str, list[Debit]](list), []
    for debit in chain.from_iterable(calls):
        by_key[debit.counter.key].append(debit)
    for _, debits in sorted(by_key.items()):
        total = min(sum(map(_AMOUNT, debits)), money.MOST + 1)  # which no counter allows, and cannot overflow
        before = await _add(tx, debits[-1].counter, total, now_ms)
        # The calls of one route mostly share their debits. Each must fit as if it came last.
        for debit in dict(zip(map(id, debits), debits, strict=True)).values():
            faults.append(debit.fault(Count(before.used + total - debit.amount, before.ends_ms), now_ms))
    if any(faults) and (fault := worst(faults)):
        raise fault


async def lack(db: Reader, debits: Sequence[Debit], now_ms: int) -> SubstrateError | None:
    """What `take` would raise for one call. It changes nothing."""
    return worst([debit.fault(await count(db, debit.counter, now_ms), now_ms) for debit in debits])


async def _add(tx: Transaction, counter: Counter, amount: int, now_ms: int) -> Count:
    """Returns the count as it was before."""
    if counter.period_ms:
        ends_ms = now_ms + counter.period_ms
        slice_ms = ends_ms - ends_ms % -(-counter.period_ms // _SLICES)  # a slice that ends before this is closed
        values = counter.key, ends_ms, counter.name, counter.most, slice_ms, now_ms, amount
        return _in_window((await tx.fetch(_COUNT_CALLS, *values))[0], counter.most, now_ms)
    row = counter.key, amount, counter.ends_ms, counter.keep_ms, counter.call_id, counter.name, counter.most
    ((used, ends_ms),) = await tx.fetch(_TAKE, *row)
    return Count(used - amount, ends_ms)


async def count(db: Reader, counter: Counter, now_ms: int) -> Count:
    sql = "SELECT used, ends_ms, earlier FROM limit_counters WHERE key = $1 AND ends_ms > $2"
    row = await db.fetch_one(sql, counter.key, now_ms) or (0, counter.ends_ms, "")
    return _in_window(row, counter.most, now_ms) if counter.period_ms else Count(*row[:2])


def _in_window(row: Row, most: int, now_ms: int) -> Count:
    """How many calls count now, and when one more fits. The store may have cut the history in the middle of a slice."""
    slices = [row[:2]]
    for earlier in row[2].split(" ")[:-1]:
        slices.append(tuple(map(int, earlier.split(":"))))
    used, fits_ms = 0, now_ms
    for calls, ends_ms in slices:
        if ends_ms > now_ms:
            if used < most <= used + calls:
                fits_ms = ends_ms
            used += calls
    return Count(used, fits_ms)


async def adjust(tx: Transaction, keys: Sequence[str], by: int) -> None:
    for key in keys if by else ():
        await tx.execute(_ADJUST, key, by)


async def used_under(db: Reader, prefix: str) -> dict[str, int]:
    """By the rest of the key. `prefix` ends with a slash."""
    sql = "SELECT key, used FROM limit_counters WHERE key >= $1 AND key < $2"
    return {key.removeprefix(prefix): used for key, used in await db.fetch(sql, prefix, prefix[:-1] + "0")}


async def used_by_running_calls(db: Reader, prefix: str, agent: str | None) -> dict[str, int]:
    """By the id of each unfinished call that has a counter under `prefix`."""
    sql = "SELECT call_id, used FROM limit_counters WHERE key = $1"
    found = [await db.fetch_one(sql, prefix + call[0]) for call in await call_rows.running(db, agent)]
    return dict(filter(None, found))


async def lifelong_budgets(db: Reader, now_ms: int) -> list[Row]:
    """Key, name, amount and use of each."""
    sql = "SELECT key, name, most, used FROM limit_counters WHERE key > $1 AND key < $2 AND keep_ms > $3 ORDER BY key"
    return await db.fetch(sql, f"{LIFELONG}/", f"{LIFELONG}0", now_ms)


async def spend(tx: Transaction, call: CallRecord, cost: int, calls: int = 1) -> None:
    await tx.execute(_SPEND, call.started_ms - call.started_ms % DAY_MS, call.agent, call.tool, cost, calls)


async def spending(db: Reader, first_ms: int, last_ms: int, agent: str | None) -> list[Row]:
    """Day, agent, tool, calls and cost."""
    sql = "SELECT * FROM spending WHERE day_ms BETWEEN $1 AND $2 AND agent = COALESCE($3, agent)"
    return await db.fetch(sql, first_ms, last_ms, agent)


async def prune_counters(tx: Transaction, before_ms: int) -> int:
    return await tx.execute(_PRUNE_COUNTERS, before_ms, BATCH)


async def prune_spending(tx: Transaction, before_ms: int) -> int:
    return await tx.execute(_PRUNE_SPENDING, before_ms - DAY_MS, BATCH)
