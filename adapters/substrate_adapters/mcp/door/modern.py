"""MCP 2026-07-28, in which each request stands alone."""

from __future__ import annotations

import asyncio
import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import anyio

from substrate.adapter import Call, Event, JsonObject, Reason, SubstrateError, Tool
from substrate.base import strictjson
from substrate.base.background import background, spawn
from substrate.model import questions
from substrate_adapters.mcp import protocol, tasks
from substrate_adapters.mcp.door import extensions, shapes
from substrate_adapters.mcp.door.endpoints import McpEndpoint
from substrate_adapters.mcp.door.feed import Feed
from substrate_adapters.mcp.door.handler import KEY, Handler
from substrate_adapters.mcp.door.streams import Outlet
from substrate_adapters.mcp.door.tasks import Task, visible
from substrate_adapters.mcp.headers import Mirrors, mirrors_of, mismatch
from substrate_adapters.mcp.jsonrpc import Fault, Message, notification
from substrate_adapters.mcp.protocol import CAPABILITIES, INVALID_PARAMS, MODERN, SUBSCRIPTION_ID, VERSION

_MOST_NAMED = 1000
_NEXT_ROUND_TIMEOUT = 5.0
_STATE = re.compile(r"([\w-]{1,64})\.([0-9]{1,4})\.([0-9]{1,9})\.[0-9a-f]+")
_STATUS = {
    protocol.METHOD_NOT_FOUND: 404,
    protocol.HEADER_MISMATCH: 400,
    protocol.MISSING_CAPABILITY: 400,
    protocol.UNSUPPORTED_VERSION: 400,
}
_MOST_FILTERS = 16

_Headers = Mapping[str, str] | None
"""None on the home's socket, which has none."""


class _Parked(Exception):
    """The client is to come again with answers."""

    def __init__(self, result: JsonObject) -> None:
        self.result = result


async def serve(endpoint: McpEndpoint, request: Message, headers: _Headers, reply: Outlet) -> tuple[JsonObject, int]:
    """The response to a request, and its HTTP status."""
    try:
        _check(request, headers)
        endpoint.client_meta, handler = request.meta, _ModernHandler(endpoint, request, headers, reply)
        try:
            result = await (handler.call_tool() if request.method == "tools/call" else handler.result())
        except _Parked as parked:
            result = parked.result
    except Fault as fault:
        response = shapes.error_for_modern(fault).response(request.id)
        return response, fault.status or _STATUS.get(fault.error["code"], 200)
    return request.answered(shapes.for_modern(request.method, result, endpoint.server_info())), 200


def _check(request: Message, headers: _Headers) -> None:
    version = request.meta.get(VERSION)
    stated = version if headers is None else headers.get("mcp-protocol-version")
    if isinstance(version, str) and stated != version:
        raise Fault(protocol.HEADER_MISMATCH, "The header MCP-Protocol-Version must repeat the version in _meta.")
    if stated not in (MODERN, None):
        message = f"Use MCP {MODERN}, or begin with `initialize` for one of {', '.join(protocol.LEGACY)}."
        raise Fault(protocol.UNSUPPORTED_VERSION, message, {"supported": [MODERN], "requested": stated})
    if version != MODERN or not isinstance(request.meta.get(CAPABILITIES), dict):
        raise Fault(INVALID_PARAMS, f"params._meta must have {VERSION} and {CAPABILITIES}.", status=400)
    if request.meta.get(protocol.LOG_LEVEL, "info") not in protocol.LOG_LEVELS:
        raise Fault(INVALID_PARAMS, f"The log level must be one of {', '.join(protocol.LOG_LEVELS)}.")
    _check_headers(request, headers, None)


def _check_headers(request: Message, headers: _Headers, mirrors: Mirrors | None) -> None:
    if headers is not None and (wrong := mismatch(headers, request.method or "", request.params, mirrors)):
        raise Fault(protocol.HEADER_MISMATCH, f"The header {wrong} must repeat what the request's body says.")


