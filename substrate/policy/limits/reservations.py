"""The transactions by which a call that reports its own cost takes a share of its budgets, and gives it back.

Each locks the call's row and then the counters in the order of their keys, as the call's outcome does.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls import rows as calls
from substrate.kernel.record import CallRecord
from substrate.policy.limits import rows
from substrate.policy.limits.counters import BUDGETS, Count, Counter, Debit, stored_budget, worst
from substrate.store import Transaction


class Phase(StrEnum):
    WAITING = auto()
    RUNNING = auto()
    LENT = auto()
    """It is running, and has caused a call that needs a budget too. That call must not wait for it."""
    IDLE = auto()
    """Its tool has answered, or has not been asked yet."""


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


@dataclass(frozen=True, slots=True)
class Reservation:
    call_id: str
    phase: Phase
    alone: bool
    amount: int
    unspent: int


@dataclass(frozen=True, slots=True)
class Need:
    call_id: str
    spent: int
    """What the call has reported so far."""
    more: int
    """The most that it may cost from here on or, if it goes `alone`, its price."""
    alone: bool
    """Nothing bounds its cost."""
    nested: bool
    """A call that has a reservation caused it."""


@dataclass(frozen=True, slots=True)
class _Balance:
    """One budget as it stands, which decides whether a call may go ahead, must wait, or is refused. No I/O."""

    counter: Counter
    used: int
    reservations: Sequence[Reservation]

    def held_by(self, call_id: str) -> int:
        return sum(one.amount for one in self.reservations if one.call_id == call_id)

    def fault(self, need: Need, now_ms: int) -> SubstrateError | None:
        """Why it would not fit even if the calls that it can wait for cost nothing."""
        surely_used = self._used_before(need) - sum(one.unspent for one in self._running_beside(need))
        return self._debit(need).fault(Count(surely_used, self.counter.ends_ms), now_ms)

    def has_room(self, need: Need) -> bool:
        if self._used_before(need) + self._debit(need).needed > self.counter.most:
            return False
        if need.alone and any(one.alone for one in self._running_beside(need)):
            return False
        # Ids begin with the time. An older call may be waiting for the very call that caused a nested one.
        ahead = (one for one in self.reservations if one.phase is Phase.WAITING and one.call_id < need.call_id)
        return need.nested or not any(one.alone == need.alone for one in ahead)

    def _debit(self, need: Need) -> Debit:
        return Debit(self.counter, need.more, cost="at least" if need.alone else "up to")

    def _used_before(self, need: Need) -> int:
        return self.used - self.held_by(need.call_id) + need.spent

    def _running_beside(self, need: Need) -> list[Reservation]:
        """No nested call waits for any that has lent, or two that each need the other's budget would never end."""
        phases = (Phase.RUNNING,) if need.nested else (Phase.RUNNING, Phase.LENT)
        return [one for one in self.reservations if one.call_id != need.call_id and one.phase in phases]


def topic_of(key: str) -> str:
    """The signal that a budget may have room."""
    return f"budget:{key}"


async def take(tx: Transaction, need: Need, record: CallRecord, ticket: str, now_ms: int) -> bool:
    """False if the call must wait, which it does with nothing reserved. Raises if it would wait in vain."""
    await _keep_reserved(tx, record, need.spent)
    budgets = await _lock(tx, record)
    if fault := worst(budget.fault(need, now_ms) for budget in budgets):
        raise fault
    fits = all(budget.has_room(need) for budget in budgets)
    phase, more = (Phase.RUNNING, need.more) if fits else (Phase.WAITING, 0)
    await _put(tx, budgets, Reservation(need.call_id, phase, need.alone, need.spent + more, more), ticket)
    if more:
        await _keep_reserved(tx, record, need.spent + more)
    return fits


async def recheck(tx: Transaction, record: CallRecord, now_ms: int) -> SubstrateError | None:
    """For a call that paid its price at the gate and has waited since. If too little is left, it gets that back."""
    price, budgets = record.reserved or 0, await _lock(tx, record)
    before = [(one.counter, Count(one.used - price, one.counter.ends_ms)) for one in budgets]
    if fault := worst(Debit(counter, price, cost="at least").fault(count, now_ms) for counter, count in before):
        await rows.adjust(tx, BUDGETS.get(record, ()), -price)
    return fault


async def release(tx: Transaction, record: CallRecord, cost: int, ticket: str) -> None:
    """The tool has answered, so others need not wait for the filters, a retry or a fallback."""
    await _keep_reserved(tx, record, cost)
    await _put(tx, await _lock(tx, record), Reservation(record.id, Phase.IDLE, False, cost, 0), ticket)


async def lend(tx: Transaction, ids_or_tickets: Collection[str]) -> set[str]:
    """Returns the ids of those among these calls that are running under a reservation."""
    lent = [row for one in sorted(ids_or_tickets) for row in await tx.fetch(_LEND, one)]
    for _, key in lent:
        tx.signal(topic_of(key))
    return {call_id for call_id, _ in lent}


async def settle(tx: Transaction, record: CallRecord, cost: int) -> None:
    sql = "SELECT key, amount FROM limit_reservations WHERE call_id = $1"
    held: dict[str, int] = dict(await tx.fetch(sql, record.id))
    for key in BUDGETS.get(record, ()):
        await rows.adjust(tx, [key], cost - held.get(key, 0))
        tx.signal(topic_of(key))
    await tx.execute("DELETE FROM limit_reservations WHERE call_id = $1", record.id)


async def _keep_reserved(tx: Transaction, record: CallRecord, amount: int) -> None:
    """Whoever closes the call after a crash charges it this much."""
    if not await calls.keep_record(tx, replace(record, cost=None, reserved=amount)):
        raise SubstrateError(Reason.INTERRUPTED, "This node was given up for dead.")


async def _lock(tx: Transaction, record: CallRecord) -> list[_Balance]:
    """A call that was held for long may have outlasted a period's counter."""
    budgets = []
    for key in BUDGETS.get(record, ()):
        if row := await tx.fetch_one(_LOCK, key):
            name, most, used, ends_ms = row
            under = [
                Reservation(call_id, Phase(phase), bool(alone), amount, unspent)
                for call_id, phase, alone, amount, unspent in await tx.fetch(_UNDER, key)
            ]
            budgets.append(_Balance(stored_budget(key, name, most, ends_ms), used, under))
    return budgets


async def _put(tx: Transaction, budgets: list[_Balance], new: Reservation, ticket: str) -> None:
    for budget in budgets:
        key = budget.counter.key
        if new in budget.reservations:
            continue  # or calls that wait would wake each other without end
        await tx.execute(_PUT, new.call_id, key, new.phase.value, new.alone, new.amount, new.unspent, ticket)
        await rows.adjust(tx, [key], new.amount - budget.held_by(new.call_id))
        tx.signal(topic_of(key))
