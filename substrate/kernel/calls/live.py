"""A call while this broker runs it: what its provider may do with it, and what its followers wait on."""

from __future__ import annotations

import asyncio
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, Protocol

from substrate.base import money
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.base.strictjson import JsonObject
from substrate.base.tasks import Tasks
from substrate.base.units import format_duration
from substrate.kernel.calls import rows
from substrate.kernel.calls.countdown import Countdown
from substrate.kernel.calls.events import LARGEST_EVENT, Events
from substrate.kernel.calls.insisting import insist
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.record import CallRecord
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.resumption import Resumed, Resumption, facts_of
from substrate.kernel.providers import methods
from substrate.kernel.providers.builtin import BuiltinCall
from substrate.model.call import Call, State
from substrate.model.pending import despite_outages
from substrate.model.provider import NoAnswer, NotDelivered, Suspended
from substrate.model.questions import Questions, Unanswered, check_answerable
from substrate.store import Transaction

log = logging.getLogger("substrate.calls")

MOST_ROUNDS = 100
_START_SECONDS = 40


class Screen(Protocol):
    """Sees what a provider says beside its answer, before that is stored, and returns what may be."""

    judged: bool

    def event(self, kind: str, data: JsonObject) -> JsonObject | None: ...

    async def questions(self, requests: Mapping[str, JsonObject]) -> Mapping[str, JsonObject]:
        """May raise `Unanswered`."""

    async def outcome(self, outcome: Outcome) -> Outcome: ...

    def masked(self, text: str) -> str: ...