class _ModernHandler(Handler):
    def __init__(self, endpoint: McpEndpoint, request: Message, headers: _Headers, reply: Outlet) -> None:
        self.endpoint, self.request, self.meta, self.reply = endpoint, request, request.meta, reply
        self._headers = headers
        self.takes_task = request.method == "tools/call" and tasks.has_extension(request.meta[CAPABILITIES])

    async def result(self) -> JsonObject:
        if self.request.method == "server/discover":
            about = await self.endpoint.about()
            about["capabilities"] = _in_modern_form(about["capabilities"])
            return {"supportedVersions": [MODERN]} | {
                key: about[key] for key in about.keys() - {"serverInfo", "protocolVersion"}
            }
        if self.request.method == protocol.LISTEN:
            return await self._listen()
        if self.request.method in ("tasks/get", "tasks/update", "tasks/cancel"):
            return await self._about_task()
        return await super().result()

    def as_task(self, call: Call) -> JsonObject | None:
        if not self.task_began:
            return None
        task = Task.begun(self.endpoint, call, self.task_began)
        return {"resultType": "task"} | task.as_modern() | task.meta()

    async def see_through(self, tool: str, arguments: JsonObject) -> Call:
        self._check_mirrored(tool, arguments)
        responses = self._responses() if "inputResponses" in self.request.params else {}
        if self.request.params.get("requestState") is not None:
            call = await self._go_on(*self._read_state(tool, arguments), responses)
            if call.tool != tool:
                raise _bad_state()
        else:
            call = await self.start(tool, arguments)
            # A server that keeps no state lets a client answer without having been asked.
            if call.questions and not self.task_began and responses.keys() & call.questions.requests.keys():
                call = await self._go_on(call.id, call.questions.round, responses)
        if self.task_began:
            return call
        if call.questions:
            state = _state(call.id, call.questions.round, self.after, tool, arguments)
            raise _Parked(
                {"resultType": "input_required", "inputRequests": call.questions.requests, "requestState": state}
            )
        if call.error and call.error.details.get("jsonrpc", {}).get("code") == protocol.MISSING_CAPABILITY:
            raise shapes.fault_of(call.error)
        if call.error and (visits := shapes.demanded_visits(call.error)):
            self._ask_to_visit(visits, responses)
            urls = " ".join(str(visit["params"].get("url")) for visit in visits.values())
            message = f"{call.error.message} The user must first visit {urls}"
            return replace(call, error=SubstrateError(Reason.UNANSWERED, message))
        return call

    def _responses(self) -> JsonObject:
        responses = self.request.members("inputResponses")
        if not all(isinstance(response, dict) for response in responses.values()):
            raise Fault(INVALID_PARAMS, "Each of the inputResponses must be an object.")
        return responses

    def _check_takes_tasks(self) -> None:
        if not tasks.has_extension(self.meta[CAPABILITIES]):
            message = f"Declare the extension {tasks.EXTENSION} among the client's capabilities."
            raise Fault(protocol.MISSING_CAPABILITY, message, {"requiredCapabilities": tasks.REQUIRED})

    async def _about_task(self) -> JsonObject:
        self._check_takes_tasks()
        task = await Task.find(self.endpoint, self.request.text("taskId"))
        if self.request.method == "tasks/get":
            return await task.with_result(self.with_receipt)
        if self.request.method == "tasks/update":
            await self._update(task, self._responses())
        elif not task.call.state.final:
            await task.cancel()
        return {}

    async def _update(self, task: Task, responses: JsonObject) -> None:
        """A call takes one answer to a round, and asks again for what that left out. A client may answer in parts."""
        while responses.keys() & task.last_asked.keys() and not task.call.state.final:
            asked, round = task.last_asked, task.last_round
            if task.call.questions:
                given = {key: responses[key] for key in responses.keys() & asked.keys()}
                if refusal := await self.answer(task.call.id, round, responses=given):
                    raise shapes.fault_of(refusal)
            if asked.keys() <= responses.keys():
                return
            with anyio.move_on_after(_NEXT_ROUND_TIMEOUT) as waiting:
                await task.next_stop(round)
            if waiting.cancelled_caught:
                return

    def _ask_to_visit(self, visits: Mapping[str, JsonObject], responses: JsonObject) -> None:
        """The call has failed, and the retry is a new one. Under an idempotency key it would be this one again."""
        declined = any(responses[key].get("action") != "accept" for key in responses.keys() & visits.keys())
        unable = any(questions.lacking(self.meta, visit) for visit in visits.values())
        if not (declined or unable or KEY in self.meta):
            raise _Parked({"resultType": "input_required", "inputRequests": visits})

    async def _go_on(self, call_id: str, round: int, responses: JsonObject) -> Call:
        try:
            if refusal := await self.answer(call_id, round, responses=responses):
                raise refusal
            return await self.resume(call_id, round)
        except SubstrateError as error:
            if error.reason == Reason.NOT_ALLOWED:
                raise
            raise _bad_state() if error.reason == Reason.NOT_FOUND else shapes.fault_of(error) from None

    def _read_state(self, tool: str, arguments: JsonObject) -> tuple[str, int]:
        """The state holds no secret and grants nothing: only the agent that made a call can answer or follow it."""
        state = self.request.text("requestState")
        found = _STATE.fullmatch(state)
        if not found or state != _state(found[1], int(found[2]), int(found[3]), tool, arguments):
            raise _bad_state()
        self.after = int(found[3])
        return found[1], int(found[2])

    def _check_mirrored(self, name: str, arguments: JsonObject) -> None:
        endpoint, caller = self.endpoint, self.endpoint.caller
        wrapped = self.request.params.get("arguments") is not arguments and bool(arguments)
        if self.request.method != "tools/call" or wrapped:
            return
        tool = endpoint.catalogue.known(name, caller.name, caller.session)
        if tool and _mirrors_in(tool) and endpoint.view.tool(name):
            _check_headers(self.request, self._headers, _mirrors_in(tool))

    async def _listen(self) -> JsonObject:
        wanted = self.request.members("notifications")
        uris, task_ids = _named(wanted, "resourceSubscriptions", "URIs"), _named(wanted, "taskIds", "ids")
        if task_ids:
            self._check_takes_tasks()
        if not self.reply.can_stream:
            raise Fault(protocol.INVALID_REQUEST, "Send the header Accept: text/event-stream.", status=406)
        offered = (await self.endpoint.about())["capabilities"]
        lists = [name for name in protocol.LISTS if wanted.get(f"{name}ListChanged") is True and name in offered]
        kinds = {"resource_updated", *(f"{name}_changed" for name in lists)}
        tag = {"_meta": {SUBSCRIPTION_ID: self.request.id}}
        filters = [name for name in wanted if name not in protocol.FILTERS][:_MOST_FILTERS]
        kinds |= {"extension"} if filters else set()
        early: list[Event] = []
        acknowledged = False

        def deliver(event: Event) -> None:
            if not acknowledged:
                early.append(event)
            elif event.kind in kinds and (message := shapes.announcement(event, None)):
                self.reply.push(message | {"params": message.get("params", {}) | tag})

        def announce(status: JsonObject) -> None:
            self.reply.push(notification(tasks.MODERN_STATUS, status | tag))

        async def follow(task: Task) -> None:
            if await task.follow(lambda: announce(task.as_modern())):
                announce(await task.with_result(self.with_receipt))

        feed = Feed(self.endpoint, deliver)
        try:
            notices, followed = await feed.of_notices(), await visible(self.endpoint, task_ids)
            opened = await asyncio.gather(*map(feed.of_resource, uris), return_exceptions=True)
            held = [uri for uri, outcome in zip(uris, opened, strict=True) if not isinstance(outcome, BaseException)]
            agreed: JsonObject = {f"{name}ListChanged": True for name in lists} | (
                {"resourceSubscriptions": held} if held else {}
            )
            agreed |= {"taskIds": [task.call.id for task in followed]} if followed else {}
            for name in filters:
                with suppress(Fault):
                    provider = await extensions.provider_for(
                        self.endpoint.view, self.endpoint.provider, self.request, name
                    )
                    await feed.of_extension(provider, name, wanted[name])
                    confirmed = (event.data[name] for event in early if event.kind == "agreed" and name in event.data)
                    agreed[name] = next(confirmed, wanted[name])
            self.reply.push(notification(protocol.ACKNOWLEDGED, {"notifications": agreed} | tag))
            acknowledged = True
            for event in early:
                deliver(event)
            async with background() as following:
                for task in followed:
                    spawn(following, follow(task))
                await notices.wait()
            return tag
        finally:
            feed.close()


