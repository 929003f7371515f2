"""One call of a peer's tool. What the peer reports meanwhile goes to our caller, and our caller's answers go back."""

import asyncio
import math
import time
from collections.abc import Awaitable
from dataclasses import replace

import anyio

from substrate.base.background import background
from substrate.base.backoff import Backoff
from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model.call import State
from substrate.model.pending import despite_outages
from substrate.model.principal import CALLER
from substrate.model.provider import DEPTH, Invocation, NoAnswer, NotDelivered
from substrate.model.questions import Unanswered
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.problems import REPLAYED, Problem
from substrate_adapters.didcomm.tools import messages
from substrate_adapters.didcomm.tools.requests import Requests
from substrate_adapters.didcomm.transport import Component, Transport, Undelivered

# For the way there and back, beyond the time for which the peer may keep a request open.
_GRACE_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 2

_LONGEST_SECONDS = 7 * 86400
_LONGEST_WAIT_SECONDS = 20
_SHORTEST_WAIT_SECONDS = 0.1
# A peer that answers at once with nothing new is asked no oftener than this.
_PAUSE_SECONDS = 1


class CallThread:
    """The messages of one call, over a network that may lose any of them.

    `get` has no effect and `answer` counts once, so both are repeated until the peer replies. The `call` is repeated
    only to a paired broker, which takes a message once, and only after it has said that it has no such call. A built-in
    query has no effect either, and leaves no record to ask after, so it is simply made anew.

    The methods go on until the call's own clock ends them, and raise `NoAnswer` once asking again is useless.
    """

    def __init__(self, peer: str, requests: Requests, call: Message, *, is_broker: bool) -> None:
        self.peer = peer
        self.call = call
        self.is_broker = is_broker
        self._requests = requests
        self._grace = _GRACE_SECONDS
        self._backoff = Backoff()

    async def open(self, wait: float, get_body: JsonObject, timeout: float) -> messages.Outcome:
        """Send the call, and return the peer's first word on it.

        `get_body` is the body of a `get` that cannot wait, which a peer that is no broker has `timeout` to answer.
        """
        answer, lost = await self._send_first(self.call, wait)
        if self.is_broker:
            if answer and (not (problem := Problem.reported(answer)) or problem.turned_down):
                return messages.outcome_in(answer, self.peer)
            return await self.find(wait, get_body)
        if lost is None:
            return messages.outcome_in(answer or await self._requests.posted(self.call), self.peer)
        with anyio.move_on_after(timeout):  # a peer need not know `get`, so its silence is not waited out
            return await self.ask(messages.GET, get_body)
        raise NoAnswer(f"{self.peer} may have got the call, but gave no answer. {lost}")

    async def query(self, wait: float) -> messages.Outcome:
        """In place of `open` and `find`, for a broker's built-in query."""
        answer, _ = await self._send_first(replace(self.call, id=new_id()), wait)
        while answer is None or _code_of(answer) == REPLAYED:  # a proxy may send a message twice
            answer = await self._attempt(replace(self.call, id=new_id()), wait)
        return messages.outcome_in(answer, self.peer)

    async def find(self, wait: float, get_body: JsonObject) -> messages.Outcome:
        """A broker's first word on a call that may not have reached it."""
        refusal, is_spent = None, False
        while _code_of(answer := await self._repeat(messages.GET, get_body)) == messages.NO_SUCH_CALL:
            if is_spent and refusal:
                return refusal
            if is_spent:
                raise NoAnswer(f"{self.peer} took the call and keeps no record of it, and its answer was lost.")
            again = await self._attempt(self.call, wait)
            if again and _code_of(again) == REPLAYED:
                is_spent = True
            elif again:
                # A refusal speaks only for this copy, until the broker confirms that no other was taken, or can be.
                refusal = self._outcome_in(again)
                if refusal.state is not State.REFUSED:
                    return refusal
                await asyncio.sleep(min(self._backoff.after_failure(), _LONGEST_PAUSE_SECONDS))
        return self._outcome_in(answer)

    async def ask(self, type: str, body: JsonObject) -> messages.Outcome:
        outcome = self._outcome_in(await self._repeat(type, body))
        self._backoff = Backoff()
        return outcome

    async def _send_first(self, call: Message, wait: float) -> tuple[Message | None, str | None]:
        """The answer on the return route, or else why it is not known whether the peer got the call."""
        try:
            return await self._requests.send(call, wait + self._grace), None
        except Undelivered as fault:
            if fault.certain:
                raise NotDelivered(f"{self.peer} did not take the call. {fault.why}") from None
            return None, fault.why
        except SubstrateError as error:  # our own store, which both sealing and opening may read
            return None, f"{error.reason} kept us from it."

    async def _repeat(self, type: str, body: JsonObject) -> Message:
        while True:
            try:
                request = await self._requests.compose(self.peer, type, body, thid=self.call.thread)
            except SubstrateError:  # our own store
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
                continue
            if answer := await self._attempt(request, body["wait"]):
                return answer

    async def _attempt(self, request: Message, wait: float) -> Message | None:
        """None, after a pause, if nothing came of it."""
        began = time.monotonic()
        try:
            answer = await self._requests.send(request, wait + self._grace)
            if not (answer or self.is_broker):
                answer = await self._requests.posted(self.call)
        except SubstrateError:  # our own store
            answer = None
        except Undelivered as fault:
            answer = None if self.is_broker else await self._requests.kept(self.call)
            if not answer and self._is_last_word(fault):
                raise NoAnswer(f"{self.peer} may have run the tool, but its answer is lost. {fault.why}") from None
        if answer and not ((problem := Problem.reported(answer)) and problem.passing):
            return answer
        taken = time.monotonic() - began
        if taken >= wait + self._grace:  # the link may be slow rather than dead
            self._grace *= 2
        await asyncio.sleep(min(self._backoff.after_failure(), _LONGEST_PAUSE_SECONDS) - taken)
        return None

    def _is_last_word(self, fault: Undelivered) -> bool:
        """A broker that pauses us cancels our calls, and tells us nothing until an operator says so."""
        if fault.reason in (Reason.TOO_LARGE, Reason.PAUSED):
            return True
        return fault.lasting and not (self.is_broker and fault.by_proxy)

    def _outcome_in(self, answer: Message) -> messages.Outcome:
        """A report turns down only the message that it answers, which does not show that the tool never ran."""
        if problem := Problem.reported(answer):
            raise NoAnswer(f"{self.peer} may have run the tool, but then reported {problem.code}: {problem.comment}")
        return messages.outcome_in(answer, self.peer)


