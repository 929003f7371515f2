"""The door's socket in the home, through which `substrate stdio` comes in."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from substrate.adapter import Host, Reason, SubstrateError
from substrate.base import homesocket as relay_wire
from substrate.base import strictjson
from substrate_adapters.mcp.door.caller import RelayHello, SocketCaller
from substrate_adapters.mcp.door.shapes import WRAPPING, too_large
from substrate_adapters.mcp.door.socketsession import SocketSession
from substrate_adapters.mcp.upstream.failures import Oversized
from substrate_adapters.mcp.upstream.frames import Clipped, Lines

_READ_SIZE = 2**18
_LEAVE = relay_wire.remark("leave")
_LARGEST_HELLO = 16 * 2**20  # more than any system lets an environment be, with each byte escaped
_HELLO_TIMEOUT = 10.0
_BEHIND = 16 * 2**20
"""A client this far behind is sent no further response, and is not read, until it catches up."""
_LARGEST_BACKLOG = 64 * 2**20
"""Notifications cannot wait, so one that is this far behind is cut off."""


class SocketConnection:
    """Admits the peer, and then hands each of its messages to a `SocketSession`."""

    def __init__(self, host: Host, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._host = host
        self._reader = reader
        self._writer = writer
        self._session: SocketSession | None = None
        self._credential: asyncio.Future[Any] | None = None
        writer.transport.set_write_buffer_limits(_BEHIND, _BEHIND // 2)

    @property
    def gone(self) -> bool:
        return self._writer.is_closing()

    async def serve(self) -> None:
        lines = self._lines()
        try:
            self._session = session = await self._admit(lines)
            self.remark("ready")
            async for line in lines:
                if line == _LEAVE:
                    await self._see_off(session, lines)
                else:
                    self._take(session, line)
        except SubstrateError as error:
            self.remark("refused", {"reason": error.reason, "message": error.message})
        except (OSError, Oversized, StopAsyncIteration):  # a timeout is an OSError
            pass
        finally:
            self._writer.close()
            if self._session:
                self._session.end()

    async def close_within(self, seconds: float) -> None:
        """The broker's calls have all ended, and their responses are on the way."""
        with suppress(OSError):
            async with asyncio.timeout(seconds):
                if self._session:
                    await self._session.settle()
                self._writer.close()
                await self._writer.wait_closed()
        self._writer.transport.abort()

    def push(self, message: Any) -> None:
        self._write(strictjson.dump(message))

    async def respond(self, response: Any) -> None:
        await self._catch_up()
        self.push(response)

    def remark(self, word: str, value: object = None) -> None:
        self._write(relay_wire.remark(word, value))

    def show_stderr(self, data: bytes) -> None:
        if self._writer.transport.get_write_buffer_size() < _BEHIND:  # chatter must not cost the session
            self.remark("stderr", relay_wire.as_text(data))

    async def _admit(self, lines: AsyncIterator[bytes | Clipped]) -> SocketSession:
        if not relay_wire.is_own_user(self._writer.get_extra_info("socket")):
            raise SubstrateError(Reason.UNAUTHENTICATED, "This socket is for the broker's own user. Give --url.")
        async with asyncio.timeout(_HELLO_TIMEOUT):
            line = await anext(lines)
        hello = RelayHello.read(line if isinstance(line, bytes) else b"")
        caller = SocketCaller(self._host.gateway, hello.credential, self._read_credential_again)
        await caller.current()
        return SocketSession(self._host, self, caller, hello)

    async def _see_off(self, session: SocketSession, lines: AsyncIterator[bytes | Clipped]) -> None:
        """Hang up once the client's own servers have exited. If the relay does so first, they are stopped."""
        self._session, grace_over = None, asyncio.get_running_loop().create_future()
        session.leave(grace_over).add_done_callback(lambda _: self._writer.close())
        try:
            async for _ in lines:
                pass
        finally:
            grace_over.set_result(None)

    def _take(self, session: SocketSession, line: bytes | Clipped) -> None:
        if isinstance(line, Clipped):
            fault = too_large(self._host.config().settings.caps.body)
            session.turn_down(relay_wire.read_labelled(line.head)[0], fault)
        elif not line.startswith(b"#"):
            session.take(*relay_wire.read_labelled(line))
        elif self._credential and not self._credential.done():
            with suppress(ValueError, RecursionError):
                self._credential.set_result(relay_wire.read_remark(line)[1])

    async def _read_credential_again(self) -> Any:
        self._credential = asyncio.get_running_loop().create_future()
        self.remark("credential")
        try:
            return await self._credential
        finally:
            self._credential = None

    async def _lines(self) -> AsyncIterator[bytes | Clipped]:
        lines = Lines(lambda: self._host.config().settings.caps.body + WRAPPING if self._session else _LARGEST_HELLO)
        while chunk := await self._reader.read(_READ_SIZE):
            for line in lines.feed(chunk):
                yield line
            await self._catch_up()

    async def _catch_up(self) -> None:
        while not self.gone and self._writer.transport.get_write_buffer_size() > _BEHIND:
            with suppress(OSError):
                await self._writer.drain()

    def _write(self, line: bytes) -> None:
        if self.gone:
            return
        if self._writer.transport.get_write_buffer_size() > _LARGEST_BACKLOG + self._host.config().settings.caps.result:
            self._writer.transport.abort()
        else:
            self._writer.write(line + b"\n")


log = logging.getLogger("substrate.mcp")

_PENDING_CONNECTIONS = 1024
_PARTING = 2.0


@asynccontextmanager
async def listening(host: Host) -> AsyncIterator[None]:
    """The broker holds the home's lock, so a socket that is already there was left by one that crashed."""
    listener = None if host.config().settings.doors.get("mcp") == "off" else _listen(host)
    if listener is None:
        yield
        return
    connections: dict[SocketConnection, asyncio.Task[None] | None] = {}

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections[connection := SocketConnection(host, reader, writer)] = asyncio.current_task()
        try:
            await connection.serve()
        finally:
            del connections[connection]

    server = await asyncio.start_unix_server(accept, sock=listener, backlog=_PENDING_CONNECTIONS)
    try:
        yield
    finally:
        server.close()
        host.home.socket.unlink(missing_ok=True)
        await asyncio.gather(*(connection.close_within(_PARTING) for connection in list(connections)))
        if serving := list(filter(None, connections.values())):
            await asyncio.wait(serving, timeout=_PARTING)


def _listen(host: Host) -> socket.socket | None:
    listener, path = socket.socket(socket.AF_UNIX), host.home.socket
    try:
        path.unlink(missing_ok=True)
        with relay_wire.address_in(str(host.home.path)) as address:
            listener.bind(address)
        path.chmod(0o600)  # nobody can connect before it listens
    except OSError as error:
        listener.close()
        log.warning(
            "Cannot make the socket %s: %s. `substrate stdio` will use HTTP, and so cannot give servers its folder "
            "and variables. Put the home on a local disk.",
            path,
            error.strerror,
        )
        return None
    return listener