@lru_cache(maxsize=1024)
def _mirrors_in(tool: Tool) -> Mirrors:
    try:
        return mirrors_of(tool.definition.get("inputSchema"))
    except (ValueError, RecursionError):  # clients leave such a tool out
        return {}


def _named(wanted: JsonObject, key: str, what: str) -> list[str]:
    named = wanted.get(key) or []
    if not isinstance(named, list) or len(named) > _MOST_NAMED or not all(isinstance(one, str) for one in named):
        raise Fault(INVALID_PARAMS, f"{key} must be a list of at most {_MOST_NAMED} {what}.")
    return list(dict.fromkeys(named))


def _in_modern_form(capabilities: JsonObject) -> JsonObject:
    others = {name: settings for name, settings in capabilities.items() if name != "tasks"}
    return tasks.with_extension(others) if tasks.runs_tools(capabilities) else others


def _state(call_id: str, round: int, after: int, tool: str, arguments: JsonObject) -> str:
    """The digest ties it to its request, so that answers given for one are never taken for another's."""
    place = f"{call_id}.{round}.{after}"
    return f"{place}.{hashlib.sha256(strictjson.canonical([place, tool, arguments])).hexdigest()[:32]}"


def _bad_state() -> Fault:
    return Fault(INVALID_PARAMS, "This requestState was not given to you for this request. Send it again without one.")
