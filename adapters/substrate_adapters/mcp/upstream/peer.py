"""JSON-RPC: pairs each request with its answer. Every call passes through here, at the cost of one future."""

from __future__ import annotations

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

from substrate.adapter import Invocation, JsonObject
from substrate.config.secrets import Secrets
from substrate_adapters.mcp import jsonrpc
from substrate_adapters.mcp.jsonrpc import Message
from substrate_adapters.mcp.protocol import LISTEN, SUBSCRIPTION_ID
from substrate_adapters.mcp.upstream.failures import Failure, Garbled, Lost, Oversized, RpcError, SessionGone
from substrate_adapters.mcp.upstream.frames import Clipped


class Transport(ABC):
    """Carries a peer's messages. `open` and `close` are called by one task."""

    version: str | None = None
    """The version of MCP in use, which the handshake sets."""
    pid: int | None = None
    home_hidden = False
    """The broker's own files are known to be out of the server's reach. It is set by `open`."""

    @property
    def stateless(self) -> bool:
        """Whether each request stands alone: it is routed by its headers, and cancelled by hanging up."""
        return False

    @property
    def has_session(self) -> bool:
        """Whether the server can tell this connection from another, and so keep something for it."""
        return True

    @abstractmethod
    async def open(self, peer: Peer) -> None:
        """Connect, and from then on hand what arrives to `peer`."""

    @abstractmethod
    def send(self, message: JsonObject, headers: Mapping[str, str] | None = None) -> None:
        """Never waits. It raises `Unsent`, or reports a later failure to the peer."""

    async def deliver(self, message: JsonObject) -> None:
        """Send a notification that no later message may overtake."""
        self.send(message)

    def listen(self) -> None:  # noqa: B027
        """Make sure that a legacy server can speak unasked."""

    def release(self, request_id: int) -> None:  # noqa: B027
        """Nobody waits for this answer any longer."""

    @abstractmethod
    async def close(self) -> None:
        """Release everything in bounded time, also after `open` has failed."""


Callback: TypeAlias = Callable[[JsonObject], None]

# Most servers never answer a cancelled request, so the wait for a late answer is bounded both ways.
_MOST_LATE = 64
_LATE_SECONDS = 300.0


class Listener(Protocol):
    """Is told all that a server sends but answers and progress."""

    def asked(self, request_id: Any, method: str, params: JsonObject, caller: Invocation | None) -> None:
        """The server made a request. Answer it, now or later, with `Peer.respond`.

        `caller` is given where the message itself, or the stream that brought it, shows which call it belongs to.
        """

    def notified(self, method: str, params: JsonObject, caller: Invocation | None) -> None: ...

    def resynchronise(self) -> None:
        """Notifications may have been missed."""

    def ended(self, failure: Failure) -> None:
        """No more requests will be taken. This is said once."""


