"""Stands where the home's socket would, and passes the relay's messages to the door over HTTP."""

from __future__ import annotations

import asyncio
import socket
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from substrate.adapter import SubstrateError
from substrate.base import homesocket
from substrate.base.background import background, spawn
from substrate.base.printable import remark
from substrate.doors.relay.messages import CANCELLED, Relayed
from substrate.doors.relay.pump import Connector
from substrate_adapters.mcp.bridge.client import LONGEST_LINE, DoorClient, Recipient, SessionGone
from substrate_adapters.mcp.bridge.eras import Legacy, Modern
from substrate_adapters.mcp.protocol import INTERNAL_ERROR, LISTEN

_HANG_UP_SECONDS = 2.0


class OverHttp(Connector):
    """Runs each of the relay's connections as a `_Connection`, in a thread with an event loop."""

    def __init__(self, door: DoorClient) -> None:
        self._door = door
        self._loop = asyncio.new_event_loop()
        self._passing: list[Future[None]] = []
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def connect(self, *, start: bool) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._passing = [asyncio.run_coroutine_threadsafe(self._pass(ours), self._loop)]
        return theirs

    def close(self) -> None:
        """The relay has hung up, and the door is being told so."""
        wait(self._passing, _HANG_UP_SECONDS)

    async def _pass(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection, limit=LONGEST_LINE)
        async with background() as group:
            served = _Connection(self._door, writer, group)
            await served.run(reader)
        await served.legacy.close()


@dataclass(slots=True)
class _Open:
    request: Relayed
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class _Connection(Recipient):
    """It lasts until the relay hangs up, or the door turns out to have forgotten the client."""

    def __init__(self, door: DoorClient, writer: asyncio.StreamWriter, group: TaskGroup) -> None:
        self._door = door
        self._writer = writer
        self.legacy = Legacy(door, self, group, self._session_gone)
        self._modern = Modern(door, self)
        self._group = group
        self._open: dict[str | int, _Open] = {}

    def deliver(self, message: Relayed) -> None:
        self._write(message.line)

    async def room(self) -> None:
        with suppress(OSError):
            await self._writer.drain()

    async def run(self, reader: asyncio.StreamReader) -> None:
        self._write(homesocket.remark("ready"))
        spawn(self._group, self._door.look())
        with suppress(OSError, ValueError):
            async for line in reader:
                self._take(Relayed.read(homesocket.read_labelled(line.rstrip(b"\n"))[1]))
        self._writer.close()

    def _take(self, message: Relayed) -> None:
        if message.method and message.id is not None:
            self._open[message.id] = _Open(message)
            self._group.start_soon(self._request, message.id, self._open[message.id])
        elif message.method != CANCELLED:
            spawn(self._group, self._era_of(message).notify(message))
        elif cancelled := self._open.get(message.params.get("requestId", "")):
            spawn(self._group, self._cancel(cancelled, message))

    def _era_of(self, message: Relayed) -> Modern | Legacy:
        return self._modern if message.is_modern else self.legacy

    async def _cancel(self, cancelled: _Open, notice: Relayed) -> None:
        if not cancelled.request.is_modern:
            await self.legacy.cancel(cancelled.request, cancelled.ended, notice)
        cancelled.scope.cancel()

    async def _request(self, request_id: str | int, this: _Open) -> None:
        try:
            with this.scope:
                self.deliver(await self._era_of(this.request).request(this.request))
        except SessionGone:
            self._write(homesocket.remark("unsent", request_id))
            self._session_gone()
        except SubstrateError as error:
            self.deliver(Relayed.failure(request_id, error.reason, error.message))
        except Exception as error:
            remark(f"substrate: {type(error).__name__}: {error}. This is a bug.")
            self.deliver(
                Relayed.fault(request_id, INTERNAL_ERROR, "`substrate stdio` hit an error of its own. See its log.")
            )
        finally:
            this.ended.set()
            if self._open.get(request_id) is this:  # the client may have used its id again
                del self._open[request_id]

    def _session_gone(self) -> None:
        self._group.start_soon(self._hang_up)

    async def _hang_up(self) -> None:
        """The other requests will find the same, and are then given back too. One that another node has runs on."""
        while working := [one for one in self._open.values() if one.request.method != LISTEN]:
            await working[0].ended.wait()
        self._writer.close()

    def _write(self, line: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(line + b"\n")
