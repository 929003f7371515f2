"""One call of a peer's tool."""

import asyncio
import math
import time
from contextlib import nullcontext, suppress

from substrate.adapter import DEPTH, Invocation, JsonObject, NoAnswer, NotDelivered, State, SubstrateError
from substrate_adapters.didcomm.envelopes import Message
from substrate_adapters.didcomm.inbound import is_type
from substrate_adapters.didcomm.post import Undelivered
from substrate_adapters.didcomm.problems import REPORT, Problem
from substrate_adapters.didcomm.tools import forms
from substrate_adapters.didcomm.tools.requests import Requests

_LONGEST_SECONDS = 7 * 86400
# The call's own clock must be what ends it, so the connection's runs a little longer.
_GRACE_SECONDS = 5
_GET_WAIT_SECONDS = 20
_PAUSE_SECONDS = 1
_CANCEL_ATTEMPTS = 3


class Errand:
    def __init__(self, peer: str, requests: Requests, invocation: Invocation, *, for_outsider: bool) -> None:
        self._peer = peer
        self._requests = requests
        self._invocation = invocation
        self._for_outsider = for_outsider

    async def run(self) -> forms.Outcome:
        seconds = min(self._invocation.time_left, _LONGEST_SECONDS)
        call = await self._requests.compose(
            self._peer, forms.CALL, self._body(seconds), expires_time=math.ceil(time.time() + seconds)
        )
        async with self._requests.expecting(self._peer, call):
            try:
                answer = await self._send(call, seconds + _GRACE_SECONDS) or await self._requests.posted(call)
                outcome = forms.outcome_in(answer, self._peer)
                return await self._until_ended(call, outcome) if outcome.pending else outcome
            except asyncio.CancelledError:
                self._requests.afterwards.spawn(self._cancel(call))
                raise

    def _body(self, seconds: float) -> JsonObject:
        invocation = self._invocation
        behind = invocation.meta.get(forms.CALLER) if self._for_outsider else None
        caller = f"{behind[:200]}@{invocation.agent}" if isinstance(behind, str) else invocation.agent
        return {
            "tool": invocation.tool,
            "arguments": invocation.arguments,
            "timeout_ms": max(round(1000 * seconds), 1),
            "meta": forms.portable(invocation.meta) | {forms.CALLER: caller, DEPTH: invocation.depth + 1},
            "parsed": False,
        } | ({"traceparent": invocation.traceparent} if invocation.traceparent else {})

    async def _send(self, call: Message, timeout: float) -> Message | None:
        try:
            return await self._requests.send(call, timeout)
        except Undelivered as fault:
            if fault.certain:
                raise NotDelivered(f"{self._peer} did not take the call. {fault.why}") from None
            raise NoAnswer(f"{self._peer} may have got the call, but gave no answer. {fault.why}") from None

    async def _until_ended(self, call: Message, outcome: forms.Outcome) -> forms.Outcome:
        """Asking again needs no door of ours, and outlasts a restart of the peer."""
        held = outcome.state is State.HELD
        if held:
            self._invocation.progress(0, message=f"{self._peer} holds the call for approval.")
        with self._invocation.awaiting_approval() if held else nullcontext():
            while outcome.pending:
                asked = time.monotonic()
                outcome = await self._ask_again(call) or outcome
                if outcome.pending:
                    await asyncio.sleep(asked + _PAUSE_SECONDS - time.monotonic())
        return outcome

    async def _ask_again(self, call: Message) -> forms.Outcome | None:
        body = {"wait": _GET_WAIT_SECONDS, "parsed": False}
        get = await self._requests.compose(self._peer, forms.GET, body, thid=call.thread)
        try:
            answer = await self._requests.send(get, _GET_WAIT_SECONDS + _GRACE_SECONDS)
        except Undelivered as fault:
            if fault.lasting:
                raise NoAnswer(f"{self._peer} took the call, but will not say what came of it. {fault.why}") from None
            return None
        answer = answer or await self._requests.posted(call)
        if not is_type(answer, REPORT):
            return forms.outcome_in(answer, self._peer)
        if (problem := Problem.reported(answer)).passing:
            return None
        raise NoAnswer(f"{self._peer} took the call, but then reported {problem.code}: {problem.comment}")

    async def _cancel(self, call: Message) -> None:
        """It may overtake the call, so a report that there is none is not the last word."""
        for _ in range(_CANCEL_ATTEMPTS):
            with suppress(Undelivered, SubstrateError):
                cancel = await self._requests.compose(self._peer, forms.CANCEL, {"parsed": False}, thid=call.thread)
                answer = await self._requests.send(cancel)
                if not (answer and is_type(answer, REPORT)):
                    return
            await asyncio.sleep(_PAUSE_SECONDS)
