"""Liveness, which says whether to restart a node, and readiness, which says whether to send it work."""

from typing import Literal

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from substrate.kernel.feature import AsgiApp, Feature

LIVE, READY = "/healthz", "/readyz"


class Health(Feature):
    """No door opens before the config is in force, so a node that answers at all has started."""

    stopping = False

    def routes(self) -> dict[str, AsgiApp]:
        return {LIVE: JSONResponse({"status": "ok"}), READY: self._answer}

    async def is_ready(self) -> bool:
        return await self._status() == "ok"

    async def _status(self) -> Literal["ok", "stopping", "store_unavailable"]:
        if self.stopping or self.host.runner.draining:
            return "stopping"
        return "ok" if await self.host.store.usable() else "store_unavailable"

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = await self._status()
        await JSONResponse({"status": status}, 200 if status == "ok" else 503)(scope, receive, send)
