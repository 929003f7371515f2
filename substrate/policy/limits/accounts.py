"""Reserves in the transaction that records a call, and settles in that of its outcome.

Both lock counters in the order of their keys, and `spending` after them.
"""

from collections.abc import Sequence
from datetime import datetime

from substrate.base import money
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.retention.schedule import BATCH, Retention
from substrate.model.call import Call
from substrate.policy.limits import reservations, rows
from substrate.policy.limits.charges import Charge, worst
from substrate.policy.limits.settings import DAY_MS
from substrate.store import Reader, Transaction

_GRACE = 300
"""Seconds by which a counter outlasts its time, for a call that is between the gate and its record."""


async def reserve(tx: Transaction, charges: Sequence[Charge], now_ms: int) -> None:
    """Raises if any counter has too little, which must roll the transaction back."""
    faults = []
    for charge in charges:
        if fault := charge.fault(await rows.take(tx, charge, now_ms), now_ms):
            faults.append(fault)
    if faults and (fault := worst(faults)):
        raise fault


async def foresee(db: Reader, charges: Sequence[Charge], now_ms: int) -> None:
    """Raises what `reserve` would, and changes nothing."""
    if fault := await lack(db, charges, now_ms):
        raise fault


async def lack(db: Reader, charges: Sequence[Charge], now_ms: int) -> SubstrateError | None:
    return worst([charge.fault(await rows.count(db, charge.counter, now_ms), now_ms) for charge in charges])


async def settle(tx: Transaction, call: Call, claims: JsonObject) -> None:
    if "cost" not in claims and "budgets" not in claims:
        return
    cost = money.claimed(claims, "cost")
    if money.METERED in claims and "budgets" in claims:
        await reservations.settle(tx, claims, cost)
    else:
        await adjust(tx, claims, cost - money.claimed(claims, "reserved"))
    if cost:
        await rows.spend(tx, _day_of(claims), call.agent, call.tool, cost)


async def settle_late(tx: Transaction, claims: JsonObject, settled: int, cost: int) -> None:
    """For a tool that outlived its call, and has by now reported more than was `settled`."""
    await adjust(tx, claims, cost - settled)
    await rows.spend(tx, _day_of(claims), claims["agent"], claims["tool"], cost - settled, calls=0 if settled else 1)


async def adjust(tx: Transaction, claims: JsonObject, by: int) -> None:
    for key in claims.get("budgets", ()) if by else ():
        await rows.adjust(tx, key, by)


def _day_of(claims: JsonObject) -> int:
    started_ms = int(datetime.fromisoformat(claims["started"]).timestamp()) * 1000
    return started_ms - started_ms % DAY_MS


def add_pruners(retention: Retention) -> None:
    retention.add("limit_counters", lambda tx: rows.prune_counters(tx, retention.before(_GRACE), BATCH))
    retention.add("usage", lambda tx: rows.prune_spending(tx, retention.before(retention.settings.usage), BATCH))
