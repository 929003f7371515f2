"""Dispatch under a budget. A call that reports its own cost first waits until there is room for it."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable
from contextlib import nullcontext, suppress
from decimal import Decimal
from functools import partial
from typing import TypeAlias
from weakref import WeakValueDictionary

from substrate.base import money
from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import format_duration
from substrate.client.context import TICKET, TICKET_KEY
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Dispatch
from substrate.kernel.feature import Host
from substrate.kernel.record import CallRecord, Metering
from substrate.model.call import State
from substrate.model.envelope import Header
from substrate.policy.limits import reservations, rows
from substrate.policy.limits.counters import BUDGETS
from substrate.policy.limits.reservations import Need
from substrate.policy.limits.settings import COSTS, price_of
from substrate.store import Reader, Store, Transaction

log = logging.getLogger("substrate.limits")

_Lines: TypeAlias = WeakValueDictionary[tuple[object, ...], asyncio.Lock]
_Overruns: TypeAlias = frozenset[tuple[str, int]]

_ROOM = Outcome(State.RUNNING)


class UnderBudgets:
    """Decides which calls are metered, and gives those their turns.

    A price or a tool's own bound is believed until a call reports more, and again once the price has changed.
    """

    def __init__(self, host: Host) -> None:
        self._store = host.store
        self._lines: _Lines = WeakValueDictionary()
        self._overruns: _Overruns = frozenset()
        self._replica = host.replicas.add("overruns", _load_overruns, partial(setattr, self, "_overruns"))

    def metering(self, request: Request) -> Metering | None:
        """None if the tool's price is all that has to be reserved."""
        if self._overruns and (request.header.tool, _price(request)) in self._overruns:
            return "unbounded"
        if request.tool.most_cost is None:
            return None
        if stated_bound(request) is not None:
            return "bounded"
        # A pattern such as `*` was hardly written with this tool's dearest call in mind.
        return None if request.header.tool in request.config[COSTS] else "unbounded"

    def __call__(self, live: LiveCall, proceed: Dispatch) -> Awaitable[Outcome]:
        if not BUDGETS.on(live):
            return proceed()
        if not live.request.tool.recorded:
            return self._unrecorded(live, proceed)
        waits = live.record.metered and not live.resumed  # one that is resumed still has its share
        return (self._metered if waits else self._at_its_price)(live, proceed)

    async def _at_its_price(self, live: LiveCall, proceed: Dispatch) -> Outcome:
        outcome = await proceed()
        await self._note_overrun(live)
        return outcome

    async def _unrecorded(self, live: LiveCall, proceed: Dispatch) -> Outcome:
        """A judge has no record to keep a reservation under, and no outcome to settle it. So it takes turns here."""
        store, record, budgets, metered = self._store, live.record, BUDGETS.get(live, ()), self.metering(live.request)
        async with self._lines.setdefault(("judge", *budgets), asyncio.Lock()) if metered else nullcontext():
            if metered and (fault := await store.write(lambda tx: reservations.recheck(tx, record, store.now_ms()))):
                return Outcome.refused(fault)
            outcome = await self._at_its_price(live, proceed)
            if live.charged is not None:
                with suppress(SubstrateError):
                    await store.write(partial(rows.adjust, keys=budgets, by=live.charged - (record.reserved or 0)))
            return outcome

    async def _metered(self, live: LiveCall, proceed: Dispatch) -> Outcome:
        meter = _Meter(live, self._store, self._lines)
        ready = await live.unless_cancelled(meter.begin(), may_have_run=False)
        if ready is not _ROOM:
            return ready
        live.reserver, outside = meter.reserve, TICKET.set(meter.ticket)
        try:
            outcome = await proceed()
        finally:
            TICKET.reset(outside)
        if not meter.alone:
            await self._note_overrun(live)
        await meter.release(outcome)
        return outcome

    async def _note_overrun(self, live: LiveCall) -> None:
        async def write(tx: Transaction) -> None:
            await self._replica.lock(tx)
            sql = "INSERT INTO limit_overruns VALUES ($1, $2) ON CONFLICT DO NOTHING"
            if await tx.execute(sql, live.record.tool, _price(live.request)):
                await self._replica.changed(tx)
                tx.after_commit(partial(_warn_of_overrun, live.record.tool))

        if (live.charged or 0) > (live.record.reserved or 0):
            with suppress(SubstrateError):  # its next call will show the same
                await self._store.write(write)


