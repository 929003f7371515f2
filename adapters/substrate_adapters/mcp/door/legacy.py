"""MCP 2025-11-25 and earlier, with its handshake, its sessions and its requests to the client.

A request with no session is served too, as a script would send it. Nothing can then be asked of its sender.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from substrate.adapter import Call, JsonObject, State, SubstrateError
from substrate.base import strictjson
from substrate.base.background import background, spawn
from substrate.model import questions
from substrate.model.questions import Questions
from substrate_adapters.mcp import protocol, tasks
from substrate_adapters.mcp.door import shapes
from substrate_adapters.mcp.door.endpoints import McpEndpoint
from substrate_adapters.mcp.door.handler import Handler, pass_on
from substrate_adapters.mcp.door.sessions import UNREACHABLE, LegacySession, LegacySessions
from substrate_adapters.mcp.door.streams import Outlet
from substrate_adapters.mcp.door.tasks import Task
from substrate_adapters.mcp.jsonrpc import Fault, Message, no_such_method
from substrate_adapters.mcp.protocol import CAPABILITIES, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, LEGACY

# They are kept for the session, and repeated in the header of each of its calls.
_LARGEST_CAPABILITIES = 8192


async def initialize(
    endpoint: McpEndpoint, request: Message, sessions: LegacySessions
) -> tuple[LegacySession, JsonObject]:
    if len(strictjson.dump(request.members("capabilities"))) > _LARGEST_CAPABILITIES:
        raise Fault(INVALID_PARAMS, f"The capabilities are over {_LARGEST_CAPABILITIES} bytes. Declare less.")
    wanted = request.params.get("protocolVersion")
    version = wanted if wanted in LEGACY else LEGACY[0]
    info = request.params.get("clientInfo")
    hello = {"protocolVersion": version, "capabilities": request.members("capabilities")}
    if isinstance(info, dict) and len(strictjson.dump(info)) <= _LARGEST_CAPABILITIES:
        hello["clientInfo"] = info
    session = sessions.begin(endpoint, request.members("capabilities"))
    session.client.hello = hello
    try:
        with session.client.connected():
            about = await endpoint.about()
    except BaseException:
        sessions.end(session)
        raise
    if protocol.RECEIPT in request.meta:
        session.meta[protocol.RECEIPT] = request.meta[protocol.RECEIPT]
    return session, request.answered({"protocolVersion": version} | about)


async def serve(
    endpoint: McpEndpoint, message: Message, session: LegacySession | None, reply: Outlet, stop: Callable[[], None]
) -> JsonObject | None:
    """The response, unless the message needs none. `stop` cancels this, which the client may ask for."""
    if message.method is None or message.id is None:
        if session:
            _take(session, message)
        if message.method:
            await pass_on(endpoint, message)
        return None
    open_requests = session.open if session else {}
    if message.id in open_requests:
        return Fault(INVALID_REQUEST, "This id belongs to an open request. Give each its own.").response(message.id)
    handler = _LegacyHandler(endpoint, message, session, reply)
    open_requests[message.id] = stop
    try:
        result = await (handler.call_tool() if message.method == "tools/call" else handler.result())
        return message.answered(shapes.for_legacy(message.method, result))
    except Fault as fault:
        return fault.response(message.id)
    finally:
        del open_requests[message.id]


def _take(session: LegacySession, message: Message) -> None:
    if message.method == "notifications/cancelled":
        request_id = message.params.get("requestId")
        if isinstance(request_id, str | int) and (stop := session.open.get(request_id)):
            stop()
    elif message.method == "notifications/roots/list_changed":
        session.roots_changed()
        for notify in list(session.client.on_roots_changed):
            notify()
    elif message.id is not None and (waiting := session.asked.pop(message.id, None)) and not waiting.done():
        waiting.set_result(message.whole)


class _LegacyHandler(Handler):
    passed_on = (*Handler.passed_on, "elicitation_complete")

    def __init__(self, endpoint: McpEndpoint, request: Message, session: LegacySession | None, reply: Outlet) -> None:
        can_be_asked = session and reply.can_stream
        self.unstated_log_level = "debug" if session else None
        meta: JsonObject = (session.meta if session else {}) | request.meta
        if can_be_asked:
            meta[questions.ANY_METHOD] = True
        else:
            meta[CAPABILITIES] = {}
        self.endpoint, self.request, self.meta, self.reply = endpoint, request, meta, reply
        if request.method == "tools/call" and isinstance(request.params.get("task"), dict):
            meta[tasks.ASKED], self.takes_task = request.params["task"], True
        self._session = session

    async def result(self) -> JsonObject:
        request = self.request
        match request.method:
            case "ping":
                pass
            case "logging/setLevel":
                if request.text("level") not in protocol.LOG_LEVELS:
                    raise Fault(INVALID_PARAMS, f"The level must be one of {', '.join(protocol.LOG_LEVELS)}.")
                self._in_session().meta[protocol.LOG_LEVEL] = request.text("level")
            case "resources/subscribe":
                await self._in_session().subscribe(self.endpoint, request.text("uri"))
            case "resources/unsubscribe":
                self._in_session().unsubscribe(request.text("uri"))
            case "tasks/get" | "tasks/result" | "tasks/cancel" | "tasks/list":
                return await self._about_tasks()
            case _:
                return await super().result()
        return {}

    async def see_through(self, tool: str, arguments: JsonObject) -> Call:
        call = await self.start(tool, arguments)
        return await self._ask_client(call, partial(self.resume, call.id)) if call.questions else call

    def as_task(self, call: Call) -> JsonObject | None:
        """A client that has asked for a task can read nothing else, also where the broker answers for the server."""
        if not self.task_began:
            if call.error and call.result_bytes is None:
                raise shapes.fault_of(call.error)
            tool = self.endpoint.view.tool(call.tool)
            can_be_one = tool and tasks.support_of(tool.definition) != "forbidden"
            if not (call.id and can_be_one and call.state in (State.HELD, State.SUCCEEDED)):
                return None
        task = Task.begun(self.endpoint, call, self.task_began)
        created = {"task": task.as_legacy()} | task.meta()
        if self._session:
            self._session.tasks.announce(task, self.notice_of, self.endpoint.group)
        return created

    async def _about_tasks(self) -> JsonObject:
        verb = str(self.request.method).partition("/")[2]
        offered = (
            (await self.endpoint.about())["capabilities"].get("tasks") if verb in ("list", "cancel") else {verb: {}}
        )
        if verb not in (offered or ()):
            raise no_such_method(self.request.method)
        if verb == "list":
            return await self._in_session().tasks.page(self.endpoint, self.request.params.get("cursor"))
        task = await Task.find(self.endpoint, self.request.text("taskId"))
        if self._session:
            self._session.tasks.note(task.call.id)
        if verb == "result":
            self.reply.made.append(task.call.id)
            call = await self._ask_client(await task.next_stop(0), task.next_stop, task.call.id)
            return tasks.related_to(await self.endpoint.tool_result(call, self.with_receipt), call.id)
        if verb == "cancel":
            if task.call.state.final:
                raise Fault(INVALID_PARAMS, f"Cannot cancel task in terminal status: {task.as_legacy()['status']}")
            await task.cancel()
        return task.as_legacy()

    async def _ask_client(
        self, call: Call, go_on: Callable[[int], Awaitable[Call]], task_id: str | None = None
    ) -> Call:
        """Put the call's questions to the client, until it has ended or become a task."""
        while call.questions and not self.task_began:
            # The call may end, or the server withdraw its question, while the client is still thinking.
            async with background() as asking:
                spawn(asking, self._put(call.id, call.questions, task_id))
                call = await go_on(call.questions.round)
        return call

    async def _put(self, call_id: str, questions: Questions, task_id: str | None) -> None:
        responses: JsonObject = {}
        error: object = None
        for key, request in questions.requests.items():
            related = {"params": tasks.related_to(request.get("params") or {}, task_id)} if task_id else {}
            response = await self._ask(request | related)
            if (error := response.get("error")) is not None:
                break
            responses[key] = response.get("result")
        with suppress(SubstrateError):  # the client's credential has gone, which ends the request too
            if error is None and (refusal := await self.answer(call_id, questions.round, responses=responses)):
                error = {"code": INTERNAL_ERROR, "message": refusal.message}
            if error is not None:
                info = error if isinstance(error, dict) and error else {"message": str(error)}
                await self.answer(call_id, questions.round, error=info)

    async def _ask(self, request: JsonObject) -> JsonObject:
        session = self._session
        if session is None or self.reply.gone or not self.reply.can_stream:
            return UNREACHABLE
        return await session.ask_through(self.reply, request)

    def _in_session(self) -> LegacySession:
        if self._session is None:
            raise Fault(INVALID_REQUEST, f"{self.request.method} needs a session. Begin with `initialize`.")
        return self._session
