"""MCP's two transports over HTTP. In both, each message is a POST of its own, made by a task of its own."""

import asyncio
import logging
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial

import anyio
import httpx2
from anyio import TaskHandle

from substrate.adapter import JsonObject
from substrate.base import strictjson
from substrate.base.background import background, spawn
from substrate.base.backoff import Backoff, pause
from substrate.store.outgoing.exchange import turned_away
from substrate_adapters.mcp import jsonrpc
from substrate_adapters.mcp.protocol import INTERNAL_ERROR, INVALID_PARAMS, MODERN
from substrate_adapters.mcp.servers.server import Endpoint
from substrate_adapters.mcp.upstream.failures import Failure, Lost, Oversized, RpcError, SessionGone, Unsent
from substrate_adapters.mcp.upstream.frames import Clipped, Cursor, ServerEvent
from substrate_adapters.mcp.upstream.peer import Peer, Transport
from substrate_adapters.mcp.upstream.web import EVENT_STREAM, Web, failure_of, is_event_stream, stream_headers

log = logging.getLogger("substrate.mcp")

_NOTIFICATION_TIMEOUT = 10.0
_MOST_NOTIFICATIONS = 1024
_CLOSE_TIMEOUT = 1.0


class PostingTransport(Transport):
    """Owns one HTTP client, and a task for each message that is on its way."""

    def __init__(self, endpoint: Endpoint, limit: Callable[[], int]) -> None:
        self._web = Web(endpoint, limit)
        self._lifetime = AsyncExitStack()
        self._lifetime.push_async_callback(self._web.close)
        self._closed = False
        self._requests: dict[int, TaskHandle[None]] = {}
        self._notifications: dict[object, TaskHandle[None]] = {}

    async def open(self, peer: Peer) -> None:
        self._peer = peer
        self._group = await self._lifetime.enter_async_context(background())

    def send(self, message: JsonObject, headers: Mapping[str, str] | None = None) -> None:
        body = strictjson.dump(message)
        if self._closed:
            raise Unsent("Its session is closed.")
        if "method" in message and "id" in message:
            self._requests[message["id"]] = spawn(self._group, self._request(message["id"], body, headers or {}))
        elif len(self._notifications) < _MOST_NOTIFICATIONS:
            key = object()
            self._notifications[key] = spawn(self._group, self._notify(key, body, headers or {}))
        else:
            raise Unsent("It is not accepting notifications.")

    async def deliver(self, message: JsonObject) -> None:
        await self._post(None, strictjson.dump(message), {})

    def release(self, request_id: int) -> None:
        if task := self._requests.get(request_id):
            task.cancel()

    async def close(self) -> None:
        try:
            with anyio.move_on_after(_CLOSE_TIMEOUT):
                while self._notifications:  # A cancellation that is still on its way should arrive.
                    await next(iter(self._notifications.values())).wait()
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                await self._say_farewell()
        except (Failure, TimeoutError) as error:
            log.debug("An MCP session was left without a farewell: %s", type(error).__name__)
        finally:
            self._closed = True
            await self._lifetime.aclose()

    @abstractmethod
    async def _post(self, request_id: int | None, body: bytes, headers: Mapping[str, str]) -> None:
        """Send one message and deal with the response to it, or raise a `Failure`."""

    async def _say_farewell(self) -> None:
        """Tell the server that the session is over, where hanging up does not."""

    def _session_gone(self) -> SessionGone:
        """Other requests under way are left to get their own refusals, so that they too can safely be sent again."""
        gone = SessionGone("It no longer knows the session.")
        self._peer.retire(gone)
        return gone

    def _take(self, event: ServerEvent, parent: int = 0) -> None:
        if event.kind == b"message":
            self._peer.receive(event.data, parent)

    async def _request(self, request_id: int, body: bytes, headers: Mapping[str, str]) -> None:
        try:
            await self._post(request_id, body, headers)
        except Failure as failure:
            self._peer.fail(request_id, failure)
        except Exception:
            self._peer.fail(request_id, Lost("The broker hit an error of its own. Its log has the cause."))
            raise
        finally:
            del self._requests[request_id]

    async def _notify(self, key: object, body: bytes, headers: Mapping[str, str]) -> None:
        try:
            async with asyncio.timeout(_NOTIFICATION_TIMEOUT):
                await self._post(None, body, headers)
        except (Failure, TimeoutError) as error:
            log.debug("A notification did not reach its MCP server: %s", type(error).__name__)
        finally:
            del self._notifications[key]


class SseTransport(PostingTransport):
    """HTTP+SSE, of 2024-11-05: one stream brings every answer, and names the address to post to."""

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


_POST_HEADERS = {"content-type": "application/json", "accept": f"application/json, {EVENT_STREAM}"}
_FRUITLESS_RESUMES = 5
_OF_TOOLS = (INVALID_PARAMS, INTERNAL_ERROR)
_SESSION_ID = re.compile(rb"(no valid|missing|invalid|unknown) session|mcp-session-id", re.IGNORECASE)
# A server should end a stream after its answer, which frees the connection for the next request.
_LINGER = 1.0


class StreamableTransport(PostingTransport):
    """Streamable HTTP. In the legacy era it has sessions, a stream for unasked messages, and streams that resume."""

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
        raise failure_of(response, message=error.get("message"))

    async def _say_farewell(self) -> None:
        if self._session_id and not isinstance(self._peer.failure, SessionGone):
            async with self._web.request("DELETE", self._web.url, self._headers()):
                pass

    def _headers(self, *groups: Mapping[str, str]) -> dict[str, str]:
        ours = {"mcp-session-id": self._session_id, "mcp-protocol-version": self.version}
        given = {name: value for group in groups for name, value in group.items()}
        return {name: value for name, value in ours.items() if value} | given
