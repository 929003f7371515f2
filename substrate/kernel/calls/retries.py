"""A request without an idempotency key that is taken for a retry of a held call, and what its sender is told."""

from dataclasses import replace

from substrate.base.clock import milliseconds, rfc3339
from substrate.model.call import Call, State

JOINABLE_MS = 5 * 60 * 1000
"""For so long after its end, a call that was held still answers such requests."""


def with_notice(call: Call) -> Call:
    """The answer to such a request, which must not pass for that of a call that was made just now."""
    if call.receipt is None or call.state in (State.REFUSED, State.CANCELLED):
        return call
    ended = call.receipt.claims["time"]
    ran = f"ended at {ended} and may have run" if call.state is State.UNKNOWN else f"ran at {ended}"
    notice = (
        f"This is the outcome of your earlier request with the same arguments (call {call.id}), which {ran}. "
        f"It was not run again. If you mean a second call, ask after {rfc3339(milliseconds(ended) + JOINABLE_MS)}, "
        "or give an idempotency key."
    )
    return replace(call, notice=notice)
