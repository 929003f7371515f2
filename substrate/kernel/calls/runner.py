"""Takes each admitted request through record, dispatch and outcome, in a task that no caller's departure can stop."""

import asyncio
import logging
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from substrate.base.background import cancelled_once
from substrate.base.backoff import retry
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls import rows
from substrate.kernel.calls.live import LiveCall, NoOutcome, Services
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.placement import Placement
from substrate.kernel.calls.recorder import Ending, Recorder
from substrate.kernel.calls.refusals import Refusals
from substrate.kernel.calls.request import LostRace, Request
from substrate.kernel.calls.resumption import Resumed
from substrate.kernel.calls.route import Dispatch
from substrate.kernel.calls.states import NOWHERE, STORED, SUSPENDED
from substrate.kernel.calls.writer import Writer
from substrate.kernel.providers.builtin import Builtins
from substrate.model.call import Call, Event, State
from substrate.model.provider import Suspended
from substrate.model.questions import Unanswered
from substrate.store import InDoubt, Transaction
from substrate.store.signals import EVERYTHING

log = logging.getLogger("substrate.calls")
T = TypeVar("T")

_START_SECONDS = 40
_LAST_WRITES_SECONDS = 5


class Runner:
    """Owns the calls that this node is running.

    Their tasks are asyncio's own and in no task group, since a provider is promised exactly one `CancelledError`.
    """

    def __init__(self, recorder: Recorder, placement: Placement) -> None:
        self.draining = False
        self.in_flight: defaultdict[str, int] = defaultdict(int)
        """By agent, how many recorded calls it has here."""
        self.waits: defaultdict[str, set[LiveCall]] = defaultdict(set)
        """By agent, its open waits that have no timeout, such as subscriptions."""
        self.refusals = Refusals(recorder)
        self.writer = Writer(recorder)
        self._store = recorder.store
        self._recorder = recorder
        self._placement = placement
        self._services = Services(recorder.store, recorder, self._spawn)
        self._live: dict[str, LiveCall] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._in_line: defaultdict[str, deque[asyncio.Future[None]]] = defaultdict(deque)
        self._left_behind: set[str] = set()
        """The calls that were suspended because this node is stopping."""

    def __len__(self) -> int:
        return len(self._live)

    def live(self, call_id: str) -> LiveCall | None:
        return self._live.get(call_id)

    def all(self) -> list[LiveCall]:
        return list(self._live.values())

    def waiting(self) -> list[LiveCall]:
        return list(chain(*self.waits.values()))

    async def until_fewer(self, agent: str, most: int) -> None:
        """Wait until it has fewer calls in flight. Each that ends lets one waiter go, the oldest first."""
        if self.in_flight[agent] >= most:
            self._in_line[agent].append(turn := self._services.loop.create_future())
            try:
                await turn
            finally:
                self._in_line[agent].remove(turn)

    # Running a call

    def start(self, request: Request, resumed: Resumed | None = None) -> LiveCall:
        """It is recorded first, unless its route is `recalled`."""
        if (tracer := self._recorder.hooks.tracer) and not request.route.recalled:
            tracer(request.record, request.record.traceparent or request.cause_span)
        self._live[request.id] = live = LiveCall(request, self._services)
        live.recorded = request.route.recalled
        if resumed:
            live.take_up(resumed)
        self.in_flight[live.agent] += 1
        request.handle.enter()
        self._spawn(self._run(live))
        return live

    async def query(self, request: Request, on_event: Callable[[LiveCall, Event], None] | None) -> Call:
        """Run a tool that leaves no record, for as long as the caller's own task waits for it."""

        async def run() -> Outcome:
            return await self._through_stages(live, live.dispatch)

        live = LiveCall(request, self._services)
        if on_event:
            live.events.listeners.append(partial(on_event, live))
        if request.tool.timeout == math.inf:
            self.waits[live.agent].add(live)
        try:
            # That task may be anyio's, which would also cancel whatever a provider awaits as it cleans up.
            outcome = await (run() if type(request.handle.provider) is Builtins else cancelled_once(run()))
        finally:
            self.waits[live.agent].discard(live)
        return Call("", request.agent.name, request.header.tool, outcome.state, outcome.result, outcome.error)

    async def conclude(self, request: Request, outcome: Outcome) -> None:
        """Record the outcome of a call that no node held. It passes the same stages as any other."""
        staged = await self._through_stages(LiveCall(request, self._services), lambda: asyncio.sleep(0, outcome))
        await self._store.write(lambda tx: self._recorder.finish(tx, request.record, staged, STORED))

    async def _run(self, live: LiveCall) -> None:
        request, provider = live.request, live.request.handle.provider
        ending: Call | NoOutcome | SubstrateError | None = None
        try:
            if type(provider) is Builtins and provider.is_change(live.tool) and not request.holds:
                ending = await self._change(live, provider)
            else:
                ending = (None if live.recorded else await self._record(live)) or await self._complete(live)
            if live.secrets and isinstance(ending, Call) and not ending.error:
                ending = replace(ending, secrets=live.secrets)
        except InDoubt as doubt:
            ending = doubt
            if not live.recorded:
                self._spawn(retry(partial(self._store.write, partial(self._resolve, live, doubt))))
        except Exception:
            log.exception("The call %s could not be completed", live.id)
        finally:
            live.ending = ending or internal_error()
            live.wake_followers()
            del self._live[live.id]
            self.in_flight[live.agent] -= 1
            request.handle.leave()
            for turn in self._in_line.get(live.agent, ()):
                if not turn.done():
                    turn.set_result(None)
                    break

    async def _record(self, live: LiveCall) -> Call | NoOutcome | None:
        """None once it is on disk as this node's to run. Otherwise, how it has ended here."""
        request, here = live.request, self._placement.here
        must_be_placed = request.tool.stored or (self._store.shared and not self._placement.is_for_here(request))
        node: str | None
        try:
            if request.holds or request.on_record or must_be_placed:
                node = await self._store.write(partial(self._record_alone, live))
            else:
                node = here if await self.writer.admit(request) else None
        except InDoubt:
            raise
        except LostRace:
            node = None
        except SubstrateError as error:
            return await self.refusals.record(request.record, request, error)
        if node is None:
            return NoOutcome.DUPLICATE
        if node != here:
            if live.interruption:
                self.cancel_soon(live.id, live.interruption)
            return NoOutcome.HANDED_OVER
        live.now_recorded()
        return None

    async def _record_alone(self, live: LiveCall, tx: Transaction) -> str:
        node = NOWHERE if live.request.holds else await self._placement.node_for(tx, live.request)
        if not all(await self._recorder.admit(tx, [live.request], node)):
            raise LostRace
        if node not in (NOWHERE, self._placement.here):
            await self._placement.run_on(tx, node, live.id, live.caller)
        return node

    async def _complete(self, live: LiveCall) -> Call | NoOutcome:
        """Dispatch a call that is on disk, and write what comes of it."""
        request = live.request
        if live.resumed:
            await request.handle.settled(_START_SECONDS)
            request.tool = request.handle.tools(live.agent).get(live.tool, request.tool)
        try:
            outcome = await self._through_stages(live, live.dispatch)
        except Suspended:
            await self._hand_over(live)
            return NoOutcome.HANDED_OVER
        except Exception:  # the call must still get an outcome, and its tool may have run
            log.exception("A stage around the call %s crashed", live.id)
            outcome = Outcome.interrupted(internal_error(), dispatched=True)
        if live.resumed and outcome.state is State.REFUSED and outcome.error:  # its tool has seen it
            outcome = Outcome.interrupted(outcome.error, dispatched=True)
        if live.events.writing:
            await live.events.written()
        return await self._finish(live, outcome)

    def _through_stages(self, live: LiveCall, proceed: Dispatch) -> Awaitable[Outcome]:
        for stage in reversed(live.request.route.stages):
            proceed = partial(stage.run, live, proceed)
        return proceed()

    async def _finish(self, live: LiveCall, outcome: Outcome) -> Call | NoOutcome:
        ending = self._recorder.sign(live.record, outcome, self._placement.here)
        try:
            if not ending.hooks and await self.writer.finish(ending):
                return ending.call
        except SubstrateError as error:
            _tell_of_delay(live, error)
        # The tool has run, so its outcome is held in memory for as long as the store refuses it.
        return await retry(partial(self._finish_alone, ending, outcome), partial(_tell_of_delay, live))

    async def _finish_alone(self, ending: Ending, outcome: Outcome) -> Call | NoOutcome:
        if all(await self._store.write(lambda tx: self._recorder.write(tx, [ending]))):
            return ending.call
        # A commit that was in doubt went through, or this node was given up for dead and the call closed for it.
        stored = await self._recorder.load(ending.call.id)
        assert stored is not None
        if not stored.state.final:  # or it was adopted
            return NoOutcome.HANDED_OVER
        if outcome.result is not None and stored.result_bytes is None:
            await self._recorder.note_late_answer(ending.record, outcome)
        return stored

    async def _change(self, live: LiveCall, provider: Builtins) -> Call | NoOutcome:
        """A built-in's change, its record and its receipt are one transaction."""
        request, notes = live.request, dict(live.notes)

        async def write(tx: Transaction) -> Call | NoOutcome:
            if not (live.recorded or all(await self._recorder.admit(tx, [request], self._placement.here))):
                return NoOutcome.DUPLICATE
            live.tx = tx
            outcome = Outcome.answered(await provider.call(live), request.config.settings.caps.result)
            if outcome.state is not State.SUCCEEDED:
                raise outcome.error or internal_error()
            if (call := await self._recorder.finish(tx, live.record, outcome)) is None:
                raise SubstrateError(Reason.INTERRUPTED, "This node was given up for dead.")
            return call

        try:
            return await self._store.write(write)
        except SubstrateError as error:
            live.notes.clear()  # of what the built-in noted, since that was rolled back
            live.notes.update(notes)
            if live.recorded:  # it was held
                return await self._finish(live, Outcome.refused(error))
            if isinstance(error, InDoubt):
                raise
            return await self.refusals.record(request.record, request, error)

    async def _resolve(self, live: LiveCall, doubt: InDoubt, tx: Transaction) -> None:
        """If a record that was in doubt was kept for this node, nobody else would ever close it."""
        if await rows.was_kept(tx, live.record):
            await self._recorder.finish(tx, live.record, Outcome.refused(doubt))
            tx.signal(EVERYTHING)  # in place of those that the commit owes

    async def _hand_over(self, live: LiveCall) -> None:
        """To this node again if only the call's provider was stopped, and otherwise to whichever adopts it."""
        here = self._placement.here
        if self.draining:
            self._left_behind.add(live.id)

        async def write(tx: Transaction) -> None:
            await rows.lock(tx, live.id)  # before the call's row, as a cancel does
            await live.save(tx)
            await self._placement.move(tx, live.id, here, SUSPENDED if self.draining else here)

        await live.events.written()
        await retry(partial(self._store.write, write))
        if why := live.interruption:  # it came too late to reach the provider
            self._spawn(retry(partial(self._cancel_elsewhere, live.id, why)))

    # Answering and cancelling, on whichever node the call runs

    async def instruct(self, tx: Transaction, node: str, call_id: str, instruction: JsonObject) -> None:
        """Have the node that runs a call `obey`, once this transaction commits."""
        if node == self._placement.here and call_id in self._live:
            tx.after_commit(lambda: self.obey(call_id, instruction))
        else:
            await self._placement.instruct(tx, node, call_id, instruction)

    def obey(self, call_id: str, instruction: JsonObject) -> None:
        live = self._live.get(call_id)
        if live and instruction["do"] == "cancel":
            live.interrupt(SubstrateError.from_json(instruction["why"]))
        elif live and live.dialogue:
            error = instruction["error"]
            declined = error and Unanswered(f"The caller did not answer: {str(error.get('message'))[:500]}", error)
            live.dialogue.answer(instruction["round"], declined or instruction["responses"] or {})

    async def cancel(self, call_id: str, why: SubstrateError) -> None:
        if live := self._live.get(call_id):
            live.interrupt(why)
        else:
            await self._cancel_elsewhere(call_id, why)

    def cancel_soon(self, call_id: str, why: SubstrateError) -> None:
        """For a caller that is being cancelled itself, and cannot wait."""

        async def cancel() -> None:
            with suppress(SubstrateError):  # the call's timeout will end it
                await self.cancel(call_id, why)

        if call_id not in self._left_behind:  # its caller did not leave, but is being sent away
            self._spawn(cancel())

    def interrupt_agent(self, agent: str, why: SubstrateError) -> None:
        for live in self.all():
            if live.agent == agent:
                live.interrupt(why)

    async def _cancel_elsewhere(self, call_id: str, why: SubstrateError) -> None:
        async def write(tx: Transaction) -> None:
            await rows.lock(tx, call_id)
            node, waiting = await rows.node_of(tx, call_id), await rows.unfinished(tx, call_id)
            if node == NOWHERE and waiting:
                await self._recorder.finish(tx, waiting[0], Outcome.interrupted(why, dispatched=False), NOWHERE)
            elif node:
                await self.instruct(tx, node, call_id, {"do": "cancel", "why": why.to_json()})

        if await rows.node_of(self._store, call_id) is not None:
            await self._store.write(write)

    # Stopping

    async def disown(self) -> None:
        """Stop what the other nodes closed while they took this one for dead, and let go of what they adopted."""
        for live in self.all():
            if not live.recorded:
                continue
            if (node := await rows.node_of(self._store, live.id)) is None:
                live.interrupt(SubstrateError(Reason.INTERRUPTED, "This node was given up for dead."))
            elif node != self._placement.here:
                live.suspend()

    async def drain(self, timeout: float, hurry: asyncio.Event) -> None:
        """Take no new calls, let the running ones finish, and record as `unknown` those that will not.

        One that is resumable is suspended instead, and is given time to finish only if somebody is waiting for it.
        """
        self.draining = True
        stopped = SubstrateError(Reason.INTERRUPTED, "The broker stopped while this call was running.")
        # These would wait for ever: no answer to a question is admitted from here on.
        for live in self.waiting():
            live.interrupt(stopped)
        for live in self.all():
            live.prepare_to_stop(stopped)
        if self._store.shared:
            with suppress(SubstrateError):
                await self._placement.drop_affinities()
        if self._live:
            log.info("Waiting up to %g seconds for %d running calls", timeout, len(self._live))
            waits = [asyncio.create_task(self._wait(timeout)), asyncio.create_task(hurry.wait())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for waiting in waits:
                waiting.cancel()
        for live in self.all():
            live.let_go(stopped)
        await self._wait(_LAST_WRITES_SECONDS)

    async def close(self) -> None:
        await self._wait(1)
        for task in self._tasks:
            task.cancel()
        await self._wait(_LAST_WRITES_SECONDS)

    async def _wait(self, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._tasks:
                    await asyncio.wait(self._tasks)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        # Not by the loop's factory, which in an embedding program may start it before its call is ready.
        self._tasks.add(task := asyncio.Task(work, loop=self._services.loop))
        task.add_done_callback(self._tasks.discard)
        return task


def _tell_of_delay(live: LiveCall, error: SubstrateError) -> bool:
    advice = f" The call {live.id} did run: ask for it by that id, or by its idempotency key."
    live.ending = SubstrateError(error.reason, error.message + advice, {"id": live.id})
    live.wake_followers()
    return True
