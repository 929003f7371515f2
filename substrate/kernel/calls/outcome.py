"""How a dispatch ends, decided without I/O."""

from __future__ import annotations

from dataclasses import dataclass, field

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.model.call import State
from substrate.model.pending import as_providers_own
from substrate.model.provider import NoAnswer, NotDelivered, Verbatim

_MAY_HAVE_RUN = " It may or may not have had its effect: check before you call again."


@dataclass(slots=True)
class Outcome:
    """The state that a call ends in, with its result or its error, before any of that is recorded."""

    state: State
    result: bytes | None = None
    error: SubstrateError | None = None
    claims: JsonObject | None = None
    """What the receipt is to say of the result, such as who signed it."""
    parsed: tuple[bytes | None, JsonObject] | None = field(default=None, init=False, compare=False)
    """A `result` and what it was written from. A stage may have put another in its place since."""

    @classmethod
    def answered(cls, result: JsonObject, limit: int) -> Outcome:
        if not isinstance(result, dict):
            message = "The tool ran, but its provider did not return an MCP tool result, which is a JSON object."
            return cls.raised(SubstrateError(Reason.PROVIDER_ERROR, message, {"ran": True}))
        try:
            stored, claims = (
                (result.data, result.claims) if isinstance(result, Verbatim) else (strictjson.dump(result), None)
            )
        except (TypeError, ValueError, RecursionError):
            message = "The tool ran, but its result is not valid JSON."
            return cls.raised(SubstrateError(Reason.PROVIDER_ERROR, message, {"ran": True}))
        if len(stored) > limit:
            message = f"The tool ran, but its result is over {format_size(limit)} (caps.result). Ask it for less."
            return cls.raised(SubstrateError(Reason.TOO_LARGE, message, {"limit": "caps.result", "maximum": limit}))
        if result.get("isError") is True:
            return cls(
                State.FAILED, stored, SubstrateError(Reason.TOOL_ERROR, "The tool answered with an error."), claims
            )
        return cls(State.SUCCEEDED, stored, None, claims)

    def as_cancelled(self) -> Outcome:
        """For an error result by which a tool says that it has stopped, as it was asked to."""
        if self.state is not State.FAILED or self.result is None:
            return self
        why = SubstrateError(Reason.CANCELLED, "The caller had the work stopped.")
        return Outcome(State.CANCELLED, self.result, why, self.claims)

    @classmethod
    def raised(cls, error: SubstrateError) -> Outcome:
        error = as_providers_own(error)
        if isinstance(error, NoAnswer):
            return cls(State.UNKNOWN, error=error)
        refused = isinstance(error, NotDelivered) or error.reason == Reason.BAD_ARGUMENTS
        return cls(State.REFUSED if refused else State.FAILED, error=error)

    @classmethod
    def refused(cls, error: SubstrateError) -> Outcome:
        return cls(State.REFUSED, error=error)

    @classmethod
    def interrupted(cls, why: SubstrateError, *, dispatched: bool, confirmed: bool = False) -> Outcome:
        if not dispatched and why.reason == Reason.INTERRUPTED:
            return cls(State.REFUSED, error=SubstrateError(Reason.SHUTTING_DOWN, "The broker is stopping. Try again."))
        if not dispatched or (confirmed and why.reason in (Reason.CANCELLED, Reason.UNANSWERED)):
            return cls(State.CANCELLED, error=why)
        return cls(State.UNKNOWN, error=SubstrateError(why.reason, why.message + _MAY_HAVE_RUN, why.details))
