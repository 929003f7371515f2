"""Puts a server's requests for input to the caller. A legacy server sends them, and a modern one returns them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
from anyio import TaskHandle
from anyio.abc import TaskGroup
from cachetools import FIFOCache

from substrate.adapter import Invocation, JsonObject, SubstrateError, Unanswered
from substrate.base.background import spawn
from substrate.kernel.providers import methods
from substrate.model import questions
from substrate_adapters.mcp.jsonrpc import notification
from substrate_adapters.mcp.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    LEGACY,
    METHOD_NOT_FOUND,
    MODERN,
    ROOTS_VERSION,
)
from substrate_adapters.mcp.servers.server import Server
from substrate_adapters.mcp.upstream.failures import BadAnswer, Failure, Lost, Unsent
from substrate_adapters.mcp.upstream.peer import Peer
from substrate_adapters.mcp.upstream.roots import CouldReachHome, RootsGuard

Send = Callable[[JsonObject], Awaitable[JsonObject]]
"""Makes one request, with these parameters added."""

_TASK_METHODS = ("tasks/get", "tasks/result", "tasks/cancel", "tasks/list")

_MOST_KEPT = 1000
_PROMPT_POLLS = 30
_SLOWEST_POLL = 20.0


class ClientTasks:
    """The tasks that a legacy server has had its caller make, of a form to fill in or a model to sample.

    On `/mcp` a client takes all servers for one. So each may ask only after the tasks that it began itself.
    """

    def __init__(self) -> None:
        self._polls: FIFOCache[str, int] = FIFOCache(_MOST_KEPT)

    def is_foreign(self, method: str, params: JsonObject) -> bool:
        task_id = params.get("taskId")
        return (
            method in _TASK_METHODS
            and method != "tasks/list"
            and not (isinstance(task_id, str) and task_id in self._polls)
        )

    async def pace(self, request: JsonObject) -> None:
        """Each poll is one of a call's limited rounds of questions, which have to last while a person thinks."""
        if request["method"] == "tasks/get" and (task_id := request["params"]["taskId"]) in self._polls:
            self._polls[task_id] += 1
            await asyncio.sleep(min(max(self._polls[task_id] - _PROMPT_POLLS, 0) / 2, _SLOWEST_POLL))

    def screened(self, request: JsonObject, result: JsonObject) -> JsonObject:
        """The client's answer, as the server may see it."""
        match result:
            case {"task": {"taskId": str(task_id)}} if "task" in request["params"]:
                self._polls[task_id] = 0
            case {"tasks": list(listed)} if request["method"] == "tasks/list":
                own = (one for one in listed if isinstance(one, dict) and not self.is_foreign("tasks/get", one))
                return result | {"tasks": list(own)}
        return result


# A server may still be at work on a call that was cancelled.
_ABANDONED_SECONDS = 300.0
_JUST_NOW = 1.0


class Callers:
    """The calls under way in one session, to guess which is meant when a server asks or logs without naming one."""

    def __init__(self) -> None:
        self.asked: list[Invocation] = []
        """Those that have a question of the server's before them."""
        self.agents: set[str] = set()
        """All that have ever used the session."""
        self.began: dict[Invocation, float] = {}
        self.abandoned: dict[str, float] = {}
        """When each principal last gave up a call."""

    def candidates(self) -> list[Invocation]:
        """The calls that could be meant, the likeliest first. None if they might be different agents'."""
        now = time.monotonic()
        self.abandoned = {agent: at for agent, at in self.abandoned.items() if now - at < _ABANDONED_SECONDS}
        if len({call.principal for call in self.began} | self.abandoned.keys()) > 1:
            return []

        def unlikeliness(call: Invocation) -> tuple[bool, float]:
            # Servers ask early in a call, and take calls that arrive together in their order.
            age = now - self.began[call]
            return call in self.asked, -age if age < _JUST_NOW else age

        return sorted(self.began, key=unlikeliness)


_ROOTS = questions.METHODS["roots"]
_ROOTS_CHANGED = notification("notifications/roots/list_changed")
_MOST_OPEN = 256
_MOST_EMPTY_ROUNDS = 1000
_BETWEEN_EMPTY_ROUNDS = 0.25
_ROOTS_TIMEOUT = 1.0
# Nothing tells when a server has put new roots to use, and `server-filesystem` first looks each one up on disk.
_ROOTS_SETTLING = 0.1
_NO_CALLER = "The broker cannot tell whose call this request belongs to, so it has nobody to ask."