class Peer:
    """Owns the ids of the requests to one server, and who waits for each. `secrets` are hidden in all that it sends."""

    def __init__(self, transport: Transport, listener: Listener, secrets: Secrets) -> None:
        self._secrets = secrets
        self.transport = transport
        self.listener = listener
        self.failure: Failure | None = None
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[JsonObject]] = {}
        self._callers: dict[int, Invocation] = {}
        self._late: dict[int, tuple[Callback, asyncio.TimerHandle]] = {}
        self._lasting: dict[Invocation, list[int]] = {}

    async def request(
        self,
        method: str,
        params: JsonObject,
        headers: Mapping[str, str] | None = None,
        caller: Invocation | None = None,
        *,
        cancellable: bool = True,
    ) -> JsonObject:
        """Return the result or raise a `Failure`. Cancelling this tells the server, if the request is `cancellable`."""
        if self.failure:
            raise SessionGone(str(self.failure))
        request_id = next(self._ids)
        answer: asyncio.Future[JsonObject] = self._loop.create_future()
        self._waiting[request_id] = answer
        on_late = None
        if caller:
            self._callers[request_id] = caller
            if method != LISTEN:
                on_late = caller.answered_late
                params = params | {"_meta": params.get("_meta", {}) | {"progressToken": request_id}}
        try:
            self.transport.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}, headers)
            return await answer
        except asyncio.CancelledError:
            if answer.cancelled():
                self._abandon(request_id, on_late, tell=cancellable)
            elif not answer.exception() and on_late:
                self._loop.call_soon(on_late, answer.result())
            raise
        finally:
            del self._waiting[request_id]
            if caller in self._lasting:
                self._lasting[caller].append(request_id)
            else:
                self._callers.pop(request_id, None)

    @contextmanager
    def lasting(self, caller: Invocation) -> Iterator[None]:
        """Meanwhile the caller hears of the progress of its requests even after their answers, as a task's does."""
        self._lasting[caller] = []
        try:
            yield
        finally:
            for request_id in self._lasting.pop(caller):
                self._callers.pop(request_id, None)

    def respond(self, request_id: Any, outcome: JsonObject) -> None:
        """`outcome` holds either `result` or `error`."""
        self._send_if_possible({"jsonrpc": "2.0", "id": request_id, **outcome})

    def expects(self, request_id: int) -> bool:
        answer = self._waiting.get(request_id)
        return request_id in self._late or (answer is not None and not answer.done())

    def receive(self, data: bytes | Clipped, parent: int = 0) -> bool:
        """Take one line, event or body, from the stream of the request `parent`. Returns whether it was JSON-RPC."""
        if isinstance(data, Clipped):
            if (request_id := jsonrpc.answered_id(data.head, data.tail)) is None:
                self.end(Oversized(data.limit))
            else:
                self.fail(request_id, Oversized(data.limit))
            return True
        parsed = jsonrpc.read_all(data)
        for message in parsed:
            screened = self._secrets.screen(message) if self._secrets.screens else message
            if isinstance(screened.get("method"), str):
                self._dispatch(Message(screened), parent)
            else:
                self._answered(screened)
        if not parsed and (request_id := jsonrpc.answered_id(data[:256], data[-256:])) is not None:
            self.fail(request_id, Garbled("Its answer is not valid JSON-RPC."))
        return bool(parsed)

    def fail(self, request_id: int, failure: Failure) -> None:
        if (answer := self._waiting.get(request_id)) and not answer.done():
            answer.set_exception(failure)
        self._forget_late(request_id)

    def retire(self, failure: Failure) -> None:
        """Take no more requests, and let those under way find their own end."""
        if self.failure is None:
            self.failure = failure
            self.listener.ended(failure)

    def end(self, failure: Failure) -> None:
        """Take no more requests, and give up on those under way."""
        self.retire(failure)
        for request_id in [*self._waiting, *self._late]:
            lost = Lost(str(failure))
            lost.__cause__ = failure
            self.fail(request_id, lost)

    def _dispatch(self, message: Message, parent: int) -> None:
        method, params = str(message.method), message.params
        if method == "notifications/progress":
            parent = _our_id(params.pop("progressToken", None))
        elif SUBSCRIPTION_ID in message.meta:
            parent = _our_id(message.meta[SUBSCRIPTION_ID])
        caller = self._callers.get(parent)
        if message.whole.get("id") is not None:
            self.listener.asked(message.whole["id"], method, params, caller)
        elif method != "notifications/progress":
            self.listener.notified(method, params, caller)
        elif caller and (self.expects(parent) or caller in self._lasting):
            caller.emit("progress", params)

    def _answered(self, message: JsonObject) -> None:
        request_id, result, error = message.get("id"), message.get("result"), message.get("error")
        if type(request_id) is not int:
            request_id = _our_id(request_id)
        if error is not None:
            self.fail(request_id, RpcError(error if isinstance(error, dict) else {"message": error}))
        elif not isinstance(result, dict):
            self.fail(request_id, Garbled("Its answer has no result, or one that is not an object."))
        elif (answer := self._waiting.get(request_id)) and not answer.done():
            answer.set_result(result)
        elif late := self._late.get(request_id):
            self._forget_late(request_id)
            late[0](result)

    def _abandon(self, request_id: int, on_late: Callback | None, *, tell: bool) -> None:
        speaks = tell and not self.transport.stateless
        if speaks:
            params = {"requestId": request_id, "reason": "The call was cancelled or ran out of time."}
            self._send_if_possible(jsonrpc.notification("notifications/cancelled", params))
        if not (speaks and on_late):
            self.transport.release(request_id)
            return
        self._late[request_id] = (on_late, self._loop.call_later(_LATE_SECONDS, self._forget_late, request_id))
        if len(self._late) > _MOST_LATE:
            self._forget_late(next(iter(self._late)))

    def _forget_late(self, request_id: int) -> None:
        if late := self._late.pop(request_id, None):
            late[1].cancel()
            self.transport.release(request_id)

    def _send_if_possible(self, message: JsonObject) -> None:
        try:
            self.transport.send(message)
        except (Failure, ValueError):
            # Nobody waits for this message, and a broken connection shows in the requests that do wait.
            return


def _our_id(value: Any) -> int:
    """Our ids count from 1, so 0 matches no request. Some servers hand a number back as a string."""
    if type(value) is int:
        return value
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 19 else 0
