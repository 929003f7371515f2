"""What is known, before a call, of the most that it can cost."""

import logging

from substrate.base import money
from substrate.kernel.calls.request import Request
from substrate.model.provider import Tool
from substrate.model.toolschema import input_schema
from substrate.policy.limits.charges import Charge, Counter
from substrate.policy.limits.settings import COSTS, price_of
from substrate.store import Reader, Transaction
from substrate.store.cluster.replicas import Replicas

log = logging.getLogger("substrate.limits")

_Overruns = frozenset[tuple[str, int]]


class Bounds:
    """A price or a tool's own bound is believed until a call reports more, and again once the price has changed."""

    def __init__(self, replicas: Replicas) -> None:
        self._overruns: _Overruns = frozenset()
        self._replica = replicas.add("overruns", _load, self._adopt)

    def metering(self, request: Request) -> money.Metering | None:
        """None if the tool's price is all that has to be reserved."""
        if self._overruns and _priced(request) in self._overruns:
            return "unbounded"
        if request.tool.most_cost is None:
            return None
        if stated_bound(request) is not None:
            return "bounded"
        # A pattern such as `*` was hardly written with this tool's dearest call in mind.
        return None if request.header.tool in request.config[COSTS] else "unbounded"

    async def note_overrun(self, request: Request, tx: Transaction) -> None:
        tool, price = _priced(request)
        await self._replica.lock(tx)
        if await tx.execute("INSERT INTO limit_overruns VALUES ($1, $2) ON CONFLICT DO NOTHING", tool, price):
            await self._replica.changed(tx)
            tx.after_commit(lambda: _warn(tool))

    def _adopt(self, overruns: _Overruns) -> None:
        self._overruns = overruns


def stated_bound(request: Request) -> int | None:
    most_cost = request.tool.most_cost
    return money.bound(most_cost(request.arguments)) if most_cost else None


def charge_for(budget: Counter, request: Request, tool: Tool | None) -> Charge:
    """What a call is likely to need of a budget, for one whose arguments have not been checked yet."""
    price = price_of(request.header.tool, request.config[COSTS])
    if tool is None or tool.most_cost is None:
        return Charge(budget, price or 0, refusable=price != 0)
    arguments = input_schema(tool).reading(request.arguments)
    bound = None if arguments is None else money.bound(tool.most_cost(arguments))
    return Charge(budget, price or 0, cost="at least") if bound is None else Charge(budget, bound, cost="up to")


def price_for(request: Request) -> int:
    return price_of(request.header.tool, request.config[COSTS]) or 0


def _priced(request: Request) -> tuple[str, int]:
    return request.header.tool, price_for(request)


def _warn(tool: str) -> None:
    advice = "To end that, give it a new price under `costs`: the most that a call can cost."
    log.warning("%s cost more than was reserved, so its calls now go one at a time under a budget. %s", tool, advice)


async def _load(db: Reader) -> _Overruns:
    return frozenset((tool, price) for tool, price in await db.fetch("SELECT tool, price FROM limit_overruns"))
