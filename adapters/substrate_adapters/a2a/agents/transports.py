"""What lies beneath a2a-sdk's client: HTTP through the guard, with answers repaired on their way up, and gRPC."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import grpc
import httpx2
from a2a.client import A2AClientError
from a2a.client.transports.http_helpers import parse_sse_stream
from a2a.utils import errors

from substrate.base.network.url import Url
from substrate.store.outgoing.exchange import Oversized
from substrate.store.outgoing.guard import Guard
from substrate_adapters.a2a import digits
from substrate_adapters.a2a.agents.entry import Remote

# The guard sets these for the request that it makes.
_PER_HOP = ("host", "connection", "user-agent", "content-length")

_AS_HTTP = {grpc.StatusCode.UNAUTHENTICATED: 401, grpc.StatusCode.PERMISSION_DENIED: 403}
_AS_A2A = {
    grpc.StatusCode.NOT_FOUND: errors.TaskNotFoundError,
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidParamsError,
    grpc.StatusCode.UNIMPLEMENTED: errors.MethodNotFoundError,
}


class HttpTransport(httpx2.AsyncBaseTransport):
    """For one operation, so that no cookie passes between callers, and so that `status` is that operation's."""

    def __init__(self, guard: Guard, remote: Remote, limit: int, repair: Callable[[Any], Any] | None) -> None:
        """`repair` is given each JSON document of a successful answer."""
        self._repair = repair
        self.status: int | None = None
        self.retry_after: float | None = None
        self._guard = guard
        self._remote = remote
        self._limit = limit
        self._headers: Mapping[str, str] = {}
        self._opened = AsyncExitStack()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = str(request.url)
        headers = {name: value for name, value in request.headers.items() if name not in _PER_HOP}
        opening = self._guard.stream(
            url,
            method=request.method,
            headers={**headers, **self._remote.headers_for(Url.parse(url).origin)},
            body=digits.unprotected(digits.with_integers(await request.aread())) or None,
            trusted=self._remote.origins,
            limit=self._limit,
        )
        answer = await self._opened.enter_async_context(opening)
        self.status, self._headers = answer.status, answer.headers
        with suppress(ValueError):
            self.retry_after = min(max(int(answer.headers.get("retry-after", "")), 0), 86400)
        media_type, body = answer.headers.get("content-type", ""), digits.protected(answer.chunks)
        if self._repair and answer.status < 300:
            streamed = media_type.partition(";")[0].strip().lower() == "text/event-stream"
            body = (_events if streamed else _document)(body, self._repair)
        kept = [(b"content-type", media_type.encode(errors="replace"))]
        return httpx2.Response(answer.status, headers=kept, stream=_Body(body))

    async def answer_headers(self) -> Mapping[str, str]:
        return self._headers

    async def aclose(self) -> None:
        """The SDK leaves a stream that was not read to its end for the garbage collector. This does not wait for it."""
        await self._opened.aclose()


async def _document(chunks: AsyncIterator[bytes], repair: Callable[[Any], Any]) -> AsyncIterator[bytes]:
    yield _repaired(b"".join([chunk async for chunk in chunks]), repair)


async def _events(chunks: AsyncIterator[bytes], repair: Callable[[Any], Any]) -> AsyncIterator[bytes]:
    async def closed() -> AsyncIterator[bytes]:
        async for chunk in chunks:
            yield chunk
        yield b"\n\n"  # some agents leave the last event open

    async for name, data in parse_sse_stream(httpx2.Response(200, stream=_Body(closed()))):
        if name == "error":
            yield b"event: error\ndata: %b\n\n" % data.replace("\n", " ").encode()
        elif data.lstrip().startswith("{"):  # and not a ping, or `[DONE]`
            yield b"data: %b\n\n" % _repaired(data.replace("\n", " ").encode(), repair)


def _repaired(text: bytes, repair: Callable[[Any], Any]) -> bytes:
    """This reads JSON as the SDK does next. Long numbers are strings by now, and so keep their digits."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return json.dumps(repair(document)).encode()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks


class GrpcChannel:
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
