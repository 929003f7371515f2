"""A node's figures in Prometheus's text format. The first scrape imports this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, GCCollector, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from substrate.doors.telemetry.metrics import BOUNDS, Tally
from substrate.kernel.feature import Gauge
from substrate.version import __version__


@dataclass(frozen=True, slots=True, eq=False)
class Figures:
    tally: Tally
    in_flight: int
    strangers: int
    providers: Mapping[tuple[str, str], int]
    """By label and state."""
    backlog: list[Gauge] | None
    """None if the store gave no answer."""

    def text(self) -> str:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        GCCollector(registry=registry)
        registry.register(self)
        return generate_latest(registry).decode()

    def collect(self) -> Iterator[Metric]:
        tally = self.tally
        yield _gauge("build_info", "The broker's version", ["version"], {(__version__,): 1})
        yield _counter("calls", "Calls that ended on this node", ["door", "provider", "state", "reason"], tally.calls)
        yield self._durations()
        yield _counter("model_tokens", "Tokens that models took and gave", ["provider", "direction"], tally.tokens)
        yield _counter("refusals_unrecorded", "Refusals too frequent to record", [], {(): tally.unrecorded_refusals})
        yield _counter("strangers_refused", "Credentials that were turned away", [], {(): self.strangers})
        yield _gauge("calls_in_flight", "Calls that this node is running", [], {(): self.in_flight})
        yield _gauge("providers", "Providers in each state", ["provider", "state"], self.providers)
        yield _gauge("store_up", "Whether the store answered this scrape", [], {(): self.backlog is not None})
        for name, meaning, value in self.backlog or ():
            yield _gauge(name, meaning, [], {(): value})

    def _durations(self) -> Metric:
        meaning = "From admission to outcome, of calls that were not refused"
        family = HistogramMetricFamily("substrate_call_duration_seconds", meaning, labels=["door", "provider"])
        bounds = [*map(str, BOUNDS), "+Inf"]
        for labels, durations in self.tally.durations.items():
            family.add_metric(labels, list(zip(bounds, accumulate(durations.counts), strict=True)), durations.seconds)
        return family


def _counter(name: str, meaning: str, labels: Sequence[str], values: Mapping[Any, int]) -> Metric:
    return _filled(CounterMetricFamily(f"substrate_{name}", meaning, labels=labels), values)


def _gauge(name: str, meaning: str, labels: Sequence[str], values: Mapping[Any, int]) -> Metric:
    return _filled(GaugeMetricFamily(f"substrate_{name}", meaning, labels=labels), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, int]) -> Metric:
    for labels, value in values.items():
        family.add_metric(labels, value)
    return family
