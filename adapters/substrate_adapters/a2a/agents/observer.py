"""Keeps what is known of a remote task up to date: from a stream while one works, and otherwise by asking for it.

A stream gives chunks, and GetTask the whole task, and nothing says which of those chunks the whole already has. So the
two are never mixed: the whole task is taken in only once the stream is closed, and a new stream must begin with it.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any

import anyio
from a2a.types import StreamResponse, Task, TaskState
from a2a.utils.errors import MethodNotFoundError, UnsupportedOperationError

from substrate_adapters.a2a import tasks
from substrate_adapters.a2a.agents.client import AgentClient, Fault, Kind
from substrate_adapters.a2a.agents.task import RemoteTask

_FIRST_POLL, _SLOWEST_POLL = 0.05, 2.0
_FIRST_SILENCE, _LONGEST_SILENCE = 1.0, 10.0
_POLL_SECONDS = 30
_PROBE_PAUSE = 60
_CLOSING_SECONDS = 0.25
_MOST_VAIN_SUBSCRIPTIONS = 3
_GATEWAY_STATUSES = (502, 503, 504)

_KEPT_SECONDS = 5


class Stream:
    """An agent's stream, which can outlast the turn that opened it.

    A turn ends at `auth-required`, but the agent may go on in the same stream, which is then kept for the next turn.
    """

    def __init__(self, events: AsyncGenerator[StreamResponse]) -> None:
        self._events = events
        self._ahead: asyncio.Task[StreamResponse | None] | None = None

    async def next(self) -> StreamResponse | None:
        """None at its end."""
        ahead, self._ahead = self._ahead, None
        return await (ahead or self._read())

    async def stays_open(self, seconds: float) -> bool:
        """Whether it has another event, or has not ended in this time. That event is left for `next`."""
        self._ahead = asyncio.create_task(self._read())
        await asyncio.wait([self._ahead], timeout=seconds)
        return not self._ahead.done() or self._ahead.result() is not None

    async def close(self) -> None:
        if self._ahead is not None:
            self._ahead.cancel()
            await asyncio.gather(self._ahead, return_exceptions=True)
        await self._events.aclose()

    async def _read(self) -> StreamResponse | None:
        return await anext(self._events, None)


class KeptStreams:
    """Those of one agent on this node, by the broker's ids for their tasks. One that is not soon taken is closed."""

    def __init__(self, start: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        self._start = start
        self._kept: dict[str, tuple[Task, Stream, asyncio.Event]] = {}

    def keep(self, task_id: str, known: Task, stream: Stream) -> None:
        """`known` is the task as the stream has told it so far."""
        kept = self._kept[task_id] = known, stream, asyncio.Event()

        async def expire() -> None:
            try:
                with anyio.move_on_after(_KEPT_SECONDS):
                    await kept[2].wait()
            finally:
                if self._kept.get(task_id) is kept:
                    del self._kept[task_id]
                if not kept[2].is_set():
                    await stream.close()

        self._start(expire())

    def take(self, task_id: str) -> tuple[Task, Stream] | None:
        """Whoever takes a stream must close it."""
        if (kept := self._kept.pop(task_id, None)) is None:
            return None
        known, stream, taken = kept
        taken.set()
        return known, stream


class Observer:
    """Follows one remote task, and finds out when its stream has died in silence."""

    def __init__(
        self,
        client: Callable[[], AgentClient],
        task: RemoteTask,
        reconnect: float,
        report: Callable[[list[StreamResponse]], Awaitable[None]],
    ) -> None:
        """`report` gets the updates of each event or poll. `reconnect` is how long the agent may be out of reach."""
        self.events = 0
        """How many events the streams have brought."""
        self.subscribed = False
        self.open_stream: Stream | None = None
        """One that the agent has kept open while the task waits for authorisation. It has yet to be closed."""
        self.is_in_doubt = False
        """Whether the agent may never have had the last message. It has not, if the task stays as it was."""
        self._client = client
        self._task = task
        self._reconnect = reconnect
        self._report = report
        self._failing_since: float | None = None
        self._vain_subscriptions = 0
        self._reporting = False

    async def listen(self, stream: Stream, waits: Callable[[], bool] = lambda: False) -> None:
        """Until the task stops, or the stream ends or proves to be dead. Raises `Fault` if it breaks.

        A task has not stopped for as long as `waits` holds.
        """
        closing = asyncio.timeout(None)
        watch = asyncio.create_task(self._watch_silence(closing))
        try:
            async with closing:
                while (event := await stream.next()) is not None:
                    closing.reschedule(None)
                    self.events, self._failing_since, self._reporting = self.events + 1, None, True
                    await self._report(self._task.take(event))
                    if self._task.status.state == TaskState.TASK_STATE_AUTH_REQUIRED and not waits():
                        self._task.stream_stays_open = await stream.stays_open(_CLOSING_SECONDS)
                        self.open_stream = stream if self._task.stream_stays_open else None
                    self._reporting = False
                    if not (self._task.working or waits()):
                        return
        except TimeoutError:
            if not closing.expired():
                raise
            if not self._task.id:
                raise Fault(Kind.LOST, "It answered neither the message nor any other request.") from None
        finally:
            self._reporting = False
            watch.cancel()
            if stream is not self.open_stream:
                await stream.close()

    async def look(self) -> None:
        await self._report(self._task.see(await self._client().get(self._task.id)))

    async def follow_while(self, unchanged: Callable[[], bool]) -> None:
        """Raises `Fault` if the task is forgotten, too large, or out of reach for too long."""
        pause = _FIRST_POLL
        while unchanged():
            if (stream := self.open_stream) is not None:
                self.open_stream = None
                with suppress(Fault):
                    await self.listen(stream, unchanged)
                continue
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _SLOWEST_POLL)
            try:
                await self.look()
                if self.is_in_doubt and self._task.answered is not None:
                    raise Fault(Kind.LOST, "It did not answer a message, and its task still waits for that.")
            except Fault as fault:
                if fault.kind is Kind.OVERSIZED:
                    raise
                if fault.kind is Kind.FORGOTTEN or self._has_failed_for_long():
                    raise Fault(Kind.LOST, f"A task could not be followed. {fault}") from None
                continue
            self._failing_since = None
            if unchanged() and await self._subscribe(unchanged) > 1:
                pause = _FIRST_POLL

    async def _subscribe(self, waits: Callable[[], bool]) -> int:
        """Returns how many events came of it."""
        before = self.events
        if self._vain_subscriptions < _MOST_VAIN_SUBSCRIPTIONS and self._client().streams:
            with suppress(Fault):
                events = _from_whole_task(self._client().subscribe(self._task.id))
                await self.listen(Stream(events), waits)
            self._vain_subscriptions = 0 if self.events > before else self._vain_subscriptions + 1
            self.subscribed |= self.events > before
        return self.events - before

    async def _watch_silence(self, closing: asyncio.Timeout) -> None:
        """Poll while the stream says nothing, and close it if the task goes on without it, or is out of reach."""
        pause, events, earlier, probed = _FIRST_SILENCE, self.events, None, time.monotonic()
        while True:
            await asyncio.sleep(pause)
            if not self._task.id and time.monotonic() - probed >= min(self._reconnect, _PROBE_PAUSE):
                if await self._answers():
                    self._failing_since = None
                elif not self._task.id and self._has_failed_for_long():
                    closing.reschedule(0)
                probed = time.monotonic()
            if events != self.events or self._reporting or not self._task.id:
                pause, events, earlier = _FIRST_SILENCE, self.events, None
                continue
            pause = min(1.5 * pause, _LONGEST_SILENCE)
            try:
                seen = await self._client().get(self._task.id)
            except Fault as fault:
                if isinstance(fault.error, MethodNotFoundError | UnsupportedOperationError):
                    return  # the stream is all that it has
                is_dead = events == self.events and self._has_failed_for_long()
            else:
                self._failing_since = None
                await asyncio.sleep(_CLOSING_SECONDS)  # the stream may be about to say the same
                has_stopped = self._task.stops_at(seen) and seen.status.state != self._task.status.state
                is_dead = has_stopped or (earlier is not None and earlier.artifacts != seen.artifacts)
                earlier = seen
                if not is_dead and events == self.events and self._task.has_new_words_in(seen):
                    await self._report(self._task.take(tasks.status_of(seen)))
            if is_dead and events == self.events:
                closing.reschedule(0)

    async def _answers(self) -> bool:
        """Whether the agent is there, while it has named no task. It is asked for one that it cannot have."""
        try:
            await self._client().get(str(uuid.uuid4()), min(self._reconnect, _POLL_SECONDS))
        except Fault as fault:
            return fault.status not in _GATEWAY_STATUSES and (fault.status or fault.error) is not None
        return True

    def _has_failed_for_long(self) -> bool:
        self._failing_since = self._failing_since or time.monotonic()
        return time.monotonic() - self._failing_since >= self._reconnect


async def _from_whole_task(stream: AsyncGenerator[StreamResponse]) -> AsyncGenerator[StreamResponse]:
    """Nothing of a subscription that begins otherwise, as in 0.3 it may: chunks could have gone by before it."""
    async with aclosing(stream):
        if (first := await anext(stream, None)) is not None and first.HasField("task"):
            yield first
            async for event in stream:
                yield event
