"""The door's HTTP: who is asking, at which path, and in which era."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
from starlette.types import Receive, Scope, Send

from substrate.adapter import Caller, Host, Reason, SubstrateError
from substrate.base.clock import now_ms
from substrate.base.strictjson import JsonObject
from substrate.base.tracecontext import traceparent_or_none
from substrate.model.clientsession import ClientSession
from substrate_adapters.mcp import jsonrpc
from substrate_adapters.mcp.door import legacy, modern, streams
from substrate_adapters.mcp.door.endpoints import McpEndpoint, endpoint_for
from substrate_adapters.mcp.door.handler import pass_on
from substrate_adapters.mcp.door.reply import Reply, SlowReplies
from substrate_adapters.mcp.door.sessions import LegacySession, LegacySessions
from substrate_adapters.mcp.door.shapes import WRAPPING, fault_for, too_large
from substrate_adapters.mcp.jsonrpc import Fault, Message
from substrate_adapters.mcp.oauth.resource import challenge
from substrate_adapters.mcp.protocol import INVALID_REQUEST, LEGACY, SINCE, VERSION

PATH = "/mcp"

_LARGEST_BATCH = 100
# Lets the answer to a revocation reach a caller that revoked itself.
_PARTING_SECONDS = 0.1

_Response = tuple[Any, int]
"""A body and a status."""


class Door:
    """The ASGI app at `/mcp`. It owns the legacy sessions of HTTP clients."""

    def __init__(self, host: Host, stand_in: Callable[[str], ClientSession]) -> None:
        """`stand_in` gives the session that counts as a caller's when its requests come in none."""
        self.host = host
        self.stand_in = stand_in
        self.sessions = LegacySessions()
        self.slow = SlowReplies()
        self.started_ms = now_ms()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = _Request(self, scope, receive, send)
        try:
            await request.reply.finish(*await request.response())
        finally:
            request.reply.close()


