"""Which counters a call takes from, and what it is told if one of them has too little. No I/O."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from substrate.base import money, strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls.checks.cause import CHAINS
from substrate.kernel.calls.request import Budget, Request
from substrate.kernel.record import Note
from substrate.model.provider import Tool
from substrate.model.toolschema import input_schema
from substrate.policy.limits.settings import COSTS, DAY_MS, Allowance, Limit, price_of

BUDGETS = Note[list[str]]("budgets")
"""The keys of the counters that a call's cost is reserved against, in order."""

LIFELONG = "purse"
"""Begins the stored key of a budget that a check has asked for, such as a grant's."""
NEVER = 2**62
_IDLE_CHAIN_MS = 30 * DAY_MS


@dataclass(frozen=True, slots=True)
class Counter:
    """One row of the store: a rate or budget, for one owner and period."""

    key: str
    kind: Literal["rate", "repeats", "budget"]
    name: str
    """Of its limit."""
    most: int
    text: str
    """Its allowance and whose that is, for a person."""
    ends_ms: int = NEVER
    """When a budget is renewed."""
    keep_ms: int = NEVER
    """Until when it must not be pruned."""
    call_id: str | None = None
    """A call that it must outlast too."""
    period_ms: int = 0
    """For how long a rate counts each call."""


@dataclass(frozen=True, slots=True)
class Count:
    used: int
    ends_ms: int
    """When there is room again."""


@dataclass(frozen=True, slots=True)
class Debit:
    """What one call takes from one counter."""

    counter: Counter
    amount: int
    refusable: bool = True
    cost: Literal["exactly", "up to", "at least"] = "exactly"
    """How the call's cost compares with `amount`."""

    @property
    def needed(self) -> int:
        """A call that may cost anything does not start on nothing."""
        return max(self.amount, 1) if self.cost == "at least" else self.amount

    def fault(self, before: Count, now_ms: int) -> SubstrateError | None:
        counter = self.counter
        if before.used + self.needed <= counter.most or not self.refusable:
            return None
        wait = max(before.ends_ms - now_ms, 1) / 1000
        limit, again = f"The limit {counter.name} allows {counter.text}", f"Try again in {_in_words(wait)}."
        if counter.kind != "budget":
            details = {"limit": counter.name, "maximum": counter.most, "retry_after": wait}
            if counter.kind == "rate":
                return SubstrateError(Reason.RATE_LIMITED, f"{limit}. {again}", details)
            message = f"You keep making this very call. {limit}. Do something else, or {again.lower()}"
            return SubstrateError(Reason.LOOPING, message, details)
        left = money.show(max(counter.most - before.used, 0))
        details = {"limit": counter.name, "maximum": money.show(counter.most), "left": left}
        limit = f"The budget of {counter.name} is {counter.text}" if counter.key.startswith(f"{LIFELONG}/") else limit
        costs = f"{'may cost up to' if self.cost == 'up to' else 'costs'} {money.show(self.amount)}"
        spent = "overdrawn" if before.used > counter.most else "spent"
        lack = f"This call {costs}, and {left} is left" if self.amount else f"That is {spent}"
        if before.ends_ms == NEVER or self.needed > counter.most:
            return SubstrateError(Reason.BUDGET_SPENT, f"{limit}. {lack}. Ask for a larger budget.", details)
        return SubstrateError(Reason.OVER_BUDGET, f"{limit}. {lack}. {again}", details | {"retry_after": wait})


def worst(faults: Iterable[SubstrateError | None]) -> SubstrateError | None:
    """The one that lasts longest, so that a retry at the time that it names can pass them all."""
    return max(filter(None, faults), key=lambda fault: fault.details.get("retry_after", math.inf), default=None)


def named(limits: Sequence[Limit]) -> list[tuple[str, Limit]]:
    return [(limit.name or f"limits[{index}]", limit) for index, limit in enumerate(limits)]


def debits_of(request: Request, limits: Iterable[tuple[str, Limit]], price: int | None, now_ms: int) -> list[Debit]:
    """What a call takes under these limits, each with its name, and under the budgets that a check has asked for."""
    # A tool with no price may still report a cost, so an overdrawn budget stops it. A built-in reports none.
    costs = not request.is_exempt and (price is not None or request.handle.kind != "builtin")
    counters = [counter_of(budget) for budget in request.budgets]
    for name, limit in limits:
        counters += _counters(limit, name, request, now_ms)
    strictest = {one.key: one for one in sorted(counters, key=lambda one: (one.key, -one.most))}
    return [
        Debit(counter, price or 0, refusable=price != 0) if counter.kind == "budget" else Debit(counter, 1)
        for counter in strictest.values()
        if costs or counter.kind != "budget"
    ]