def _code_of(answer: Message) -> str | None:
    problem = Problem.reported(answer)
    return problem.code if problem else None


class RemoteCall(Component):
    """Follows one call to its end, through the peer's progress, questions and holds, and across our own restarts."""

    def __init__(
        self, transport: Transport, requests: Requests, peer: str, invocation: Invocation, is_query: bool
    ) -> None:
        super().__init__(transport)
        self._peer = peer
        self._requests = requests
        self._invocation = invocation
        # Rounded, as the peer may cache results by it.
        self._seconds = math.ceil(10 * min(invocation.time_left, _LONGEST_SECONDS)) / 10
        self._after = 0
        """How far the peer's events have been passed on."""
        self._round = 0
        """The last of the peer's rounds of questions that was put to our caller."""
        self._handle: JsonObject | None = None
        self._is_query = is_query
        self._held_beyond = False
        """The peer has passed the call on to a broker that holds it for approval."""

    async def run(self) -> messages.Outcome:
        try:
            with self._invocation.preparing():
                thread = await self._thread()
                await self._requests.begin_call(self._invocation.id, self._peer, thread.call)
        except SubstrateError as error:
            raise NotDelivered(f"The call was not sent to {self._peer}. {error.message}") from None
        return await self._follow(thread, self._open(thread))

    async def resume(self, handle: JsonObject) -> messages.Outcome:
        """After a restart of this broker. The message is made again as it was, in case it never left."""
        self._handle, self._after = handle, handle["after"]
        self._held_beyond = handle.get("held_beyond", False)
        thread = await despite_outages(self._thread)
        if self._is_query and thread.is_broker:
            return await self._follow(thread, thread.query(self._seconds))
        thread.call = replace(thread.call, **handle["call"])
        if handle["taken"]:
            return await self._follow(thread, thread.ask(messages.GET, self._get_body(0)))
        return await self._follow(thread, thread.find(self._wait(), self._get_body(0)))

    async def _thread(self) -> CallThread:
        expires = math.ceil(time.time() + self._seconds)
        call = await self._requests.compose(self._peer, messages.CALL, self._body(), expires_time=expires)
        return CallThread(self._peer, self._requests, call, is_broker=await self._peers.is_broker(self._peer))

    def _body(self) -> JsonObject:
        invocation = self._invocation
        meta = messages.portable(invocation.meta, followed=True)
        body = self._get_body(self._wait()) | {
            "tool": invocation.tool,
            "arguments": invocation.arguments,
            "timeout_ms": max(round(1000 * self._seconds), 1),
            "renews": invocation.renews,
            "meta": meta | {CALLER: invocation.principal, DEPTH: invocation.depth + 1},
        }
        return body | ({"traceparent": invocation.traceparent} if invocation.traceparent else {})

    def _get_body(self, wait: float) -> JsonObject:
        return {"wait": wait, "parsed": False, "after": self._after, "round": self._round}

    def _wait(self) -> float:
        """Short enough that a connection which has died in silence is noticed while there is time to ask again."""
        return round(min(max(self._invocation.time_left / 4, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS), 3)

    async def _open(self, thread: CallThread) -> messages.Outcome:
        # Only a recorded call can be found again. A broker's built-in queries, like other peers, may take their time.
        is_recorded = thread.is_broker and not self._invocation.tool.startswith(messages.BUILT_IN)
        if thread.is_broker:
            await self._remember(thread.call, taken=False)
            if self._is_query:
                return await thread.query(self._seconds)
        return await thread.open(
            self._wait() if is_recorded else self._seconds, self._get_body(0), self._settings.timeout
        )

    async def _follow(self, thread: CallThread, first: Awaitable[messages.Outcome]) -> messages.Outcome:
        """However this ends without the peer's last word, the peer is asked to stop: nobody here waits any more."""
        at_work = True
        try:
            outcome = await self._note(thread, await first)
            while outcome.pending:
                if outcome.state is State.HELD:
                    outcome = await self._await_approval(thread, outcome)
                elif outcome.questions and outcome.questions.round > self._round:
                    outcome = await self._ask_caller(thread, outcome.questions)
                elif self._held_beyond:
                    outcome = await self._await_approval_beyond(thread, outcome)
                else:
                    outcome = await self._next(thread, self._wait())
            at_work = False
            return outcome
        except NotDelivered:
            at_work = False
            raise
        finally:
            if not self._invocation.suspended:
                self._requests.end_call(self._invocation.id, self._peer, thread.call, cancel=at_work)

    async def _next(self, thread: CallThread, wait: float) -> messages.Outcome:
        began, after = time.monotonic(), self._after
        outcome = await self._note(thread, await thread.ask(messages.GET, self._get_body(wait)))
        has_moved = self._after > after or (outcome.questions and outcome.questions.round > self._round)
        if outcome.pending and not has_moved:
            await asyncio.sleep(began + min(wait, _PAUSE_SECONDS) - time.monotonic())
        return outcome

    async def _note(self, thread: CallThread, outcome: messages.Outcome) -> messages.Outcome:
        if outcome.after > self._after:
            self._after = outcome.after
            for kind, data in outcome.events_to_pass_on():
                self._pass_on(kind, data)
        if outcome.pending:
            if outcome.renews:
                self._invocation.keep_alive()
            await self._remember(thread.call, taken=True)
        return outcome

    def _pass_on(self, kind: str, data: JsonObject) -> None:
        if kind == "progress" and messages.HELD in data:
            self._held_beyond = data[messages.HELD] is True
            self._report_hold(self._held_beyond, data.get("message"))
        else:
            self._invocation.emit(kind, data)

    def _report_hold(self, held: bool, message: object = None) -> None:
        """A broker that called us has a clock to stop and start too. Any other caller hears only of the wait."""
        data = {"progress": 0} | ({"message": message} if isinstance(message, str) else {})
        if self._invocation.behind:
            self._invocation.emit("progress", data | {messages.HELD: held})
        elif held:
            self._invocation.emit("progress", data)

    async def _remember(self, call: Message, *, taken: bool) -> None:
        """What `resume` needs. A call that the peer is known to have `taken` is never sent again."""
        fields = {"id": call.id, "created_time": call.created_time, "expires_time": call.expires_time}
        handle = {"call": fields, "taken": taken, "after": self._after, "held_beyond": self._held_beyond}
        if handle != self._handle:
            self._handle = handle
            await self._invocation.resumable(handle)

    async def _await_approval(self, thread: CallThread, outcome: messages.Outcome) -> messages.Outcome:
        self._report_hold(True, f"{self._peer} holds the call for approval.")
        with self._invocation.awaiting_approval():
            while outcome.state is State.HELD:
                outcome = await self._next(thread, _LONGEST_WAIT_SECONDS)
        self._report_hold(False)
        return outcome

    async def _await_approval_beyond(self, thread: CallThread, outcome: messages.Outcome) -> messages.Outcome:
        with self._invocation.awaiting_approval():
            while self._held_beyond and outcome.pending:
                outcome = await self._next(thread, _LONGEST_WAIT_SECONDS)
                if outcome.questions:  # the word that the wait is over can be lost, as at `caps.events`
                    self._held_beyond = False
        return outcome

    async def _ask_caller(self, thread: CallThread, questions: messages.Round) -> messages.Outcome:
        """While our caller thinks, the tool may report progress, withdraw its questions or end."""
        self._round = questions.round
        answer: JsonObject = {}

        async def ask() -> None:
            try:
                answer["responses"] = dict(await self._invocation.ask(questions.requests))
            except Unanswered as declined:
                answer["error"] = declined.details["jsonrpc"]
            tasks.cancel_scope.cancel()

        async with background() as tasks:
            tasks.start_soon(ask)
            while True:
                outcome = await self._next(thread, _LONGEST_WAIT_SECONDS)
                if not (outcome.pending and outcome.questions and outcome.questions.round == self._round):
                    return outcome
        body = self._get_body(self._wait()) | answer | {"meta": {CALLER: self._invocation.principal}}
        return await self._note(thread, await thread.ask(messages.ANSWER, body))