class LiveCall(BuiltinCall):
    def __init__(self, request: Request, recorder: Recorder, tasks: Tasks) -> None:
        self.request = request
        self.record = self.opening = request.record
        self.id = self.opening.id
        self.notes = self.claims = request.notes
        self.caller = request.caller
        self.agent = request.caller.name
        self.behind = request.caller.behind
        self.session = request.caller.session
        self.tool = request.tool.name
        self.arguments = request.arguments
        self.envelope = request.envelope
        self.meta = request.header.meta or {}
        # What leaves no record has no span for its provider's to hang from.
        self.traceparent = self.record.onward_trace if request.tool.recorded else self.record.traceparent
        self.secrets = None
        self.screen: Screen | None = None
        self.reserver: Callable[[Decimal | None], Awaitable[None]] | None = None
        self.charged: int | None = None
        """What its provider has reported, in billionths."""

        self.events = Events(self.id, recorder.store if request.tool.recorded else None, tasks)
        self.recorded = asyncio.Event()
        self.questions: Questions | None = None
        self.resumed = False
        """Whether its provider had it before, on another node or before a restart."""
        self._followers: list[asyncio.Future[None]] = []
        self._ending: Call | Exception | None = None

        self._recorder = recorder
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._dispatch: asyncio.Task[object] | None = None
        self._between: asyncio.Task[Outcome] | None = None
        firm = bool(request.header.timeout_ms or request.tool.timeout)
        self._countdown = Countdown(request.timeout, self._time_out, firm=firm)
        self._interruption: SubstrateError | None = None
        self._unanswerable: SubstrateError | None = None
        self._dispatched = self._confirmed = False
        self._settled_late = 0
        self._rounds = 0
        self._answer: asyncio.Future[Mapping[str, JsonObject] | Unanswered] | None = None
        self._handle: JsonObject | None = None
        self._suspended = False
        self._asked_before: Questions | None = None
        """Of a resumed call, until its provider asks: the last round from before, which the caller can still answer."""

    @cached_property
    def _one_round_at_a_time(self) -> asyncio.Lock:
        return asyncio.Lock()

    # What followers use

    def snapshot(self) -> Call:
        if isinstance(self._ending, Exception):
            raise self._ending
        state = State.INPUT_REQUIRED if self.questions else State.RUNNING
        opening = self.opening
        return self._ending or Call(
            self.id, self.agent, opening.tool, state, salt=opening.salt, questions=self.questions
        )

    async def next_stop(self, known_round: int = 0) -> Call:
        """Wait until the call has ended, or has questions of a later round."""
        while self._ending is None and not (self.questions and self.questions.round > known_round):
            await self._next_move()
        return self.snapshot()

    async def ended(self) -> None:
        while self._ending is None:
            await self._next_move()

    def answer(self, round: int, answer: Mapping[str, JsonObject] | Unanswered) -> None:
        if round == self._rounds and self._answer and not self._answer.done():
            self.questions = None
            self._answer.set_result(answer)

    @property
    def interruption(self) -> SubstrateError | None:
        return self._interruption

    def interrupt(self, why: SubstrateError) -> None:
        if self._interruption is None:
            self._interruption, self.questions = why, None
            if (running := self._dispatch or self._between) and not self._suspended:
                running.cancel()
        elif self._interruption.reason == Reason.TIMEOUT:  # which ends only the attempt
            self._interruption = why

    # What the runner uses

    def prepare_to_stop(self, why: SubstrateError) -> None:
        """The node is stopping. Let go, now or later, if the call asks for input, or is resumable and unwatched."""
        self._unanswerable = why
        if self.questions:
            self.let_go(why)
        elif all(waiting.done() for waiting in self._followers):
            self.suspend()

    def let_go(self, why: SubstrateError) -> None:
        self.suspend()
        if not self._suspended:
            self.interrupt(why)

    def suspend(self) -> None:
        """Take a resumable call from its provider, and leave its work running. Its dispatch raises `Suspended`."""
        if self._handle is not None and not (self._suspended or self._interruption):
            self._suspended = True
            if self._dispatch:
                self._dispatch.cancel()

    def take_up(self, resumed: Resumed) -> None:
        stored, now_ms = resumed.resumption, self._recorder.store.now_ms()
        self.resumed = self._dispatched = True
        self.record.resumed += 1
        self.events.count = resumed.events
        self._handle, age = stored.handle, (now_ms - self.opening.started_ms) / 1000
        self._countdown.restore(stored.timeout, stored.time_left(now_ms), age, firm=stored.firm)
        if asked := resumed.questions:
            self._rounds, self._asked_before, self._answer = asked.round, asked, self._loop.create_future()
            self.questions = asked if resumed.waiting else None

    async def find_tool(self) -> None:
        """Wait for the provider of a resumed call to start."""
        request = self.request
        await request.handle.settled(_START_SECONDS)
        request.tool = request.handle.tools(self.agent).get(self.tool, request.tool)

    async def save(self, tx: Transaction) -> None:
        """Store what resuming it would take, as things stand."""
        since = None if self.questions or self._one_round_at_a_time.locked() else self._recorder.store.now_ms()
        countdown = self._countdown
        clock = countdown.timeout, countdown.firm, countdown.left, since, facts_of(self.request.tool, self.arguments)
        stored = None if self._handle is None else Resumption(self._handle, self.caller.to_json(), *clock)
        await rows.keep_resumption(tx, self.id, self._recorder.node, stored, self.record)

    def end(self, ending: Call | Exception) -> None:
        self._ending = ending
        self.recorded.set()
        self._move()

    async def dispatch(self) -> Outcome:
        """Hand the call to its provider, and wait for whatever comes of it."""
        self._dispatch = task = asyncio.current_task()
        assert task is not None
        try:
            return await self._ask_provider()
        except asyncio.CancelledError:
            if task.cancelling() > (self._interruption is not None or self._suspended):
                raise
            task.uncancel()
            if self._suspended:
                raise Suspended from None
            why = self._interruption or SubstrateError(Reason.PROVIDER_LOST, "The tool was stopped.")
            had_effect = self._dispatched and self.request.tool.recorded
            if had_effect:
                self._keep_reserved()
            return Outcome.interrupted(why, dispatched=had_effect, confirmed=self._confirmed)
        except Suspended:
            if self._handle is None:
                return Outcome.raised(NoAnswer(f"{self.request.handle.name} was stopped while this call was running."))
            self._suspended = True
            raise
        except SubstrateError as error:
            return Outcome.raised(error)
        except Exception:
            log.exception("The provider of %s crashed", self.opening.tool)
            return Outcome.interrupted(internal_error(), dispatched=True)
        finally:
            self._dispatch = None
            self._countdown.stop()
            if self._answer and not self._suspended:
                self.answer(self._rounds, Unanswered("The call has ended."))

    # What the stages around dispatch use

    @property
    def has_asked(self) -> bool:
        return self._rounds > 0

    def begin_attempt(self, timeout: float, *, firm: bool) -> None:
        self._forget_timeout()
        self._countdown.reset(timeout, firm=firm)
        self._dispatched = self._confirmed = False

    async def unless_cancelled(self, work: Coroutine[Any, Any, Outcome], *, may_have_run: bool) -> Outcome:
        """Do something between dispatches, which a cancel of the call cuts short."""
        self._forget_timeout()
        if self._handle is not None:  # that attempt is over, and the next must not be taken for it
            self._handle, self._suspended = None, False
            with suppress(SubstrateError):
                await self._recorder.store.write(self.save)
        self._between = task = self._tasks.spawn(work)
        if self._interruption:
            task.cancel()
        await asyncio.wait([task])
        self._between = None
        if task.cancelled() and self._interruption:
            return Outcome.interrupted(self._interruption, dispatched=may_have_run)
        return task.result()

    def _forget_timeout(self) -> None:
        if self._interruption and self._interruption.reason == Reason.TIMEOUT:
            self._interruption = None

    # What the provider uses

    @property
    def cancelled(self) -> bool:
        return self._interruption is not None

    @property
    def suspended(self) -> bool:
        return self._suspended

    @property
    def events_so_far(self) -> int:
        return self.events.count

    async def resumable(self, handle: JsonObject) -> None:
        if self._dispatch and self.request.tool.recorded:
            self._handle = handle
            await despite_outages(partial(self._recorder.store.write, self.save))
            if self._unanswerable:
                self.prepare_to_stop(self._unanswerable)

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

    def claim(self, name: str, value: Any) -> None:
        self.claims[name] = value

    def emit(self, kind: str, data: JsonObject) -> None:
        if threading.get_ident() != self._thread:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(self.emit, kind, data)
            return
        if kind == "progress":
            self.keep_alive()
            if self._asked_before:  # the tool has gone on without the answer
                self._withdraw_questions()
        if kind == "extension" and not self._may_extend(data.get("method")):
            return
        caps = self.request.config.settings.caps
        full = self.request.tool.recorded and self.events.count >= caps.events
        largest = max(caps.result, LARGEST_EVENT) if self.request.tool.large_events else LARGEST_EVENT
        screen = self.screen.event if self.screen else None
        if self._dispatch and not full and not self.events.add(kind, data, largest, screen):
            log.warning("%s sent a %s event that is not JSON of at most 1 MiB", self.opening.tool, kind)

    def keep_alive(self) -> None:
        self._countdown.renew(self.request.config.settings.timeouts.longest_call)

    def charge(self, amount: Decimal | float | str) -> None:
        billionths = money.charged(amount)
        if threading.get_ident() == self._thread:
            self._add_charge(billionths)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._add_charge, billionths)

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
        async with self._one_round_at_a_time:
            if self._dispatch is None or self._rounds == MOST_ROUNDS:
                raise Unanswered(f"The call has ended, or has asked for input {MOST_ROUNDS} times.")
            before, self._asked_before = self._asked_before, None
            stands = before and before.requests == requests and self._answer and (self.questions or self._answer.done())
            if not (stands and self._answer):
                self._rounds, self.questions = self._rounds + 1, None
                self._answer = self._loop.create_future()
            with self._waiting_for_people("asked for input"):
                if not stands:
                    await self._publish(Questions(self._rounds, requests))
                answer = await self._answer
        if isinstance(answer, Unanswered):
            raise answer
        return answer

    @contextmanager
    def preparing(self) -> Iterator[None]:
        self._countdown.stop()
        self._dispatched = False
        yield
        self._start_clock()

    def awaiting_approval(self) -> AbstractContextManager[None]:
        return self._waiting_for_people("was held for approval")

    def may(self, right: str, thing: str | None = None) -> bool:
        return self.request.agent.rights.allows(right, thing)

    def confirm_cancelled(self) -> None:
        self._confirmed = True

    def answered_late(self, result: JsonObject) -> None:
        if self.request.tool.recorded:
            self._tasks.spawn(self._note(result))

    async def _ask_provider(self) -> Outcome:
        if self._interruption and not self.resumed:
            return Outcome.interrupted(self._interruption, dispatched=False)
        if self._suspended:
            raise Suspended
        request = self.request
        if (provider := request.handle.provider) is None:
            advice = "is no longer running." if self.resumed else "has just been stopped. Try again."
            raise NotDelivered(f"{request.handle.name} {advice}")
        self._start_clock()
        if self._interruption and self._dispatch:  # the work is under way, so its provider must hear of it
            self._dispatch.cancel()
        answering = provider.call(self) if self._handle is None else provider.resume(self, self._handle)
        result = methods.screened(request.agent.rights, request.header.tool, await answering)
        self._keep_reserved()
        outcome = Outcome.answered(result, request.config.settings.caps.result)
        return outcome.as_cancelled() if self._confirmed else outcome

    def _may_extend(self, method: object) -> bool:
        """Whether the provider may send its caller a message that MCP does not define."""
        if self.request.handle.kind == "builtin":  # which only passes on what has been checked
            return True
        return isinstance(method, str) and self.may(f"{self.request.handle.name}.{methods.EXTENSION}", method)

    def _add_charge(self, billionths: int) -> None:
        self.charged = min((self.charged or 0) + billionths, money.MOST)
        self.record.cost = self.charged

    def _keep_reserved(self) -> None:
        """The tool has seen the call, so there is no refund whatever state it is recorded in."""
        if self.record.cost is None:
            self.record.cost = self.record.reserved

    async def _publish(self, questions: Questions) -> None:
        asked = {"round": questions.round, "requests": questions.requests}
        if not self.events.add("input_required", asked, self.request.config.settings.caps.result):
            raise Unanswered("The tool's request for input is not JSON, or is larger than caps.result.")
        await self.events.written()

        async def write(tx: Transaction) -> None:
            await rows.open_round(tx, self.id, questions.round)
            if self._handle is not None:  # the timeout rests from here on
                await self.save(tx)

        await self._recorder.store.write(write)
        if self._unanswerable:
            self.questions = questions if self._handle is not None else None
            self.let_go(self._unanswerable)
        elif self._answer and not self._answer.done() and not self.cancelled:
            self.questions = questions
            self._move()

    @contextmanager
    def _waiting_for_people(self, what: str) -> Iterator[None]:
        """A person may be thinking, so a longer clock runs in place of the call's."""
        setting = "longest_call" if self.request.tool.timeout == math.inf else "input"
        patience = getattr(self.request.config.settings.timeouts, setting)
        why = f"{self.opening.tool} {what}, and had none within {format_duration(patience)} (timeouts.{setting})."
        self._countdown.stop()
        timer = self._loop.call_later(patience, self.interrupt, SubstrateError(Reason.UNANSWERED, why))
        try:
            yield
        finally:
            timer.cancel()
            if not self._suspended:
                self._withdraw_questions()
            if self._dispatch:
                self._start_clock()

    def _withdraw_questions(self) -> None:
        if self.questions and self._dispatch:
            close = partial(rows.close_round, call_id=self.id, round=self.questions.round)
            self._tasks.spawn(self._recorder.store.write(close))
        self.questions = None

    def _next_move(self) -> asyncio.Future[None]:
        self._followers = [waiting for waiting in self._followers if not waiting.done()] if self._followers else []
        self._followers.append(moved := self._loop.create_future())
        return moved

    def _move(self) -> None:
        for waiting in self._followers:
            if not waiting.done():
                waiting.set_result(None)

    def _start_clock(self) -> None:
        self._dispatched = True
        self._countdown.start()

    def _time_out(self) -> None:
        waited = format_duration(self._countdown.timeout)
        self.interrupt(SubstrateError(Reason.TIMEOUT, f"{self.opening.tool} gave no answer within {waited}."))

    async def _note(self, result: JsonObject) -> None:
        await self.ended()
        await self._settle_late()
        answer = Outcome.answered(result, limit=2**29)
        screened = await self.screen.outcome(answer) if self.screen else answer
        await insist(partial(self._recorder.note_late_answer, self.opening, screened))

    async def _settle_late(self) -> None:
        """What a tool reports after its call has ended is in no receipt, but the budgets still pay for it."""
        if isinstance(self._ending, Call) and self._ending.receipt and (cost := self.charged):
            record = CallRecord.from_claims(self._ending.receipt.claims)
            if cost > (settled := max(record.cost or 0, self._settled_late)):
                self._settled_late = cost

                async def settle(tx: Transaction) -> None:
                    for feature in self._recorder.hooks.features:
                        await feature.charged_late(tx, record, settled, cost)

                await insist(partial(self._recorder.store.write, settle))
