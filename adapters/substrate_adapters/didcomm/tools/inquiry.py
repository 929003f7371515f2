"""The messages of one call of a peer's tool, over a network that may lose any of them.

`get` has no effect and `answer` counts once, so both are repeated until the peer replies. The `call` itself is repeated
only to a paired broker, which is known to take a message once, and only after it has said that it has no such call.
A built-in query has no effect either, and leaves no record to ask after, so it is simply made anew.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from substrate.adapter import JsonObject, NoAnswer, NotDelivered, Reason, State, SubstrateError
from substrate.base.backoff import Backoff
from substrate.base.clock import new_id
from substrate_adapters.didcomm.envelopes import Message
from substrate_adapters.didcomm.inbound import is_type
from substrate_adapters.didcomm.post import Undelivered
from substrate_adapters.didcomm.problems import REPLAYED, REPORT, Problem
from substrate_adapters.didcomm.tools import forms
from substrate_adapters.didcomm.tools.requests import Requests

# For the way there and back, beyond the time for which the peer may keep a request open.
_GRACE_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 2


class Inquiry:
    """Its methods go on until the call's own clock ends them. They raise `NoAnswer` once asking again is useless."""

    def __init__(self, peer: str, requests: Requests, call: Message, *, is_broker: bool) -> None:
        self.peer = peer
        self.call = call
        self.is_broker = is_broker
        self._requests = requests
        self._grace = _GRACE_SECONDS
        self._backoff = Backoff()

    async def open(self, wait: float, standing: JsonObject) -> forms.Outcome:
        """Send the call, and return the peer's first word on it. `standing` is the body of a `get` that cannot wait."""
        try:
            answer = await self._requests.send(self.call, wait + self._grace)
        except Undelivered as fault:
            if fault.certain:
                raise NotDelivered(f"{self.peer} did not take the call. {fault.why}") from None
            why = fault.why
        except SubstrateError as error:  # our own store, which both sealing and opening may read
            why = f"{error.reason} kept us from it."
        else:
            if not self.is_broker:
                return forms.outcome_in(answer or await self._requests.posted(self.call), self.peer)
            if answer and (not is_type(answer, REPORT) or Problem.reported(answer).turned_down):
                return forms.outcome_in(answer, self.peer)
            why = ""
        if self.is_broker:
            return await self.find(wait, standing)
        with suppress(TimeoutError):  # a peer need not know `get`, so its silence is not waited out
            async with asyncio.timeout(self._requests.patience):
                return await self.ask(forms.GET, standing)
        raise NoAnswer(f"{self.peer} may have got the call, but gave no answer. {why}")

    async def query(self, wait: float) -> forms.Outcome:
        """In place of `open` and `find`, for a broker's built-in query."""
        try:
            answer = await self._requests.send(replace(self.call, id=new_id()), wait + self._grace)
        except Undelivered as fault:
            if fault.certain:
                raise NotDelivered(f"{self.peer} did not take the call. {fault.why}") from None
            answer = None
        except SubstrateError:  # our own store
            answer = None
        while answer is None or _code_of(answer) == REPLAYED:  # a proxy may send a message twice
            answer = await self._attempt(replace(self.call, id=new_id()), wait)
        return forms.outcome_in(answer, self.peer)

    async def find(self, wait: float, standing: JsonObject) -> forms.Outcome:
        """A broker's first word on a call that may not have reached it."""
        refusal, is_spent = None, False
        while _code_of(answer := await self._insist(forms.GET, standing)) == forms.NO_SUCH_CALL:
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

    async def ask(self, type: str, body: JsonObject) -> forms.Outcome:
        outcome = self._outcome_in(await self._insist(type, body))
        self._backoff = Backoff()
        return outcome

    async def _insist(self, type: str, body: JsonObject) -> Message:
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
        if answer and not (is_type(answer, REPORT) and Problem.reported(answer).passing):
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

    def _outcome_in(self, answer: Message) -> forms.Outcome:
        """A report turns down only the message that it answers, which does not show that the tool never ran."""
        if is_type(answer, REPORT):
            problem = Problem.reported(answer)
            raise NoAnswer(f"{self.peer} may have run the tool, but then reported {problem.code}: {problem.comment}")
        return forms.outcome_in(answer, self.peer)


def _code_of(answer: Message) -> str | None:
    return Problem.reported(answer).code if is_type(answer, REPORT) else None
