"""A call as an MCP task, whose id is the call's. All that a client learns of it is read from that call."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from anyio import TaskHandle
from anyio.abc import TaskGroup
from cachetools import FIFOCache

from substrate.adapter import Call, Event, JsonObject, Reason, State, SubstrateError
from substrate.base.background import spawn
from substrate.base.clock import now_ms, rfc3339
from substrate.kernel.calls.following import Follow
from substrate.model.pending import despite_outages
from substrate_adapters.mcp import tasks
from substrate_adapters.mcp.door import shapes
from substrate_adapters.mcp.door.endpoints import McpEndpoint
from substrate_adapters.mcp.jsonrpc import Fault, notification
from substrate_adapters.mcp.protocol import INVALID_PARAMS

_USUAL_POLL_MS = 1000
_MOST_LISTED = 1000
_PAGE = 100
_HELD = "It waits for a person's approval, and has not run yet."


class Task:
    """What one client has seen of a call that is a task. Each look is checked as any other look at a call is."""

    def __init__(self, endpoint: McpEndpoint, call: Call) -> None:
        self.call = call
        self.last_round = 0
        self.last_asked: JsonObject = {}
        """The requests of its latest round of questions, answered or not."""
        self._endpoint = endpoint
        self._after = 0
        self._about: JsonObject = {}

    @classmethod
    def begun(cls, endpoint: McpEndpoint, call: Call, first: Event | None) -> Task:
        """As it was at its first event, however far the call has got since."""
        task = cls(
            endpoint, Call(call.id, call.agent, call.tool, State.HELD if call.state is State.HELD else State.RUNNING)
        )
        if first:
            task._note(first)
        return task

    @classmethod
    async def find(cls, endpoint: McpEndpoint, task_id: str) -> Task:
        """Another agent's task is as unknown as one that does not exist."""
        task = cls(endpoint, Call(task_id, endpoint.caller.name, "", State.RUNNING))
        await task.look()
        if endpoint.provider not in (None, task.call.tool.partition(".")[0]):
            raise _unknown()
        return task

    @property
    def status(self) -> str:
        call, reported = self.call, self._reported.get("status")
        if not call.state.final:
            return "input_required" if call.questions else "working"
        if call.error and (call.error.reason == Reason.CANCELLED or reported == "cancelled"):
            return "cancelled"
        return "completed" if call.result_bytes is not None else "failed"

    @property
    def expired(self) -> bool:
        return self.call.state.final and "ttl" in self._about and now_ms() > self._created + self._about["ttl"]

    def as_legacy(self) -> JsonObject:
        """Here a tool's error fails a task, and a client fetches questions by asking for the result."""
        status, reported = self.status, self._reported.get("status")
        if status == "working" and reported == "input_required":
            status = reported
        elif status == "completed" and (reported == "failed" or (self.call.error and reported != "completed")):
            status = "failed"
        return self._described(status) | {"ttl": self._about.get("ttl")} | self._polled("pollInterval")

    def as_modern(self) -> JsonObject:
        """With its questions or its error."""
        call, status = self.call, self.status
        task = self._described(status) | {"ttlMs": self._about.get("ttl")} | self._polled("pollIntervalMs")
        if status == "input_required" and call.questions:
            return task | {"inputRequests": call.questions.requests}
        return task | {"error": shapes.fault_of(call.error).error} if status == "failed" and call.error else task

    async def with_result(self, with_receipt: bool) -> JsonObject:
        """As `as_modern`, and with its result if it has one."""
        return self.as_modern() | ({"result": await self._result(with_receipt)} if self.status == "completed" else {})

    def meta(self) -> JsonObject:
        """What the server said beside its task as it made it."""
        meta = self._reported.get("_meta")
        return {"_meta": meta} if isinstance(meta, dict) else {}

    async def look(self) -> Call:
        return await self._watch(Follow(wait=False, on_event=self._note, after=self._after))

    async def next_stop(self, known_round: int, on_event: Callable[[Event], None] | None = None) -> Call:
        """Wait until it ends or has questions of a later round. Cancelling this leaves it running."""

        def on_each(event: Event) -> None:
            self._note(event)
            if on_event:
                on_event(event)

        await self._watch(Follow(on_event=on_each, after=self._after, known_round=known_round))
        return await self.look()  # the right to it may have gone meanwhile

    async def follow(self, on_change: Callable[[], None], on_event: Callable[[Event], None] | None = None) -> bool:
        """Until it has ended, which is left to the caller to announce. False if it is no longer the caller's to see."""

        def on_each(event: Event) -> None:
            if event.kind != tasks.EVENT:
                if on_event:
                    on_event(event)
            elif self._reported.get("status") not in tasks.ENDED:  # it has ended only once its outcome is recorded
                on_change()

        known_round = 0
        with suppress(Fault, SubstrateError):
            async with self._endpoint.gateway.while_valid(self._endpoint.caller):
                while True:
                    call = await self.next_stop(known_round, on_each)
                    if call.state.final:
                        return True
                    on_change()
                    if call.questions:
                        known_round = call.questions.round
                        self.call = replace(call, state=State.RUNNING, questions=None)  # its answer is no event
        return False

    async def cancel(self) -> None:
        try:
            await self._endpoint.gateway.cancel(self._endpoint.caller, self.call.id)
        except SubstrateError as error:
            raise shapes.fault_of(error) from None
        await self.look()

    @property
    def _reported(self) -> JsonObject:
        reported = self._about.get("said")
        return reported if isinstance(reported, dict) else {}

    @property
    def _created(self) -> int:
        return int(self._about.get("created") or int(self.call.id[:12], 16))

    async def _result(self, with_receipt: bool) -> JsonObject:
        """The task has the call's id already, so that is not said again."""
        result = await self._endpoint.tool_result(self.call, with_receipt)
        if result.get("_meta", {}).get("substrate/call") == {"id": self.call.id}:
            del result["_meta"]["substrate/call"]
        return {key: value for key, value in result.items() if key != "_meta" or value}

    def _described(self, status: str) -> JsonObject:
        call = self.call
        reported = {key: value for key, value in self._reported.items() if key != "_meta"}
        if call.state is State.HELD:
            reported["statusMessage"] = _HELD
        elif call.error and call.result_bytes is None and reported.get("status") != status:
            reported["statusMessage"] = call.error.message
        ended = call.receipt.claims["time"] if call.receipt else None
        updated = ended or rfc3339(int(self._about.get("updated") or self._created))
        return reported | {
            "taskId": call.id,
            "status": status,
            "createdAt": rfc3339(self._created),
            "lastUpdatedAt": updated,
        }

    def _polled(self, key: str) -> JsonObject:
        return {key: self._about["poll"]} if "poll" in self._about else {} if self._about else {key: _USUAL_POLL_MS}

    def _note(self, event: Event) -> None:
        self._after = event.seq
        if event.kind == tasks.EVENT:
            numbers = {key: value for key, value in event.data.items() if type(value) in (int, float)}
            self._about = numbers | {"said": event.data.get("said")}
            if self.call.state is State.HELD:
                self.call = replace(self.call, state=State.RUNNING)
        elif event.kind == "input_required":
            self.last_round, self.last_asked = event.data["round"], event.data["requests"]

    async def _watch(self, follow: Follow) -> Call:
        gateway, caller = self._endpoint.gateway, self._endpoint.caller
        try:
            self.call = await despite_outages(lambda: gateway.watch(caller, self.call.id, follow))
        except SubstrateError as error:
            raise _unknown() if error.reason == Reason.NOT_FOUND else shapes.fault_of(error) from None
        return self.call


