"""The door's socket in the home, through which `substrate stdio` comes in."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from substrate.adapter import Host
from substrate.doors.relay import wire as relay_wire
from substrate_adapters.mcp.door.connection import Connection

log = logging.getLogger("substrate.mcp")

_BACKLOG = 1024
_PARTING = 2.0


@asynccontextmanager
async def listening(host: Host) -> AsyncIterator[None]:
    """The broker holds the home's lock, so a socket that is already there was left by one that crashed."""
    listener = None if host.config().settings.doors.get("mcp") == "off" else _listen(host)
    if listener is None:
        yield
        return
    connections: dict[Connection, asyncio.Task[None] | None] = {}

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections[connection := Connection(host, reader, writer)] = asyncio.current_task()
        try:
            await connection.serve()
        finally:
            del connections[connection]

    server = await asyncio.start_unix_server(accept, sock=listener, backlog=_BACKLOG)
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
