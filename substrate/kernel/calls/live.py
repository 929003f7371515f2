"""A call while this node runs it: what its provider may do with it, and what its followers wait on."""

from __future__ import annotations

import asyncio
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum, auto
from functools import partial
from typing import Any, Protocol

from substrate.base import money
from substrate.base.backoff import retry
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration
from substrate.kernel.calls import rows
from substrate.kernel.calls.countdown import Countdown, Timer
from substrate.kernel.calls.dialogue import Dialogue
from substrate.kernel.calls.events import LARGEST_EVENT, Events, Spawn
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.resumption import Resumed, Resumption, facts_of
from substrate.kernel.providers import methods
from substrate.kernel.providers.builtin import BuiltinCall
from substrate.kernel.record import OWN_CLAIMS, CallRecord
from substrate.model.call import Call, State
from substrate.model.pending import despite_outages
from substrate.model.provider import NoAnswer, NotDelivered, Suspended
from substrate.model.questions import Questions, Unanswered, check_answerable
from substrate.store import Store, Transaction

log = logging.getLogger("substrate.calls")


class Screen(Protocol):
    """Sees what a provider says beside its answer, before that is stored, and returns what may be."""

    judged: bool

    def event(self, kind: str, data: JsonObject) -> JsonObject | None: ...

    async def questions(self, requests: Mapping[str, JsonObject]) -> Mapping[str, JsonObject]:
        """May raise `Unanswered`."""

    async def outcome(self, outcome: Outcome) -> Outcome: ...

    def masked(self, text: str) -> str: ...


class NoOutcome(Enum):
    """How a call can leave this node other than by an outcome or an error."""

    DUPLICATE = auto()
    """A duplicate was recorded between its checks and its own record, so nothing of it was kept."""
    HANDED_OVER = auto()
    """It is recorded, and is to be run or resumed by another node, or once it is approved."""


@dataclass(frozen=True, slots=True)
class Services:
    """What all the running calls of a node share."""

    store: Store
    recorder: Recorder
    spawn: Spawn
    timer: Timer = field(default_factory=Timer)
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    thread: int = field(default_factory=threading.get_ident)


