"""What the running code passes on to the calls that it makes: their cause, a budget's ticket, and the trace."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from substrate.base.tracecontext import as_traceparent


@dataclass(slots=True)
class Cause:
    """The call that the running code is serving."""

    broker: str
    agent: str
    id: str | None
    """None once the call has ended or been cancelled. The broker would refuse it as a cause from then on."""


SERVING: ContextVar[Cause | None] = ContextVar("substrate_serving", default=None)

TICKET: ContextVar[str | None] = ContextVar("substrate_ticket", default=None)
"""Set while a function in the broker has a share of a budget, so that the calls which it makes do not wait for it."""
TICKET_KEY = "substrate/ticket"
"""Where those calls have it in their `meta`."""


def cause_for(broker: str, agent: str) -> str | None:
    """Any client of the serving agent names it, and none of another."""
    cause = SERVING.get()
    return cause.id if cause and (cause.broker, cause.agent) == (broker, agent) else None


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
