"""The requests of one call: each is repeated within bounds, told as progress, and paid for."""

import asyncio
import math
import random
from collections import Counter

from substrate.adapter import Invocation, JsonObject, NoAnswer, NotDelivered, Reason, SubstrateError, strictjson
from substrate_adapters.models import requests
from substrate_adapters.models.entry import Endpoint
from substrate_adapters.models.faults import Fault, Kind
from substrate_adapters.models.link import Link
from substrate_adapters.models.narrator import Narrator
from substrate_adapters.models.reply import Reply

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 8.0
_BYTES_A_TOKEN = 4
_LONGEST_CAUSE = 1000


class Errand:
    def __init__(self, name: str, endpoint: Endpoint, link: Link, invocation: Invocation) -> None:
        self.narrator = Narrator(invocation, endpoint.keys)
        self._name = name
        self._endpoint = endpoint
        self._link = link
        self._invocation = invocation
        self._parameters = requests.parameters(endpoint.entry.defaults, invocation.arguments)
        self._retried = 0
        self._format_refused = False
        self._reached = False
        self._usage = Counter[str]()
        invocation.claim("model", endpoint.model)
        invocation.claim("request_model", endpoint.model)

    async def complete(self, request: JsonObject) -> Reply:
        while True:
            body = self._body(request)
            try:
                return await self._attempt(body)
            except Fault as fault:
                self._reached |= fault.kind is Kind.BROKEN
                if fault.kind is Kind.REJECTED:
                    self._link.learn(fault)
                if self._body(request) == body and _may_blame_format(fault):
                    # For this call alone, since a server may take one schema and not the next.
                    self._format_refused = True
                if self._body(request) == body:
                    await self._pause(fault)

    def _body(self, request: JsonObject) -> JsonObject:
        left_out = {"response_format": None} if self._format_refused else {}
        return self._link.body_of(self._parameters | request | left_out)

    async def _attempt(self, body: JsonObject) -> Reply:
        reply = Reply()
        try:
            await self._link.send(body, reply, self.narrator.hear, self._invocation.traceparent)
        except asyncio.CancelledError:
            reply.begun = True  # a server that does not stream is silent while it works
            raise
        finally:
            self.narrator.flush()
            self._account(body, reply)
        self._invocation.claim("finish_reason", reply.ending)
        return reply

    async def _pause(self, fault: Fault) -> None:
        """Until the request may be made again. Raises the call's error if it may not."""
        cause = self._endpoint.secrets.hide(str(fault))[:_LONGEST_CAUSE]
        backoff = min(_FIRST_PAUSE * 2**self._retried, _LONGEST_PAUSE) * random.uniform(0.75, 1.25)
        pause = max(backoff, fault.retry_after or 0)
        if not fault.passing or self._retried == self._endpoint.entry.retries or pause >= self._invocation.time_left:
            raise self._error(fault, cause) from None
        self._retried += 1
        self.narrator.warn(f"{cause} Trying again in {pause:.1f}s.")
        await asyncio.sleep(pause)

    def _error(self, fault: Fault, cause: str) -> SubstrateError:
        if fault.kind is Kind.REJECTED:
            return SubstrateError(Reason.PROVIDER_ERROR, f"The model {self._name} rejected the request. {cause}")
        wait = f" Try again in {math.ceil(fault.retry_after)}s." if fault.retry_after else ""
        message = f"The model {self._name} gave no answer. {cause}{wait}"
        return NoAnswer(message) if self._reached else NotDelivered(message, retry_after=fault.retry_after)

    def _account(self, body: JsonObject, reply: Reply) -> None:
        """Tokens that the server does not count are estimated, or a broken stream would be a way round a budget."""
        taken, given = reply.usage.prompt_tokens, reply.usage.completion_tokens
        self._reached |= reply.begun
        self._usage["requests"] += 1
        if reply.begun and not (taken and given is not None):
            self._usage["estimated"] += 1
            prompt = strictjson.dump([body["messages"], body.get("tools", [])])
            taken, given = taken or _tokens_in(len(prompt)), given or _tokens_in(reply.size)
        self._usage.update(input_tokens=taken or 0, output_tokens=given or 0)
        self._invocation.claim("usage", dict(self._usage))
        if reply.model:
            self._invocation.claim("model", self._endpoint.keys.hide(reply.model))
        if prices := self._endpoint.entry.prices:
            self._invocation.charge(prices.of(taken or 0, given or 0))


def _may_blame_format(fault: Fault) -> bool:
    named = any(word in str(fault).lower() for word in ("response_format", "schema", "grammar"))
    return fault.kind is Kind.REJECTED or (fault.kind is Kind.BROKEN and named)


def _tokens_in(size: int) -> int:
    return math.ceil(size / _BYTES_A_TOKEN)
