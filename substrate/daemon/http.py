"""The HTTP listener: `/healthz`, and the doors that adapters bring."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterator, Mapping

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from substrate.config.model import Tls
from substrate.providers.adapters import AsgiApp


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the daemon's


class HttpListener:
    def __init__(self, routes: Mapping[str, AsgiApp], healthy: Callable[[], bool], tls: Tls | None) -> None:
        self._routes = routes
        self._healthy = healthy
        self._server = _Server(
            uvicorn.Config(
                self._route,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=2,
                ssl_certfile=tls.cert if tls else None,
                ssl_keyfile=tls.key if tls else None,
            )
        )
        self._serving: asyncio.Task[None] | None = None

    async def start(self, listening: socket.socket) -> None:
        self._serving = asyncio.create_task(self._server.serve([listening]))

    async def stop(self) -> None:
        self._server.should_exit = True
        if self._serving:
            await self._serving

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        path: str = scope["path"]
        for prefix, door in self._routes.items():
            if path == prefix or path.startswith(f"{prefix}/"):
                await door(scope, receive, send)
                return
        if path != "/healthz":
            response = JSONResponse({"reason": "NOT_FOUND", "message": "Nothing is served at this path."}, 404)
        elif self._healthy():
            response = JSONResponse({"status": "ok"})
        else:
            response = JSONResponse({"status": "stopping"}, 503)
        await response(scope, receive, send)
