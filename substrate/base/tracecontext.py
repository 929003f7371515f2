"""W3C trace context, as far as passing it on needs. No part of this loads OpenTelemetry."""

import re

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def traceparent_or_none(given: object) -> str | None:
    """A malformed context is no reason to refuse a request, which then begins a trace of its own."""
    return given if isinstance(given, str) and _TRACEPARENT.fullmatch(given) else None


def as_traceparent(trace_id: int, span_id: int, flags: int) -> str:
    return f"00-{trace_id:032x}-{span_id:016x}-{flags:02x}"
