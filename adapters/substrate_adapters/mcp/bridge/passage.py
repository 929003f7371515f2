"""Stands where the home's socket would, and passes the relay's messages to the door over HTTP."""

from __future__ import annotations

import asyncio
import socket
import threading
from concurrent.futures import Future, wait
from contextlib import suppress

from substrate.adapter import SubstrateError
from substrate.base.printable import remark
from substrate.base.tasks import Tasks
from substrate.doors.relay import wire as relay_wire
from substrate.doors.relay.messages import Relayed
from substrate.doors.relay.pump import RelayWay
from substrate_adapters.mcp.bridge.legacy import Legacy
from substrate_adapters.mcp.bridge.link import CANCELLED, LONGEST_LINE, Link, Listener, SessionGone
from substrate_adapters.mcp.bridge.modern import Modern
from substrate_adapters.mcp.protocol import INTERNAL_ERROR, LISTEN

_FAREWELL = 2.0


class OverHttp(RelayWay):
    """Runs each of the relay's connections as a `_Passage`, in a thread with an event loop."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._loop = asyncio.new_event_loop()
        self._passing: list[Future[None]] = []
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def connect(self, *, start: bool) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._passing = [asyncio.run_coroutine_threadsafe(self._pass(ours), self._loop)]
        return theirs

    def close(self) -> None:
        """The relay has hung up, and the door is being told so."""
        wait(self._passing, _FAREWELL)

    async def _pass(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection, limit=LONGEST_LINE)
        await _Passage(self._link, writer).run(reader)


class _Passage(Listener):
    """It lasts until the relay hangs up, or the door turns out to have forgotten the client."""

    def __init__(self, link: Link, writer: asyncio.StreamWriter) -> None:
        self._link = link
        self._writer = writer
        self._legacy = Legacy(link, self, self._session_gone)
        self._modern = Modern(link, self)
        self._tasks = Tasks()
        self._open: dict[str | int, tuple[Relayed, asyncio.Task[None]]] = {}
        self._closing: asyncio.Task[None] | None = None

    def say(self, message: Relayed) -> None:
        self._write(message.line)

    async def room(self) -> None:
        with suppress(OSError):
            await self._writer.drain()

    async def run(self, reader: asyncio.StreamReader) -> None:
        self._write(relay_wire.remark("ready"))
        self._tasks.spawn(self._link.look())
        with suppress(OSError, ValueError):
            async for line in reader:
                self._take(Relayed.read(relay_wire.read_labelled(line.rstrip(b"\n"))[1]))
        self._writer.close()
        await self._tasks.close()
        await self._legacy.close()

    def _take(self, message: Relayed) -> None:
        if message.method and message.id is not None:
            self._open[message.id] = message, self._tasks.spawn(self._request(message.id, message))
            self._open[message.id][1].add_done_callback(lambda _: self._forget(message))
        elif message.method == CANCELLED:
            request, work = self._open.get(message.params.get("requestId", ""), (None, None))
            if request and work and request.is_modern:
                work.cancel()
            elif request and work:
                self._tasks.spawn(self._legacy.cancel(request, work, message))
        else:
            self._tasks.spawn((self._modern if message.is_modern else self._legacy).tell(message))

    async def _request(self, request_id: str | int, request: Relayed) -> None:
        try:
            self.say(await (self._modern if request.is_modern else self._legacy).request(request))
        except SessionGone:
            self._write(relay_wire.remark("unsent", request_id))
            self._session_gone()
        except SubstrateError as error:
            self.say(Relayed.failure(request_id, error.reason, error.message))
        except Exception as error:
            remark(f"substrate: {type(error).__name__}: {error}. This is a bug.")
            self.say(
                Relayed.fault(request_id, INTERNAL_ERROR, "`substrate stdio` hit an error of its own. See its log.")
            )

    def _forget(self, request: Relayed) -> None:
        if request.id is not None and self._open.get(request.id, (None,))[0] is request:
            del self._open[request.id]

    def _session_gone(self) -> None:
        self._closing = self._closing or self._tasks.spawn(self._hang_up())

    async def _hang_up(self) -> None:
        """The other requests will find the same, and are then given back too. One that another node has runs on."""
        while working := [work for request, work in self._open.values() if request.method != LISTEN]:
            await asyncio.wait(working)
        self._writer.close()

    def _write(self, line: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(line + b"\n")
