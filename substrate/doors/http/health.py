"""Liveness, which says whether to restart a node, and readiness, which says whether to send it work."""

from collections.abc import Awaitable, Callable
from typing import Literal

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from substrate.kernel.feature import AsgiApp

LIVE, READY = "/healthz", "/readyz"


class Health:
    def __init__(self, draining: Callable[[], bool], store_usable: Callable[[], Awaitable[bool]]) -> None:
        """Made once the config is in force, since no door opens before that."""
        self.stopping = False
        self._draining = draining
        self._store_usable = store_usable

    def routes(self) -> dict[str, AsgiApp]:
        return {LIVE: JSONResponse({"status": "ok"}), READY: self._answer}

    async def is_ready(self) -> bool:
        return await self._status() == "ok"

    async def _status(self) -> Literal["ok", "stopping", "store_unavailable"]:
        if self.stopping or self._draining():
            return "stopping"
        return "ok" if await self._store_usable() else "store_unavailable"

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = await self._status()
        await JSONResponse({"status": status}, 200 if status == "ok" else 503)(scope, receive, send)
