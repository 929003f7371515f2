"""Sees that each request is sent at most once and answered once, whatever becomes of the broker. It does no I/O."""

from __future__ import annotations

import re
from collections.abc import Callable

from substrate.base import homesocket
from substrate.doors.relay import messages
from substrate.doors.relay.messages import (
    CANCELLED,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    LISTEN,
    Id,
    Relayed,
    as_id,
    members,
)
from substrate.doors.relay.replay import ACKNOWLEDGED, Replay, subscription_of

ABSENT = "BROKER_UNREACHABLE"
LOST = (
    "The connection to the broker broke before it answered. The request may or may not have had its effect, "
    "and was not sent again."
)

RESTART_TIMEOUT = 10.0
"""For this long, a broker that has gone is expected back. Starting one sooner would take the home from a restart."""
_SOON, _NOW_AND_THEN, _AFTER_A_REFUSAL = 0.1, 1.0, 10.0

_BUILT_IN = ("substrate", "admin")  # whose state is in the store
_CALL = "tools/call"
_READS = ("resources/read", "prompts/get")
_GONE = (
    "The broker restarted, and with it {server}. What earlier calls left in the server's memory is gone. This request "
    "was not carried out: set up again what it depends on, if anything, and then repeat it."
)


class _Batch:
    """Only 2025-03-26 has batches. The door gets their messages one by one."""

    def __init__(self) -> None:
        self.responses: list[bytes] = []
        self.missing = 1


class _Request:
    def __init__(self, message: Relayed, batch: _Batch | None, *, worth_a_start: bool) -> None:
        self.message = message
        self.batch = batch
        self.worth_a_start = worth_a_start


