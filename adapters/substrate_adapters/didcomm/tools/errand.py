"""One call of a peer's tool. What the peer says meanwhile goes to our caller, and our caller's answers go back."""

import asyncio
import math
import time
from collections.abc import Awaitable
from dataclasses import replace

from substrate.adapter import Invocation, JsonObject, NotDelivered, State, SubstrateError, Unanswered
from substrate.model.pending import despite_outages
from substrate.model.principal import CALLER
from substrate.model.provider import DEPTH
from substrate_adapters.didcomm.envelopes import Message
from substrate_adapters.didcomm.tools import forms
from substrate_adapters.didcomm.tools.inquiry import Inquiry
from substrate_adapters.didcomm.tools.requests import Requests

_LONGEST_SECONDS = 7 * 86400
_LONGEST_WAIT_SECONDS = 20
_SHORTEST_WAIT_SECONDS = 0.1
# A peer that answers at once with nothing new is asked no oftener than this.
_PAUSE_SECONDS = 1


class Errand:
    def __init__(self, peer: str, requests: Requests, invocation: Invocation, *, is_query: bool) -> None:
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

    async def run(self) -> forms.Outcome:
        try:
            with self._invocation.preparing():
                inquiry = await self._inquiry()
                await self._requests.begin_call(self._invocation.id, self._peer, inquiry.call)
        except SubstrateError as error:
            raise NotDelivered(f"The call was not sent to {self._peer}. {error.message}") from None
        return await self._see_through(inquiry, self._open(inquiry))

    async def resume(self, handle: JsonObject) -> forms.Outcome:
        """After a restart of this broker. The message is made again as it was, in case it never left."""
        self._handle, self._after = handle, handle["after"]
        self._held_beyond = handle.get("held_beyond", False)
        inquiry = await despite_outages(self._inquiry)
        if self._is_query and inquiry.is_broker:
            return await self._see_through(inquiry, inquiry.query(self._seconds))
        inquiry.call = replace(inquiry.call, **handle["call"])
        if handle["taken"]:
            return await self._see_through(inquiry, inquiry.ask(forms.GET, self._asking(0)))
        return await self._see_through(inquiry, inquiry.find(self._wait(), self._asking(0)))

    async def _inquiry(self) -> Inquiry:
        expires = math.ceil(time.time() + self._seconds)
        call = await self._requests.compose(self._peer, forms.CALL, self._body(), expires_time=expires)
        return Inquiry(self._peer, self._requests, call, is_broker=await self._requests.is_broker(self._peer))

    def _body(self) -> JsonObject:
        invocation = self._invocation
        meta = forms.portable(invocation.meta, followed=True)
        return (
            self._asking(self._wait())
            | {
                "tool": invocation.tool,
                "arguments": invocation.arguments,
                "timeout_ms": max(round(1000 * self._seconds), 1),
                "renews": invocation.renews,
                "meta": meta | {CALLER: invocation.principal, DEPTH: invocation.depth + 1},
            }
            | ({"traceparent": invocation.traceparent} if invocation.traceparent else {})
        )

    def _asking(self, wait: float) -> JsonObject:
        return {"wait": wait, "parsed": False, "after": self._after, "round": self._round}

    def _wait(self) -> float:
        """Short enough that a connection which has died in silence is noticed while there is time to ask again."""
        return round(min(max(self._invocation.time_left / 4, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS), 3)

    async def _open(self, inquiry: Inquiry) -> forms.Outcome:
        # Only a recorded call can be found again. A broker's built-in queries, like other peers, may take their time.
        is_recorded = inquiry.is_broker and not self._invocation.tool.startswith(forms.BUILT_IN)
        if inquiry.is_broker:
            await self._remember(inquiry.call, taken=False)
            if self._is_query:
                return await inquiry.query(self._seconds)
        return await inquiry.open(self._wait() if is_recorded else self._seconds, self._asking(0))

    async def _see_through(self, inquiry: Inquiry, first: Awaitable[forms.Outcome]) -> forms.Outcome:
        """However this ends without the peer's last word, the peer is asked to stop: nobody here waits any more."""
        at_work = True
        try:
            outcome = await self._take_in(inquiry, await first)
            while outcome.pending:
                if outcome.state is State.HELD:
                    outcome = await self._await_approval(inquiry, outcome)
                elif outcome.questions and outcome.questions.round > self._round:
                    outcome = await self._put(inquiry, outcome.questions)
                elif self._held_beyond:
                    outcome = await self._await_approval_beyond(inquiry, outcome)
                else:
                    outcome = await self._next(inquiry, self._wait())
            at_work = False
            return outcome
        except NotDelivered:
            at_work = False
            raise
        finally:
            if not self._invocation.suspended:
                self._requests.end_call(self._invocation.id, self._peer, inquiry.call, cancel=at_work)

    async def _next(self, inquiry: Inquiry, wait: float) -> forms.Outcome:
        began, after = time.monotonic(), self._after
        outcome = await self._take_in(inquiry, await inquiry.ask(forms.GET, self._asking(wait)))
        is_news = self._after > after or (outcome.questions and outcome.questions.round > self._round)
        if outcome.pending and not is_news:
            await asyncio.sleep(began + min(wait, _PAUSE_SECONDS) - time.monotonic())
        return outcome

    async def _take_in(self, inquiry: Inquiry, outcome: forms.Outcome) -> forms.Outcome:
        if outcome.after > self._after:
            self._after = outcome.after
            for kind, data in outcome.events_to_pass_on():
                self._pass_on(kind, data)
        if outcome.pending:
            if outcome.renews:
                self._invocation.keep_alive()
            await self._remember(inquiry.call, taken=True)
        return outcome

    def _pass_on(self, kind: str, data: JsonObject) -> None:
        if kind == "progress" and forms.HELD in data:
            self._held_beyond = data[forms.HELD] is True
            self._report_hold(self._held_beyond, data.get("message"))
        else:
            self._invocation.emit(kind, data)

    def _report_hold(self, held: bool, message: object = None) -> None:
        """A broker that called us has a clock to stop and start too. Any other caller hears only of the wait."""
        data = {"progress": 0} | ({"message": message} if isinstance(message, str) else {})
        if self._invocation.behind:
            self._invocation.emit("progress", data | {forms.HELD: held})
        elif held:
            self._invocation.emit("progress", data)

    async def _remember(self, call: Message, *, taken: bool) -> None:
        """What `resume` needs. A call that the peer is known to have `taken` is never sent again."""
        fields = {"id": call.id, "created_time": call.created_time, "expires_time": call.expires_time}
        handle = {"call": fields, "taken": taken, "after": self._after, "held_beyond": self._held_beyond}
        if handle != self._handle:
            self._handle = handle
            await self._invocation.resumable(handle)

    async def _await_approval(self, inquiry: Inquiry, outcome: forms.Outcome) -> forms.Outcome:
        self._report_hold(True, f"{self._peer} holds the call for approval.")
        with self._invocation.awaiting_approval():
            while outcome.state is State.HELD:
                outcome = await self._next(inquiry, _LONGEST_WAIT_SECONDS)
        self._report_hold(False)
        return outcome

    async def _await_approval_beyond(self, inquiry: Inquiry, outcome: forms.Outcome) -> forms.Outcome:
        with self._invocation.awaiting_approval():
            while self._held_beyond and outcome.pending:
                outcome = await self._next(inquiry, _LONGEST_WAIT_SECONDS)
                if outcome.questions:  # the word that the wait is over can be lost, as at `caps.events`
                    self._held_beyond = False
        return outcome

    async def _put(self, inquiry: Inquiry, questions: forms.Round) -> forms.Outcome:
        """While our caller thinks, the tool may report progress, withdraw its questions or end."""
        self._round = questions.round
        answering = asyncio.create_task(self._answer_to(questions))
        watching = asyncio.create_task(self._while_open(inquiry))
        try:
            await asyncio.wait([answering, watching], return_when=asyncio.FIRST_COMPLETED)
        finally:
            answering.cancel()
            watching.cancel()
            await asyncio.wait([answering, watching])
        if not watching.cancelled():
            return watching.result()
        body = self._asking(self._wait()) | answering.result() | {"meta": {CALLER: self._invocation.principal}}
        return await self._take_in(inquiry, await inquiry.ask(forms.ANSWER, body))

    async def _answer_to(self, questions: forms.Round) -> JsonObject:
        try:
            return {"responses": dict(await self._invocation.ask(questions.requests))}
        except Unanswered as declined:
            return {"error": declined.details["jsonrpc"]}

    async def _while_open(self, inquiry: Inquiry) -> forms.Outcome:
        while True:
            outcome = await self._next(inquiry, _LONGEST_WAIT_SECONDS)
            if not (outcome.pending and outcome.questions and outcome.questions.round == self._round):
                return outcome