class LiveCall(BuiltinCall):
    """The runner drives it, its provider sees it as an `Invocation`, and its followers wait for it to move.

    Most calls never change the attributes below, so they are the class's until one does.
    """

    principal = ""
    recorded = False
    """It is on disk."""
    ending: Call | NoOutcome | SubstrateError | None = None
    questions: Questions | None = None
    """The round that waits for its caller."""
    dialogue: Dialogue | None = None
    interruption: SubstrateError | None = None
    """Why it is to stop."""
    stopping: SubstrateError | None = None
    """Set once the node is stopping, and so admits no more answers."""
    resumed = False
    """Its provider had it before, on another node or before a restart."""
    resume_by: JsonObject | None = None
    """The provider's handle, if it is resumable."""
    suspended = False
    secrets: JsonObject | None = None
    charged: int | None = None
    """What its provider has reported, in billionths."""
    screen: Screen | None = None
    reserver: Callable[[Decimal | None], Awaitable[None]] | None = None
    """A stage may set these two."""
    with_provider: asyncio.Task[Any] | None = None
    """The task that waits for its provider, for as long as one does."""
    _between_attempts: asyncio.Task[Outcome] | None = None
    _delivered = False
    """The tool may have seen this attempt."""
    _confirmed = False
    """The tool has said that it stopped."""
    _settled_late = 0
    _record_is_awaited = False

    def __init__(self, request: Request, services: Services) -> None:
        caller, header, tool = request.caller, request.header, request.tool
        self.request = request
        self.services = services
        self.record = record = request.record
        self.id = record.id
        self.notes = record.notes
        self.caller = caller
        self.agent, self.behind, self.session = caller.name, caller.behind, caller.session
        self.principal = caller.principal if caller.behind else caller.name
        self.tool = tool.definition["name"]
        self.arguments, self.envelope = request.arguments, request.envelope
        self.meta = header.meta or {}
        self.traceparent = record.span or record.traceparent
        self.events = Events(record.id, services.store if tool.recorded else None, services.spawn)
        self._countdown = Countdown(services.timer, request.timeout, bool(header.timeout_ms or tool.timeout))
        self._followers: list[asyncio.Future[None]] = []

    # What followers use

    def next_move(self) -> asyncio.Future[None]:
        """Done when the call has ended or has new questions, and perhaps for no reason."""
        if self._followers:
            self._followers = [waiting for waiting in self._followers if not waiting.done()]
        self._followers.append(moved := self.services.loop.create_future())
        return moved

    def wake_followers(self) -> None:
        for waiting in self._followers:
            if not waiting.done():
                waiting.set_result(None)

    async def until_recorded(self) -> None:
        self._record_is_awaited = True
        while not (self.recorded or self.ending):
            await self.next_move()

    async def until_ended(self) -> None:
        while not self.ending:
            await self.next_move()

    def unfinished(self) -> Call:
        state, record = State.INPUT_REQUIRED if self.questions else State.RUNNING, self.record
        return Call(self.id, self.agent, record.tool, state, salt=record.salt, questions=self.questions)

    def interrupt(self, why: SubstrateError) -> None:
        if self.interruption is None:
            self.interruption, self.questions = why, None
            if (running := self.with_provider or self._between_attempts) and not self.suspended:
                running.cancel()
        elif self.interruption.reason == Reason.TIMEOUT:  # which ends only the attempt
            self.interruption = why

    # What the runner uses

    def now_recorded(self) -> None:
        self.recorded = True
        if self._record_is_awaited:
            self.wake_followers()

    async def dispatch(self) -> Outcome:
        """Hand the call to its provider, and wait for whatever comes of it. Raises `Suspended` if it is let go."""
        request, provider = self.request, self.request.handle.provider
        if self.interruption and not self.resumed:
            return Outcome.interrupted(self.interruption, dispatched=False)
        self.with_provider = task = asyncio.current_task(self.services.loop)
        assert task is not None
        try:
            if self.suspended:
                raise Suspended
            if provider is None:
                advice = "is no longer running." if self.resumed else "has just been stopped. Try again."
                raise NotDelivered(f"{request.handle.name} {advice}")
            self._delivered = True
            self._countdown.start(self._time_out)
            if self.interruption:  # the work of a resumed call is under way, so its provider must hear of it
                task.cancel()
            result = await (provider.call(self) if self.resume_by is None else provider.resume(self, self.resume_by))
            if request.route.is_listing:
                result = methods.screened(request.agent.rights, request.header.tool, result)
            if self.record.cost is None:  # the tool has seen it, so there is no refund whatever state it ends in
                self.record.cost = self.record.reserved
            outcome = Outcome.answered(result, request.config.settings.caps.result)
            if provider.gives_up_results and outcome.state is State.SUCCEEDED:
                outcome.parsed = outcome.result, result
            return outcome.as_cancelled() if self._confirmed else outcome
        except asyncio.CancelledError:
            if task.cancelling() > (self.interruption is not None or self.suspended):  # not only by us
                raise
            task.uncancel()
            if self.suspended:
                raise Suspended from None
            return self._cut_short()
        except Suspended:
            if self.resume_by is None:
                return Outcome.raised(NoAnswer(f"{request.handle.name} was stopped while this call was running."))
            self.suspended = True
            raise
        except SubstrateError as error:
            return Outcome.raised(error)
        except Exception:
            log.exception("The provider of %s crashed", self.record.tool)
            return Outcome.interrupted(internal_error(), dispatched=True)
        finally:
            self.with_provider = None
            self._countdown.stop()
            if self.dialogue and not self.suspended:
                self.dialogue.answer(self.dialogue.rounds, Unanswered("The call has ended."))

    def _cut_short(self) -> Outcome:
        why = self.interruption or SubstrateError(Reason.PROVIDER_LOST, "The tool was stopped.")
        had_effect = self._delivered and self.request.tool.recorded
        if had_effect and self.record.cost is None:
            self.record.cost = self.record.reserved
        return Outcome.interrupted(why, dispatched=had_effect, confirmed=self._confirmed)

    def _time_out(self) -> None:
        waited = format_duration(self._countdown.timeout)
        self.interrupt(SubstrateError(Reason.TIMEOUT, f"{self.record.tool} gave no answer within {waited}."))

    # Letting go of a call, and taking one up

    def prepare_to_stop(self, why: SubstrateError) -> None:
        """The node is stopping. Let go, now or later, if the call asks for input, or is resumable and unwatched."""
        self.stopping = why
        if self.questions:
            self.let_go(why)
        elif all(waiting.done() for waiting in self._followers):
            self.suspend()

    def let_go(self, why: SubstrateError) -> None:
        self.suspend()
        if not self.suspended:
            self.interrupt(why)

    def suspend(self) -> None:
        """Take a resumable call from its provider, and leave its work running."""
        if self.resume_by is not None and not (self.suspended or self.interruption):
            self.suspended = True
            if self.with_provider:
                self.with_provider.cancel()

    async def save(self, tx: Transaction) -> None:
        """Store what resuming it would take, as things stand."""
        rests = self.questions or (self.dialogue and self.dialogue.turn.locked())
        countdown, since = self._countdown, None if rests else self.services.store.now_ms()
        clock = countdown.timeout, countdown.firm, countdown.left, since, facts_of(self.request.tool, self.arguments)
        stored = None if self.resume_by is None else Resumption(self.resume_by, self.caller.to_json(), *clock)
        await rows.keep_resumption(tx, self.id, self.services.recorder.node, stored, self.record)

    def take_up(self, resumed: Resumed) -> None:
        stored, now_ms = resumed.resumption, self.services.store.now_ms()
        self.resumed = self._delivered = True
        self.record.resumed += 1
        self.events.count, self.resume_by = resumed.events, stored.handle
        age = (now_ms - self.record.started_ms) / 1000
        self._countdown.restore(stored.timeout, stored.time_left(now_ms), age, firm=stored.firm)
        if resumed.questions:
            self.dialogue = Dialogue(self, resumed.questions)
            self.questions = resumed.questions if resumed.waiting else None

    # What the stages around dispatch use

    @property
    def has_asked(self) -> bool:
        return self.dialogue is not None and self.dialogue.rounds > 0

    def begin_attempt(self, timeout: float, *, firm: bool) -> None:
        self._forget_timeout()
        self._countdown.reset(timeout, firm=firm)
        self._delivered = self._confirmed = False

    async def unless_cancelled(self, work: Coroutine[Any, Any, Outcome], *, may_have_run: bool) -> Outcome:
        """Do something between dispatches, which a cancel of the call cuts short."""
        self._forget_timeout()
        if self.resume_by is not None:  # that attempt is over, and the next must not be taken for it
            self.resume_by, self.suspended = None, False
            with suppress(SubstrateError):
                await self.services.store.write(self.save)
        self._between_attempts = task = self.services.spawn(work)
        if self.interruption:
            task.cancel()
        await asyncio.wait([task])
        self._between_attempts = None
        if task.cancelled() and self.interruption:
            return Outcome.interrupted(self.interruption, dispatched=may_have_run)
        return task.result()

    def _forget_timeout(self) -> None:
        if self.interruption and self.interruption.reason == Reason.TIMEOUT:
            self.interruption = None

    # What the provider uses. `Invocation` describes each.

    @property
    def cancelled(self) -> bool:
        return self.interruption is not None

    @property
    def events_so_far(self) -> int:
        return self.events.count

    @property
    def time_left(self) -> float:
        return self._countdown.left

    @property
    def renews(self) -> bool:
        return not self._countdown.firm

    @property
    def depth(self) -> int:
        return self.record.depth

    @property
    def filtered(self) -> bool:
        return self.screen is not None

    @property
    def judged(self) -> bool:
        return self.screen is not None and self.screen.judged

    def masked(self, text: str) -> str:
        return self.screen.masked(text) if self.screen else text

    def may(self, right: str, thing: str | None = None) -> bool:
        return self.request.agent.rights.allows(right, thing)

    def claim(self, name: str, value: Any) -> None:
        if name in OWN_CLAIMS:
            message = f"The provider tried to claim {name!r}, which is the broker's to say. It must use another name."
            raise SubstrateError(Reason.PROVIDER_ERROR, message)
        self.notes[name] = value

    def confirm_cancelled(self) -> None:
        self._confirmed = True

    def keep_alive(self) -> None:
        self._countdown.renew(self.request.config.settings.timeouts.longest_call)

    async def resumable(self, handle: JsonObject) -> None:
        if self.with_provider and self.request.tool.recorded:
            self.resume_by = handle
            await despite_outages(partial(self.services.store.write, self.save))
            if self.stopping:
                self.prepare_to_stop(self.stopping)

    def emit(self, kind: str, data: JsonObject) -> None:
        self._on_the_loop(self._emit, kind, data)

    def _emit(self, kind: str, data: JsonObject) -> None:
        if kind == "progress":
            self.keep_alive()
            if self.dialogue:
                self.dialogue.progressed()
        if kind == "extension" and not self._may_extend(data.get("method")):
            return
        caps, tool = self.request.config.settings.caps, self.request.tool
        full = tool.recorded and self.events.count >= caps.events
        largest = max(caps.result, LARGEST_EVENT) if tool.large_events else LARGEST_EVENT
        screen = self.screen.event if self.screen else None
        if self.with_provider and not full and not self.events.add(kind, data, largest, screen):
            log.warning("%s sent a %s event that is not JSON of at most 1 MiB", self.record.tool, kind)

    def charge(self, amount: Decimal | float | str) -> None:
        self._on_the_loop(self._add_charge, money.charged(amount))

    def _add_charge(self, billionths: int) -> None:
        self.charged = self.record.cost = min((self.charged or 0) + billionths, money.MOST)

    async def reserve(self, most: Decimal | None) -> None:
        if self.reserver:
            await self.reserver(most)

    async def ask(self, requests: Mapping[str, JsonObject]) -> Mapping[str, JsonObject]:
        check_answerable(self.meta if self.request.tool.recorded else {}, requests)
        for method in (str(request.get("method")) for request in requests.values()):
            if methods.is_extension(method) and not self._may_extend(method):
                message = f"The caller lacks the right {self.request.handle.name}.{methods.EXTENSION} for this method."
                raise Unanswered(message, {"code": -32601, "message": message})
        if self.screen:
            requests = await self.screen.questions(requests)
            check_answerable(self.meta, requests)
        self.dialogue = self.dialogue or Dialogue(self)
        return await self.dialogue.ask(requests)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        self._countdown.stop()
        self._delivered = False
        yield
        self._delivered = True
        self._countdown.start(self._time_out)

    def awaiting_approval(self) -> AbstractContextManager[None]:
        return self.waiting_for_people("was held for approval")

    @contextmanager
    def waiting_for_people(self, what: str) -> Iterator[None]:
        """A person may be thinking, so a longer clock runs in place of the call's."""
        setting = "longest_call" if self.request.tool.timeout == math.inf else "input"
        timeout = getattr(self.request.config.settings.timeouts, setting)
        why = f"{self.record.tool} {what}, and had none within {format_duration(timeout)} (timeouts.{setting})."
        self._countdown.stop()
        longer = Countdown(self.services.timer, timeout, firm=True)
        longer.start(partial(self.interrupt, SubstrateError(Reason.UNANSWERED, why)))
        try:
            yield
        finally:
            longer.stop()
            if self.dialogue and not self.suspended:
                self.dialogue.withdraw()
            if self.with_provider:
                self._delivered = True
                self._countdown.start(self._time_out)

    def answered_late(self, result: JsonObject) -> None:
        if self.request.tool.recorded:
            self.services.spawn(self._note_late_answer(result))

    async def _note_late_answer(self, result: JsonObject) -> None:
        await self.until_ended()
        # What a tool reports after its call has ended is in no receipt, but the budgets still pay for it.
        if isinstance(self.ending, Call) and self.ending.receipt and (cost := self.charged):
            record = CallRecord.from_claims(self.ending.receipt.claims)
            if cost > (settled := max(record.cost or 0, self._settled_late)):
                self._settled_late = cost
                settle = partial(self.services.recorder.hooks.charged_late, record, settled, cost)
                await retry(partial(self.services.store.write, settle))
        answer = Outcome.answered(result, limit=2**29)
        screened = await self.screen.outcome(answer) if self.screen else answer
        await retry(partial(self.services.recorder.note_late_answer, self.record, screened))

    def _may_extend(self, method: object) -> bool:
        """Whether the provider may send its caller a message that MCP does not define."""
        if self.request.handle.kind == "builtin":  # which only passes on what has been checked
            return True
        return isinstance(method, str) and self.may(f"{self.request.handle.name}.{methods.EXTENSION}", method)

    def _on_the_loop(self, callback: Callable[..., None], *args: Any) -> None:
        if threading.get_ident() == self.services.thread:
            callback(*args)
        elif not self.services.loop.is_closed():
            self.services.loop.call_soon_threadsafe(callback, *args)
