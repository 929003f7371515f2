"""What a2a-sdk's gRPC client lacks: the configured headers on each call, and the errors of agents that name none."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import grpc
from a2a.client import A2AClientError
from a2a.utils import errors

from substrate.store.outgoing.exchange import Oversized

_AS_HTTP = {
    grpc.StatusCode.UNAUTHENTICATED: 401,
    grpc.StatusCode.PERMISSION_DENIED: 403,
}
_AS_A2A = {
    grpc.StatusCode.NOT_FOUND: errors.TaskNotFoundError,
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidParamsError,
    grpc.StatusCode.UNIMPLEMENTED: errors.MethodNotFoundError,
}


class GrpcWire:
    """Stands in for the channel during one operation."""

    def __init__(self, channel: grpc.aio.Channel, headers: Mapping[str, str]) -> None:
        self._channel = channel
        self._metadata = [(name.lower(), value) for name, value in headers.items()]
        self._call: Any = None

    def unary_unary(self, *args: Any, **options: Any) -> Callable[..., Any]:
        return partial(self._invoke, self._channel.unary_unary(*args, **options))

    def unary_stream(self, *args: Any, **options: Any) -> Callable[..., Any]:
        return partial(self._invoke, self._channel.unary_stream(*args, **options))

    async def answer_headers(self) -> dict[str, str]:
        """Once the first answer has come."""
        trailing = await self._call.trailing_metadata() if self._call.done() else ()
        return dict([*await self._call.initial_metadata(), *trailing])

    def _invoke(self, method: Callable[..., Any], request: Any, metadata: Any, **options: Any) -> Any:
        self._call = method(request, metadata=[*metadata, *self._metadata], **options)
        return self._call


def explained(error: Exception) -> tuple[Exception, int | None]:
    """A gRPC status as the error, and the HTTP status, that the other bindings would have given."""
    status = error.__cause__
    if not (isinstance(error, A2AClientError) and isinstance(status, grpc.aio.AioRpcError)):
        return error, None
    code, words = status.code(), status.details() or ""
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "CLIENT: Received message larger" in words:
        return Oversized(words), None
    named = getattr(errors, words.partition(":")[0], None)  # as the SDK of 0.3 writes them
    if isinstance(named, type) and issubclass(named, errors.A2AError):
        return named(words), None
    return _AS_A2A[code](words) if code in _AS_A2A else error, _AS_HTTP.get(code)
