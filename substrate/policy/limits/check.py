"""The call fits every rate and budget that holds for its agent, for those who delegated it, and for its chain."""

from substrate.base import money
from substrate.kernel.calls.request import Request
from substrate.policy.limits import accounts
from substrate.policy.limits.bounds import Bounds, stated_bound
from substrate.policy.limits.charges import Charge, chains_begun, charges_of
from substrate.policy.limits.settings import COSTS, LIMITS, price_of
from substrate.store import Store, Transaction


class WithinLimits:
    """It only works out what the call needs. That is taken with the record, so that a duplicate takes nothing.

    A call that reports its own cost takes its money later, in `limits.stage`, where it can wait for it.
    """

    def __init__(self, store: Store, bounds: Bounds) -> None:
        self._store = store
        self._bounds = bounds

    async def __call__(self, request: Request) -> None:
        config, claims = request.config, request.claims
        if not (config[LIMITS] or config[COSTS] or request.budgets):
            return
        parties, now = [request.agent, *request.issuers], request.now_ms if request.dry else self._store.now_ms()
        if begun := chains_begun(request, parties):
            claims["chains"] = begun | claims.get("chains", {})  # within a chain, the first call's count is the higher
        price = None if request.is_exempt or not config[COSTS] else price_of(request.header.tool, config[COSTS])
        charges = charges_of(request, parties, price, now)
        if budgets := [charge.counter.key for charge in charges if charge.counter.kind == "budget"]:
            claims["budgets"] = budgets
        if budgets and request.tool.recorded and (metering := self._bounds.metering(request)):
            request.record.metered = metering
            charges = [
                _metered(charge, request, metering) if charge.counter.kind == "budget" else charge for charge in charges
            ]
        elif price:
            request.record.reserved = price
        if not charges:
            return
        if request.dry:
            await accounts.foresee(self._store, charges, now)
        elif request.tool.recorded:
            request.on_record += (lambda tx, _: self._reserve(charges, tx),)
        else:
            await self._store.write(lambda tx: self._reserve(charges, tx))

    async def _reserve(self, charges: list[Charge], tx: Transaction) -> None:
        # A rate counts the call from now, however long the later checks or the store have taken.
        await accounts.reserve(tx, charges, self._store.now_ms())


def _metered(charge: Charge, request: Request, metering: money.Metering) -> Charge:
    """Only a request that is being explained is told now what its dispatch would find."""
    if not request.dry:
        return Charge(charge.counter, 0)
    if metering == "bounded":
        return Charge(charge.counter, stated_bound(request) or 0, cost="up to")
    return Charge(charge.counter, charge.amount, cost="at least")
