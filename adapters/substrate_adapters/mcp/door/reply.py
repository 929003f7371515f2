"""One HTTP response: plain JSON if the answer is all there is, and an event stream once anything precedes it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from substrate.adapter import JsonObject
from substrate.base import strictjson
from substrate.base.tasks import Tasks
from substrate_adapters.mcp.door.outlet import Outlet
from substrate_adapters.mcp.door.streams import Trail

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


class Reply(Outlet):
    def __init__(self, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]], accept: str):
        super().__init__()
        self.headers: list[tuple[bytes, bytes]] = []
        self.can_stream = "text/event-stream" in accept or "*/*" in accept
        self.streaming = False
        self.on_hang_up: Callable[[], None] | None = None
        self._begin_trail: Callable[[], Trail] | None = None
        self._marks = False
        self._broken = False
        self._receive = receive
        self._send = send
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: Tasks | None = None
        self._pump: asyncio.Task[None] | None = None
        self._queue: list[bytes] = []
        self._queued = 0
        self._filled = asyncio.Event()
        self._finished = False

    def attend(self) -> None:
        """Begin to look after the connection. The request's body has been read."""
        self._timer = asyncio.get_running_loop().call_later(_QUICK, self._taking_long)

    def number_events(self, begin_trail: Callable[[], Trail], *, marks: bool) -> None:
        """If it becomes a stream, let that be resumed. `marks` says that the client can read an event with no data."""
        self._begin_trail, self._marks = begin_trail, marks

    def take_over(self, trail: Trail, after: int) -> None:
        """Carry on a stream from another connection, from the event after this one."""
        self.trail = trail
        self.write(trail.marker(after) if self._marks else _SIGN_OF_LIFE)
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
        self.streaming = True
        self._filled.set()
        self._start_tasks()

    def stop_reading(self) -> None:
        self._finished = True
        self._filled.set()

    async def finish(self, answer: Any, status: int = 200) -> None:
        if self.streaming:
            if answer is not None:
                self.push(answer)
            self._leave_trail()
            self.stop_reading()
            await self.until_written()
            return
        self.close()
        body = b"" if answer is None else strictjson.dump(answer)
        headers = [(b"content-type", b"application/json")] if body else []
        headers += [(b"content-length", b"%d" % len(body)), *self.headers]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    def close(self) -> None:
        self._leave_trail()
        self._stop_tasks()

    def _new_trail(self) -> Trail | None:
        if self._begin_trail:
            self.trail = self._begin_trail()
            self.trail.attach(self, 0)
        return self.trail

    def _leave_trail(self) -> None:
        """A request's stream ends with that request, and not with a connection that has resumed it."""
        trail, self.trail, self._begin_trail = self.trail, None, None
        if trail and trail.calls is self.made:
            trail.end()
        elif trail:
            trail.detach(self)

    def _stop_tasks(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._tasks is not None:
            self._tasks.cancel()

    def _taking_long(self) -> None:
        """Give the client an id, so that a break costs it no answer. Until there is a call, HTTP may yet say no."""
        self._start_tasks()
        if not self._marks or self.trail or self.gone or not self.can_stream:
            return
        if not self.made:
            self._timer = asyncio.get_running_loop().call_later(_QUICK, self._taking_long)
        elif trail := self._new_trail():
            self.write(trail.marker(0))

    def _start_tasks(self) -> None:
        if self._tasks is None:
            self._tasks = Tasks()
            self._tasks.spawn(self._notice_hang_up())
            self._pump = self._tasks.spawn(self._write())

    async def _notice_hang_up(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._hang_up()

    def _hang_up(self) -> None:
        self._broken, self.gone = True, self.trail is None
        self._queue.clear()
        self._stop_tasks()
        if self.trail:
            self.trail.detach(self)
        if self.on_hang_up:
            self.on_hang_up()

    async def _write(self) -> None:
        started = False
        while not (started and self._finished and not self._queue):
            try:
                async with asyncio.timeout(_KEEP_ALIVE):
                    await self._filled.wait()
            except TimeoutError:
                self.push(None)  # proxies and clients give up on a silent response
                continue
            self._filled.clear()
            if not started:
                started = True
                await self._send(
                    {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS + self.headers}
                )
            chunk, self._queue, self._queued = b"".join(self._queue), [], 0
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
        await self._send({"type": "http.response.body"})
