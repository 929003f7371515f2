"""The HTTP+SSE transport of 2024-11-05: one stream brings every answer, and names the address to post to."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import httpx2

from substrate.base.background import spawn
from substrate_adapters.mcp.upstream.failures import Failure, Lost, SessionGone, Unsent
from substrate_adapters.mcp.upstream.frames import Cursor, ServerEvent
from substrate_adapters.mcp.upstream.http import PostingTransport
from substrate_adapters.mcp.upstream.peer import Peer
from substrate_adapters.mcp.upstream.web import failure_of, is_event_stream, stream_headers


class SseTransport(PostingTransport):
    _address: httpx2.URL | None = None

    async def open(self, peer: Peer) -> None:
        await super().open(peer)
        self._opened = asyncio.Event()
        spawn(self._group, self._follow())
        await self._opened.wait()
        if peer.failure:
            raise peer.failure

    async def _post(self, request_id: int | None, body: bytes, headers: Mapping[str, str]) -> None:
        assert self._address
        async with self._web.request("POST", self._address, {"content-type": "application/json"}, body) as response:
            if response.status_code == 404:
                raise self._session_gone()
            if not response.is_success:
                raise failure_of(response)
            await self._web.body(response)

    async def _follow(self) -> None:
        cursor, resumed_at = Cursor(), b""
        try:
            await self._read(cursor)
            while cursor.last_id != resumed_at:
                resumed_at = cursor.last_id
                await asyncio.sleep(cursor.retry)
                await self._read(cursor)
            self._peer.end(Lost("Its event stream ended."))
        except Failure as failure:
            self._peer.end(failure)
        finally:
            self._opened.set()

    async def _read(self, cursor: Cursor) -> None:
        with suppress(Lost):
            async with self._web.request("GET", self._web.url, stream_headers(cursor)) as response:
                if not response.is_success:
                    raise Unsent(str(failure_of(response)))
                if not is_event_stream(response):
                    raise Unsent("It did not answer with an event stream. Check that `url` is its MCP endpoint.")
                await self._web.events(response, cursor, self._take)

    def _take(self, event: ServerEvent, parent: int = 0) -> None:
        if event.kind != b"endpoint" or not isinstance(event.data, bytes):
            super()._take(event)
            return
        address = self._web.within_origin(self._web.url, event.data.decode(errors="replace"))
        if self._address not in (None, address):
            raise SessionGone("It began a new session instead of resuming the old one.")
        self._address = address
        self._opened.set()
