"""Puts the guard beneath a2a-sdk's HTTP client, and mends the answers on their way up."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

import httpx2
from a2a.client.transports.http_helpers import parse_sse_stream

from substrate.base.network.url import Url
from substrate.store.outgoing.guard import Guard
from substrate_adapters.a2a import digits
from substrate_adapters.a2a.agents.entry import Remote

# The guard sets these for the request that it makes.
_PER_HOP = ("host", "connection", "user-agent", "content-length")


class Wire(httpx2.AsyncBaseTransport):
    """For one operation, so that no cookie passes between callers, and so that `status` is that operation's."""

    def __init__(self, guard: Guard, remote: Remote, limit: int, mend: Callable[[Any], Any] | None) -> None:
        """`mend` is given each JSON document of a successful answer."""
        self._mend = mend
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
        if self._mend and answer.status < 300:
            streamed = media_type.partition(";")[0].strip().lower() == "text/event-stream"
            body = (_events if streamed else _document)(body, self._mend)
        kept = [(b"content-type", media_type.encode(errors="replace"))]
        return httpx2.Response(answer.status, headers=kept, stream=_Body(body))

    async def answer_headers(self) -> Mapping[str, str]:
        return self._headers

    async def aclose(self) -> None:
        """The SDK leaves a stream that was not read to its end for the garbage collector. This does not wait for it."""
        await self._opened.aclose()


async def _document(chunks: AsyncIterator[bytes], mend: Callable[[Any], Any]) -> AsyncIterator[bytes]:
    yield _mended(b"".join([chunk async for chunk in chunks]), mend)


async def _events(chunks: AsyncIterator[bytes], mend: Callable[[Any], Any]) -> AsyncIterator[bytes]:
    async def closed() -> AsyncIterator[bytes]:
        async for chunk in chunks:
            yield chunk
        yield b"\n\n"  # some agents leave the last event open

    async for name, data in parse_sse_stream(httpx2.Response(200, stream=_Body(closed()))):
        if name == "error":
            yield b"event: error\ndata: %b\n\n" % data.replace("\n", " ").encode()
        elif data.lstrip().startswith("{"):  # and not a ping, or `[DONE]`
            yield b"data: %b\n\n" % _mended(data.replace("\n", " ").encode(), mend)


def _mended(text: bytes, mend: Callable[[Any], Any]) -> bytes:
    """This reads JSON as the SDK does next. Long numbers are strings by now, and so keep their digits."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return json.dumps(mend(document)).encode()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks
