"""Subscriptions to resources, and in the modern era, to the changes that a legacy server announces unasked."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from anyio import TaskHandle
from anyio.abc import TaskGroup

from substrate.adapter import Invocation, JsonObject
from substrate.base.background import spawn
from substrate.base.backoff import Backoff
from substrate.kernel.providers import methods
from substrate_adapters.mcp.protocol import (
    ACKNOWLEDGED,
    FILTERS,
    INVALID_PARAMS,
    LISTEN,
    LISTS,
    METHOD_NOT_FOUND,
    UPDATED,
)
from substrate_adapters.mcp.upstream.failures import Failure, Lost, RpcError
from substrate_adapters.mcp.upstream.handshake import Greeting

_FAREWELL_TIMEOUT = 5.0


class Subscriptions:
    """Those of one session: who holds each, and which of them an update is for."""

    def __init__(self, request: Callable[..., Awaitable[JsonObject]], greeting: Greeting, group: TaskGroup) -> None:
        self._request = request
        self._greeting = greeting
        self._group = group
        self._subscribers: dict[str, list[Invocation]] = {}
        self._leaving: dict[str, TaskHandle[None]] = {}
        self._unconfirmed: dict[Invocation, asyncio.Timeout] = {}
        self._ended = asyncio.Event()
        changing = [name for name in LISTS if (self._greeting.offers(name) or {}).get("listChanged")]
        if changing and self._greeting.era == "modern":
            spawn(group, self._follow_lists({f"{name}ListChanged": True for name in changing}))

    def end(self) -> None:
        self._ended.set()

    async def hold(self, invocation: Invocation) -> JsonObject:
        """Keep one caller's subscription until it is cancelled, or the server ends it."""
        uri = invocation.arguments["uri"]
        if self._greeting.era == "modern":
            await self._hold_modern(invocation, {"resourceSubscriptions": [uri]})
        else:
            await self._hold_legacy(invocation, uri)
        raise Lost("It ended the subscription.")

    async def hold_for_extension(self, invocation: Invocation) -> JsonObject:
        """The same, for a filter that MCP does not define. Its own have guards of their own."""
        name = invocation.arguments["filter"]
        if self._greeting.era != "modern" or name.lower() in map(str.lower, FILTERS) or not methods.is_extension(name):
            raise RpcError({"code": INVALID_PARAMS, "message": "The server has no extension with this filter."})
        await self._hold_modern(invocation, {name: invocation.arguments["value"]})
        raise Lost("It ended the subscription.")

    def held_for(self, uri: str) -> list[str]:
        """The legacy subscriptions that an update is for. It may name a part of the resource that was subscribed to."""
        return [held for held in self._subscribers if uri == held or uri.startswith(held.rstrip("/") + "/")]

    def notified(self, method: str, params: JsonObject, subscriber: Invocation | None) -> None:
        uri = params.get("uri")
        if method == ACKNOWLEDGED and subscriber:
            agreed = params.get("notifications")
            of_extension = subscriber.tool == methods.LISTEN
            name = subscriber.arguments["filter"] if of_extension else "resourceSubscriptions"
            if isinstance(agreed, dict) and agreed.get(name) not in (None, False, []):
                if of_extension:
                    subscriber.emit("agreed", {name: agreed[name]})
                subscriber.emit("listening", {})
            elif limit := self._unconfirmed.pop(subscriber, None):
                limit.reschedule(0)
        elif method == UPDATED and isinstance(uri, str):
            legacy = [invocation for one in self.held_for(uri) for invocation in self._subscribers[one]]
            for invocation in [subscriber] if subscriber and self._greeting.era == "modern" else legacy:
                invocation.emit("resource_updated", {name: value for name, value in params.items() if name != "_meta"})

    async def _hold_modern(self, invocation: Invocation, wanted: JsonObject) -> None:
        """A server declines by leaving it out of its acknowledgement, and keeps the request open."""
        try:
            async with asyncio.timeout(None) as self._unconfirmed[invocation]:
                await self._request(LISTEN, {"notifications": wanted}, caller=invocation)
        except TimeoutError:
            raise RpcError({"code": INVALID_PARAMS, "message": "The server declined the subscription."}) from None
        finally:
            self._unconfirmed.pop(invocation, None)

    async def _hold_legacy(self, invocation: Invocation, uri: str) -> None:
        if leaving := self._leaving.get(uri):
            await leaving.wait()
        subscribers = self._subscribers.setdefault(uri, [])
        subscribers.append(invocation)
        try:
            await self._request("resources/subscribe", {"uri": uri})
            invocation.emit("listening", {})
            await self._ended.wait()
        finally:
            subscribers.remove(invocation)
            if not subscribers:
                del self._subscribers[uri]
                if not self._ended.is_set():
                    self._leaving[uri] = spawn(self._group, self._unsubscribe(uri))

    async def _unsubscribe(self, uri: str) -> None:
        try:
            with suppress(Failure), anyio.move_on_after(_FAREWELL_TIMEOUT):
                await self._request("resources/unsubscribe", {"uri": uri})
        finally:
            self._leaving.pop(uri, None)

    async def _follow_lists(self, wanted: JsonObject) -> None:
        backoff = Backoff()
        while not self._ended.is_set():
            began = time.monotonic()
            try:
                await self._request(LISTEN, {"notifications": wanted})
            except Failure as failure:
                if isinstance(failure, RpcError) and failure.error.get("code") == METHOD_NOT_FOUND:
                    return
            await asyncio.sleep(backoff.after_lasting(time.monotonic() - began))
