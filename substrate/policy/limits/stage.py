"""Dispatch under a budget. A call that reports its own cost first waits until there is room for it."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from decimal import Decimal
from functools import partial
from typing import TypeAlias
from weakref import WeakValueDictionary

from substrate.base import money
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration
from substrate.client.context import TICKET, TICKET_KEY
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.record import CallRecord
from substrate.model.call import State
from substrate.model.envelope import Envelope, Header
from substrate.policy.limits import accounts, reservations
from substrate.policy.limits.bounds import Bounds, price_for, stated_bound
from substrate.policy.limits.reservations import Need
from substrate.store import Store

_Dispatch: TypeAlias = Callable[[], Awaitable[Outcome]]
_Lines: TypeAlias = WeakValueDictionary[tuple[object, ...], asyncio.Lock]

_ROOM = Outcome(State.RUNNING)


class UnderBudgets:
    """It stands inside the resilience stage, so that each attempt has its turn and a cached answer needs none."""

    def __init__(self, store: Store, bounds: Bounds) -> None:
        self._store = store
        self._bounds = bounds
        self._lines: _Lines = WeakValueDictionary()

    def __call__(self, live: LiveCall, proceed: _Dispatch) -> Awaitable[Outcome]:
        if "budgets" not in live.claims:
            return proceed()
        if not live.request.tool.recorded:
            return self._unrecorded(live, proceed)
        waits = live.record.metered and not live.resumed  # one that is resumed still has its share
        return (self._metered if waits else self._at_its_price)(live, proceed)

    async def _at_its_price(self, live: LiveCall, proceed: _Dispatch) -> Outcome:
        outcome = await proceed()
        await self._note_overrun(live)
        return outcome

    async def _unrecorded(self, live: LiveCall, proceed: _Dispatch) -> Outcome:
        """A judge has no record to keep a reservation under, and no outcome to settle it. So it takes turns here."""
        store, claims, metered = self._store, live.record.to_claims(), self._bounds.metering(live.request)
        async with self._lines.setdefault(("judge", *claims["budgets"]), asyncio.Lock()) if metered else nullcontext():
            if metered and (fault := await store.write(lambda tx: reservations.recheck(tx, claims, store.now_ms()))):
                return Outcome.refused(fault)
            outcome = await self._at_its_price(live, proceed)
            if live.charged is not None:
                more = live.charged - money.claimed(claims, "reserved")
                with suppress(SubstrateError):
                    await store.write(lambda tx: accounts.adjust(tx, claims, more))
            return outcome

    async def _metered(self, live: LiveCall, proceed: _Dispatch) -> Outcome:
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
        if (live.charged or 0) > (live.record.reserved or 0):
            with suppress(SubstrateError):  # its next call will show the same
                await self._store.write(partial(self._bounds.note_overrun, live.request))


class _Meter:
    """One attempt's share of its budgets. Whatever it leaves in the store goes with the call's outcome."""

    def __init__(self, live: LiveCall, store: Store, lines: _Lines) -> None:
        self.ticket = secrets.token_hex(16)
        self.alone = live.record.metered == "unbounded"
        self._live = live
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
                line = self._lines.setdefault((need.alone, *self._live.claims["budgets"]), asyncio.Lock())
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
        claims = self._live.record.to_claims()
        cost = self._live.record.settled(outcome.state).cost or 0
        with suppress(SubstrateError):
            await self._store.write(lambda tx: reservations.release(tx, claims, cost, self.ticket))

    def _need_for(self, bound: int | None) -> Need:
        live, spent = self._live, self._live.charged or 0
        more = max(price_for(live.request) - spent, 0) if bound is None else bound
        return Need(live.id, spent, more, alone=bound is None, nested=self._nested)

    async def _take(self, need: Need) -> None:
        store, claims = self._store, self._live.record.to_claims()
        self.alone = need.alone
        with store.signals.watch(*map(reservations.topic_of, claims["budgets"])) as changed:
            while not await store.write(lambda tx: reservations.take(tx, need, claims, self.ticket, store.now_ms())):
                await changed.wait()
                changed.clear()
        self._need = need
        if reserved := need.spent + need.more:
            self._live.record.reserved = min(reserved, money.MOST)

    async def _borrow(self) -> bool:
        """Whether a call above this one has a reservation. Each that has is marked as having lent it."""
        # A client of an embedded broker sends no ticket, but its calls run in the context of whoever makes them.
        marks = _marks(self._live.record, self._live.meta) | {TICKET.get() or ""}
        seen, nested = {""}, False
        while marks := marks - seen:
            seen |= marks
            lenders = await self._store.write(partial(reservations.lend, ids_or_tickets=marks))
            nested |= bool(lenders)
            above = [await calls.unfinished(self._store, call_id) for call_id in marks | lenders]
            marks = {mark for call, sent in filter(None, above) for mark in _marks(call, _meta_of(sent))}
        return nested


def _marks(record: CallRecord, meta: JsonObject) -> set[str]:
    """What names the calls right above a call: the id of its cause, and the ticket of the function that made it."""
    ticket = meta.get(TICKET_KEY)
    return {record.cause or "", ticket if isinstance(ticket, str) and ticket.isalnum() else ""}


def _meta_of(envelope: Envelope) -> JsonObject:
    return Header.parse(envelope.header).meta or {}
