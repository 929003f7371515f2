"""`admin.metrics`, and the door at which Prometheus calls it."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from substrate.base.errors import Reason, SubstrateError
from substrate.config.types import Section, Setting
from substrate.features.workflows.catalogue import KIND as WORKFLOW
from substrate.kernel.calls.refusals import SKIPPED
from substrate.kernel.feature import AsgiApp, Feature, Gauge, Host
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.kernel.record import CallRecord
from substrate.model.call import Call, State
from substrate.model.envelope import Draft
from substrate.model.provider import ProviderState

BOUNDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 3600.0)
MOST_PROVIDERS = 200
# No provider's name has brackets.
NONE, OTHER = "(none)", "(other)"

_REASONS = frozenset(reason.value for reason in Reason)


@dataclass(slots=True)
class Durations:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    """Not cumulative. The last is of those beyond every bound."""
    seconds: float = 0


class Tally(Feature):
    """Counts calls as they end, under labels that no caller can multiply.

    They are plain numbers, which cost a call less than the library's locked ones and need no import until a scrape.
    """

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.calls: Counter[tuple[str, str, str, str]] = Counter()
        """By door, provider, state and reason."""
        self.durations: defaultdict[tuple[str, str], Durations] = defaultdict(Durations)
        """By door and provider."""
        self.tokens: Counter[tuple[str, str]] = Counter()
        """By provider and direction."""
        self.unrecorded_refusals = 0
        self._catalogue = host.catalogue
        self._named: set[str] = set()

    def call_ended(self, call: Call, record: CallRecord, ended_ms: int) -> None:
        provider = record.tool.partition(".")[0]
        if not record.tool_hash:
            provider = NONE
        elif provider not in self._named:
            provider = self.label_of(provider)
        reason = (call.error.reason if call.error.reason in _REASONS else OTHER) if call.error else ""
        self.calls[record.door, provider, call.state, reason] += 1
        if call.state is not State.REFUSED:
            seconds = max(ended_ms - record.started_ms, 0) / 1000  # they may be by the clocks of two nodes
            durations = self.durations[record.door, provider]
            durations.counts[bisect_left(BOUNDS, seconds)] += 1
            durations.seconds += seconds
        self.unrecorded_refusals += record.notes.get(SKIPPED.name, 0)
        if usage := record.notes.get("usage"):
            for direction in ("input", "output"):
                self.tokens[provider, direction] += usage.get(f"{direction}_tokens", 0)

    def label_of(self, provider: str) -> str:
        """Agents that provide come and go under names of their own, so all of one kind share a label."""
        handle = self._catalogue.handle(provider)
        if handle and self._catalogue.is_registered(handle.kind) and handle.kind != WORKFLOW:
            return f"({handle.kind})"
        if handle and len(self._named) < MOST_PROVIDERS:
            self._named.add(provider)
        return provider if provider in self._named else OTHER


PATH = "/metrics"

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_STORE_SECONDS = 3
_BAD_CREDENTIAL = (Reason.UNAUTHENTICATED, Reason.CREDENTIAL_EXPIRED, Reason.REVOKED)


class MetricsSettings(Section):
    anonymous: bool = False
    """Serve /metrics to anyone who can reach it, and not only to agents with the right admin.metrics."""


METRICS = Setting("metrics", MetricsSettings, MetricsSettings(), "Who may read /metrics.")


class Scrape(BaseModel):
    text: str


class Metrics(Feature):
    """Serves the figures as a tool and at /metrics."""

    settings = (METRICS,)

    def __init__(self, host: Host, tally: Tally) -> None:
        super().__init__(host)
        self._tally = tally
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

    async def _backlog(self) -> list[Gauge] | None:
        try:
            async with asyncio.timeout(_STORE_SECONDS), self._reading:
                return [gauge for feature in self.host.features for gauge in await feature.gauges(self.host.store)]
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
            fault = {"reason": Reason.BAD_USAGE, "message": "Metrics are read with GET."}
            return JSONResponse(fault, 405, {"allow": "GET, HEAD"})
        try:
            return Response(await self._text(request.headers.get("authorization")), media_type=_TEXT_FORMAT)
        except SubstrateError as error:
            fault = {"reason": error.reason, "message": error.message}
            if error.reason in _BAD_CREDENTIAL:
                return JSONResponse(fault, 401, {"www-authenticate": 'Bearer realm="substrate"'})
            return JSONResponse(fault, 503 if error.retryable else 500 if error.reason == Reason.INTERNAL else 403)

    async def _text(self, authorization: str | None) -> str:
        if self.host.config()[METRICS].anonymous:
            return (await self.scrape()).text
        caller = await self.host.gateway.authenticate(authorization, "metrics")
        call = await self.host.gateway.call(caller, Draft("admin.metrics"))
        if call.error:
            raise call.error
        return str(call.value["text"])
