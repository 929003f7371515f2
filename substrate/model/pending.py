"""Once a tool may have run, no other fault may pass for its call's outcome: the caller might repeat the call."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from substrate.base.backoff import retry
from substrate.base.errors import Reason, SubstrateError
from substrate.model.call import CallError, State
from substrate.model.provider import NoAnswer

T = TypeVar("T")


async def despite_outages(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until the store is back. Any other error is raised, and whoever awaits this bounds the time."""
    return await retry(attempt, lambda error: error.reason == Reason.STORE_UNAVAILABLE, first=0.2, longest=0.2)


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


def as_providers_own(error: SubstrateError) -> SubstrateError:
    """A refusal that a provider lets escape must not read as if its own call had been refused, or may be repeated."""
    if not isinstance(error, CallError):
        return error
    message = f"The tool broke off when a call that it made ended as {error.call.state} ({error.reason})."
    return NoAnswer(message) if error.call.state is State.UNKNOWN else SubstrateError(Reason.PROVIDER_ERROR, message)