class _Meter:
    """One attempt's share of its budgets. Whatever it leaves in the store goes with the call's outcome."""

    def __init__(self, live: LiveCall, store: Store, lines: _Lines) -> None:
        self.ticket = secrets.token_hex(16)
        self.alone = live.record.metered == "unbounded"
        self._live = live
        self._budgets = BUDGETS.get(live, ())
        self._store = store
        self._lines = lines
        self._nested = False
        self._need: Need | None = None

    async def begin(self) -> Outcome:
        request = self._live.request
        try:
            async with asyncio.timeout(request.timeout if request.header.timeout_ms else None):
                self._nested = await self._borrow()
                need = self._need_for(None if self.alone else stated_bound(request))
                # Of the calls that need the same, only the first on each node watches the store.
                line = self._lines.setdefault((need.alone, *self._budgets), asyncio.Lock())
                async with nullcontext() if self._nested else line:
                    await self._take(need)
        except TimeoutError:
            message = (
                f"Other calls under the same budget kept {request.header.tool} from starting within "
                f"{format_duration(request.timeout)}. Try again, or state no timeout."
            )
            return Outcome.refused(SubstrateError(Reason.TOO_MANY_CALLS, message, {"retry_after": 1}))
        except SubstrateError as error:
            return Outcome.refused(error)
        return _ROOM

    async def reserve(self, most: Decimal | None) -> None:
        if (need := self._need_for(None if self.alone else money.bound(most))) != self._need:
            await self._take(need)

    async def release(self, outcome: Outcome) -> None:
        record = self._live.record.settled(outcome.state).copy()
        with suppress(SubstrateError):
            await self._store.write(lambda tx: reservations.release(tx, record, record.cost or 0, self.ticket))

    def _need_for(self, bound: int | None) -> Need:
        live, spent = self._live, self._live.charged or 0
        more = max(_price(live.request) - spent, 0) if bound is None else bound
        return Need(live.id, spent, more, alone=bound is None, nested=self._nested)

    async def _take(self, need: Need) -> None:
        store, record = self._store, self._live.record
        self.alone = need.alone
        with store.signals.watch(*map(reservations.topic_of, self._budgets)) as watch:
            while not await store.write(lambda tx: reservations.take(tx, need, record, self.ticket, store.now_ms())):
                await watch.again()
        self._need = need
        if reserved := need.spent + need.more:
            record.reserved = min(reserved, money.MOST)

    async def _borrow(self) -> bool:
        """Whether a call above this one has a reservation. Each that has is marked as having lent it."""
        # A client of an embedded broker sends no ticket, but its calls run in the context of whoever makes them.
        marks = _marks(self._live.record, self._live.request.header) | {TICKET.get() or ""}
        seen, nested = {""}, False
        while marks := marks - seen:
            seen |= marks
            lenders = await self._store.write(partial(reservations.lend, ids_or_tickets=marks))
            nested |= bool(lenders)
            above = [await calls.unfinished(self._store, call_id) for call_id in marks | lenders]
            marks = {mark for call, sent in filter(None, above) for mark in _marks(call, Header.parse(sent.header))}
        return nested


def stated_bound(request: Request) -> int | None:
    most_cost = request.tool.most_cost
    return money.bound(most_cost(request.arguments)) if most_cost else None


def _price(request: Request) -> int:
    return price_of(request.header.tool, request.config[COSTS]) or 0


def _marks(record: CallRecord, header: Header) -> set[str]:
    """What names the calls right above a call: the id of its cause, and the ticket of the function that made it."""
    ticket = (header.meta or {}).get(TICKET_KEY)
    return {record.cause or "", ticket if isinstance(ticket, str) and ticket.isalnum() else ""}


async def _load_overruns(db: Reader) -> _Overruns:
    return frozenset((tool, price) for tool, price in await db.fetch("SELECT tool, price FROM limit_overruns"))


def _warn_of_overrun(tool: str) -> None:
    advice = "To end that, give it a new price under `costs`: the most that a call can cost."
    log.warning("%s cost more than was reserved, so its calls now go one at a time under a budget. %s", tool, advice)
