"""`admin.metrics`, and the door at which Prometheus calls it."""

import asyncio
from collections import Counter
from collections.abc import Callable

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from substrate.base.errors import Reason, SubstrateError
from substrate.config.model import Config
from substrate.doors.telemetry import backlog
from substrate.doors.telemetry.settings import METRICS
from substrate.doors.telemetry.tally import Tally
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.calls.runner import Runner
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.envelope import Draft
from substrate.model.provider import ProviderState
from substrate.store import Store

PATH = "/metrics"

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_STORE_SECONDS = 3
_BAD_CREDENTIAL = (Reason.UNAUTHENTICATED, Reason.CREDENTIAL_EXPIRED, Reason.REVOKED)


class Scrape(BaseModel):
    text: str


class Metrics:
    def __init__(self, tally: Tally, store: Store, catalogue: Catalogue, runner: Runner, gateway: Gateway) -> None:
        self._tally = tally
        self._store = store
        self._catalogue = catalogue
        self._runner = runner
        self._gateway = gateway
        # However many scrape at once, they take one of the store's connections.
        self._reading = asyncio.Lock()

    @builtin("admin.metrics", Kind.QUERY)
    async def scrape(self) -> Scrape:
        """Give this node's metrics in Prometheus's text format."""
        from substrate.doors.telemetry.exposition import Figures

        waiting = await self._backlog()
        figures = Figures(self._tally, len(self._runner), self._gateway.strangers, self._providers(), waiting)
        return Scrape(text=figures.text())

    async def _backlog(self) -> backlog.Backlog | None:
        try:
            async with asyncio.timeout(_STORE_SECONDS), self._reading:
                return await backlog.read(self._store)
        except (SubstrateError, TimeoutError):
            return None

    def _providers(self) -> Counter[tuple[str, str]]:
        """With the zeros, so that a provider's series do not come and go."""
        counts: Counter[tuple[str, str]] = Counter()
        for handle in self._catalogue.configured():
            label, present = self._tally.label_of(handle.name), handle.status().state
            for state in ProviderState:
                counts[label, state.value] += state is present
        return counts


class MetricsDoor:
    def __init__(self, config: Callable[[], Config], gateway: Gateway, metrics: Metrics) -> None:
        self._config = config
        self._gateway = gateway
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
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
        if self._config()[METRICS].anonymous:
            return (await self._metrics.scrape()).text
        caller = await self._gateway.authenticate(authorization, "metrics")
        call = await self._gateway.call(caller, Draft("admin.metrics"))
        if call.error:
            raise call.error
        return str(call.value["text"])
