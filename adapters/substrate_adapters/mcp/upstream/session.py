"""MCP over one connection. Above this, the eras look alike."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from substrate.adapter import Invocation, JsonObject, Reason, SubstrateError
from substrate.base import strictjson
from substrate.base.background import background
from substrate.kernel.providers import methods
from substrate_adapters.mcp import protocol, tasks
from substrate_adapters.mcp.headers import Mirrors, mirrors_of, request_headers
from substrate_adapters.mcp.jsonrpc import notification
from substrate_adapters.mcp.protocol import CAPABILITIES, CLIENT_INFO, HEADER_MISMATCH, LOG_LEVEL, LOG_LEVELS
from substrate_adapters.mcp.servers.entry import Era
from substrate_adapters.mcp.servers.server import Server
from substrate_adapters.mcp.upstream.failures import BadAnswer, Failure, Lost, RpcError
from substrate_adapters.mcp.upstream.handshake import (
    Greeting,
    Hello,
    ProbingClient,
    pass_probe_on,
    passed_on,
    shake_hands,
)
from substrate_adapters.mcp.upstream.inputs import Callers, Inputs
from substrate_adapters.mcp.upstream.peer import Peer, Transport
from substrate_adapters.mcp.upstream.roots import guard_for
from substrate_adapters.mcp.upstream.subscriptions import Subscriptions
from substrate_adapters.mcp.upstream.tasks import ServerTasks

_MOST_PAGES = 1000
_KINDS = {method: kind for kind, method in protocol.NOTIFICATIONS.items()}
_OF_ONE_ANSWER = ("tools", "nextCursor", "resultType", "ttlMs", "cacheScope")


class ServerSession:
    """Owns one connection to a server: its transport, its era, what it last listed, and its background work.

    `open` and `close` are called by one task.
    """

    greeting: Greeting
    group: TaskGroup
    """For work that ends with the session."""

    def __init__(self, transport: Transport, server: Server, hello: Hello) -> None:
        self.transport = transport
        self.tools_stale = asyncio.Event()
        self.tools_announced = False
        """The server itself said that they changed, which clients are told even if they are the same again."""
        self.on_end: Callable[[Failure], None] | None = None
        self.on_notice: Callable[[str, JsonObject | None], None] | None = None
        self.left_out: dict[str, str] = {}
        """The tools of the last listing that cannot be offered, each with the reason."""
        self.excluded: frozenset[str] = frozenset()
        """The tools of the last listing that the config does not let it offer."""
        self.beside_tools: JsonObject = {}
        """What else the last listing held, such as its `_meta`."""
        self._server = server
        self._hello = hello
        self._peer = Peer(transport, self, server.secrets)
        self._lifetime = AsyncExitStack()
        self._modern = self._stateless = False
        self._callers = Callers()
        self._subscriptions: Subscriptions | None = None
        self._server_tasks: ServerTasks | None = None
        self._definitions: dict[str, JsonObject] = {}
        self._mirrors: dict[str, Mirrors] = {}
        self._log_level = len(LOG_LEVELS)
        self._setting_log_level = asyncio.Lock()
        self._minds_log_level = False
        """Some caller of this legacy server has stated a level."""

    @property
    def failure(self) -> Failure | None:
        return self._peer.failure

    async def open(self, era: Era) -> None:
        self.group = await self._lifetime.enter_async_context(background())
        self._inputs = Inputs(self._server, self._peer, self._callers, self.group)
        await self.transport.open(self._peer)
        greeting, client = None, self._server.client
        if era == "auto" and self._server.project and isinstance(client, ProbingClient) and client.hello:
            greeting = await pass_probe_on(self._peer, self._hello, client)
            self._hello = Hello.of_session(client.hello, self._server.forwards)
            self._inputs.close()  # the client may have become one that can be asked
            self._inputs = Inputs(self._server, self._peer, self._callers, self.group)
        if "roots" in self._server.forwards and not self.transport.home_hidden:
            self._inputs.guard = guard_for(self._server)
        self.greeting = greeting or await shake_hands(self._peer, era, self._hello)
        self._modern, self._stateless = self.greeting.era == "modern", self.transport.stateless
        self._subscriptions = Subscriptions(self.request, self.greeting, self.group)
        self._server_tasks = ServerTasks(
            self.request, self.greeting, self._peer, self._inputs, self.group, self._server.forwards
        )

    async def close(self) -> None:
        self.on_end = self.on_notice = None
        self._inputs.close()
        self._peer.end(Lost("The broker stopped it."))
        try:
            await self.transport.close()
        finally:
            await self._lifetime.aclose()

    def request(self, method: str, params: JsonObject, *, caller: Invocation | None = None) -> Awaitable[JsonObject]:
        """Make any request. It takes `params` over, and adds what the era and the transport require."""
        headers = None
        if self._stateless:
            mirrors = self._mirrors.get(params["name"]) if method == "tools/call" else None
            headers = request_headers(method, params, mirrors)
        meta = self._meta_for(caller) | params.get("_meta", {})
        return self._peer.request(method, params | {"_meta": meta} if meta else params, headers, caller)

    async def list_tools(self) -> dict[str, JsonObject]:
        self.tools_stale.clear()
        try:
            pages = await self._pages("tools/list", "tools")
        except RpcError:
            if self.greeting.offers("tools") is not None:
                raise
            pages = []
        listed = [tool for page in pages for tool in page["tools"]]
        self.beside_tools = {key: value for page in pages for key, value in page.items() if key not in _OF_ONE_ANSWER}
        named = {tool["name"]: tool for tool in listed if isinstance(tool, dict) and isinstance(tool.get("name"), str)}
        self._definitions, self._mirrors, self.left_out = named, {}, {}
        self.excluded = frozenset(name for name in named if not self._server.offers(name))
        if self._inputs.guard:
            self._inputs.guard.definitions = named
        return {name: tool for name, tool in named.items() if name and self._admit(name, tool)}

    async def call(self, invocation: Invocation) -> JsonObject:
        assert self._subscriptions and self._server_tasks
        tool, callers, inputs = invocation.tool, self._callers, self._inputs
        callers.agents.add(invocation.principal)
        if tool == methods.SUBSCRIBE:
            return await self._subscriptions.hold(invocation)
        if tool == methods.LISTEN:
            return await self._subscriptions.hold_for_extension(invocation)
        callers.began[invocation] = time.monotonic()
        try:
            if invocation.meta and not self._modern:
                if self._minds_log_level or LOG_LEVEL in invocation.meta:
                    await self._lower_log_level(invocation)
                if inputs.asked_for_roots:
                    await inputs.share_roots(invocation)
            if inputs.guard:
                inputs.guard.check(invocation)
            if tool == methods.EXTENSION:
                return methods.result(await self._extend(invocation))
            if tool in methods.TOOLS:
                return methods.result(await inputs.converse(invocation, partial(self._ask, invocation)))
            send = partial(self._call_stateless if self._stateless else self._call_tool, invocation)
            if self._server_tasks.possible:
                return await self._server_tasks.see_through(invocation, self._definitions.get(tool, {}), send)
            result = await send({})
            return await inputs.converse(invocation, send, result) if "resultType" in result else result
        except asyncio.CancelledError:
            callers.abandoned[invocation.principal] = time.monotonic()
            raise
        finally:
            del callers.began[invocation]

    def asked(self, request_id: Any, method: str, params: JsonObject, caller: Invocation | None) -> None:
        params, caller = self._without_task(params, caller)
        self._inputs.asked(request_id, method, params, caller)

    def notified(self, method: str, params: JsonObject, caller: Invocation | None) -> None:
        kind = _KINDS.get(method, "")
        params, caller = self._without_task(params, caller)
        if method in (protocol.ACKNOWLEDGED, protocol.UPDATED) and self._subscriptions:
            self._subscriptions.notified(method, params, caller)
        if method == "notifications/cancelled":
            self._inputs.withdrawn(params.get("requestId"))
        elif kind == "tools_changed" or (method == protocol.ACKNOWLEDGED and not caller):
            # A change may also have slipped in between the last listing and the start of a subscription.
            self.tools_announced |= kind == "tools_changed"
            self.resynchronise()
        elif kind.endswith("_changed") and self.on_notice:
            self.on_notice(kind, None)
        elif kind in ("log", "elicitation_complete"):
            self._pass_on(kind, self._server.secrets.hide_within(params), caller)
        elif method == protocol.UPDATED:
            self._announce_unless_subscribed(params)
        elif method in (tasks.LEGACY_STATUS, tasks.MODERN_STATUS) and self._server_tasks:
            self._server_tasks.notified(method, params)
        elif methods.is_extension(method):
            self._pass_on("extension", {"method": method, "params": params}, caller)

    def resynchronise(self) -> None:
        self.tools_stale.set()

    def ended(self, failure: Failure) -> None:
        if self._subscriptions:
            self._subscriptions.end()
        if self.on_end:
            self.on_end(failure)

    def _announce_unless_subscribed(self, update: JsonObject) -> None:
        """Some legacy servers announce every change of a resource, and have no subscriptions."""
        uri, subscriptions = update.get("uri"), self._subscriptions
        if subscriptions is None:
            return
        if self.greeting.era != "legacy" or (self.greeting.offers("resources") or {}).get("subscribe"):
            return
        if self.on_notice and isinstance(uri, str) and not subscriptions.held_for(uri):
            self.on_notice("unsubscribed_update", {"uri": uri})

    def _without_task(self, params: JsonObject, caller: Invocation | None) -> tuple[JsonObject, Invocation | None]:
        """A message that names a task shows whose it is. The caller knows that task by another id."""
        if self._server_tasks is None or (task_id := tasks.related_id(params)) is None:
            return params, caller
        return tasks.related_to(params, None), self._server_tasks.caller_of(task_id) or caller

    def _pass_on(self, kind: str, data: JsonObject, caller: Invocation | None) -> None:
        if caller is None and len(self._callers.agents) > 1:
            return  # a server also logs about calls that it has answered, so this may be about anybody's
        if caller := caller or next(iter(self._callers.candidates()), None):
            caller.emit(kind, data)
        elif self.on_notice:
            self.on_notice(kind, data)

    def _meta_for(self, caller: Invocation | None) -> JsonObject:
        meta = self._hello.as_meta() if self._modern else {}
        if caller is None:
            return meta
        for key, value in caller.meta.items():
            if not key.startswith(protocol.OURS):
                meta[key] = value
        if caller.traceparent:
            meta["traceparent"] = caller.traceparent
        if self._modern:
            meta[CAPABILITIES] = passed_on(caller.meta.get(CAPABILITIES), self._server.forwards)
            client = caller.meta.get(CLIENT_INFO) or ((caller.session and caller.session.hello) or {}).get("clientInfo")
            if isinstance(client, dict):
                meta[CLIENT_INFO] = client
            if (level := _log_level_of(caller)) in LOG_LEVELS:
                meta[LOG_LEVEL] = level
        return meta

    async def _lower_log_level(self, caller: Invocation) -> None:
        """A legacy session has one level, so it is the lowest that any caller has wanted. The door filters.

        The server keeps its own default until some caller states a level.
        """
        self._minds_log_level = True
        level = _log_level_of(caller) if self._log_level < len(LOG_LEVELS) else caller.meta.get(LOG_LEVEL)
        async with self._setting_log_level:  # or later calls would overtake this one
            if level in LOG_LEVELS[: self._log_level] and self.greeting.offers("logging") is not None:
                self._log_level = LOG_LEVELS.index(level)
                with suppress(RpcError), anyio.move_on_after(2):
                    await self.request("logging/setLevel", {"level": level})

    async def _extend(self, invocation: Invocation) -> JsonObject:
        """Send a request or a notification that MCP does not define."""
        method, given = invocation.arguments["method"], invocation.arguments.get("params") or {}
        if not methods.is_extension(method):
            message = f"{method[:100]!r} is not the name of a method outside MCP. Call MCP's own as what they are."
            raise SubstrateError(Reason.BAD_ARGUMENTS, message, {"field": "method"})
        params = {key: value for key, value in given.items() if key != "_meta"}
        if not invocation.arguments.get("notification"):
            return await self._inputs.converse(
                invocation, lambda answers: self.request(method, params | answers, caller=invocation)
            )
        meta = self._meta_for(invocation)
        params |= {"_meta": meta} if meta else {}
        if self._stateless:
            self.transport.send(notification(method, params), request_headers(method, params))
        else:
            await self.transport.deliver(notification(method, params))
        return {}

    async def _ask(self, invocation: Invocation, answers: JsonObject) -> JsonObject:
        return await self.request(invocation.tool, invocation.arguments | answers, caller=invocation)

    def _call_tool(self, invocation: Invocation, answers: JsonObject) -> Awaitable[JsonObject]:
        params = {"name": invocation.tool, "arguments": invocation.arguments} | answers
        return self.request("tools/call", params, caller=invocation)

    async def _call_stateless(self, invocation: Invocation, answers: JsonObject) -> JsonObject:
        try:
            return await self._call_tool(invocation, answers)
        except RpcError as refusal:
            if refusal.error.get("code") != HEADER_MISMATCH:
                raise
        # The tool did not run: its schema now asks for other headers than the one we knew.
        await self.list_tools()
        self.resynchronise()
        return await self._call_tool(invocation, answers)

    async def _pages(self, method: str, key: str) -> list[JsonObject]:
        pages: list[JsonObject] = []
        cursors: list[Any] = []
        while len(cursors) < _MOST_PAGES:
            try:
                page = await self.request(method, {"cursor": cursors[-1]} if cursors else {})
            except RpcError:
                if cursors[-1:] != [""]:
                    raise
                return pages  # this server meant the end by its empty cursor
            if not isinstance(page.get(key), list):
                raise BadAnswer(f"Its answer to {method} has no list of {key}.")
            pages.append(page)
            cursor = page.get("nextCursor")
            if (not cursor and cursor != "") or cursor in cursors:
                return pages
            cursors.append(cursor)
        raise BadAnswer(f"Its answer to {method} has more than {_MOST_PAGES} pages.")

    def _admit(self, name: str, tool: JsonObject) -> bool:
        if not self._server.offers(name):
            return False
        try:
            if name in methods.TOOLS:
                raise ValueError("its name is that of an MCP method")
            # A definition that cannot be written again can be neither hashed nor sent.
            strictjson.dump(tool)
            if self._stateless:
                self._mirrors[name] = mirrors_of(tool.get("inputSchema"))
        except (ValueError, RecursionError) as error:
            self.left_out[name] = str(error)
        return name not in self.left_out


def _log_level_of(caller: Invocation) -> Any:
    """A legacy client expects logs without asking for them."""
    hello = (caller.session and caller.session.hello) or {}
    return caller.meta.get(LOG_LEVEL, "info" if hello.get("protocolVersion") in protocol.LEGACY else None)
