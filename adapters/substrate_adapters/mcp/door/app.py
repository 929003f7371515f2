"""The door's HTTP: who is asking, at which path, and in which era."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from substrate.adapter import Caller, Host, Reason, SubstrateError
from substrate.base.clock import now_ms
from substrate.base.cutoff import Cutoff
from substrate.base.tracecontext import traceparent_or_none
from substrate.model.clientsession import ClientSession
from substrate_adapters.mcp import jsonrpc
from substrate_adapters.mcp.door import legacy, modern, streams
from substrate_adapters.mcp.door.endpoints import McpEndpoint
from substrate_adapters.mcp.door.failures import WRAPPING, fault_for, too_large
from substrate_adapters.mcp.door.handler import pass_on
from substrate_adapters.mcp.door.reply import Reply
from substrate_adapters.mcp.door.searching import endpoint_for
from substrate_adapters.mcp.door.sessions import LegacySession, LegacySessions
from substrate_adapters.mcp.jsonrpc import Fault, Message
from substrate_adapters.mcp.oauth.resource import challenge
from substrate_adapters.mcp.protocol import INVALID_REQUEST, LEGACY, SINCE, VERSION

PATH = "/mcp"

_LARGEST_BATCH = 100

_Receive = Callable[[], Awaitable[Any]]
_StandIn = Callable[[str], ClientSession]


class Door:
    def __init__(self, host: Host, stand_in: _StandIn) -> None:
        """`stand_in` gives the session that counts as a caller's when its requests come in none."""
        self._host = host
        self._stand_in = stand_in
        self._sessions = LegacySessions()
        self._started_ms = now_ms()

    def close(self) -> None:
        self._sessions.close()

    async def __call__(self, scope: Any, receive: _Receive, send: Callable[[Any], Awaitable[None]]) -> None:
        headers = _headers(scope)
        reply = Reply(receive, send, headers.get("accept", ""))
        exchange = _Exchange(self._host, self._sessions, scope, headers, reply)
        try:
            if SINCE in headers:
                reply.headers.append((SINCE.encode(), b"%d" % max(now_ms(), self._started_ms)))
            if _is_before(headers.get(SINCE, ""), self._started_ms):
                await reply.finish(None, 412)
            else:
                await reply.finish(*await exchange.answer(receive, self._stand_in))
        finally:
            reply.close()


