"""Follows the task that a server makes of a call, until it has the result that the call would have had."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio import TaskHandle
from anyio.abc import TaskGroup

from substrate.adapter import Invocation, JsonObject, Reason, SubstrateError
from substrate.base.background import background, spawn
from substrate.base.backoff import Backoff
from substrate.base.clock import now_ms
from substrate_adapters.mcp import tasks
from substrate_adapters.mcp.protocol import CAPABILITIES, INTERNAL_ERROR, LISTEN, MISSING_CAPABILITY, SERVER_INFO
from substrate_adapters.mcp.upstream.failures import Failure, Garbled, Lost, RpcError, Unsent
from substrate_adapters.mcp.upstream.handshake import Greeting, Hello, passed_on
from substrate_adapters.mcp.upstream.inputs import Inputs, Send
from substrate_adapters.mcp.upstream.peer import Peer

_USUAL_POLL, _SHORTEST_POLL = 1.0, 0.02
_SHARE_OF_QUIET = 0.5
_OUTAGE_TIMEOUT = 60.0
_FAREWELL_TIMEOUT = 5.0
_NUMBERS = {"ttl": "ttl", "ttlMs": "ttl", "pollInterval": "poll", "pollIntervalMs": "poll"}
_NOT_PASSED_ON = {"taskId", "createdAt", "lastUpdatedAt", "resultType", "result", "error", "inputRequests", *_NUMBERS}


class _Followed:
    """One of the server's tasks. It tells the call's watchers of each change."""

    def __init__(self, invocation: Invocation, created: JsonObject) -> None:
        if not isinstance(created.get("taskId"), str):
            raise Garbled("It made a task, and gave it no taskId.")
        self.id: str = created["taskId"]
        self.invocation = invocation
        self.status: object = None
        self.news = asyncio.Event()
        """There is a reason to ask after it before the next poll is due."""
        self._created = now_ms()
        self._moved = time.monotonic()
        self._emitted: JsonObject = {}
        self.seen(created)

    def seen(self, task: JsonObject) -> None:
        self.invocation.keep_alive()
        if self.status in tasks.ENDED:
            return  # an answer to a poll can be overtaken by a notification
        if self.status != task.get("status"):
            self.status, self._moved = task.get("status"), time.monotonic()
        reported = {key: value for key, value in task.items() if key not in _NOT_PASSED_ON and key != "_meta"}
        meta = tasks.related_to(task, None).get("_meta", {})
        meta.pop(SERVER_INFO, None)
        reported |= {"_meta": meta} if meta and not self._emitted else {}
        about = {ours: task[key] for key, ours in _NUMBERS.items() if type(task.get(key)) in (int, float)}
        if about | {"said": reported} != self._emitted:
            self._emitted = about | {"said": reported}
            self.invocation.emit(tasks.EVENT, self._emitted | {"created": self._created, "updated": now_ms()})

    def answered(self) -> None:
        self._moved = time.monotonic()
        self.news.set()

    async def until_next_poll(self) -> None:
        """The client's polling adds its delay to ours, so ours is short while the task's status is new."""
        wanted = self._emitted["poll"] / 1000 if "poll" in self._emitted else _USUAL_POLL
        wanted = min(wanted, 0.05 + (time.monotonic() - self._moved) * _SHARE_OF_QUIET)
        with anyio.move_on_after(max(min(wanted, self.invocation.time_left / 2), _SHORTEST_POLL)):
            await self.news.wait()
        self.news.clear()


class ServerTasks:
    """The tasks of one session with a server. Whoever the caller is, it sees a call that takes as long as the task."""

    def __init__(
        self,
        request: Callable[..., Awaitable[JsonObject]],
        greeting: Greeting,
        peer: Peer,
        inputs: Inputs,
        group: TaskGroup,
        forwards: Collection[str],
    ) -> None:
        self._request = request
        self._greeting = greeting
        self._peer = peer
        self._inputs = inputs
        self._group = group
        self._forwards = forwards
        self._on_request = greeting.era == "legacy" and tasks.runs_tools(greeting.about["capabilities"])
        self.possible = self._on_request or greeting.era == "modern"
        """Whether the server could make a task of a call."""
        self._followed: dict[str, _Followed] = {}

    async def see_through(self, invocation: Invocation, definition: JsonObject, send: Send) -> JsonObject:
        """Make a call. `send` makes its request, with more parameters."""
        if self._on_request and (asked := self._to_ask(invocation, definition)) is not None:
            with self._peer.lasting(invocation):
                result = await self._inputs.converse(invocation, lambda more: send(more | {"task": asked}))
                return await self._follow_legacy(invocation, result) if isinstance(result.get("task"), dict) else result
        if self._greeting.era == "legacy":
            return await self._inputs.converse(invocation, send)
        result = await self._inputs.converse(invocation, lambda more: self._send_modern(invocation, send, more))
        return await self._follow_modern(invocation, result) if result.get("resultType") == "task" else result

    def caller_of(self, task_id: str) -> Invocation | None:
        followed = self._followed.get(task_id)
        return followed.invocation if followed else None

    def notified(self, method: str, params: JsonObject) -> None:
        task_id = params.get("taskId")
        if isinstance(task_id, str) and (followed := self._followed.get(task_id)):
            if method == tasks.LEGACY_STATUS:
                followed.seen(params)
            else:
                followed.news.set()

    def _to_ask(self, invocation: Invocation, definition: JsonObject) -> JsonObject | None:
        if isinstance(asked := invocation.meta.get(tasks.ASKED), dict):
            return asked
        return {} if tasks.support_of(definition) == "required" and not self._speaks_for_itself(invocation) else None

    def _speaks_for_itself(self, invocation: Invocation) -> bool:
        """A client of the server's era could have asked for a task, and gets the server's answer if it did not."""
        hello = Hello.of_call(invocation, self._forwards)
        return hello is not None and hello.is_legacy == (self._greeting.era == "legacy")

    def _as_one_with_tasks(self, invocation: Invocation) -> JsonObject:
        offered = passed_on(invocation.meta.get(CAPABILITIES), self._forwards)
        return {"_meta": {CAPABILITIES: tasks.with_extension(offered)}}

    async def _send_modern(self, invocation: Invocation, send: Send, more: JsonObject) -> JsonObject:
        if tasks.ASKED not in invocation.meta:
            try:
                return await send(more)
            except RpcError as refusal:
                if not _is_for_want_of_tasks(refusal.error) or self._speaks_for_itself(invocation):
                    raise
        return await send(more | self._as_one_with_tasks(invocation))

    async def _follow_legacy(self, invocation: Invocation, created: JsonObject) -> JsonObject:
        task = _Followed(invocation, created["task"] | {"_meta": created.get("_meta")})
        about, can_cancel = {"taskId": task.id}, "cancel" in (self._greeting.offers("tasks") or {})
        async with self._following(task, about, can_cancel=can_cancel) as helpers:
            helpers.start_soon(self._poll_legacy, task)
            try:
                result = await self._retry("tasks/result", about, invocation)
            except RpcError:
                await self._learn_ending(task)
                raise
            await self._learn_ending(task)
        return tasks.related_to(result, None)

    async def _poll_legacy(self, task: _Followed) -> None:
        """Only for its status. It is `tasks/result` that brings its questions and its end."""
        while task.status not in tasks.ENDED:
            with suppress(Failure):
                task.seen(await self._request("tasks/get", {"taskId": task.id}))
            await task.until_next_poll()

    async def _learn_ending(self, task: _Followed) -> None:
        """A result does not say whether the server counts its task as completed, failed or cancelled."""
        if task.status not in tasks.ENDED:
            with suppress(Failure), anyio.move_on_after(1):
                task.seen(await self._request("tasks/get", {"taskId": task.id}))

    async def _follow_modern(self, invocation: Invocation, created: JsonObject) -> JsonObject:
        task = _Followed(invocation, created)
        about = {"taskId": task.id} | self._as_one_with_tasks(invocation)
        answered: set[str] = set()
        asking: tuple[set[str], TaskHandle[Exception | None]] | None = None
        async with self._following(task, about, can_cancel=True) as helpers:
            helpers.start_soon(self._listen, task)
            while True:
                task.seen(now := await self._get_modern(about))
                if now.get("status") in tasks.ENDED:
                    return _result_of(now)
                if asking and asking[1].status is TaskHandle.Status.FINISHED:
                    if failure := asking[1].return_value:
                        raise failure
                    asking = None
                unanswered = {key: request for key, request in _requests_of(now).items() if key not in answered}
                if asking and not asking[0] & _requests_of(now).keys():
                    asking[1].cancel()  # the server has withdrawn them
                    asking = None
                if unanswered and not asking:
                    asking = set(unanswered), helpers.start_soon(self._answer, task, about, unanswered, answered)
                await task.until_next_poll()

    async def _get_modern(self, about: JsonObject) -> JsonObject:
        try:
            return await self._retry("tasks/get", about)
        except RpcError as refusal:
            raise Lost(f"It does not say what became of its task. {refusal}") from None

    async def _answer(
        self, task: _Followed, about: JsonObject, requests: JsonObject, answered: set[str]
    ) -> Exception | None:
        """Returns what ends the call, if anything does."""
        try:
            responses = await self._inputs.gather(task.invocation, requests)
            if responses := {key: response for key, response in responses.items() if key in requests}:
                await self._retry("tasks/update", about | {"inputResponses": responses})
                answered.update(responses)
        except (Failure, SubstrateError) as failure:
            return failure
        finally:
            task.answered()
        return None

    async def _listen(self, task: _Followed) -> None:
        """A server need not offer this. Polling finds everything out too, only later."""
        params = {"notifications": {"taskIds": [task.id]}} | self._as_one_with_tasks(task.invocation)
        with suppress(Failure):
            await self._request(LISTEN, params, caller=task.invocation)

    async def _retry(self, method: str, params: JsonObject, caller: Invocation | None = None) -> JsonObject:
        """A task outlasts a broken connection or a failed poll. The server has the call, so this is never `Unsent`."""
        backoff, give_up = Backoff(), None
        while True:
            began = time.monotonic()
            try:
                return await self._request(method, params, caller=caller)
            except (Unsent, Lost, RpcError) as failure:
                code = failure.error.get("code") if isinstance(failure, RpcError) else None
                if isinstance(failure, RpcError) and (method != "tasks/get" or code != INTERNAL_ERROR):
                    raise
                if give_up is None or time.monotonic() - began > _OUTAGE_TIMEOUT / 2:
                    give_up = time.monotonic() + _OUTAGE_TIMEOUT
                if self._peer.failure or time.monotonic() > give_up:
                    raise Lost(str(failure)) from None
            await asyncio.sleep(min(backoff.after_failure(), 5))

    @asynccontextmanager
    async def _following(self, task: _Followed, about: JsonObject, *, can_cancel: bool) -> AsyncIterator[TaskGroup]:
        """However the call ends, the server is not left working for nobody."""
        self._followed[task.id] = task
        try:
            async with background() as helpers:
                yield helpers
        except BaseException:
            if can_cancel and task.status not in tasks.ENDED and not self._peer.failure:
                spawn(self._group, self._cancel(about))
            raise
        finally:
            self._followed.pop(task.id, None)

    async def _cancel(self, about: JsonObject) -> None:
        with suppress(Failure), anyio.move_on_after(_FAREWELL_TIMEOUT):
            await self._request("tasks/cancel", about)


def _is_for_want_of_tasks(error: JsonObject) -> bool:
    data = error.get("data") if error.get("code") == MISSING_CAPABILITY else None
    return isinstance(data, dict) and tasks.has_extension(data.get("requiredCapabilities"))


def _requests_of(task: JsonObject) -> JsonObject:
    requests: Any = task.get("inputRequests") if task.get("status") == "input_required" else None
    return {key: one for key, one in requests.items() if isinstance(one, dict)} if isinstance(requests, dict) else {}


def _result_of(task: JsonObject) -> JsonObject:
    result, error = task.get("result"), task.get("error")
    if task["status"] == "cancelled":
        raise SubstrateError(Reason.CANCELLED, "The server cancelled its task.")
    if task["status"] == "failed":
        default = {"code": INTERNAL_ERROR, "message": task.get("statusMessage") or "The task failed."}
        raise RpcError(error if isinstance(error, dict) else default)
    if not isinstance(result, dict):
        raise Garbled("Its task is completed, but has no result.")
    return result