class Requests:
    """The relay's memory of one client, across any number of connections to the door.

    It is given each line and each event with the time, and writes lines through the two functions that it has.
    """

    def __init__(
        self, server: str | None, to_client: Callable[[bytes], None], to_door: Callable[[bytes], None]
    ) -> None:
        self._to_client = to_client
        self._to_door = to_door
        self._replay = Replay(self._deliver, self._send, self._handshake_repeated)
        self._state = LostState(server)
        self._waiting: dict[Id | None, _Request] = {}
        self._sent: dict[Id | None, _Request] = {}
        self._early: list[Relayed] = []
        """What a client has sent in the wake of an `initialize` that is still waiting."""
        self._questions: set[Id | None] = set()
        self._joined = False
        self._door_is_closing = False
        self._client_has_ended = False
        self._expected_until = 0.0
        self._next_look = 0.0

    @property
    def settled(self) -> bool:
        """Whether every request that has an end has been answered."""
        return all(one.message.method == LISTEN for one in (*self._waiting.values(), *self._sent.values()))

    @property
    def due(self) -> float | None:
        """When to connect, while there is no connection, and otherwise when to call `tick`."""
        if self._joined:
            return self._replay.due
        if self._waiting:
            return min(self._next_look, self._expected_until)
        return self._next_look if self._replay.expects_news else None

    def may_start_a_broker(self, now: float) -> bool:
        return now >= self._expected_until and any(one.worth_a_start for one in self._waiting.values())

    def from_client(self, lines: list[bytes], now: float) -> None:
        for line in filter(None, (line.removeprefix(b"\xef\xbb\xbf").strip() for line in lines)):
            try:
                parsed = messages.read(line)
            except ValueError as error:
                self._deliver(Relayed.fault(None, messages.PARSE_ERROR, f"The line is not valid JSON: {error}."))
                continue
            batch = _Batch() if isinstance(parsed, list) else None
            for message in parsed if isinstance(parsed, list) else [parsed]:
                self._take(message, batch, now)
            self._respond(batch, None)
        self._state.reported()

    def from_door(self, line: bytes, now: float) -> None:
        message = Relayed.read(line)
        if self._replay.takes(message, now):
            return
        if message.is_response:
            self._answered(message)
        elif message.id is not None:
            self._questions.add(message.id)
            self._decline() if self._client_has_ended else self._deliver(message)
        else:
            if message.method == CANCELLED:
                self._questions.discard(as_id(message.params.get("requestId")))
            elif message.method == ACKNOWLEDGED and (listen := self._sent.pop(subscription_of(message), None)):
                self._replay.adopt(listen.message, message)
                self._respond(listen.batch, None)
            self._deliver(message)

    def tick(self, now: float) -> None:
        if self._joined:
            self._replay.repeat(now)

    def joined(self, now: float) -> None:
        self._joined, self._expected_until = True, 0.0
        self._replay.restore(now)
        if not self._replay.restoring:
            self._release()

    def unsent(self, request_id: Id | None) -> None:
        """The door is closing, and did nothing about this request. It and all later ones wait for the next."""
        self._door_is_closing = True
        if request := self._sent.pop(request_id, None):
            request.worth_a_start = not _is_listing(request.message)
            self._waiting[request_id] = request

    def lost(self, now: float) -> None:
        self._joined = self._door_is_closing = False
        self._expected_until, self._next_look = now + RESTART_TIMEOUT, now + _SOON
        self._state.lose()
        self._replay.lost()
        self._fail(self._sent, ABSENT, LOST)
        while self._questions:
            self._deliver(Relayed.of(method=CANCELLED, params={"requestId": self._questions.pop()}))

    def refused(self, reason: str, text: str, now: float) -> None:
        """No connection came about."""
        if reason == ABSENT and now < self._expected_until:
            self._next_look = now + _SOON
            return
        self._expected_until, self._next_look = 0.0, now + (_NOW_AND_THEN if reason == ABSENT else _AFTER_A_REFUSAL)
        self._early.clear()
        self._fail(self._waiting, reason, text)

    def client_ended(self) -> None:
        self._client_has_ended = True
        self._decline()

    def give_up(self) -> None:
        for requests in (self._sent, self._waiting):
            self._fail(requests, "CANCELLED", "`substrate stdio` was ended before the broker had answered.")

    def _take(self, message: Relayed, batch: _Batch | None, now: float) -> None:
        if message.is_response:
            if message.id in self._questions:  # or it is for a broker that has gone
                self._questions.remove(message.id)
                self._send(message)
        elif message.method is None or "id" in message.whole:
            if batch:
                batch.missing += 1
            self._take_request(message, batch, now)
        elif message.method == CANCELLED:
            self._cancel(as_id(message.params.get("requestId")), message)
        elif self._joined:
            self._send(message)
        elif any(one.message.method == "initialize" for one in self._waiting.values()):
            self._early.append(message)

    def _take_request(self, message: Relayed, batch: _Batch | None, now: float) -> None:
        if message.method is None or message.id is None:
            advice = "A message must be an object with a method, and its id a string or an integer."
            self._respond(batch, Relayed.fault(message.id, INVALID_REQUEST, advice))
            return
        if message.id in self._sent or message.id in self._waiting:
            advice = "This id belongs to an open request. Give each its own."
            self._respond(batch, Relayed.fault(message.id, INVALID_REQUEST, advice))
            return
        # A client lists again when it is notified of a change, as it may be by a broker that is stopping.
        request = _Request(message, batch, worth_a_start=now >= self._expected_until or not _is_listing(message))
        handshake_first = self._replay.restoring and message.method != "initialize"
        if self._joined and not (self._door_is_closing or handshake_first):
            self._dispatch(request)
        elif message.method == "ping" and not message.is_modern and self._replay.expects_news:
            self._respond(batch, Relayed.of(id=message.id, result={}))
        else:
            self._waiting[message.id] = request
            self._replay.hurry(now)

    def _handshake_repeated(self, response: Relayed) -> None:
        if not response.error:
            self._release()
            return
        for request_id, request in self._waiting.items():
            self._respond(request.batch, response.but(id=request_id))
        self._waiting.clear()

    def _release(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for request in waiting.values():
            self._dispatch(request)
        self._state.reported()

    def _dispatch(self, request: _Request) -> None:
        if refusal := self._state.refusal(request.message):
            self._respond(request.batch, refusal)
            return
        self._sent[request.message.id] = request
        self._replay.sent(request.message)
        self._send(request.message)
        while request.message.method == "initialize" and self._early:
            self._send(self._early.pop(0))

    def _answered(self, response: Relayed) -> None:
        if request := self._sent.pop(response.id, None):  # one that the client has cancelled gets no answer
            self._state.answered(request.message, response)
            if not response.error:
                self._replay.succeeded(request.message, response)
            self._respond(request.batch, response)

    def _cancel(self, request_id: Id | None, notice: Relayed) -> None:
        if request_id in self._sent:
            self._send(notice)
        if request := self._sent.pop(request_id, None) or self._waiting.pop(request_id, None):
            self._respond(request.batch, None)
        else:
            self._replay.cancel(request_id)

    def _decline(self) -> None:
        while self._questions:
            self._send(Relayed.fault(self._questions.pop(), INTERNAL_ERROR, "The client has gone."))

    def _fail(self, requests: dict[Id | None, _Request], reason: str, text: str) -> None:
        for request_id, request in requests.items():
            self._respond(request.batch, Relayed.failure(request_id, reason, text))
        requests.clear()

    def _respond(self, batch: _Batch | None, response: Relayed | None) -> None:
        """A batch is answered once it has been read to its end, and none of its requests is open."""
        if batch is None:
            if response:
                self._deliver(response)
            return
        batch.responses += [response.line] if response else []
        batch.missing -= 1
        if batch.responses and not batch.missing:
            self._to_client(b"[%b]" % b",".join(batch.responses))

    def _deliver(self, message: Relayed) -> None:
        self._to_client(message.line)

    def _send(self, message: Relayed) -> None:
        self._to_door(homesocket.labelled(message.id if message.method else None, message.line))


def _is_listing(request: Relayed) -> bool:
    return str(request.method).endswith(("/list", "/discover", "/listen", "ping"))


class LostState:
    """Servers end with their broker. This tells a client so, once, for each server that it has had results from."""

    def __init__(self, server: str | None) -> None:
        """`server` is the only one that the client sees, if it sees only one."""
        self._server = server
        self._used: set[str] = set()
        self._unreported: set[tuple[str, str]] = set()
        self._reporting: set[tuple[str, str]] = set()

    def answered(self, request: Relayed, response: Relayed) -> None:
        succeeded = request.method == _CALL and "result" in response.whole and not response.result.get("isError")
        if succeeded and (server := self._server_of(request)) not in _BUILT_IN:
            self._used.add(server)

    def lose(self) -> None:
        # Clients read resources by themselves, and an error that only such a read got would never reach the model.
        self._unreported |= {(_CALL, server) for server in self._used}
        self._unreported |= {(method, "") for method in _READS if self._used}
        self._used.clear()

    def refusal(self, request: Relayed) -> Relayed | None:
        """The answer to a request that may count on what is gone. Those that are in hand together all get it."""
        if not self._unreported:
            return None
        server = self._server_of(request) if request.method == _CALL else ""
        if (kind := (str(request.method), server)) not in self._unreported:
            return None
        self._reporting.add(kind)
        text = _GONE.format(server=f"the server {name}" if (name := server or self._server) else "its servers")
        if request.method != _CALL:
            return Relayed.failure(request.id, "STATE_LOST", text)
        result = {"content": [{"type": "text", "text": f"STATE_LOST: {text}"}], "isError": True}
        return Relayed.of(id=request.id, result=result | ({"resultType": "complete"} if request.is_modern else {}))

    def reported(self) -> None:
        self._unreported -= self._reporting
        self._reporting.clear()

    def _server_of(self, call: Relayed) -> str:
        name = call.params.get("name")
        if name == "call_tool":
            name = members(call.params.get("arguments")).get("name")
        return self._server or re.split(r"__|\.", str(name), maxsplit=1)[0]
