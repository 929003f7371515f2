"""What an agent is told of a failure. The cause can hold paths and a child's output, so that is left to operators."""

from substrate.adapter import JsonObject, NoAnswer, NotDelivered, Reason, Secrets, State, SubstrateError
from substrate.model.pending import only_result_lost
from substrate_adapters.mcp.supervision.instance import Died, NotStarted
from substrate_adapters.mcp.supervision.limit import LONGEST_WAIT, LimitReached
from substrate_adapters.mcp.upstream.failures import (
    BadAnswer,
    Failure,
    Garbled,
    LoginNeeded,
    Oversized,
    Rejected,
    RpcError,
    Unsent,
)

SEE_STATUS = "An operator can see why with `substrate status`."


class LoginRequired(NotDelivered):
    def __init__(self, need: LoginNeeded) -> None:
        SubstrateError.__init__(self, Reason.LOGIN_REQUIRED, str(need), {"command": need.command})
        self.need = need


def checked(result: JsonObject, name: str) -> JsonObject:
    """The server may be a broker, for which MCP has no way but a tool's error to say that it does not know."""
    match result:
        case {"isError": True, "_meta": {"substrate/call": {"state": State.UNKNOWN, "id": str(id)}}}:
            raise NoAnswer(f"The server {name} does not know whether the tool ran. Its own call is {id[:64]}.")
        case {"isError": True, "_meta": {"substrate/call": {"state": State.FAILED, "error": dict(error)}} as meta}:
            if only_result_lost(error.get("reason"), error.get("details")):
                return result | {"_meta": {**meta, "substrate/ran": True}}
    return result


def outcome_of(failure: Failure, name: str, secrets: Secrets) -> SubstrateError:
    match failure:
        case RpcError(error={"data": {"reason": Reason.OUTCOME_PENDING}}):
            return NoAnswer(f"The server {name} made the call, but cannot say what came of it.")
        case RpcError():
            error = secrets.hide_within(failure.error)
            message = str(error.get("message") or f"The server {name} answered with an error.")
            return SubstrateError(Reason.PROVIDER_ERROR, message, {"jsonrpc": error})
        case Oversized():
            message = f"The answer of the server {name} was dropped. {failure} Ask for less, or raise the limit."
            return SubstrateError(Reason.TOO_LARGE, message, {"limit": "caps.result", "maximum": failure.limit})
        case Garbled():
            message = f"The server {name} gave no usable answer, so the tool may or may not have run. {failure}"
            return NoAnswer(message, reason=Reason.PROVIDER_ERROR)
        case BadAnswer():
            return SubstrateError(Reason.PROVIDER_ERROR, f"The server {name} gave no usable answer. {failure}")
        case (LoginNeeded() as need) | NotStarted(failure=LoginNeeded() as need):
            return LoginRequired(need)
        case NotStarted(failure=LimitReached() as full):
            return NotDelivered(f"The server {name} cannot start now. {full}", retry_after=LONGEST_WAIT)
        case NotStarted():
            return NotDelivered(f"The server {name} did not start. {SEE_STATUS}")
        case Rejected():
            message = f"The server {name} refused the request with HTTP {failure.status}. {SEE_STATUS}"
            return NotDelivered(message, retry_after=failure.retry_after)
        case Unsent():
            return NotDelivered(f"The request could not be sent to the server {name}. {SEE_STATUS}")
    why = failure.__cause__ if isinstance(failure.__cause__, Oversized) else SEE_STATUS
    gone = " What your earlier calls left in it is gone." if isinstance(failure, Died) else ""
    return NoAnswer(f"The server {name} was lost before it answered, so the tool may or may not have run.{gone} {why}")