class _Request:
    """One HTTP request, from its credential to the message that answers it."""

    _id: str | int | None = None
    _session: LegacySession | None = None
    _caller: Caller
    _client: ClientSession

    def __init__(self, door: Door, scope: Scope, receive: Receive, send: Send) -> None:
        self._headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            # One that is given twice is joined, and so matches nothing that either copy claims.
            self._headers[name] = f"{self._headers[name]}, {value}" if name in self._headers else value
        self.reply = Reply(receive, send, self._headers.get("accept", ""))
        self._door = door
        self._host = door.host
        self._sessions = door.sessions
        self._scope = scope
        self._receive = receive
        self._provider: str | None = scope["path"].removeprefix(PATH).strip("/") or None

    async def response(self) -> _Response:
        reply, headers = self.reply, self._headers
        if SINCE in headers and self._is_from_before_the_start():
            return None, 412
        try:
            caller = await self._host.gateway.authenticate(headers.get("authorization"), "mcp")
            if "mcp-session-id" in headers:
                self._session = self._sessions.find(caller.name, self._provider, headers["mcp-session-id"])
            if self._session:
                caller = self._session.with_client(caller)
            self._caller, self._client = caller, caller.session or self._door.stand_in(caller.principal)
            self._client.last_seen = time.monotonic()
            endpoint = endpoint_for(self._host, caller, self._provider, self._scope["query_string"].split(b"&"))
            reply.on_hang_up = reply.stop
            reply.begin(self._door.slow, self._guard)
            return await (self._post(endpoint) if self._scope["method"] == "POST" else self._get_or_delete(endpoint))
        except asyncio.CancelledError:
            if not (reply.stopped and reply.serving) or reply.serving.uncancel():
                raise
            if reply.stopped_by:
                return self._failure(reply.stopped_by)
            reply.push(None)  # a cancelled request gets no answer, which only a stream can give
            return None, 202
        except Exception as error:
            return self._failure(error)
        finally:
            reply.serving = None

    async def _guard(self) -> None:
        """Beside a request that lasts: count its client as present, and stop it if its credential ends."""
        was_valid = False
        try:
            async with self._host.gateway.while_valid(self._caller):
                was_valid = True
                with self._client.connected():
                    await asyncio.Future()
        except SubstrateError as error:
            await asyncio.sleep(0 if was_valid else _PARTING_SECONDS)
            self.reply.stop(error)

    def _is_from_before_the_start(self) -> bool:
        since, started_ms = self._headers[SINCE], self._door.started_ms
        self.reply.headers.append((SINCE.encode(), b"%d" % max(now_ms(), started_ms)))
        return since.isascii() and since.isdigit() and len(since) < 20 and 0 < int(since) < started_ms

    def _failure(self, error: Exception) -> _Response:
        fault = fault_for(error, self.reply.made)
        if fault.status == 401:
            self.reply.headers.append((b"www-authenticate", challenge(self._host.config(), self._scope).encode()))
        return fault.response(self._id), fault.status or 200

    async def _post(self, endpoint: McpEndpoint) -> _Response:
        part, headers = await self._receive(), self._headers
        is_small = part.get("more_body") is False and len(part["body"]) <= WRAPPING
        parsed = jsonrpc.parse(part["body"] if is_small else await self._whole_body(part))
        self.reply.body_read = True
        if isinstance(parsed, list):
            return await self._batch(endpoint, parsed)
        message = Message(parsed, strict=True)
        self._id = message.id
        if "traceparent" in headers and traceparent_or_none(headers["traceparent"]):
            message.meta.setdefault("traceparent", headers["traceparent"])
        if VERSION in message.meta or headers.get("mcp-protocol-version", LEGACY[0]) not in LEGACY:
            if message.method is not None and message.id is not None:
                return await modern.serve(endpoint, message, headers, self.reply)
            if message.method:
                await pass_on(endpoint, message)
            return None, 202
        if message.method == "initialize" and message.id is not None:
            return await self._initialize(endpoint, message)
        response = await legacy.serve(endpoint, message, self._lasting_session(), self.reply, self.reply.stop)
        return response, 200 if response else 202

    async def _whole_body(self, part: Mapping[str, Any]) -> bytes:
        limit, body = self._host.config().settings.caps.body, bytearray()
        while part["type"] != "http.disconnect":
            body += part.get("body", b"")
            if len(body) > limit + WRAPPING:
                raise too_large(limit)
            if not part.get("more_body"):
                return bytes(body)
            part = await self._receive()
        raise Fault(INVALID_REQUEST, "The request was cut off.", status=400)

    async def _initialize(self, endpoint: McpEndpoint, request: Message) -> _Response:
        endpoint.caller = replace(endpoint.caller, session=ClientSession())
        self.reply.can_stream = False  # a stream would begin without the session's header if a server were slow
        session, initialized = await legacy.initialize(endpoint, request, self._sessions)
        self.reply.headers.append((b"mcp-session-id", session.id.encode()))
        return initialized, 200

    async def _batch(self, endpoint: McpEndpoint, parsed: list[Any]) -> _Response:
        """Only 2025-03-26 has batches."""
        if self._headers.get("mcp-protocol-version", LEGACY[0]) not in LEGACY or not 0 < len(parsed) <= _LARGEST_BATCH:
            raise Fault(INVALID_REQUEST, "Send each message in a request of its own.", status=400)
        batch, session = [Message(one, strict=True) for one in parsed], self._lasting_session()

        async def serve(message: Message) -> JsonObject | None:
            with anyio.CancelScope() as scope:
                return await legacy.serve(endpoint, message, session, self.reply, scope.cancel)
            self.reply.push(None)
            return None

        answers = [response for response in await asyncio.gather(*map(serve, batch)) if response]
        return answers or None, 200 if answers else 202

    async def _get_or_delete(self, endpoint: McpEndpoint) -> _Response:
        method, self.reply.body_read = self._scope["method"], True
        if method in ("GET", "DELETE") and not self._session and self._headers.get("mcp-session-id"):
            raise _session_ended()
        if self._session and method == "DELETE":
            self._sessions.end(self._session)
            return None, 200
        if self._session and method == "GET" and self.reply.can_stream:
            return await self._stream(endpoint, self._session)
        self.reply.headers.append((b"allow", b"POST"))
        raise Fault(INVALID_REQUEST, "This is MCP over streamable HTTP. POST a request here.", status=405)

    async def _stream(self, endpoint: McpEndpoint, session: LegacySession) -> _Response:
        """The session's standing stream, or the rest of a request's."""
        reply, last_id = self.reply, self._headers.get("last-event-id", "")
        found = self._sessions.trails.find(endpoint.caller.name, session.id, last_id)
        self._number_events(session, None)
        if streams.is_of_a_request(last_id):
            if found is None:
                message = "That stream is no longer kept. Its call may have run: check before you make it again."
                raise Fault(INVALID_REQUEST, message, status=400)
            return await self._resume(endpoint, *found)
        if found:
            reply.take_over(*found)
        try:
            await session.stream(endpoint, reply, resumed=bool(found and found[0].has_all_after(found[1])))
        except Fault as fault:
            return None if reply.streaming else fault.response(None), 503
        return None, 200

    async def _resume(self, endpoint: McpEndpoint, trail: streams.Trail, after: int) -> _Response:
        if trail.is_over_after(after):
            return None, 204  # which tells a client to stop coming back
        try:
            for call_id in trail.calls or ():
                await endpoint.gateway.check_own(endpoint.caller, call_id)
        except SubstrateError as error:
            if error.reason == Reason.NOT_ALLOWED:
                raise Fault(INVALID_REQUEST, error.message, {"reason": error.reason}, status=403) from None
            if error.reason != Reason.NOT_FOUND:  # it was refused before it was recorded
                raise
        self.reply.take_over(trail, after)
        await self.reply.until_written()
        return None, 200

    def _number_events(self, session: LegacySession, calls: list[str] | None) -> None:
        self.reply.begin_trail = partial(self._sessions.trails.begin, session.agent, session.id, calls)
        self.reply.marks = self._headers.get("mcp-protocol-version") == LEGACY[0]

    def _lasting_session(self) -> LegacySession | None:
        """Within a session a client cancels by saying so, and a broken connection must not be taken for that."""
        if self._session and not self._session.client.ended:
            self.reply.on_hang_up = None
            self._number_events(self._session, self.reply.made)
        elif self._headers.get("mcp-session-id"):
            raise _session_ended()
        return self._session


def _session_ended() -> Fault:
    return Fault(INVALID_REQUEST, "The session has ended. Initialize again.", status=404)
