"""The trace that the running code is part of, which the calls that it makes continue."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from substrate.base.tracecontext import as_traceparent


@dataclass(frozen=True, slots=True)
class _Handling:
    traceparent: str
    around: str | None
    """The application's span when the handling began. That one belongs to its loop, and not to this piece of work."""


_HANDLING: ContextVar[_Handling | None] = ContextVar("substrate_handling", default=None)


def current_traceparent() -> str | None:
    own, handling = _applications_span(), _HANDLING.get()
    return handling.traceparent if handling and own in (None, handling.around) else own


def continue_trace(traceparent: str | None) -> None:
    """From here on, this thread or task is handling a message or a call that came with this context."""
    _HANDLING.set(_Handling(traceparent, _applications_span()) if traceparent else None)


@contextmanager
def continuing(traceparent: str | None) -> Iterator[None]:
    before = _HANDLING.get()
    continue_trace(traceparent)
    try:
        yield
    finally:
        _HANDLING.set(before)


def _applications_span() -> str | None:
    """An application that has not loaded OpenTelemetry has no span, and need not pay for loading it."""
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span and (span := current_span().get_span_context()).is_valid:
        return as_traceparent(span.trace_id, span.span_id, span.trace_flags)
    return None
