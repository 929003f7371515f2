"""An HTTP listener: checks the host and the origin, and hands each request to its door."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from importlib.util import find_spec
from typing import Any, cast

import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from substrate.base.errors import Reason
from substrate.config.model import Config
from substrate.doors.http.gathering import GatheringProtocol
from substrate.doors.http.health import LIVE, READY
from substrate.doors.http.origins import host_allowed, origin_allowed
from substrate.kernel.feature import AsgiApp
from substrate.kernel.providers.adapters import SocketDoor

_EVERYWHERE = "/.well-known/"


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


_PARTING_SECONDS = 1.0
_STALLED_SECONDS = 60


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the daemon's


class HttpListener:
    def __init__(self, routes: Mapping[str, AsgiApp], config: Callable[[], Config]) -> None:
        self._routes = routes
        self._config = config
        # It sees only requests whose origin has been accepted.
        self._for_pages = CORSMiddleware(
            self._route,
            allow_origin_regex=".*",
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["mcp-session-id", "www-authenticate", "retry-after"],
        )
        self._socket_doors = [door for door in routes.values() if isinstance(door, SocketDoor)]
        tls = config().settings.tls
        self._server = _Server(
            uvicorn.Config(
                self._admit,
                interface="asgi3",
                http=GatheringProtocol,
                lifespan="off",
                ws=cast(Any, self._websocket) if self._socket_doors and find_spec("websockets") else "none",
                ws_per_message_deflate=False,
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=3,
                ssl_certfile=tls.cert if tls else None,
                ssl_keyfile=tls.key if tls else None,
            )
        )
        self._serving: asyncio.Task[None] | None = None

    async def start(self, listening: socket.socket) -> None:
        _drop_stalled_peers(listening)
        self._serving = asyncio.create_task(self._server.serve([listening]))

    async def stop(self) -> None:
        self._server.should_exit = True
        if self._serving:
            await asyncio.wait([self._serving], timeout=_PARTING_SECONDS)
            # Calls have ended by now, so these are peers that do not read, or do not finish their request.
            for connection in list(self._server.server_state.connections):
                connection.transport.abort()
            await self._serving

    def _websocket(self, config: uvicorn.Config, **others: Any) -> asyncio.Protocol:
        """Made for each connection, so that its limit follows a reload and the library loads only once it is used."""
        from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

        config.ws_max_size = max(door.largest_message() for door in self._socket_doors)
        return WebSocketsSansIOProtocol(config, **others)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        settings, (host, origin) = self._config().settings, _host_and_origin(scope)
        app: AsgiApp = self._for_pages if origin else self._route
        if scope["path"] in (LIVE, READY):  # load balancers probe under any name
            app = self._route
        elif not host_allowed(host, settings):
            advice = f"The broker does not answer to {host[:100]!r}. Add it to `allowed_hosts`, or set `public_url`."
            app = _refusal(Reason.NOT_ALLOWED, advice, 421)
        elif origin and not origin_allowed(origin, host, settings, self._own_origins(scope)):
            advice = f"Pages from {origin[:100]!r} may not use the broker. Add it to `allowed_origins`."
            app = _refusal(Reason.NOT_ALLOWED, advice, 403)
        await app(scope, receive, send)

    def _route(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        door = self._door_at(scope["path"])
        if scope["type"] == "websocket" and not isinstance(door, SocketDoor):
            door = _refusal(Reason.NOT_FOUND, "No WebSocket is served at this path.", 404)
        app: AsgiApp = door or _refusal(Reason.NOT_FOUND, "Nothing is served at this path.", 404)
        return app(scope, receive, send)

    def _door_at(self, path: str) -> AsgiApp | None:
        return self._routes.get(path) or next(
            (door for at, door in self._routes.items() if path.startswith(f"{at}/")), None
        )

    def _own_origins(self, scope: Scope) -> tuple[str, ...]:
        door = self._door_at(scope["path"])
        return door.origins() if isinstance(door, SocketDoor) else ()


def _drop_stalled_peers(listening: socket.socket) -> None:
    """A peer that has vanished, or reads nothing, would keep its response in memory for ever."""
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", _STALLED_SECONDS), ("TCP_USER_TIMEOUT", _STALLED_SECONDS * 1000)):
        if hasattr(socket, name):
            listening.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _host_and_origin(scope: Scope) -> tuple[str, str]:
    found: dict[bytes, list[bytes]] = {b"host": [], b"origin": []}
    for name, value in scope["headers"]:
        if name in found:
            found[name].append(value)
    return b", ".join(found[b"host"]).decode("latin-1"), b", ".join(found[b"origin"]).decode("latin-1")


def _refusal(reason: Reason, message: str, status: int) -> AsgiApp:
    return JSONResponse({"reason": reason, "message": message}, status)
