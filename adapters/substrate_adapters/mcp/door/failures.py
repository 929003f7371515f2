"""What a client is told of a request that the door could not serve, whichever way it came."""

import logging

from substrate.adapter import JsonObject, Reason, SubstrateError
from substrate.base.units import format_size
from substrate.model.pending import outcome_pending
from substrate_adapters.mcp.door import shapes
from substrate_adapters.mcp.jsonrpc import Fault
from substrate_adapters.mcp.protocol import INTERNAL_ERROR, INVALID_REQUEST

log = logging.getLogger("substrate.mcp")

STRANGER = (Reason.UNAUTHENTICATED, Reason.CREDENTIAL_EXPIRED, Reason.REVOKED)
WRAPPING = 64 * 1024
"""What a request may have beside its arguments. The gate holds those to the limit exactly."""


def fault_for(error: Exception, made: list[str]) -> Fault:
    """`made` has the ids of the calls that the request has made. With one, no status may invite a repetition."""
    if isinstance(error, Fault):
        return error
    if not isinstance(error, SubstrateError):
        log.error("A request at the MCP door failed", exc_info=error)
        return Fault(INTERNAL_ERROR, "The broker hit an error of its own. Its log has the cause.", status=500)
    if made:
        return shapes.fault_of(outcome_pending(made[-1], error))
    if error.reason in STRANGER:
        return Fault(INVALID_REQUEST, error.message, {"reason": error.reason}, status=401)
    fault = shapes.fault_of(error)
    fault.status = 503 if error.retryable else None
    return fault


def refused_for_shutdown(response: JsonObject) -> bool:
    """Whether a broker that is stopping turned the call away, so that the next one can be given it."""
    match response:
        case {"result": {"_meta": {"substrate/call": {"state": "refused", "error": {"reason": reason}}}}}:
            return bool(reason == Reason.SHUTTING_DOWN)
    return False


def too_large(limit: int) -> Fault:
    message = f"The request is over the limit of {format_size(limit)} (caps.body). Send less at a time."
    return Fault(INVALID_REQUEST, message, {"reason": Reason.TOO_LARGE, "limit": "caps.body"}, status=413)
