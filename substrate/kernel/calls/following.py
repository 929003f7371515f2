"""Waiting for a call: in memory while this node runs it, and otherwise through the store."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls import rows
from substrate.kernel.calls.live import LiveCall, NoOutcome
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.runner import Runner
from substrate.model.call import Call, Event, State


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
    """Waits for a call on a caller's behalf, and passes on its events."""

    def __init__(self, recorder: Recorder, runner: Runner) -> None:
        self._recorder = recorder
        self._runner = runner
        self._store = recorder.store

    async def join(self, call_id: str, follow: Follow) -> Call:
        live = self._runner.live(call_id)
        if live is None:
            return await self._through_store(call_id, follow)
        if (call := await self.here(live, follow, joined=True)) is None:
            raise no_such_call(call_id)
        return call

    async def here(self, live: LiveCall, follow: Follow, *, joined: bool = False) -> Call | None:
        """None if it turns out to be a duplicate, which is not recorded. Unless `joined`, it has only just begun."""
        if follow.on_id:
            follow.on_id(live.id)
        listener, relay = follow.on_event, None
        if listener and (joined or follow.until):
            relay = _Relay(listener, follow.after if joined else 0, follow.until, live, behind=joined)
            listener = relay.heard
        if listener and follow.wait:
            live.events.listeners.append(listener)
        try:
            if not follow.wait:
                await live.until_recorded()
            if relay and joined:
                relay.catch_up(await rows.events(self._store, live.id, follow.after))
            while follow.wait and live.ending is None:
                if (live.questions and live.questions.round > follow.known_round) or (relay and relay.reached):
                    break
                await live.next_move()
        finally:
            if listener and follow.wait:
                live.events.listeners.remove(listener)
        match live.ending:
            case Call() as call:
                return await self._fetched(replace(call, secrets=None)) if joined else call
            case None:
                return live.unfinished()
            case NoOutcome.HANDED_OVER:
                return await self._through_store(live.id, replace(follow, after=relay.last if relay else 0))
            case NoOutcome.DUPLICATE:
                return None
            case error:
                raise error

    async def _through_store(self, call_id: str, follow: Follow) -> Call:
        after, seen = follow.after, False
        waits = (feature.held_wait() for feature in self._recorder.hooks.features)
        give_up = asyncio.get_running_loop().time() + max(waits) if follow.briefly else None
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


class _Relay:
    """Passes on each event once and in order, though the first may have to be read from the store."""

    def __init__(
        self, deliver: Callable[[Event], None], after: int, until: str | None, live: LiveCall, *, behind: bool
    ) -> None:
        self.last = after
        self.reached = False
        """An event of the kind `until` has come."""
        self._deliver = deliver
        self._until = until
        self._live = live
        self._early: list[Event] | None = [] if behind else None

    def heard(self, event: Event) -> None:
        if self._early is not None:
            self._early.append(event)
        elif event.seq > self.last:
            self.last = event.seq
            self._deliver(event)
            if event.kind == self._until:
                self.reached = True
                self._live.wake_followers()

    def catch_up(self, stored: list[Event]) -> None:
        early, self._early = self._early or [], None
        for event in (*stored, *early):
            self.heard(event)


def no_such_call(call_id: str) -> SubstrateError:
    return SubstrateError(Reason.NOT_FOUND, f"You have no call with the id {call_id[:64]!r}.")
