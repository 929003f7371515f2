"""The methods that both eras have. Each that reaches a provider becomes a call, which the gate decides on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import Any

from substrate.adapter import Call, Draft, Event, JsonObject, Reason, SubstrateError
from substrate.base import strictjson
from substrate.kernel.calls.following import Follow
from substrate.kernel.providers import methods
from substrate.model.pending import despite_outages
from substrate_adapters.mcp import tasks
from substrate_adapters.mcp.door import apps, extensions, names, shapes, uris
from substrate_adapters.mcp.door.endpoints import McpEndpoint
from substrate_adapters.mcp.door.streams import Outlet
from substrate_adapters.mcp.jsonrpc import Fault, Message, no_such_method
from substrate_adapters.mcp.protocol import CAPABILITIES, INVALID_PARAMS, LOG_LEVEL, OURS, RECEIPT

KEY, _TIMEOUT, _GRANTS = "substrate/idempotencyKey", "substrate/timeoutMs", "substrate/grants"
_NOT_FOR_THE_TOOL = {
    "progressToken",
    "traceparent",
    KEY,
    _TIMEOUT,
    _GRANTS,
    RECEIPT,
    extensions.PROVIDER,
}


class Handler(ABC):
    """Serves one request. Each era adds its own methods, and its way of putting a tool's questions to the client."""

    meta: JsonObject
    """The request's `_meta`, as a modern client would have sent it."""
    endpoint: McpEndpoint
    request: Message
    reply: Outlet
    after = 0
    """The last of the call's events that has been seen."""
    takes_task = False
    """The client would take a task in place of the result."""
    task_began: Event | None = None
    """Set once the server has made one. From then on the call goes on without this request."""
    passed_on: tuple[str, ...] = ("progress", "log", "extension")
    """The kinds of a call's events that the era has notifications for."""
    unstated_log_level: str | None = None
    """From which level up a client that has stated none is sent the server's logs."""

    @property
    def with_receipt(self) -> bool:
        return self.meta.get(RECEIPT, self.endpoint.with_receipts) is True

    @abstractmethod
    async def see_through(self, tool: str, arguments: JsonObject) -> Call:
        """Make a call, and deal with its questions in the way of the era."""

    def as_task(self, call: Call) -> JsonObject | None:
        """The answer for a client that takes a task, if the call is to be one."""
        return None

    async def result(self) -> JsonObject:
        """Of any method but `tools/call`."""
        request, endpoint = self.request, self.endpoint
        match request.method:
            case "tools/list":
                tools = await endpoint.tools(with_apps=tasks.has_extension(self.meta.get(CAPABILITIES), apps.EXTENSION))
                return {"tools": tools} | endpoint.beside_tools()
            case str(method) if method in methods.LISTINGS:
                cursor = None if request.params.get("cursor") is None else request.text("cursor")
                meta = {key: value for key, value in self.meta.items() if not key.startswith(OURS)}
                return await endpoint.listing(method, cursor, meta)
            case methods.READ:
                return await self._read()
            case methods.GET:
                provider, name = await endpoint.prompt(request.text("name"))
                given = {"arguments": request.members("arguments")} if "arguments" in request.params else {}
                call = await self.see_through(f"{provider}.{methods.GET}", {"name": name} | given)
                return await endpoint.with_clear_links(provider, shapes.method_result(call, self.with_receipt))
            case methods.COMPLETE:
                return await self._complete()
            case str(method) if methods.is_extension(method):
                provider = await extensions.provider_for(endpoint.view, endpoint.provider, request)
                call = await self.see_through(f"{provider}.{methods.EXTENSION}", extensions.arguments_of(request))
                return shapes.method_result(call, self.with_receipt)
        raise no_such_method(request.method)

    async def start(self, tool: str, arguments: JsonObject) -> Call:
        meta = self.meta.copy()
        for key in _NOT_FOR_THE_TOOL.intersection(meta):
            del meta[key]
        if not meta.get(CAPABILITIES):
            meta.pop(CAPABILITIES, None)
        traceparent = self.meta.get("traceparent")
        draft = Draft(
            tool,
            strictjson.dump(arguments),
            idempotency_key=self.meta.get(KEY),
            timeout_ms=self.meta.get(_TIMEOUT),
            traceparent=traceparent if isinstance(traceparent, str) and 0 < len(traceparent) <= 128 else None,
            meta=meta,
            grants=self.meta.get(_GRANTS),
            arguments=arguments,
        )
        try:
            return await self.endpoint.gateway.call(self.endpoint.caller, draft, self._follow(0))
        except SubstrateError as error:
            if error.reason != Reason.STORE_UNAVAILABLE or "id" not in error.details:
                raise
            # Most clients could not ask for the outcome later, and would make the call again.
            return await self.resume(error.details["id"], 0)

    async def answer(self, call_id: str, round: int, **answer: Any) -> SubstrateError | None:
        """Returns the refusal, unless that says only that the call has moved on."""
        draft = Draft("substrate.call_answer", strictjson.dump({"id": call_id, "round": round, **answer}))
        error = (await self.endpoint.gateway.call(self.endpoint.caller, draft)).error
        return None if error is None or error.reason in (Reason.CONFLICT, Reason.NOT_FOUND) else error

    async def resume(self, call_id: str, known_round: int) -> Call:
        gateway, caller = self.endpoint.gateway, self.endpoint.caller
        return await despite_outages(lambda: gateway.resume(caller, call_id, self._follow(known_round)))

    def notice_of(self, event: Event) -> JsonObject | None:
        """The notification for one of the call's events, if the client has a use for it."""
        if event.kind == "progress":
            if "progressToken" not in self.meta:
                return None
            event = Event(event.seq, event.kind, event.data | {"progressToken": self.meta["progressToken"]})
        log_level = self.meta.get(LOG_LEVEL, self.unstated_log_level)
        return shapes.announcement(event, log_level) if event.kind in self.passed_on else None

    async def call_tool(self) -> JsonObject:
        endpoint, capabilities = self.endpoint, self.meta.get(CAPABILITIES)
        name, arguments = self.request.text("name"), self.request.members("arguments")
        if name in endpoint.own_names:
            name, arguments = endpoint.unwrap(name, arguments)
            if own := await endpoint.own_result(name, arguments):
                return own
        shows_apps = capabilities and tasks.has_extension(capabilities, apps.EXTENSION)
        tool = await (endpoint.tool_with_apps(name) if shows_apps else endpoint.tool(name))
        if methods.is_method(tool):
            raise Fault(INVALID_PARAMS, "That is a method of MCP, not a tool.")
        try:
            call = await self.see_through(tool, arguments)
            if self.takes_task and (task := self.as_task(call)):
                return task
            if call.state.final:
                return await self.endpoint.tool_result(call, self.with_receipt)
            events: list[Event] = []
            now = await self.endpoint.gateway.watch(
                self.endpoint.caller, call.id, Follow(wait=False, on_event=events.append)
            )
            if now.state.final:
                return await self.endpoint.tool_result(now, self.with_receipt)
            return shapes.held_result(call, events)
        except SubstrateError as error:
            if error.reason != Reason.NOT_ALLOWED:
                raise
            return shapes.tool_error(error)  # the right went while the call waited for input

    async def _read(self) -> JsonObject:
        asked = self.request.text("uri")
        provider, uri = await self.endpoint.resource(asked)
        call = await self.see_through(f"{provider}.{methods.READ}", {"uri": uri})
        result = shapes.method_result(call, self.with_receipt)
        if uri != asked:
            return uris.with_uris(result, partial(names.qualified, provider))
        return await self.endpoint.with_clear_links(provider, result, asked)

    async def _complete(self) -> JsonObject:
        request, ref = self.request, self.request.members("ref")
        field, find = (
            ("name", self.endpoint.prompt) if ref.get("type") == "ref/prompt" else ("uri", self.endpoint.resource)
        )
        if not isinstance(ref.get(field), str):
            raise Fault(INVALID_PARAMS, "`ref` must give a prompt's name or a resource's uri.")
        provider, own = await find(ref[field])
        offer = await self.endpoint.view.offer(provider)
        is_undeclared = offer and "completions" not in offer.about.get("capabilities", {})
        arguments = {name: request.members(name) for name in ("argument", "context") if name in request.params}
        call = await self.start(f"{provider}.{methods.COMPLETE}", arguments | {"ref": ref | {field: own}})
        if is_undeclared and call.error and not (self.endpoint.provider and "jsonrpc" in call.error.details):
            return {"completion": {"values": []}}
        return shapes.method_result(call)

    def _follow(self, known_round: int) -> Follow:
        return Follow(
            on_event=self._on_event,
            after=self.after,
            on_id=self.reply.made.append,
            known_round=known_round,
            briefly=True,
            until=tasks.EVENT if self.takes_task else None,
        )

    def _on_event(self, event: Event) -> None:
        if self.task_began:
            return
        self.after = event.seq
        if event.kind == tasks.EVENT and self.takes_task:
            self.task_began = event
        elif message := self.notice_of(event):
            self.reply.push(message)


async def pass_on(endpoint: McpEndpoint, notification: Message) -> None:
    """Give a server a notification outside MCP. Nothing can be said to its sender, so a refusal is only recorded."""
    if methods.is_extension(str(notification.method)):
        with suppress(Fault):
            provider = await extensions.provider_for(endpoint.view, endpoint.provider, notification)
            await endpoint.gateway.call(endpoint.caller, extensions.draft_of(provider, notification))
