"""One HTTP response: plain JSON if the answer is all there is, and an event stream once anything precedes it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from starlette.types import Receive, Send

from substrate.adapter import JsonObject
from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate_adapters.mcp.door.streams import Outlet, Trail

# Most answers come sooner, and never pay for the tasks that watch the connection.
_QUICK = 0.05
_KEEP_ALIVE = 15.0
_LARGEST_BACKLOG = 64 * 2**20
_SIGN_OF_LIFE = b": \n\n"
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class SlowReplies:
    """Tells each reply that has not ended after a moment that it is slow, with one timer for all."""

    def __init__(self) -> None:
        self.due: dict[Reply, float] = {}
        """When each will be. A reply adds and removes itself."""
        self.timer: asyncio.TimerHandle | None = None

    def review(self) -> None:
        loop = asyncio.get_running_loop()
        now = loop.time()
        for reply in [reply for reply, due in self.due.items() if due <= now]:
            del self.due[reply]
            if not reply.taking_long():
                self.due[reply] = now + _QUICK
        # The loop rounds to milliseconds, and would spin on less.
        self.timer = loop.call_later(max(min(self.due.values()) - now, 0.001), self.review) if self.due else None


class Reply(Outlet):
    """Owns the response to one request, and the tasks that look after its connection if it is slow to come.

    Most real tools are slow, so these are bare tasks, which `close` cancels. A task group's cost more than the call.
    """

    streaming = False
    body_read = False
    """From then on it may listen for a hang-up."""
    on_hang_up: Callable[[], None] | None = None
    serving: asyncio.Task[Any] | None = None
    """The task that works out the answer, for as long as it does."""
    stopped = False
    stopped_by: SubstrateError | None = None
    begin_trail: Callable[[], Trail] | None = None
    """Set if a stream may be resumed."""
    marks = False
    """The client can read an event with no data."""
    _broken = _finished = False
    _guard: Callable[[], Coroutine[Any, Any, None]] | None = None
    _slow: SlowReplies | None = None
    _timer: asyncio.TimerHandle | None = None
    _guarding: asyncio.Task[None] | None = None
    _listener: asyncio.Task[None] | None = None
    _pump: asyncio.Task[None] | None = None
    _queued = 0

    def __init__(self, receive: Receive, send: Send, accept: str) -> None:
        self.made = []
        self.headers: list[tuple[bytes, bytes]] = []
        self.can_stream = "text/event-stream" in accept or "*/*" in accept
        self._receive = receive
        self._send = send
        self._queue: list[bytes] = []

    def begin(self, slow: SlowReplies, guard: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """The current task now works out the answer. If that takes long, `guard` runs beside it."""
        loop = asyncio.get_running_loop()
        self.serving, self._slow, self._guard = asyncio.current_task(loop), slow, guard
        slow.due[self] = loop.time() + _QUICK
        slow.timer = slow.timer or loop.call_later(_QUICK, slow.review)

    def stop(self, error: SubstrateError | None = None) -> None:
        """With `error`, that is the answer."""

        def cancel() -> None:
            if self.serving and not self.stopped:
                self.stopped, self.stopped_by = True, error
                self.serving.cancel()

        asyncio.get_running_loop().call_soon(cancel)  # since the task itself may be the one that asks

    def take_over(self, trail: Trail, after: int) -> None:
        """Carry on a stream from another connection, from the event after this one."""
        self.trail = trail
        self.write(trail.marker(after) if self.marks else _SIGN_OF_LIFE)
        trail.attach(self, after)

    async def until_written(self) -> None:
        if self._pump:
            await asyncio.wait([self._pump])

    def push(self, message: JsonObject | None) -> None:
        if self.gone or not self.can_stream:
            return
        if message is None:
            self.write(_SIGN_OF_LIFE)
        elif trail := self.trail or self._new_trail():
            trail.add(strictjson.dump(message))
        else:
            self.write(b"event: message\ndata: %b\n\n" % strictjson.dump(message))

    def write(self, frame: bytes) -> None:
        if self._broken or self._finished:
            return
        if self._queued > _LARGEST_BACKLOG:
            self._hang_up()
            return
        self._queue.append(frame)
        self._queued += len(frame)
        if not self.streaming:
            self.streaming, self._filled = True, asyncio.Event()
            self._pump = asyncio.create_task(self._write())
            self._listen()
        self._filled.set()

    def stop_reading(self) -> None:
        self._finished = True
        if self.streaming:
            self._filled.set()

    async def finish(self, answer: Any, status: int = 200) -> None:
        if self.streaming:
            if answer is not None:
                self.push(answer)
            self._leave_trail()
            self.stop_reading()
            await self.until_written()
            return
        self._finished = True
        if self._listener:
            self._listener.cancel()
        body = b"" if answer is None else strictjson.dump(answer)
        headers = [(b"content-type", b"application/json")] if body else []
        headers += [(b"content-length", b"%d" % len(body)), *self.headers]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    def close(self) -> None:
        self._finished, self.begin_trail = True, None
        self._guard = self.on_hang_up = None  # so that no cycle keeps the request in memory
        if self.trail:
            self._leave_trail()
        if self._slow:
            self._slow.due.pop(self, None)
        if self._timer:
            self._timer.cancel()
        for task in (self._guarding, self._listener, self._pump):
            if task:
                task.cancel()

    def _new_trail(self) -> Trail | None:
        if self.begin_trail:
            self.trail = self.begin_trail()
            self.trail.attach(self, 0)
        return self.trail

    def _leave_trail(self) -> None:
        """A request's stream ends with that request, and not with a connection that has resumed it."""
        trail, self.trail, self.begin_trail = self.trail, None, None
        if trail and trail.calls is self.made:
            trail.end()
        elif trail:
            trail.detach(self)

    def taking_long(self) -> bool:
        """Begin to look after the request. False asks to be told again in a moment."""
        if self._guard and self.serving and not self._guarding:
            self._guarding = asyncio.create_task(self._guard())
        if self._finished or self._broken:
            return True
        self._listen()
        # With an event id, a break costs the client no answer. But until there is a call, HTTP may yet say no.
        wants_id = self.marks and self.can_stream and not (self.trail or self.gone)
        if not self.body_read or (wants_id and not self.made):
            return False
        if wants_id and (trail := self._new_trail()):
            self.write(trail.marker(0))
        elif not self.streaming:
            self._timer = asyncio.get_running_loop().call_later(_KEEP_ALIVE, self.push, None)
        return True

    def _listen(self) -> None:
        if self.body_read and not self._listener:
            self._listener = asyncio.create_task(self._notice_hang_up())

    async def _notice_hang_up(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._hang_up()

    def _hang_up(self) -> None:
        self._broken, self.gone = True, self.trail is None
        self._queue.clear()
        for task in (self._listener, self._pump):
            if task:
                task.cancel()
        if self.trail:
            self.trail.detach(self)
        if self.on_hang_up:
            self.on_hang_up()

    async def _write(self) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS + self.headers})
        loop, more = asyncio.get_running_loop(), True
        while more:
            silence = loop.call_later(_KEEP_ALIVE, self.push, None)  # proxies and clients give up on a silent response
            try:
                await self._filled.wait()
            finally:
                silence.cancel()
            self._filled.clear()
            chunk, self._queue, self._queued, more = b"".join(self._queue), [], 0, not self._finished
            await self._send({"type": "http.response.body", "body": chunk, "more_body": more})
