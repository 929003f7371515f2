"""Waiting for a call: in memory while this node runs it, and otherwise through the store."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from substrate.base.errors import Reason, SubstrateError
from substrate.config.model import Config
from substrate.kernel.calls import rows
from substrate.kernel.calls.events import InOrder
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.runner import HandedOver, LostRace, NotRecorded, Runner
from substrate.model.call import Call, Event, State
from substrate.policy.approvals.settings import APPROVALS


@dataclass(slots=True)
class Follow:
    """How a caller wants to follow its call."""

    wait: bool = True
    """False asks for the call as soon as it is on disk, and lets it outlive the request."""
    on_event: Callable[[Event], None] | None = None
    after: int = 0
    """Skips the events up to and including this one."""
    on_id: Callable[[str], None] | None = None
    """Told the call's id as soon as it has one, by which it can be cancelled."""
    known_round: int = 0
    """A call comes back unfinished when it has questions, unless they are of this round or an earlier one."""
    briefly: bool = False
    """For a client that gives up on a slow answer: a call that is still held after `approvals.wait` comes back so."""
    until: str | None = None
    """With `on_event`: a kind of event at which the call comes back, to go on by itself."""


class Follower:
    def __init__(self, config: Callable[[], Config], recorder: Recorder, runner: Runner) -> None:
        self._config = config
        self._recorder = recorder
        self._runner = runner
        self._store = recorder.store

    def from_start(self, live: LiveCall, follow: Follow) -> Awaitable[Call]:
        """For whoever made the call. It may raise `LostRace` or `NotRecorded`."""
        return self._here(live, replace(follow, after=0) if follow.after else follow, stored=False)

    async def join(self, call_id: str, follow: Follow) -> Call:
        live = self._runner.live(call_id)
        if live is None:
            return await self._through_store(call_id, follow)
        try:
            return await self._fetched(replace(await self._here(live, follow, stored=True), secrets=None))
        except (LostRace, NotRecorded):
            raise no_such_call(call_id) from None

    async def _here(self, live: LiveCall, follow: Follow, *, stored: bool) -> Call:
        """`stored` says that the call may have events already."""
        if follow.on_id:
            follow.on_id(live.id)
        try:
            if not follow.wait:
                await live.recorded.wait()
                if follow.on_event and stored:
                    for event in await rows.events(self._store, live.id, follow.after):
                        follow.on_event(event)
                return live.snapshot()
            if follow.on_event is None:
                return await live.next_stop(follow.known_round)
            reached = asyncio.Event() if follow.until else None
            on_event = partial(_watch_for, follow.until, reached, follow.on_event) if reached else follow.on_event
            relay = InOrder(on_event, follow.after)
            live.events.listeners.append(relay.heard)
            try:
                relay.catch_up(await rows.events(self._store, live.id, follow.after) if stored else [])
                stop = live.next_stop(follow.known_round)
                return await (_unless_sooner(stop, reached, live) if reached else stop)
            finally:
                live.events.listeners.remove(relay.heard)
        except HandedOver:
            return await self._through_store(live.id, follow)

    async def _through_store(self, call_id: str, follow: Follow) -> Call:
        after, seen = follow.after, False
        give_up = asyncio.get_running_loop().time() + self._config()[APPROVALS].wait if follow.briefly else None
        with self._store.signals.watch(rows.topic_of(call_id)) as moved:
            while True:
                moved.clear()
                try:
                    call = await self._recorder.load(call_id)
                    events = await rows.events(self._store, call_id, after) if follow.on_event else []
                except SubstrateError as error:
                    if not seen:
                        raise
                    advice = f" The call {call_id} goes on: ask for it by that id, or by its idempotency key."
                    raise SubstrateError(error.reason, error.message + advice, {"id": call_id}) from None
                if call is None:
                    raise no_such_call(call_id)
                if follow.on_id and not seen:
                    follow.on_id(call_id)
                for event in events:
                    assert follow.on_event
                    after = event.seq
                    follow.on_event(event)
                if (
                    call.state.final
                    or not follow.wait
                    or any(event.kind == follow.until for event in events)
                    or (call.questions and call.questions.round > follow.known_round)
                ):
                    return await self._fetched(call)
                seen = True
                try:
                    async with asyncio.timeout_at(give_up if call.state is State.HELD else None):
                        await moved.wait()
                except TimeoutError:
                    return call

    async def _fetched(self, call: Call) -> Call:
        for feature in self._recorder.hooks.features if call.state.final else ():
            with suppress(SubstrateError):  # the outcome matters more
                call = await feature.fetched(call)
        return call


def _watch_for(kind: str | None, reached: asyncio.Event, on_event: Callable[[Event], None], event: Event) -> None:
    on_event(event)
    if event.kind == kind:
        reached.set()


async def _unless_sooner(stop: Coroutine[object, object, Call], reached: asyncio.Event, live: LiveCall) -> Call:
    stopping, reaching = asyncio.create_task(stop), asyncio.create_task(reached.wait())
    try:
        await asyncio.wait([stopping, reaching], return_when=asyncio.FIRST_COMPLETED)
        return stopping.result() if stopping.done() else live.snapshot()
    finally:
        stopping.cancel()
        reaching.cancel()


def no_such_call(call_id: str) -> SubstrateError:
    return SubstrateError(Reason.NOT_FOUND, f"You have no call with the id {call_id[:64]!r}.")