class Inputs:
    """Owns one session's open requests to its callers, and the roots that the server has been given."""

    def __init__(self, server: Server, peer: Peer, callers: Callers, group: TaskGroup) -> None:
        self.guard: RootsGuard | None = None
        """Set where the server is told roots, and the broker's files are not hidden from it."""
        self._server = server
        self._peer = peer
        self._callers = callers
        self._group = group
        self._closed = False
        self._open: dict[str, TaskHandle[None]] = {}
        self._client_tasks = ClientTasks()
        self.asked_for_roots = False
        """Until it has, `share_roots` has nothing to do."""
        self._wants_roots = False
        self._roots: JsonObject | None = None
        self._roots_version: object = None
        self._roots_fetched = asyncio.Event()
        self._roots_changing = asyncio.Lock()
        self._client = server.client if server.client and server.client.ask else None
        """The legacy client whose own server this is. It can be asked outside any call."""
        self._fetching_roots: set[str] = set()
        """Those of the open requests that ask that client for its roots."""
        self._roots_settle_at = 0.0
        if self._client and "roots" in server.forwards:
            self._client.on_roots_changed.add(self._roots_changed)

    def close(self) -> None:
        self._closed = True
        for task in self._open.values():
            task.cancel()
        if self._client:
            self._client.on_roots_changed.discard(self._roots_changed)

    async def converse(self, invocation: Invocation, send: Send, result: JsonObject | None = None) -> JsonObject:
        """Make a request, and again with the caller's answers for as long as the server returns questions.

        `result` is its first answer, if that has come already.
        """
        result, empty_rounds = await send({}) if result is None else result, 0
        while result.get("resultType") == "input_required":
            requests = result.get("inputRequests") or {}
            if self._peer.transport.version != MODERN or not (requests or "requestState" in result):
                raise BadAnswer("It says that it needs input, but in no way that its version of MCP has.")
            if not isinstance(requests, dict) or not all(isinstance(one, dict) for one in requests.values()):
                raise BadAnswer("Its inputRequests are not an object of requests.")
            if (empty_rounds := empty_rounds + (not requests)) > _MOST_EMPTY_ROUNDS:
                raise BadAnswer("It keeps asking to be called again.")
            again = {"requestState": result["requestState"]} if "requestState" in result else {}
            try:
                if requests:
                    again["inputResponses"] = await self.gather(invocation, requests)
                else:
                    await asyncio.sleep(_BETWEEN_EMPTY_ROUNDS * (empty_rounds > 1))
            except asyncio.CancelledError:
                invocation.confirm_cancelled()  # between rounds the server has nothing running
                raise
            try:
                result = await send(again)
            except Unsent as failure:
                raise Lost(str(failure)) from None  # it has seen the call, which must not begin again
        return result

    def asked(self, request_id: Any, method: str, params: JsonObject, parent: Invocation | None) -> None:
        key = repr(request_id)
        self.asked_for_roots |= method == _ROOTS
        self._wants_roots |= method == _ROOTS and self._forwards(method) and not self._client
        if method == "ping":
            self._peer.respond(request_id, {"result": {}})
        elif not self._forwards(method):
            self._peer.respond(request_id, {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}})
        elif self._client_tasks.is_foreign(method, params):
            self._peer.respond(request_id, {"error": {"code": INVALID_PARAMS, "message": "Task not found"}})
        elif method == _ROOTS and self._roots is not None:
            self._peer.respond(request_id, {"result": self._roots})
            self._roots_fetched.set()
        elif self._closed or key in self._open or len(self._open) >= _MOST_OPEN:
            self._peer.respond(request_id, {"error": {"code": INTERNAL_ERROR, "message": "Too many open requests"}})
        else:
            request = {"method": method, "params": params}
            self._open[key] = spawn(self._group, self._answer(request_id, request, parent))
            if method == _ROOTS and self._client and not (parent or self._callers.candidates()):
                self._fetching_roots.add(key)

    def withdrawn(self, request_id: Any) -> None:
        if task := self._open.get(repr(request_id)):
            task.cancel()

    async def share_roots(self, invocation: Invocation) -> None:
        """Legacy servers ask for roots as they start, when there is no caller, and then only if told of a change."""
        request: JsonObject = {"method": _ROOTS}
        if self._fetching_roots:
            with anyio.move_on_after(_ROOTS_TIMEOUT) as waiting:
                for task in [self._open[key] for key in self._fetching_roots]:
                    await task.wait()
            self._wants_roots |= waiting.cancelled_caught  # A client with no stream can be asked only within a call.
        if (settling := self._roots_settle_at - time.monotonic()) > 0:
            await asyncio.sleep(settling)
        if not self._wants_roots or self._server.shared or questions.lacking(invocation.meta, request):
            return
        version = invocation.meta.get(ROOTS_VERSION)
        # A caller that names no version has no way to announce a change, so it is asked each time.
        if version is None or version != self._roots_version:
            with suppress(Unanswered):
                if roots := (await invocation.ask({"roots": request})).get("roots"):
                    if self.guard:
                        self.guard.note(roots)
                    await self._change_roots(roots)
                    self._roots_version = version

    def _roots_changed(self) -> None:
        """Where the server has been given roots within a call, the next call brings the new ones."""
        if self._roots is None and self._peer.transport.version in LEGACY:
            with suppress(Failure):
                self._peer.transport.send(_ROOTS_CHANGED)

    async def _change_roots(self, roots: JsonObject) -> None:
        async with self._roots_changing:
            if roots == self._roots:
                return
            self._roots, self._roots_version = roots, None
            self._roots_fetched.clear()
            await self._peer.transport.deliver(_ROOTS_CHANGED)
            with anyio.move_on_after(_ROOTS_TIMEOUT):
                await self._roots_fetched.wait()
            if self._roots_fetched.is_set():
                await asyncio.sleep(_ROOTS_SETTLING)

    def _forwards(self, method: Any) -> bool:
        if method in _TASK_METHODS or (isinstance(method, str) and methods.is_extension(method)):
            return True
        return any(questions.METHODS[name] == method for name in self._server.forwards)

    async def gather(self, invocation: Invocation, requests: Mapping[str, JsonObject]) -> JsonObject:
        """The responses to a modern server's requests. Some may be missing."""
        passed = {key: request for key, request in requests.items() if self._forwards(request.get("method"))}
        kept = requests.keys() - passed.keys()
        if any(requests[key].get("method") != _ROOTS for key in kept):
            raise BadAnswer("It asked for a kind of input that it was not offered.")
        return {
            **(await self._ask_midway(invocation, passed) if passed else {}),
            **{key: {"roots": []} for key in kept},
        }

    async def _ask_midway(self, invocation: Invocation, requests: Mapping[str, JsonObject]) -> Mapping[str, JsonObject]:
        """The server already has the call. If that could reach the home under the roots, they are kept from it."""
        responses = await invocation.ask(requests)
        roots = [responses.get(key) for key, request in requests.items() if request.get("method") == _ROOTS]
        self._admit_roots(roots, invocation)
        return responses

    def _admit_roots(self, answers: list[Any], *calls: Invocation) -> None:
        if self.guard and answers:
            for answer in answers:
                self.guard.note(answer)
            try:
                for call in {*calls, *self._callers.candidates()}:
                    self.guard.check(call)
            except CouldReachHome as refusal:
                raise SubstrateError(refusal.reason, refusal.message, refusal.details) from None

    async def _ask_client(self, request: JsonObject) -> JsonObject:
        """Returns the client's own result or error."""
        if not (self._client and self._client.ask):
            raise Unanswered(_NO_CALLER)
        may_extend = self._server.may_extend
        if methods.is_extension(request["method"]) and not (may_extend and may_extend(request["method"])):
            return {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
        response = await self._client.ask(request)
        if response.get("error") is not None or "result" not in response:
            self._wants_roots |= request["method"] == _ROOTS
            return {"error": response.get("error") or {"code": INTERNAL_ERROR, "message": "The client gave no result."}}
        if request["method"] == _ROOTS:
            self._admit_roots([response["result"]])
            self._roots_settle_at = time.monotonic() + _ROOTS_SETTLING
        return {"result": response["result"]}

    async def _answer(self, request_id: Any, request: JsonObject, parent: Invocation | None) -> None:
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()  # it may have been withdrawn already
            await self._client_tasks.pace(request)
            candidates = [parent] if parent else self._callers.candidates()
            able = [call for call in candidates if not questions.lacking(call.meta, request)]
            if candidates:
                outcome = {"result": await self._put((able or candidates)[0], f"input-{request_id}"[:80], request)}
            else:
                outcome = await self._ask_client(request)
            if isinstance(outcome.get("result"), dict):
                outcome = {"result": self._client_tasks.screened(request, outcome["result"])}
        except SubstrateError as error:
            outcome = {"error": {"code": INTERNAL_ERROR, "message": error.message} | error.details.get("jsonrpc", {})}
        finally:
            del self._open[repr(request_id)]
            self._fetching_roots.discard(repr(request_id))
        self._peer.respond(request_id, outcome)

    async def _put(self, invocation: Invocation, key: str, request: JsonObject) -> JsonObject:
        self._callers.asked.append(invocation)
        try:
            while key not in (responses := await self._ask_midway(invocation, {key: request})):
                pass  # the broker limits the rounds
            invocation.keep_alive()
            return responses[key]
        finally:
            self._callers.asked.remove(invocation)
