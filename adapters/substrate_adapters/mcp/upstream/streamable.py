"""Streamable HTTP. In the legacy era it has sessions, a stream for unasked messages, and streams that resume."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import httpx2

from substrate.base.background import spawn
from substrate.base.backoff import Backoff, pause
from substrate.store.outgoing.exchange import turned_away
from substrate_adapters.mcp import jsonrpc
from substrate_adapters.mcp.protocol import INTERNAL_ERROR, INVALID_PARAMS, MODERN
from substrate_adapters.mcp.upstream.failures import Failure, Lost, Oversized, RpcError, SessionGone, Unsent
from substrate_adapters.mcp.upstream.frames import Clipped, Cursor, ServerEvent
from substrate_adapters.mcp.upstream.http import PostingTransport
from substrate_adapters.mcp.upstream.web import EVENT_STREAM, failure_of, is_event_stream, stream_headers

_POST_HEADERS = {"content-type": "application/json", "accept": f"application/json, {EVENT_STREAM}"}
_FRUITLESS_RESUMES = 5
_OF_TOOLS = (INVALID_PARAMS, INTERNAL_ERROR)
_SESSION_ID = re.compile(rb"(no valid|missing|invalid|unknown) session|mcp-session-id", re.IGNORECASE)
# A server should end a stream after its answer, which frees the connection for the next request.
_LINGER = 1.0


class StreamableTransport(PostingTransport):
    _session_id: str | None = None

    @property
    def stateless(self) -> bool:
        return self.version == MODERN

    @property
    def has_session(self) -> bool:
        return self._session_id is not None

    def listen(self) -> None:
        spawn(self._group, self._listen())

    async def _post(self, request_id: int | None, body: bytes, headers: Mapping[str, str]) -> None:
        cursor, all_headers = Cursor(), self._headers(_POST_HEADERS, headers)
        try:
            async with self._web.request("POST", self._web.url, all_headers, body) as response:
                await self._check(response)
                # Only `initialize` begins a session, and the probe beside it is the one with headers of its own.
                if self.version is None and not headers:
                    self._session_id = response.headers.get("mcp-session-id")
                if request_id is None or not is_event_stream(response):
                    self._peer.receive(await self._web.body(response))
                else:
                    await self._web.events(response, cursor, partial(self._take_for, request_id))
        except Lost:
            if not cursor.last_id:
                raise
        if request_id is not None and self._peer.expects(request_id):
            await self._resume(request_id, cursor)

    async def _resume(self, request_id: int, cursor: Cursor) -> None:
        """The request has arrived, so from here on every failure is `Lost`: it must not be sent again."""
        if self.stateless or not cursor.last_id:
            raise Lost("Its response ended without an answer. Check that `url` is its MCP endpoint.")
        fruitless = 0
        while self._peer.expects(request_id):
            if fruitless == _FRUITLESS_RESUMES or self._peer.failure:
                raise Lost("The stream with its answer broke, and could not be resumed.")
            await asyncio.sleep(max(cursor.retry, pause(fruitless, first=0.5) if fruitless else 0.05))
            fruitless += 1
            with suppress(Unsent, Lost, RpcError):
                async with self._web.request("GET", self._web.url, self._headers(stream_headers(cursor))) as response:
                    await self._check(response)
                    if is_event_stream(response):
                        fruitless = 0
                        await self._web.events(response, cursor, partial(self._take_for, request_id))

    def _take_for(self, request_id: int, event: ServerEvent) -> None:
        if isinstance(event.data, Clipped):
            raise Oversized(event.data.limit)
        self._take(event, request_id)
        if not self._peer.expects(request_id):
            asyncio.get_running_loop().call_later(_LINGER, self.release, request_id)

    async def _listen(self) -> None:
        cursor, backoff = Cursor(), Backoff()
        while not self._peer.failure:
            opened = asyncio.get_running_loop().time()
            with suppress(Failure):
                async with self._web.request("GET", self._web.url, self._headers(stream_headers(cursor))) as response:
                    # The stream is optional, and servers without one say 404 as readily as 405. So only a POST
                    # can tell that the session is gone.
                    if response.status_code < 500 and response.status_code not in (409, 429):
                        if not is_event_stream(response):
                            return
                        self._peer.listener.resynchronise()
                        await self._web.events(response, cursor, self._take)
            await asyncio.sleep(max(cursor.retry, backoff.after_lasting(asyncio.get_running_loop().time() - opened)))

    async def _check(self, response: httpx2.Response) -> None:
        if response.is_success:
            return
        status, body = response.status_code, await self._web.body(response)
        answer = next((message for message in jsonrpc.read_all(body) if isinstance(message.get("error"), dict)), {})
        error = answer.get("error", {})
        # An answer that bears the request's id may be the tool's, which can have a session of its own to complain of.
        addressed = str(answer.get("id")).isdecimal()
        of_session = bool(_SESSION_ID.search(body)) if addressed else b"session" in body.lower()
        # The specification says 404. Servers modelled on the TypeScript SDK's examples say 400.
        complains_of_session = status == 400 and of_session and error.get("code") not in _OF_TOOLS
        if self._session_id and (status == 404 or complains_of_session):
            raise self._session_gone()
        # Gateways put their own failures into JSON-RPC too, and those do not say what the tool did.
        from_the_server = turned_away(status) or (addressed and status in (500, 501))
        if answer.get("id") is not None and from_the_server and status not in (401, 403, 429):
            raise RpcError(error)
        raise failure_of(response, said=error.get("message"))

    async def _say_farewell(self) -> None:
        if self._session_id and not isinstance(self._peer.failure, SessionGone):
            async with self._web.request("DELETE", self._web.url, self._headers()):
                pass

    def _headers(self, *groups: Mapping[str, str]) -> dict[str, str]:
        ours = {"mcp-session-id": self._session_id, "mcp-protocol-version": self.version}
        given = {name: value for group in groups for name, value in group.items()}
        return {name: value for name, value in ours.items() if value} | given
