"""An HTTP listener: checks the host and the origin, and hands each request to its door."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from substrate.base.errors import Reason
from substrate.config.model import Config
from substrate.doors.http.connection import Connection, Server
from substrate.doors.http.health import LIVE, READY
from substrate.doors.http.origins import host_allowed, origin_allowed
from substrate.doors.http.sockets import BACKLOG, tls_context
from substrate.kernel.adapter import SocketDoor
from substrate.kernel.feature import AsgiApp

_EVERYWHERE = "/.well-known/"
_PARTING_SECONDS = 1.0
_STALLED_SECONDS = 60


def names_of(paths: Iterable[str]) -> dict[str, str]:
    """The paths that `doors` can place, by the names that it has for them."""
    return {path.lstrip("/"): path for path in paths if not path.startswith(_EVERYWHERE)}


def place(routes: Mapping[str, AsgiApp], config: Config) -> dict[str | None, dict[str, AsgiApp]]:
    """The routes of each listener, by its address as `doors` gives it. None is the main one."""
    doors = config.settings.doors
    names = names_of(routes)
    shared = {path: app for path, app in routes.items() if path.startswith(_EVERYWHERE)}
    listeners: dict[str | None, dict[str, AsgiApp]] = {None: dict(shared)}
    for name, path in names.items():
        if (address := doors.get(name)) != "off":
            listeners.setdefault(address, dict(shared))[path] = routes[path]
    return listeners


class HttpListener:
    """Owns one listening socket and its connections. `routes` has an ASGI app for each path and all below it."""

    def __init__(self, routes: Mapping[str, AsgiApp], config: Callable[[], Config]) -> None:
        self._routes = routes
        self._config = config
        # It sees only requests whose origin has been accepted.
        self._for_pages = CORSMiddleware(
            self._to_door,
            allow_origin_regex=".*",
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["mcp-session-id", "www-authenticate", "retry-after"],
        )
        self._socket_doors = [door for door in routes.values() if isinstance(door, SocketDoor)]
        has_websockets = self._socket_doors and find_spec("websockets")
        self._server = Server(self._admit, self._websocket if has_websockets else None)
        self._accepted: tuple[str, object] | None = None
        """The last host that was accepted, and under which settings."""

    async def start(self, listening: socket.socket) -> None:
        _drop_stalled_peers(listening)
        self._accepting = await asyncio.get_running_loop().create_server(
            lambda: Connection(self._server), sock=listening, ssl=tls_context(self._config()), backlog=BACKLOG
        )

    async def stop(self) -> None:
        connections, tasks = self._server.connections, self._server.tasks
        self._accepting.close()
        for connection in list(connections):
            connection.shutdown()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS):
                while connections:  # noqa: ASYNC110 (a WebSocket announces its end to nobody)
                    await asyncio.sleep(0.01)
        # Calls have ended by now, so these are peers that do not read, or do not finish their request.
        for connection in list(connections):
            connection.transport.abort()
        if tasks:
            for task in (await asyncio.wait(tasks, timeout=2 * _PARTING_SECONDS))[1]:
                task.cancel()

    def _websocket(self) -> asyncio.Protocol:
        """Made for each connection, so that its limit follows a reload and the library loads only once it is used."""
        import uvicorn
        from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
        from uvicorn.server import ServerState

        config = uvicorn.Config(
            self._admit,
            interface="asgi3",
            ws="none",
            ws_max_size=max(door.largest_message() for door in self._socket_doors),
            ws_per_message_deflate=False,
            log_config=None,
            proxy_headers=False,
        )
        state = ServerState()
        state.connections, state.tasks = self._server.connections, self._server.tasks
        return WebSocketsSansIOProtocol(config, state, {})

    def _admit(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        host = origin = ""
        for name, value in scope["headers"]:  # One that is given twice is joined, and so matches nothing.
            if name == b"host":
                host = f"{host}, {value.decode('latin-1')}" if host else value.decode("latin-1")
            elif name == b"origin":
                origin = f"{origin}, {value.decode('latin-1')}" if origin else value.decode("latin-1")
        settings = self._config().settings
        if scope["path"] in (LIVE, READY):  # load balancers probe under any name
            return self._to_door(scope, receive, send)
        if (host, settings) != self._accepted and not host_allowed(host, settings):
            advice = f"The broker does not answer to {host[:100]!r}. Add it to `allowed_hosts`, or set `public_url`."
            return _refusal(Reason.NOT_ALLOWED, advice, 421)(scope, receive, send)
        self._accepted = (host, settings)
        if not origin:
            return self._to_door(scope, receive, send)
        door = self._door_at(scope["path"])
        if not origin_allowed(origin, host, settings, door.origins() if isinstance(door, SocketDoor) else ()):
            advice = f"Pages from {origin[:100]!r} may not use the broker. Add it to `allowed_origins`."
            return _refusal(Reason.NOT_ALLOWED, advice, 403)(scope, receive, send)
        return self._for_pages(scope, receive, send)

    def _to_door(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        door = self._routes.get(scope["path"]) or self._door_at(scope["path"])
        if scope["type"] == "websocket" and not isinstance(door, SocketDoor):
            door = _refusal(Reason.NOT_FOUND, "No WebSocket is served at this path.", 404)
        app: AsgiApp = door or _refusal(Reason.NOT_FOUND, "Nothing is served at this path.", 404)
        return app(scope, receive, send)

    def _door_at(self, path: str) -> AsgiApp | None:
        for at, door in self._routes.items():
            if path.startswith(f"{at}/") and path not in self._routes:
                return door
        return self._routes.get(path)


def _drop_stalled_peers(listening: socket.socket) -> None:
    """A peer that has vanished, or reads nothing, would keep its response in memory for ever."""
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", _STALLED_SECONDS), ("TCP_USER_TIMEOUT", _STALLED_SECONDS * 1000)):
        if hasattr(socket, name):
            listening.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _refusal(reason: Reason, message: str, status: int) -> AsgiApp:
    return JSONResponse({"reason": reason, "message": message}, status)
