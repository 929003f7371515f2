"""Gives each call a span, and exports that once the call has ended. Only a broker that traces imports this."""

import asyncio
import logging
import threading
from collections.abc import Iterable
from functools import partial

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator, RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags, set_span_in_context

from substrate.base.strictjson import JsonObject
from substrate.base.tracecontext import as_traceparent
from substrate.doors.telemetry import spans
from substrate.doors.telemetry.export import Wanted
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.calls import rows
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.record import CallRecord, Note
from substrate.model.call import Call
from substrate.store import Transaction
from substrate.version import __version__

log = logging.getLogger("substrate.telemetry")

_PARENT = Note[str]("parent_span")
_PARTING_SECONDS = 2
_RANDOM_TRACE_ID = 0x02


class _Chosen(IdGenerator):
    """The SDK has no other way to be told a span's ids."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Tracing:
    """Owns this node's OpenTelemetry sampler, tracer and exporters."""

    def __init__(self, wanted: Wanted, exporters: Iterable[SpanExporter], catalogue: Catalogue, node: str) -> None:
        self._payloads = wanted.payloads
        self._catalogue = catalogue
        self._random, self._chosen = RandomIdGenerator(), _Chosen()
        # The sampler of the environment decides at admission, so the one that is asked at the export agrees to all.
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._provider = TracerProvider(ALWAYS_ON, _resource(node), shutdown_on_exit=False, id_generator=self._chosen)
        for exporter in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("substrate", __version__)

    def open_span(self, record: CallRecord, parent: str | None) -> None:
        """Fix a call's place in its trace. `parent` is a traceparent."""
        above = _span_context(parent) if parent else None
        trace_id = above.trace_id if above else self._random.generate_trace_id()
        sampled = self._sampler.should_sample(_under(above), trace_id, "call").decision is Decision.RECORD_AND_SAMPLE
        flags = int(sampled) | (above.trace_flags & _RANDOM_TRACE_ID if above else 0)
        record.span = as_traceparent(trace_id, self._random.generate_span_id(), flags)
        if above:
            _PARENT.set(record, f"{above.span_id:016x}")

    async def closed(self, tx: Transaction, call: Call, record: CallRecord) -> None:
        if not (record.span and call.receipt and (own := _span_context(record.span)).trace_flags.sampled):
            return
        claims = call.receipt.claims
        handle = self._catalogue.handle(spans.provider_of(claims))
        kind = (handle.kind if handle else "removed") if "tool_hash" in claims else None
        shown: spans.Attributes = {}
        if self._payloads and spans.may_show_payloads(claims, kind):
            shown = spans.payloads((await rows.load_kept(tx, call.id)).body, call.result_bytes)
        tx.after_commit(partial(self._export, own, claims, kind, shown))

    async def close(self) -> None:
        """The SDK would wait half a minute for a collector that is down, so its thread may be left behind."""
        flushing = threading.Thread(target=self._provider.shutdown, name="substrate-spans", daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _PARTING_SECONDS)
        if flushing.is_alive():
            log.warning("The collector did not take the last spans within %d seconds", _PARTING_SECONDS)

    def _export(self, own: SpanContext, claims: JsonObject, kind: str | None, shown: spans.Attributes) -> None:
        description, (start_ms, end_ms) = spans.describe(claims, kind), spans.times_ms(claims)
        within = claims["door"] == WITHIN
        above = None
        if parent := claims.get(_PARENT.name):
            above = SpanContext(own.trace_id, int(parent, 16), not within, own.trace_flags)
        self._chosen.trace_id, self._chosen.span_id = own.trace_id, own.span_id
        span = self._tracer.start_span(
            description.name,
            _under(above),
            SpanKind.INTERNAL if within else SpanKind.SERVER,
            description.attributes | shown,
            start_time=start_ms * 10**6,
        )
        if description.error:
            span.set_status(StatusCode.ERROR, description.error)
        span.end(end_ms * 10**6)


def _span_context(traceparent: str) -> SpanContext:
    _, trace_id, span_id, flags = (int(part, 16) for part in traceparent.split("-"))
    return SpanContext(trace_id, span_id, is_remote=True, trace_flags=TraceFlags(flags))


def _under(parent: SpanContext | None) -> Context:
    return set_span_in_context(NonRecordingSpan(parent), Context()) if parent else Context()


def _resource(node: str) -> Resource:
    """What the environment states wins."""
    ours = Resource({"service.name": "substrate", "service.version": __version__, "service.instance.id": node})
    return Resource.create().merge(ours).merge(OTELResourceDetector().detect())