def likely_debit(budget: Counter, request: Request, tool: Tool | None) -> Debit:
    """What a call is likely to need of a budget, for one whose arguments have not been checked yet."""
    price = price_of(request.header.tool, request.config[COSTS])
    if tool is None or tool.most_cost is None:
        return Debit(budget, price or 0, refusable=price != 0)
    arguments = input_schema(tool).reading(request.arguments)
    bound = None if arguments is None else money.bound(tool.most_cost(arguments))
    return Debit(budget, price or 0, cost="at least") if bound is None else Debit(budget, bound, cost="up to")


def budget_counter(limit: Limit, name: str, owner: str, now_ms: int) -> Counter:
    """Each period has a counter of its own, so that a late refund goes to the period that paid."""
    budget = limit.budget
    assert budget is not None
    start, end = budget.period.around(now_ms) if budget.period else (0, NEVER)
    when = f"{budget.period.name}@{rfc3339(start)}" if budget.period else "ever"
    chain = owner if limit.per == "chain" else None
    keep_ms = now_ms + _IDLE_CHAIN_MS if chain and not budget.period else end
    key = f"budget/{limit.id}/{when}/{limit.per}/{owner}"
    return Counter(key, "budget", name, budget.most, f"{budget.text} {_whose(limit.per, owner)}", end, keep_ms, chain)


def stored_budget(key: str, name: str, most: int, ends_ms: int) -> Counter:
    """From its row, whose key is that of `budget_counter` or of `counter_of`."""
    text = money.show(most)
    if not key.startswith(f"{LIFELONG}/"):
        _, _, when, per, owner = key.split("/", 4)
        text += ("" if ends_ms == NEVER else f"/{when.partition('@')[0]}") + f" {_whose(per, owner)}"
    return Counter(key, "budget", name, most, text, ends_ms)


def _counters(limit: Limit, name: str, request: Request, now_ms: int) -> Iterator[Counter]:
    if limit.per == "chain":
        begun = None if request.is_exempt else CHAINS.get(request, {}).get(limit.id)
        owners = {begun} if begun else set()
    else:
        owners = owners_of(limit, request)
    for owner in owners:
        if limit.rate:
            yield _window("rate", limit, name, limit.rate, owner, _whose(limit.per, owner))
        if limit.budget:
            yield budget_counter(limit, name, owner, now_ms)
        if limit.repeats:
            # Two agents behind one peer that ask the same are not one that loops.
            behind = [request.caller.behind] if request.caller.behind and limit.per == "agent" else []
            call = strictjson.canonical([request.header.tool, request.arguments, *behind])
            asked = hashlib.sha256(call).hexdigest()[:32]
            yield _window("repeats", limit, name, limit.repeats, f"{owner}/{asked}", "of the same")


def owners_of(limit: Limit, request: Request) -> set[str]:
    """Whose counts the call itself adds to. Its agent answers for it, and so do all that delegated it."""
    tool = request.header.tool
    covered = tool in limit.tools if request.is_exempt else limit.covers.names(tool)
    return {owner for party in (request.agent, *request.issuers) for owner in limit.owners(party)} if covered else set()


def _window(
    kind: Literal["rate", "repeats"], limit: Limit, name: str, rate: Allowance, owner: str, whose: str
) -> Counter:
    assert rate.period is not None
    key = f"{kind}/{limit.id}/{rate.period.name}/{limit.per}/{owner}"
    return Counter(key, kind, name, rate.most, f"{rate.text} {whose}", period_ms=max(rate.period.ms, 1))


def counter_of(budget: Budget) -> Counter:
    most = money.allowed(budget.amount)
    keep_ms = NEVER if budget.expires_ms is None else min(budget.expires_ms + DAY_MS, NEVER)
    return Counter(f"{LIFELONG}/{budget.key}", "budget", budget.label, most, money.show(most), keep_ms=keep_ms)


def _whose(per: str, owner: str) -> str:
    if per == "chain":
        return f"for the call {owner} and all that it causes"
    return {"agent": f"for {owner}", "group": f"for the group {owner}", "all": "for all together"}[per]


def _in_words(seconds: float) -> str:
    whole = math.ceil(seconds)
    if whole < 120:
        return f"{whole}s"
    hours, minutes = divmod(math.ceil(whole / 60), 60)
    days, hours = divmod(hours, 24)
    return "".join(f"{count}{unit}" for count, unit in ((days, "d"), (hours, "h"), (minutes, "m")) if count)
