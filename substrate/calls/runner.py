"""Takes each admitted request through record, dispatch and outcome, in a task that no caller's departure can stop."""

import asyncio
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import chain

from substrate.call import Call, Event, State
from substrate.calls.live import LiveCall
from substrate.calls.outcome import Outcome
from substrate.calls.recorder import Recorder
from substrate.errors import Reason, SubstrateError, internal_error
from substrate.gate.request import Request
from substrate.providers.builtin import Builtins
from substrate.store import Transaction
from substrate.tasks import Tasks

log = logging.getLogger("substrate.calls")

_LONGEST_PAUSE = 5.0


class LostRace(Exception):
    """A duplicate was recorded between this request's check and its own record."""


class NotRecorded(Exception):
    """The request was turned down at its record, so nothing of it was kept."""

    def __init__(self, error: SubstrateError) -> None:
        self.error = error


class Runner:
    def __init__(self, recorder: Recorder) -> None:
        self.draining = False
        self._recorder = recorder
        self._live: dict[str, LiveCall] = {}
        self._in_flight: Counter[str] = Counter()
        self._waits: defaultdict[str, set[LiveCall]] = defaultdict(set)
        self._tasks = Tasks()

    def __len__(self) -> int:
        return len(self._live)

    def live(self, call_id: str) -> LiveCall | None:
        return self._live.get(call_id)

    def all(self) -> list[LiveCall]:
        return list(self._live.values())

    def in_flight(self, agent: str) -> int:
        return self._in_flight[agent]

    def waits(self, agent: str) -> int:
        """How many waits it has open that have no timeout, such as subscriptions."""
        return len(self._waits[agent])

    def start(self, request: Request) -> LiveCall:
        """Whoever follows the call may be handed `LostRace` or `NotRecorded`."""
        live = LiveCall(request, self._recorder, self._tasks)
        self._live[live.id] = live
        self._in_flight[live.agent] += 1
        request.slot.enter()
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
            outcome = await live.dispatch()
        finally:
            self._waits[live.agent].discard(live)
        return Call("", request.agent.name, request.header.tool, outcome.state, outcome.result, outcome.error)

    def interrupt_agent(self, agent: str, why: SubstrateError) -> None:
        for live in self.all():
            if live.agent == agent:
                live.interrupt(why)

    async def drain(self, patience: float, hurry: asyncio.Event) -> None:
        """Take no new calls, let the running ones finish, and record as `unknown` those that will not."""
        self.draining = True
        stopped = SubstrateError(Reason.INTERRUPTED, "The broker stopped while this call was running.")
        # These would wait for ever: no answer to a question is admitted from here on.
        for live in [*chain(*self._waits.values()), *(live for live in self.all() if live.questions)]:
            live.interrupt(stopped)
        if self._live:
            log.info("Waiting up to %g seconds for %d running calls", patience, len(self._live))
            waits = [asyncio.create_task(self._tasks.wait(patience)), asyncio.create_task(hurry.wait())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for waiting in waits:
                waiting.cancel()
        for live in self.all():
            live.interrupt(stopped)
        await self._tasks.wait(_LONGEST_PAUSE)

    async def close(self) -> None:
        await self._tasks.wait(1)
        await self._tasks.close()

    async def _run(self, live: LiveCall) -> None:
        provider = live.request.slot.provider
        try:
            if isinstance(provider, Builtins) and provider.is_change(live.tool):
                live.end(await self._change(live, provider))
            else:
                await self._record(live)
                outcome = await live.dispatch()
                await live.events.written()
                live.end(await self._finish(live, outcome))
        except (LostRace, NotRecorded) as turned_down:
            live.end(turned_down)
        except Exception:
            log.exception("The call %s could not be completed", live.id)
            live.end(internal_error())
        except BaseException:
            live.end(internal_error())
            raise
        finally:
            del self._live[live.id]
            self._in_flight[live.agent] -= 1
            live.request.slot.leave()

    async def _record(self, live: LiveCall) -> None:
        try:
            admitted = await self._recorder.store.write(lambda tx: self._recorder.admit(tx, live.opening, live.request))
        except SubstrateError as error:
            raise NotRecorded(error) from None
        if not admitted:
            raise LostRace
        live.recorded.set()

    async def _finish(self, live: LiveCall, outcome: Outcome) -> Call:
        """The tool has run, so its outcome is held in memory for as long as the store refuses it."""
        write, pause = self._recorder.closing(live.opening, outcome), 0.1
        while True:
            try:
                call = await self._recorder.store.write(write) or await self._recorder.load(live.id)
            except SubstrateError as error:
                advice = f" The call {live.id} did run: ask for it by that id, or by its idempotency key."
                live.end(SubstrateError(error.reason, error.message + advice, {"id": live.id}))
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                assert call is not None
                return call

    async def _change(self, live: LiveCall, provider: Builtins) -> Call:
        """A built-in's change, its record and its receipt are one transaction."""

        async def write(tx: Transaction) -> Call | None:
            if not await self._recorder.admit(tx, live.opening, live.request):
                raise LostRace
            live.tx = tx
            outcome = Outcome.answered(await provider.call(live), live.request.config.settings.caps.result)
            if outcome.state is not State.SUCCEEDED:
                raise outcome.error or internal_error()
            return await self._recorder.closing(live.opening, outcome)(tx)

        try:
            call = await self._recorder.store.write(write)
        except SubstrateError as error:
            raise NotRecorded(error) from None
        assert call is not None
        return replace(call, secrets=live.secrets)
