"""Limits as a check: the call fits every rate and budget of its agent, of those who delegated it, and of its chain."""

from collections.abc import Awaitable, Iterator, Sequence

from substrate.kernel.calls.checks.cause import CHAINS
from substrate.kernel.calls.hooks import OutcomeHook, Refusal
from substrate.kernel.calls.request import Charge, Request
from substrate.kernel.calls.route import Check, Route, Stage
from substrate.kernel.feature import Feature, Host
from substrate.kernel.record import CallRecord
from substrate.kernel.retention.schedule import Pruner
from substrate.model.call import Call
from substrate.model.provider import Tool
from substrate.policy.facts import may_have_issuers
from substrate.policy.limits import reservations, rows
from substrate.policy.limits.counters import BUDGETS, Debit, debits_of, named, owners_of
from substrate.policy.limits.settings import COSTS, LIMITS, Limit, price_of
from substrate.policy.limits.stage import UnderBudgets, stated_bound
from substrate.policy.limits.tools import UsageTools
from substrate.store import Transaction

_GRACE = 300
"""Seconds by which a counter outlasts its time, for a call that is between its checks and its record."""


class Limits(Feature):
    """Works out what each call takes from which counters, and settles its cost with its outcome."""

    settings = (COSTS, LIMITS)
    tables = "substrate.limits"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._stage = UnderBudgets(host)

    def toolsets(self) -> list[object]:
        return [UsageTools(self.host)]

    def checks(self, route: Route) -> Iterator[Check]:
        limits, price = _limits_on(route), price_of(route.name, route.config[COSTS])
        may_differ = may_have_issuers(route) or route.within or route.foreign
        only_rates = not any(limit.budget or limit.repeats or limit.per == "chain" for _, limit in limits)
        same: Charge | None = None

        def check(request: Request) -> Awaitable[None] | None:
            """It only works out what the call needs. That is taken with the record, so a duplicate takes nothing."""
            nonlocal same
            if same and not request.dry:
                request.charge = same
                return None
            if not (debits := self._debits(request, limits, None if request.is_exempt else price)):
                return None
            if request.dry:
                return self._foresee(debits, request.now_ms)
            if not request.tool.recorded:
                return self.host.store.write(lambda tx: self._take(tx, [debits]))
            request.charge = Charge(self._take, debits)
            if only_rates and not (price or may_differ):
                same = request.charge
            return None

        if limits or price or route.delegated or route.foreign:
            yield Check("limits", check)

    def stages(self, route: Route) -> Iterator[Stage]:
        if route.delegated or route.foreign or any(limit.budget for _, limit in _limits_on(route)):
            yield Stage("budgets", self._stage)

    def goes_by_arguments(self, request: Request, name: str, tool: Tool | None) -> bool:
        return any(limit.repeats and limit.covers.names(name) for limit in request.config[LIMITS])

    def edit_refusal(self, request: Request, refusal: Refusal) -> Refusal:
        BUDGETS.drop(refusal.record)  # nothing was reserved after all, so its outcome must refund nothing
        return refusal

    def outcome_hooks(self) -> list[OutcomeHook]:
        return [OutcomeHook(_settle, [BUDGETS], costs=True)]

    async def charged_late(self, tx: Transaction, record: CallRecord, settled: int, cost: int) -> None:
        await rows.adjust(tx, BUDGETS.get(record, ()), cost - settled)
        await rows.spend(tx, record, cost - settled, calls=0 if settled else 1)

    def pruners(self) -> dict[str, Pruner]:
        retention = self.host.retention
        return {
            "limit_counters": lambda tx: rows.prune_counters(tx, retention.before(_GRACE)),
            "usage": lambda tx: rows.prune_spending(tx, retention.before(retention.settings.usage)),
        }

    def _debits(self, request: Request, limits: Sequence[tuple[str, Limit]], price: int | None) -> list[Debit]:
        """It also puts in the record all that settling the call will need."""
        if begun := {one.id: request.id for _, one in limits if one.per == "chain" and owners_of(one, request)}:
            CHAINS.set(request, begun | CHAINS.get(request, {}))  # within a chain, the first call's count is the higher
        debits = debits_of(request, limits, price, request.now_ms if request.dry else self.host.store.now_ms())
        if budgets := [debit.counter.key for debit in debits if debit.counter.kind == "budget"]:
            BUDGETS.set(request, budgets)
        if budgets and request.tool.recorded and (metering := self._stage.metering(request)):
            request.record.metered = metering
            return [_metered(debit, request) if debit.counter.kind == "budget" else debit for debit in debits]
        request.record.reserved = price or None
        return debits

    async def _foresee(self, debits: Sequence[Debit], now_ms: int) -> None:
        if fault := await rows.lack(self.host.store, debits, now_ms):
            raise fault

    def _take(self, tx: Transaction, calls: Sequence[Sequence[Debit]]) -> Awaitable[None]:
        # A rate counts a call from now, however long the later checks or the store have taken.
        return rows.take(tx, calls, self.host.store.now_ms())


def _limits_on(route: Route) -> list[tuple[str, Limit]]:
    """Those that can hold for a call on this route, with their names. A chain's holds for all that is caused in it."""
    anyone = may_have_issuers(route) or route.foreign
    return [
        (name, limit)
        for name, limit in named(route.config[LIMITS])
        if limit.per == "chain" or (limit.covers.names(route.name) and (anyone or limit.owners(route.agent)))
    ]


def _metered(debit: Debit, request: Request) -> Debit:
    """A metered call takes its money in the stage. Only one that is being explained is told now what it would find."""
    if not request.dry:
        return Debit(debit.counter, 0)
    if request.record.metered == "bounded":
        return Debit(debit.counter, stated_bound(request) or 0, cost="up to")
    return Debit(debit.counter, debit.amount, cost="at least")


async def _settle(tx: Transaction, call: Call, record: CallRecord) -> None:
    cost = record.cost or 0
    if record.metered and BUDGETS.on(record):
        await reservations.settle(tx, record, cost)
    else:
        await rows.adjust(tx, BUDGETS.get(record, ()), cost - (record.reserved or 0))
    if cost:
        await rows.spend(tx, record, cost)
