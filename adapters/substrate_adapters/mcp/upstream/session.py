"""MCP over one connection. Above this, the eras look alike."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from substrate.adapter import Invocation, JsonObject, Tasks, strictjson
from substrate_adapters.mcp.servers.entry import Era
from substrate_adapters.mcp.upstream.backoff import Backoff
from substrate_adapters.mcp.upstream.failures import BadAnswer, Failure, Lost, RpcError
from substrate_adapters.mcp.upstream.handshake import Greeting, shake_hands
from substrate_adapters.mcp.upstream.headers import Mirrors, mirrors_of, request_headers
from substrate_adapters.mcp.upstream.peer import Callback, Peer
from substrate_adapters.mcp.upstream.protocol import HEADER_MISMATCH, METHOD_NOT_FOUND, MODERN, modern_meta
from substrate_adapters.mcp.upstream.transport import Transport

_MOST_PAGES = 1000


class Session:
    greeting: Greeting

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.tools_stale = asyncio.Event()
        self.on_end: Callable[[Failure], None] | None = None
        self.left_out: dict[str, str] = {}
        """The tools of the last listing that cannot be offered, each with the reason."""
        self._peer = Peer(transport, self)
        self._tasks = Tasks()
        self._mirrors: dict[str, Mirrors] = {}

    @property
    def failure(self) -> Failure | None:
        return self._peer.failure

    async def open(self, era: Era) -> None:
        await self.transport.open(self._peer)
        self.greeting = await shake_hands(self._peer, era)
        if self.greeting.era == "modern" and (self.greeting.offers("tools") or {}).get("listChanged"):
            self._tasks.spawn(self._subscribe())

    async def close(self) -> None:
        self.on_end = None
        self._tasks.cancel()
        self._peer.end(Lost("The broker stopped it."))
        try:
            await self.transport.close()
        finally:
            await self._tasks.close()

    async def request(
        self,
        method: str,
        params: JsonObject,
        *,
        mirrors: Mirrors | None = None,
        on_progress: Callback | None = None,
        on_late: Callback | None = None,
    ) -> JsonObject:
        """Make any request. It takes `params` over, and adds what the era and the transport require."""
        headers = request_headers(method, params, mirrors) if self.transport.stateless else None
        if self.greeting.version == MODERN:
            params["_meta"] = params.get("_meta", {}) | modern_meta()
        return await self._peer.request(method, params, headers=headers, on_progress=on_progress, on_late=on_late)

    async def list_tools(self) -> dict[str, JsonObject]:
        self.tools_stale.clear()
        try:
            listed = await self._list("tools/list", "tools")
        except RpcError:
            if self.greeting.offers("tools") is not None:
                raise
            listed = []
        named = {tool["name"]: tool for tool in listed if isinstance(tool, dict) and isinstance(tool.get("name"), str)}
        self._mirrors, self.left_out = {}, {}
        return {name: tool for name, tool in named.items() if name and self._admit(name, tool)}

    async def call_tool(self, invocation: Invocation) -> JsonObject:
        try:
            result = await self._call(invocation)
        except RpcError as refusal:
            if not self.transport.stateless or refusal.error.get("code") != HEADER_MISMATCH:
                raise
            # The tool did not run: its schema now asks for other headers than the one we knew.
            await self.list_tools()
            self.resynchronise()
            result = await self._call(invocation)
        if result.get("resultType") == "input_required":
            raise BadAnswer("It asked for more input, which the broker does not pass on to callers.")
        return result

    def asked(self, request_id: Any, method: str, params: JsonObject) -> None:
        """Every request that a server makes of its client is answered here."""
        if method == "ping":
            self._peer.respond(request_id, {"result": {}})
        else:
            self._peer.respond(request_id, {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}})

    def notified(self, method: str, params: JsonObject) -> None:
        # A change may also have slipped in between the last listing and the start of a subscription.
        if method in ("notifications/tools/list_changed", "notifications/subscriptions/acknowledged"):
            self.resynchronise()

    def resynchronise(self) -> None:
        self.tools_stale.set()

    def ended(self, failure: Failure) -> None:
        if self.on_end:
            self.on_end(failure)

    async def _call(self, invocation: Invocation) -> JsonObject:
        params: JsonObject = {"name": invocation.tool, "arguments": invocation.arguments}
        if invocation.traceparent:
            params["_meta"] = {"traceparent": invocation.traceparent}
        return await self.request(
            "tools/call",
            params,
            mirrors=self._mirrors.get(invocation.tool),
            on_progress=partial(invocation.emit, "progress"),
            on_late=invocation.answered_late,
        )

    async def _list(self, method: str, key: str) -> list[Any]:
        items: list[Any] = []
        cursors: list[Any] = []
        while len(cursors) < _MOST_PAGES:
            page = await self.request(method, {"cursor": cursors[-1]} if cursors else {})
            if not isinstance(page.get(key), list):
                raise BadAnswer(f"Its answer to {method} has no list of {key}.")
            items += page[key]
            cursor = page.get("nextCursor")
            if not cursor or cursor in cursors:
                return items
            cursors.append(cursor)
        raise BadAnswer(f"Its answer to {method} has more than {_MOST_PAGES} pages.")

    def _admit(self, name: str, tool: JsonObject) -> bool:
        try:
            # Python's JSON lets NaN and Infinity in, and a definition that holds one can be neither hashed nor sent.
            strictjson.dump(tool)
            if self.transport.stateless:
                self._mirrors[name] = mirrors_of(tool.get("inputSchema"))
        except (ValueError, RecursionError) as error:
            self.left_out[name] = str(error)
        return name not in self.left_out

    async def _subscribe(self) -> None:
        backoff = Backoff()
        while not self.failure:
            began = time.monotonic()
            try:
                await self.request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
            except Failure as failure:
                if isinstance(failure, RpcError) and failure.error.get("code") == METHOD_NOT_FOUND:
                    return
            await asyncio.sleep(backoff.after_lasting(time.monotonic() - began))