class _Exchange:
    def __init__(
        self, host: Host, sessions: LegacySessions, scope: Any, headers: Mapping[str, str], reply: Reply
    ) -> None:
        self._host = host
        self._sessions = sessions
        self._scope = scope
        self._headers = headers
        self._reply = reply
        self._provider: str | None = scope["path"].removeprefix(PATH).strip("/") or None
        self._request_id: str | int | None = None

    async def answer(self, receive: _Receive, stand_in: _StandIn) -> tuple[Any, int]:
        """The body and the status."""
        gateway = self._host.gateway
        try:
            caller = await gateway.authenticate(self._headers.get("authorization"), "mcp")
            if session := self._sessions.known(caller, self._provider, self._headers.get("mcp-session-id")):
                caller = replace(caller, session=session.client)
            endpoint = self._endpoint(caller)
            async with gateway.while_valid(caller):
                with Cutoff() as cutoff, (caller.session or stand_in(caller.principal)).connected():
                    self._reply.on_hang_up = cutoff.now
                    return await self._serve(endpoint, receive)
            return None, 202
        except Exception as error:
            fault = fault_for(error, self._reply.made)
            if fault.status == 401:
                self._reply.headers.append((b"www-authenticate", challenge(self._host.config(), self._scope).encode()))
            return fault.response(self._request_id), fault.status or 200

    def _endpoint(self, caller: Caller) -> McpEndpoint:
        options = self._scope["query_string"].split(b"&")
        endpoint = endpoint_for(self._host.gateway, caller, self._provider, search=b"tools=search" in options)
        endpoint.with_receipts = b"receipts=true" in options
        return endpoint

    async def _serve(self, endpoint: McpEndpoint, receive: _Receive) -> tuple[Any, int]:
        method = self._scope["method"]
        if method == "POST":
            parsed = jsonrpc.parse(await self._body(receive))
            self._reply.attend()
            return await (self._batch(endpoint, parsed) if isinstance(parsed, list) else self._post(endpoint, parsed))
        session = self._session(endpoint) if method in ("GET", "DELETE") else None
        if session and method == "DELETE":
            self._sessions.end(endpoint, session)
        elif session and self._reply.can_stream and self._reply.on_hang_up:
            return await self._stream(endpoint, session, self._reply.on_hang_up)
        else:
            self._reply.headers.append((b"allow", b"POST"))
            raise Fault(INVALID_REQUEST, "This is MCP over streamable HTTP. POST a request here.", status=405)
        return None, 200

    async def _stream(self, endpoint: McpEndpoint, session: LegacySession, stop: Callable[[], None]) -> tuple[Any, int]:
        """The session's standing stream, or the rest of a request's."""
        reply, last_id = self._reply, self._headers.get("last-event-id", "")
        found = self._sessions.trails.find(endpoint.caller.name, session.id, last_id)
        self._number_events(endpoint, session, None)
        if streams.is_of_a_request(last_id):
            if found is None:
                message = "That stream is no longer kept. Its call may have run: check before you make it again."
                raise Fault(INVALID_REQUEST, message, status=400)
            return await self._resume(endpoint, *found)
        if found:
            reply.take_over(*found)
        try:
            await session.stream(endpoint, reply, stop, resumed=bool(found and found[0].has_all_after(found[1])))
        except Fault as fault:
            return None if reply.streaming else fault.response(None), 503
        return None, 200

    async def _resume(self, endpoint: McpEndpoint, trail: streams.Trail, after: int) -> tuple[Any, int]:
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
        self._reply.take_over(trail, after)
        await self._reply.until_written()
        return None, 200

    def _number_events(self, endpoint: McpEndpoint, session: LegacySession, calls: list[str] | None) -> None:
        begin_trail = partial(self._sessions.trails.begin, endpoint.caller.name, session.id, calls)
        self._reply.number_events(begin_trail, marks=self._headers.get("mcp-protocol-version") == LEGACY[0])

    async def _post(self, endpoint: McpEndpoint, parsed: Any) -> tuple[Any, int]:
        message = Message(parsed, strict=True)
        self._request_id = message.id
        if traceparent := traceparent_or_none(self._headers.get("traceparent")):
            message.meta.setdefault("traceparent", traceparent)
        if VERSION in message.meta or self._headers.get("mcp-protocol-version", LEGACY[0]) not in LEGACY:
            if message.method is not None and message.id is not None:
                return await modern.serve(endpoint, message, self._headers, self._reply)
            if message.method:
                await pass_on(endpoint, message)
            return None, 202
        if message.method == "initialize" and message.id is not None:
            endpoint = self._endpoint(replace(endpoint.caller, session=ClientSession()))
            self._reply.can_stream = False  # a stream would begin without the session's header if a server were slow
            session, initialized = await legacy.initialize(endpoint, message, self._sessions)
            self._reply.headers.append((b"mcp-session-id", session.id.encode()))
            return initialized, 200
        response = await legacy.serve(endpoint, message, self._lasting_session(endpoint), self._reply)
        return response, 200 if response else 202

    async def _batch(self, endpoint: McpEndpoint, parsed: list[Any]) -> tuple[Any, int]:
        """Only 2025-03-26 has batches."""
        if self._headers.get("mcp-protocol-version", LEGACY[0]) not in LEGACY or not 0 < len(parsed) <= _LARGEST_BATCH:
            raise Fault(INVALID_REQUEST, "Send each message in a request of its own.", status=400)
        batch, session = [Message(one, strict=True) for one in parsed], self._lasting_session(endpoint)
        responses = await asyncio.gather(*(legacy.serve(endpoint, message, session, self._reply) for message in batch))
        answers = [response for response in responses if response]
        return answers or None, 200 if answers else 202

    def _session(self, endpoint: McpEndpoint) -> LegacySession | None:
        session_id = self._headers.get("mcp-session-id")
        return self._sessions.find(endpoint, session_id) if session_id else None

    def _lasting_session(self, endpoint: McpEndpoint) -> LegacySession | None:
        """Within a session a client cancels by saying so, and a broken connection must not be taken for that."""
        if session := self._session(endpoint):
            self._reply.on_hang_up = None
            self._number_events(endpoint, session, self._reply.made)
        return session

    async def _body(self, receive: _Receive) -> bytes:
        limit = self._host.config().settings.caps.body
        chunks: list[bytes] = []
        size, more = 0, True
        while more:
            part = await receive()
            if part["type"] == "http.disconnect":
                raise Fault(INVALID_REQUEST, "The request was cut off.", status=400)
            chunks.append(part.get("body", b""))
            size, more = size + len(chunks[-1]), part.get("more_body", False)
            if size > limit + WRAPPING:
                raise too_large(limit)
        return b"".join(chunks)


def _is_before(since: str, started_ms: int) -> bool:
    return since.isascii() and since.isdigit() and len(since) < 20 and 0 < int(since) < started_ms


def _headers(scope: Any) -> dict[str, str]:
    """A header that is given twice is joined, and so matches nothing that either copy claims."""
    headers = {name.decode("latin-1"): value.decode("latin-1").strip(" \t") for name, value in scope["headers"]}
    if len(headers) == len(scope["headers"]):
        return headers
    headers = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1").strip(" \t")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
