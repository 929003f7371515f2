"""The one place where a reason becomes a gRPC status."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.model import wire
from substrate.model.call import CallError

log = logging.getLogger("substrate.rpc")

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_Code = grpc.StatusCode
_REASONS = {
    _Code.UNAUTHENTICATED: (Reason.UNAUTHENTICATED, Reason.CREDENTIAL_EXPIRED, Reason.REVOKED),
    _Code.PERMISSION_DENIED: (
        Reason.NOT_ALLOWED,
        Reason.BAD_GRANT,
        Reason.PAUSED,
        Reason.BLOCKED,
        Reason.DENIED,
        Reason.APPROVAL_DENIED,
        Reason.APPROVAL_EXPIRED,
        Reason.BAD_SIGNATURE,
        Reason.BODY_ALTERED,
        Reason.ENVELOPE_EXPIRED,
        Reason.WRONG_BROKER,
        Reason.WRONG_SENDER,
    ),
    _Code.INVALID_ARGUMENT: (
        Reason.BAD_ENVELOPE,
        Reason.BAD_ARGUMENTS,
        Reason.BAD_MOVE,
        Reason.TOO_DEEP,
        Reason.BAD_USAGE,
    ),
    _Code.RESOURCE_EXHAUSTED: (
        Reason.TOO_LARGE,
        Reason.TOO_MANY_CALLS,
        Reason.RATE_LIMITED,
        Reason.LOOPING,
        Reason.OVER_BUDGET,
        Reason.BUDGET_SPENT,
        Reason.CHAIN_TOO_DEEP,
        Reason.MAILBOX_FULL,
    ),
    _Code.NOT_FOUND: (Reason.NOT_FOUND,),
    _Code.ALREADY_EXISTS: (Reason.ALREADY_EXISTS, Reason.IDEMPOTENCY_CONFLICT),
    _Code.UNAVAILABLE: (Reason.PROVIDER_UNAVAILABLE, Reason.SHUTTING_DOWN, Reason.STORE_UNAVAILABLE),
    _Code.UNKNOWN: (Reason.OUTCOME_PENDING,),
    _Code.INTERNAL: (Reason.INTERNAL,),
}
_CODES = {str(reason): code for code, reasons in _REASONS.items() for reason in reasons}

# A status travels in trailers, and clients drop those above about 8 KB.
_LONGEST_MESSAGE = 700
_LARGEST_RECORD = 3000


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    """gRPC would otherwise send the text of any exception to the client."""
    try:
        yield
    except grpc.aio.AbortError:  # the block has given a status of its own
        raise
    except SubstrateError as error:
        await context.abort_with_status(_status(error))
    except Exception:
        if not context.done():
            log.exception("A gRPC request failed")
            await context.abort_with_status(_status(internal_error()))


def _status(error: SubstrateError) -> Any:
    message = error.message.encode(errors="backslashreplace")[:_LONGEST_MESSAGE].decode(errors="ignore")
    facts = {
        name: str(error.details[name])
        for name in ("limit", "maximum", "id", "cause", "clock", "agent")
        if name in error.details
    }
    details: list[Message] = [
        error_details_pb2.ErrorInfo(reason=error.reason, domain=wire.ERROR_DOMAIN, metadata=facts)
    ]
    if field := error.details.get("field"):
        details.append(error_details_pb2.BadRequest(field_violations=[{"field": field[:100], "reason": error.reason}]))
    if seconds := error.details.get("retry_after"):
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromMilliseconds(round(seconds * 1000))
        details.append(retry)
    if isinstance(error, CallError) and (record := wire.call_to_wire(error.call)).ByteSize() <= _LARGEST_RECORD:
        details.append(record)
    status = status_pb2.Status(code=_CODES.get(error.reason, _Code.FAILED_PRECONDITION).value[0], message=message)
    for detail in details:
        status.details.add().Pack(detail)
    rich = rpc_status.to_status(status)
    # Reading the details takes Google's own .proto files, which a small client can do without.
    return rich._replace(trailing_metadata=(*rich.trailing_metadata, ("substrate-reason", error.reason)))
