"""`admin.metrics`, and the door at which Prometheus calls it."""

import asyncio
from collections import Counter

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from substrate.base.errors import Reason, SubstrateError
from substrate.config.types import Section, Setting
from substrate.doors.telemetry import backlog
from substrate.doors.telemetry.tally import Tally
from substrate.kernel.feature import AsgiApp, Feature, Host
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.model.envelope import Draft
from substrate.model.provider import ProviderState

PATH = "/metrics"

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_STORE_SECONDS = 3
_BAD_CREDENTIAL = (Reason.UNAUTHENTICATED, Reason.CREDENTIAL_EXPIRED, Reason.REVOKED)


class MetricsSettings(Section):
    anonymous: bool = False
    """Serve /metrics to anyone who can reach it, and not only to agents with the right admin.metrics."""


METRICS = Setting("metrics", MetricsSettings, MetricsSettings())


class Scrape(BaseModel):
    text: str


class Metrics(Feature):
    """Counts calls as they end, and serves the figures as a tool and at /metrics."""

    settings = (METRICS,)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._tally = Tally(host.catalogue)
        host.recorder.on_close.append(self._tally.closed)
        # However many scrape at once, they take one of the store's connections.
        self._reading = asyncio.Lock()

    def routes(self) -> dict[str, AsgiApp]:
        return {PATH: self._serve}

    @builtin("admin.metrics", Kind.QUERY)
    async def scrape(self) -> Scrape:
        """Give this node's metrics in Prometheus's text format."""
        from substrate.doors.telemetry.exposition import Figures

        waiting = await self._backlog()
        figures = Figures(self._tally, len(self.host.runner), self.host.gateway.strangers, self._providers(), waiting)
        return Scrape(text=figures.text())

    async def _backlog(self) -> backlog.Backlog | None:
        try:
            async with asyncio.timeout(_STORE_SECONDS), self._reading:
                return await backlog.read(self.host.store)
        except (SubstrateError, TimeoutError):
            return None

    def _providers(self) -> Counter[tuple[str, str]]:
        """With the zeros, so that a provider's series do not come and go."""
        counts: Counter[tuple[str, str]] = Counter()
        for handle in self.host.catalogue.configured():
            label, present = self._tally.label_of(handle.name), handle.status().state
            for state in ProviderState:
                counts[label, state.value] += state is present
        return counts

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._answer(Request(scope)))(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            said = {"reason": Reason.BAD_USAGE, "message": "Metrics are read with GET."}
            return JSONResponse(said, 405, {"allow": "GET, HEAD"})
        try:
            return Response(await self._text(request.headers.get("authorization")), media_type=_TEXT_FORMAT)
        except SubstrateError as error:
            said = {"reason": error.reason, "message": error.message}
            if error.reason in _BAD_CREDENTIAL:
                return JSONResponse(said, 401, {"www-authenticate": 'Bearer realm="substrate"'})
            return JSONResponse(said, 503 if error.retryable else 500 if error.reason == Reason.INTERNAL else 403)

    async def _text(self, authorization: str | None) -> str:
        if self.host.config()[METRICS].anonymous:
            return (await self.scrape()).text
        caller = await self.host.gateway.authenticate(authorization, "metrics")
        call = await self.host.gateway.call(caller, Draft("admin.metrics"))
        if call.error:
            raise call.error
        return str(call.value["text"])
