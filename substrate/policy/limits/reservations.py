"""The transactions by which a call that reports its own cost takes a share of its budgets, and gives it back.

Each locks the call's row and then the counters in the order of their keys, as the call's outcome does.
"""

from collections.abc import Collection

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.policy.limits import money, rows
from substrate.policy.limits.draws import Count, Draw, stored_budget, worst
from substrate.policy.limits.turns import Budget, Need, Phase, Reservation
from substrate.store import Transaction

_KEEP_CLAIMS = "UPDATE calls SET claims = $2 WHERE id = $1 AND ended_ms IS NULL"
_LOCK = "UPDATE limit_counters SET used = used WHERE key = $1 RETURNING name, most, used, ends_ms"
_UNDER = "SELECT call_id, state, alone, amount, unspent FROM limit_reservations WHERE key = $1"
_PUT = """
INSERT INTO limit_reservations VALUES ($1, $2, $3, $4, $5, $6, $7)
ON CONFLICT (call_id, key) DO UPDATE SET state = $3, alone = $4, amount = $5, unspent = $6
"""
_LEND = f"""
UPDATE limit_reservations SET state = '{Phase.LENT}'
WHERE (call_id = $1 OR ticket = $1) AND state IN ('{Phase.RUNNING}', '{Phase.LENT}') RETURNING call_id, key
"""


def topic_of(key: str) -> str:
    """The signal that a budget may have room."""
    return f"budget:{key}"


async def take(tx: Transaction, need: Need, claims: JsonObject, ticket: str, now_ms: int) -> bool:
    """False if the call must wait, which it does with nothing reserved. Raises if it would wait in vain."""
    await _keep_reserved(tx, claims, need.spent)
    budgets = await _lock(tx, claims)
    if fault := worst(budget.fault(need, now_ms) for budget in budgets):
        raise fault
    fits = all(budget.has_room(need) for budget in budgets)
    phase, more = (Phase.RUNNING, need.more) if fits else (Phase.WAITING, 0)
    await _put(tx, budgets, Reservation(need.call_id, phase, need.alone, need.spent + more, more), ticket)
    if more:
        await _keep_reserved(tx, claims, need.spent + more)
    return fits


async def recheck(tx: Transaction, claims: JsonObject, now_ms: int) -> SubstrateError | None:
    """For a call that paid its price at the gate and has waited since. If too little is left, it gets that back."""
    price, budgets = money.claimed(claims, "reserved"), await _lock(tx, claims)
    before = [(one.counter, Count(one.used - price, one.counter.ends_ms)) for one in budgets]
    if fault := worst(Draw(counter, price, cost="at least").fault(count, now_ms) for counter, count in before):
        for budget in budgets:
            await rows.adjust(tx, budget.counter.key, -price)
    return fault


async def release(tx: Transaction, claims: JsonObject, cost: int, ticket: str) -> None:
    """The tool has answered, so others need not wait for the filters, a retry or a fallback."""
    await _keep_reserved(tx, claims, cost)
    await _put(tx, await _lock(tx, claims), Reservation(claims["id"], Phase.IDLE, False, cost, 0), ticket)


async def lend(tx: Transaction, ids_or_tickets: Collection[str]) -> set[str]:
    """Returns the ids of those among these calls that are running under a reservation."""
    lent = [row for one in sorted(ids_or_tickets) for row in await tx.fetch(_LEND, one)]
    for _, key in lent:
        tx.signal(topic_of(key))
    return {call_id for call_id, _ in lent}


async def settle(tx: Transaction, claims: JsonObject, cost: int) -> None:
    sql = "SELECT key, amount FROM limit_reservations WHERE call_id = $1"
    held: dict[str, int] = dict(await tx.fetch(sql, claims["id"]))
    for key in claims["budgets"]:
        await rows.adjust(tx, key, cost - held.get(key, 0))
        tx.signal(topic_of(key))
    await tx.execute("DELETE FROM limit_reservations WHERE call_id = $1", claims["id"])


async def _keep_reserved(tx: Transaction, claims: JsonObject, amount: int) -> None:
    """Whoever closes the call after a crash charges it this much."""
    kept = {name: value for name, value in claims.items() if name != "cost"} | {"reserved": money.show(amount)}
    if not await tx.execute(_KEEP_CLAIMS, claims["id"], strictjson.dump(kept)):
        raise SubstrateError(Reason.INTERRUPTED, "This node was given up for dead.")


async def _lock(tx: Transaction, claims: JsonObject) -> list[Budget]:
    """A call that was held for long may have outlasted a period's counter."""
    budgets = []
    for key in claims["budgets"]:
        if row := await tx.fetch_one(_LOCK, key):
            name, most, used, ends_ms = row
            under = [
                Reservation(call_id, Phase(phase), bool(alone), amount, unspent)
                for call_id, phase, alone, amount, unspent in await tx.fetch(_UNDER, key)
            ]
            budgets.append(Budget(stored_budget(key, name, most, ends_ms), used, under))
    return budgets


async def _put(tx: Transaction, budgets: list[Budget], new: Reservation, ticket: str) -> None:
    for budget in budgets:
        key = budget.counter.key
        if new in budget.reservations:
            continue  # or calls that wait would wake each other without end
        await tx.execute(_PUT, new.call_id, key, new.phase.value, new.alone, new.amount, new.unspent, ticket)
        await rows.adjust(tx, key, new.amount - budget.held_by(new.call_id))
        tx.signal(topic_of(key))
