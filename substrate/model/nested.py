"""An error of a call that a provider made says nothing of what the provider itself had done by then."""

from substrate.base.errors import Reason, SubstrateError
from substrate.model.call import CallError, State
from substrate.model.provider import NoAnswer


def as_providers_own(error: SubstrateError) -> SubstrateError:
    """A refusal that a provider lets escape must not read as if its own call had been refused, or may be repeated."""
    if not isinstance(error, CallError):
        return error
    message = f"The tool broke off when a call that it made ended as {error.call.state} ({error.reason})."
    return NoAnswer(message) if error.call.state is State.UNKNOWN else SubstrateError(Reason.PROVIDER_ERROR, message)
