"""Takes each admitted request through record, dispatch and outcome, in a task that no caller's departure can stop."""

import asyncio
import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.base.strictjson import JsonObject
from substrate.base.tasks import Tasks
from substrate.kernel.calls import rows
from substrate.kernel.calls.insisting import LONGEST_PAUSE, insist
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.placement import Placement
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.resumption import Resumed
from substrate.kernel.calls.rows import NOWHERE, STORED, SUSPENDED
from substrate.kernel.providers.builtin import Builtins
from substrate.model.call import Call, Event, State
from substrate.model.provider import Suspended
from substrate.model.questions import Unanswered
from substrate.store import InDoubt, Transaction
from substrate.store.signals import EVERYTHING

log = logging.getLogger("substrate.calls")


class LostRace(Exception):
    """A duplicate was recorded between this request's check and its own record."""


class HandedOver(Exception):
    """The call is recorded, and is to be run or resumed by another node, or once it is approved."""


class NotRecorded(Exception):
    """The request was turned down at its record, so nothing of it was kept."""

    def __init__(self, error: SubstrateError) -> None:
        self.error = error


class Runner:
    def __init__(self, recorder: Recorder, placement: Placement) -> None:
        self.draining = False
        self._recorder = recorder
        self._placement = placement
        self._live: dict[str, LiveCall] = {}
        self._in_flight: Counter[str] = Counter()
        self._in_line: defaultdict[str, deque[asyncio.Future[None]]] = defaultdict(deque)
        self._waits: defaultdict[str, set[LiveCall]] = defaultdict(set)
        self._left_behind: set[str] = set()
        """The calls that were suspended because this node is stopping."""
        self._tasks = Tasks()

    def __len__(self) -> int:
        return len(self._live)

    def live(self, call_id: str) -> LiveCall | None:
        return self._live.get(call_id)

    def all(self) -> list[LiveCall]:
        return list(self._live.values())

    def in_flight(self, agent: str) -> int:
        return self._in_flight[agent]

    async def until_fewer(self, agent: str, most: int) -> None:
        """Wait until it has fewer calls in flight. Each that ends lets one waiter go, the oldest first."""
        if self._in_flight[agent] >= most:
            self._in_line[agent].append(turn := asyncio.get_running_loop().create_future())
            try:
                await turn
            finally:
                self._in_line[agent].remove(turn)

    def waits(self, agent: str) -> int:
        """How many waits it has open that have no timeout, such as subscriptions."""
        return len(self._waits[agent])

    def waiting(self) -> list[LiveCall]:
        return list(chain(*self._waits.values()))

    def start(self, request: Request, resumed: Resumed | None = None) -> LiveCall:
        """Whoever follows a call that is not `recalled` may be handed `LostRace`, `NotRecorded` or `HandedOver`."""
        live = LiveCall(request, self._recorder, self._tasks)
        if request.route.recalled:
            live.recorded.set()
        else:
            self._recorder.trace(request.record, request.cause_span)
        if resumed:
            live.take_up(resumed)
        self._live[live.id] = live
        self._in_flight[live.agent] += 1
        request.handle.enter()
        self._tasks.spawn(self._run(live))
        return live

    async def query(self, request: Request, on_event: Callable[[LiveCall, Event], None] | None) -> Call:
        """Run a tool that leaves no record, in the caller's own task."""
        live = LiveCall(request, self._recorder, self._tasks)
        if on_event:
            live.events.listeners.append(lambda event: on_event(live, event))
        if request.tool.timeout == math.inf:
            self._waits[live.agent].add(live)
        try:
            outcome = await self._dispatch(live)
        finally:
            self._waits[live.agent].discard(live)
        return Call("", request.agent.name, request.header.tool, outcome.state, outcome.result, outcome.error)

    async def conclude(self, request: Request, outcome: Outcome) -> None:
        """Record the outcome of a call that no node held. It passes the same stages as any other."""

        async def ready() -> Outcome:
            return outcome

        live = LiveCall(request, self._recorder, self._tasks)
        await self._recorder.store.write(self._recorder.closing(live.record, await self._dispatch(live, ready), STORED))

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
        elif live:
            error = instruction["error"]
            declined = error and Unanswered(f"The caller did not answer: {str(error.get('message'))[:500]}", error)
            live.answer(instruction["round"], declined or instruction["responses"] or {})

    async def cancel(self, call_id: str, why: SubstrateError) -> None:
        """On whichever node it runs."""
        if live := self._live.get(call_id):
            live.interrupt(why)
        else:
            await self._cancel_elsewhere(call_id, why)

    def cancel_soon(self, call_id: str, why: SubstrateError) -> None:
        """For a caller that is being cancelled itself, and cannot wait."""
        if call_id in self._left_behind:  # its caller did not leave, but is being sent away
            return

        async def cancel() -> None:
            with suppress(SubstrateError):  # the call's timeout will end it
                await self.cancel(call_id, why)

        self._tasks.spawn(cancel())

    def interrupt_agent(self, agent: str, why: SubstrateError) -> None:
        for live in self.all():
            if live.agent == agent:
                live.interrupt(why)

    async def disown(self) -> None:
        """Stop what the other nodes closed while they took this one for dead, and let go of what they adopted."""
        for live in self.all():
            if not live.recorded.is_set():
                continue
            if (node := await rows.node_of(self._recorder.store, live.id)) is None:
                live.interrupt(SubstrateError(Reason.INTERRUPTED, "This node was given up for dead."))
            elif node != self._placement.here:
                live.suspend()

    async def drain(self, patience: float, hurry: asyncio.Event) -> None:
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
        if self._recorder.store.shared:
            with suppress(SubstrateError):
                await self._placement.unpin_all()
        if self._live:
            log.info("Waiting up to %g seconds for %d running calls", patience, len(self._live))
            waits = [asyncio.create_task(self._tasks.wait(patience)), asyncio.create_task(hurry.wait())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for waiting in waits:
                waiting.cancel()
        for live in self.all():
            live.let_go(stopped)
        await self._tasks.wait(LONGEST_PAUSE)

    async def close(self) -> None:
        await self._tasks.wait(1)
        await self._tasks.close()

    async def _run(self, live: LiveCall) -> None:
        provider = live.request.handle.provider
        try:
            if isinstance(provider, Builtins) and provider.is_change(live.tool) and not live.request.holds:
                live.end(await self._change(live, provider))
            else:
                if not live.recorded.is_set():
                    await self._record(live)
                outcome = await self._outcome(live)
                await live.events.written()
                call = await self._finish(live, outcome)
                live.end(replace(call, secrets=live.secrets) if live.secrets and not call.error else call)
        except (LostRace, NotRecorded, HandedOver, InDoubt) as not_run_here:
            live.end(not_run_here)
        except Exception:
            log.exception("The call %s could not be completed", live.id)
            live.end(internal_error())
        except BaseException:
            live.end(internal_error())
            raise
        finally:
            del self._live[live.id]
            self._in_flight[live.agent] -= 1
            live.request.handle.leave()
            for turn in self._in_line.get(live.agent, ()):
                if not turn.done():
                    turn.set_result(None)
                    break

    async def _outcome(self, live: LiveCall) -> Outcome:
        """Raises `HandedOver` if the call is suspended."""
        try:
            if live.resumed:
                await live.find_tool()
            outcome = await self._dispatch(live)
        except Suspended:
            await self._hand_over(live)
            raise HandedOver from None
        if live.resumed and outcome.state is State.REFUSED and outcome.error:  # its tool has seen it
            return Outcome.interrupted(outcome.error, dispatched=True)
        return outcome

    async def _hand_over(self, live: LiveCall) -> None:
        """To this node again if only the call's provider was stopped, and otherwise to whichever adopts it."""
        here = self._placement.here
        if self.draining:
            self._left_behind.add(live.id)

        async def write(tx: Transaction) -> None:
            await tx.lock(f"approval:{live.id}")  # before the call's row, as a cancel does
            await live.save(tx)
            await self._placement.move(tx, live.id, here, SUSPENDED if self.draining else here)

        await live.events.written()
        await insist(partial(self._recorder.store.write, write))
        if why := live.interruption:  # it came too late to reach the provider
            self._tasks.spawn(insist(partial(self._cancel_elsewhere, live.id, why)))

    def _dispatch(self, live: LiveCall, proceed: Callable[[], Awaitable[Outcome]] | None = None) -> Awaitable[Outcome]:
        proceed = proceed or live.dispatch
        for stage in reversed(live.request.route.stages):
            proceed = partial(stage.run, live, proceed)
        return proceed()

    async def _record(self, live: LiveCall) -> None:
        async def write(tx: Transaction) -> str:
            node = NOWHERE if live.request.holds else await self._placement.node_for(tx, live.request)
            if not await self._recorder.admit(tx, live.record, live.request, node):
                raise LostRace
            if node not in (NOWHERE, self._placement.here):
                await self._placement.run_on(tx, node, live.id, live.caller)
            return node

        try:
            node = await self._recorder.store.write(write)
        except InDoubt as doubt:
            self._resolve(live, doubt)
            raise
        except SubstrateError as error:
            raise NotRecorded(error) from None
        if node != self._placement.here:
            if live.interruption:
                self.cancel_soon(live.id, live.interruption)
            raise HandedOver
        live.recorded.set()

    def _resolve(self, live: LiveCall, doubt: InDoubt) -> None:
        """The database may still be busy with the commit, so this waits to see what comes of it."""
        close = self._recorder.closing(live.record, Outcome.refused(doubt))

        async def write(tx: Transaction) -> None:
            if await rows.was_kept(tx, live.record):
                await close(tx)  # if it was recorded for this node, nobody else would ever close it
                tx.signal(EVERYTHING)  # in place of those that the commit owes

        self._tasks.spawn(insist(partial(self._recorder.store.write, write)))

    async def _finish(self, live: LiveCall, outcome: Outcome) -> Call:
        """The tool has run, so its outcome is held in memory for as long as the store refuses it."""
        close = self._recorder.closing(live.record, outcome)

        def delayed(error: SubstrateError) -> None:
            advice = f" The call {live.id} did run: ask for it by that id, or by its idempotency key."
            live.end(SubstrateError(error.reason, error.message + advice, {"id": live.id}))

        async def settle() -> Call:
            if call := await self._recorder.store.write(close):
                return call
            # A commit that was in doubt went through, or this node was given up for dead and the call closed for it.
            stored = await self._recorder.load(live.id)
            assert stored is not None
            if not stored.state.final:  # or it was adopted
                raise HandedOver
            if outcome.result is not None and stored.result_bytes is None:
                await self._recorder.note_late_answer(live.record, outcome)
            return stored

        return await insist(settle, delayed)

    async def _cancel_elsewhere(self, call_id: str, why: SubstrateError) -> None:
        store, instruction = self._recorder.store, {"do": "cancel", "why": why.to_json()}

        async def write(tx: Transaction) -> None:
            await tx.lock(f"approval:{call_id}")
            node, waiting = await rows.node_of(tx, call_id), await rows.unfinished(tx, call_id)
            if node == NOWHERE and waiting:
                await self._recorder.closing(waiting[0], Outcome.interrupted(why, dispatched=False), NOWHERE)(tx)
            elif node:
                await self.instruct(tx, node, call_id, instruction)

        if await rows.node_of(store, call_id) is not None:
            await store.write(write)

    async def _change(self, live: LiveCall, provider: Builtins) -> Call:
        """A built-in's change, its record and its receipt are one transaction."""

        async def write(tx: Transaction) -> Call:
            if not (live.recorded.is_set() or await self._recorder.admit(tx, live.record, live.request)):
                raise LostRace
            live.tx = tx
            outcome = Outcome.answered(await provider.call(live), live.request.config.settings.caps.result)
            if outcome.state is not State.SUCCEEDED:
                raise outcome.error or internal_error()
            call = await self._recorder.closing(live.record, outcome)(tx)
            if call is None:
                raise SubstrateError(Reason.INTERRUPTED, "This node was given up for dead.")
            return call

        try:
            call = await self._recorder.store.write(write)
            return replace(call, secrets=live.secrets) if live.secrets else call
        except SubstrateError as error:
            if live.recorded.is_set():  # it was held
                return await self._finish(live, Outcome.refused(error))
            if isinstance(error, InDoubt):
                self._resolve(live, error)
                raise
            raise NotRecorded(error) from None
