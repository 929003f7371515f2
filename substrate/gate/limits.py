"""The call fits every rate and budget that holds for its agent, for those who delegated it, and for its chain."""

from substrate.gate.request import Request
from substrate.limits import accounts, money
from substrate.limits.draws import chains_begun, draws_of
from substrate.limits.settings import price_of
from substrate.store import Store


class WithinLimits:
    """It only works out what the call needs. That is taken with the record, so that a duplicate takes nothing."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def __call__(self, request: Request) -> None:
        settings, claims = request.config.settings, request.claims
        if not (settings.limits or settings.costs or request.purses):
            return
        parties, now = [request.agent, *request.issuers], request.now_ms if request.dry else self._store.now_ms()
        if begun := chains_begun(request, parties):
            claims["chains"] = begun | claims.get("chains", {})  # within a chain, the first call's count is the higher
        price = None if request.is_errand or not settings.costs else price_of(request.header.tool, settings.costs)
        draws = draws_of(request, parties, price, now)
        if price:
            claims["reserved"] = money.show(price)
        if budgets := [draw.counter.key for draw in draws if draw.counter.kind == "budget"]:
            claims["budgets"] = budgets
        if not draws:
            return
        if request.dry:
            await accounts.foresee(self._store, draws, now)
        elif request.tool.recorded:
            request.on_record.append(lambda tx, _: accounts.reserve(tx, draws, now))
        else:
            await self._store.write(lambda tx: accounts.reserve(tx, draws, now))
