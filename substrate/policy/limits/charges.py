"""Which counters a call charges on, and what it is told if one of them has too little. No I/O."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from substrate.base import money, strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import Agent
from substrate.kernel.calls.request import Budget, Request
from substrate.policy.limits.settings import DAY_MS, LIMITS, Allowance, Limit

PURSES = "purse"
NEVER = 2**62
_IDLE_CHAIN_MS = 30 * DAY_MS


@dataclass(frozen=True, slots=True)
class Counter:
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
class Charge:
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
        limit = f"The budget of {counter.name} is {counter.text}" if counter.key.startswith(f"{PURSES}/") else limit
        costs = f"{'may cost up to' if self.cost == 'up to' else 'costs'} {money.show(self.amount)}"
        spent = "overdrawn" if before.used > counter.most else "spent"
        lack = f"This call {costs}, and {left} is left" if self.amount else f"That is {spent}"
        if before.ends_ms == NEVER or self.needed > counter.most:
            return SubstrateError(Reason.BUDGET_SPENT, f"{limit}. {lack}. Ask for a larger budget.", details)
        return SubstrateError(Reason.OVER_BUDGET, f"{limit}. {lack}. {again}", details | {"retry_after": wait})


def worst(faults: Iterable[SubstrateError | None]) -> SubstrateError | None:
    """The one that lasts longest, so that a retry at the time that it names can pass them all."""
    return max(filter(None, faults), key=lambda fault: fault.details.get("retry_after", math.inf), default=None)


def name_of(limit: Limit, index: int) -> str:
    return limit.name or f"limits[{index}]"


def charges_of(request: Request, parties: Sequence[Agent], price: int | None, now_ms: int) -> list[Charge]:
    """In the order of their keys, in which every transaction locks them. `parties` all answer for the call."""
    # A tool with no price may still report a cost, so an overdrawn budget stops it. A built-in reports none.
    costs = not request.is_exempt and (price is not None or request.handle.kind != "builtin")
    counters = [purse_counter(purse) for purse in request.budgets]
    for index, limit in enumerate(request.config[LIMITS]):
        counters += _counters(limit, name_of(limit, index), request, parties, now_ms)
    if len(counters) > 1:  # of those with one key, the strictest
        counters = [*{one.key: one for one in sorted(counters, key=lambda one: (one.key, -one.most))}.values()]
    return [
        Charge(counter, price or 0, refusable=price != 0) if counter.kind == "budget" else Charge(counter, 1)
        for counter in counters
        if costs or counter.kind != "budget"
    ]


def chains_begun(request: Request, parties: Sequence[Agent]) -> dict[str, str]:
    """Each limit `per: chain` that covers this call itself, with the call's id."""
    limits = request.config[LIMITS]
    return {limit.id: request.id for limit in limits if limit.per == "chain" and _owners(limit, request, parties)}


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
    """From its row, whose key is that of `budget_counter` or of `purse_counter`."""
    text = money.show(most)
    if not key.startswith(f"{PURSES}/"):
        _, _, when, per, owner = key.split("/", 4)
        text += ("" if ends_ms == NEVER else f"/{when.partition('@')[0]}") + f" {_whose(per, owner)}"
    return Counter(key, "budget", name, most, text, ends_ms)


def _counters(limit: Limit, name: str, request: Request, parties: Sequence[Agent], now_ms: int) -> Iterator[Counter]:
    if limit.per == "chain":
        begun = None if request.is_exempt else request.claims.get("chains", {}).get(limit.id)
        owners = {begun} if begun else set()
    else:
        owners = _owners(limit, request, parties)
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


def _owners(limit: Limit, request: Request, parties: Sequence[Agent]) -> set[str]:
    tool = request.header.tool
    covered = tool in limit.tools if request.is_exempt else limit.covers.names(tool)
    return {owner for party in parties for owner in limit.owners(party)} if covered else set()


def _window(
    kind: Literal["rate", "repeats"], limit: Limit, name: str, rate: Allowance, owner: str, whose: str
) -> Counter:
    assert rate.period is not None
    key = f"{kind}/{limit.id}/{rate.period.name}/{limit.per}/{owner}"
    return Counter(key, kind, name, rate.most, f"{rate.text} {whose}", period_ms=max(rate.period.ms, 1))


def purse_counter(purse: Budget) -> Counter:
    most = money.allowed(purse.amount)
    keep_ms = NEVER if purse.expires_ms is None else min(purse.expires_ms + DAY_MS, NEVER)
    return Counter(f"{PURSES}/{purse.key}", "budget", purse.label, most, money.show(most), keep_ms=keep_ms)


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
