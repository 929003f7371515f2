"""Once a tool may have run, a fault of the broker's own must not pass for the call's outcome."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from substrate.base.errors import Reason, SubstrateError

T = TypeVar("T")

_PAUSE_SECONDS = 0.2


async def despite_outages(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until the store is back. Any other error is raised, and whoever awaits this bounds the time."""
    while True:
        try:
            return await attempt()
        except SubstrateError as error:
            if error.reason != Reason.STORE_UNAVAILABLE:
                raise
        await asyncio.sleep(_PAUSE_SECONDS)


def outcome_pending(call_id: str, cause: SubstrateError) -> SubstrateError:
    """The cause itself must not be passed on: clients take a busy store or an ended credential as a cue to repeat."""
    return SubstrateError(
        Reason.OUTCOME_PENDING,
        f"The call {call_id} was made and may have had its effect, but its outcome cannot be given now "
        f"({cause.reason}). Do not make it again: ask for it by that id, or by its idempotency key.",
        {"id": call_id, "cause": cause.reason},
    )


def only_result_lost(reason: object, details: object) -> bool:
    """Of the error with which another broker's call failed: whether its tool did its work all the same."""
    return reason in (Reason.TOO_LARGE, Reason.BLOCKED) or (isinstance(details, dict) and details.get("ran") is True)