class SessionTasks:
    """The tasks that a legacy session has begun or asked after. It lists them, and announces their changes."""

    def __init__(self, send: Callable[[JsonObject], None]) -> None:
        self._send = send
        self._ids: FIFOCache[str, None] = FIFOCache(_MOST_LISTED)
        self._announcing: dict[str, TaskHandle[None]] = {}

    def note(self, task_id: str) -> None:
        self._ids.setdefault(task_id, None)

    def announce(self, task: Task, notice_of: Callable[[Event], JsonObject | None], group: TaskGroup) -> None:
        announced = task.as_legacy()

        def changed() -> None:
            nonlocal announced
            if (now := task.as_legacy()) != announced:
                self._send(notification(tasks.LEGACY_STATUS, announced := now))

        def on_each(event: Event) -> None:
            if message := notice_of(event):
                self._send(message | {"params": tasks.related_to(message.get("params", {}), task.call.id)})

        async def follow() -> None:
            try:
                if await task.follow(changed, on_each):
                    changed()
            finally:
                del self._announcing[task.call.id]

        if task.call.id not in self._ids and task.call.id not in self._announcing:
            self._announcing[task.call.id] = spawn(group, follow())
        self.note(task.call.id)

    async def page(self, endpoint: McpEndpoint, cursor: object) -> JsonObject:
        ids = list(self._ids)
        if cursor is not None and cursor not in ids:
            raise Fault(INVALID_PARAMS, "That cursor is unknown. List the tasks again without one.")
        rest = ids[ids.index(cursor) :] if isinstance(cursor, str) else ids
        found = await asyncio.gather(*(_if_visible(endpoint, task_id) for task_id in rest[:_PAGE]))
        listed = {"tasks": [task.as_legacy() for task in found if task and not task.expired]}
        return listed | {"nextCursor": rest[_PAGE]} if len(rest) > _PAGE else listed

    def close(self) -> None:
        for task in self._announcing.values():
            task.cancel()
        self._send = lambda _: None  # so that the session is freed at once


async def visible(endpoint: McpEndpoint, task_ids: list[str]) -> list[Task]:
    """Those of these tasks that are the caller's to see."""
    return [task for task_id in task_ids if (task := await _if_visible(endpoint, task_id))]


async def _if_visible(endpoint: McpEndpoint, task_id: str) -> Task | None:
    try:
        return await Task.find(endpoint, task_id)
    except Fault:
        return None


def _unknown() -> Fault:
    return Fault(INVALID_PARAMS, "Failed to retrieve task: You have no task with this id here.")
