"""The requests of one call: each is repeated within bounds, reported as progress, and paid for."""

import asyncio
import math
import string
import time
from collections import Counter

from substrate.base.backoff import pause
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.secrets import Secrets
from substrate.model.provider import Invocation, NoAnswer, NotDelivered
from substrate_adapters.models import requests
from substrate_adapters.models.client import Fault, Kind, ModelClient
from substrate_adapters.models.entry import Endpoint
from substrate_adapters.models.reply import Reply, most_cost, used_by

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 8.0
_LONGEST_CAUSE = 1000
_LONGEST_PART = 2**16

_SOONEST = 0.25
_SHARE_OF_TIME = 0.05
_WORD = string.ascii_letters + string.digits + string.punctuation
_LONGEST_KEY = 2048


class Completions:
    """Makes one call's requests. It knows whether any of them may have reached the model, and what they have cost."""

    def __init__(self, name: str, endpoint: Endpoint, client: ModelClient, invocation: Invocation) -> None:
        self.progress = Progress(invocation, endpoint.keys)
        self._name = name
        self._endpoint = endpoint
        self._client = client
        self._invocation = invocation
        self._parameters = requests.parameters(endpoint.entry.defaults, invocation.arguments)
        self._retried = 0
        self._format_refused = False
        self._reached = False
        self._last_text = ""
        self._usage = Counter[str]()
        invocation.claim("model", endpoint.model)
        invocation.claim("request_model", endpoint.model)

    async def complete(self, request: JsonObject) -> Reply:
        while True:
            body = self._body(request)
            if self._usage and (prices := self._endpoint.entry.prices):  # the broker has reserved for the first
                await self._invocation.reserve(most_cost(prices, self._parameters | request))
            try:
                return await self._attempt(body)
            except Fault as fault:
                self._reached |= fault.kind in (Kind.BROKEN, Kind.ASTRAY)
                if fault.kind is Kind.REJECTED:
                    self._client.learn(fault)
                if self._body(request) == body and _may_blame_format(fault):
                    # For this call alone, since a server may take one schema and not the next.
                    self._format_refused = True
                if self._body(request) == body:
                    await self._pause(fault)

    def _body(self, request: JsonObject) -> JsonObject:
        left_out = {"response_format": None} if self._format_refused else {}
        return self._client.body_of(self._parameters | request | left_out)

    async def _attempt(self, body: JsonObject) -> Reply:
        reply = Reply(requests.longest_answer(body))
        try:
            await self._client.send(body, reply, self.progress.add, self._invocation.traceparent)
        except asyncio.CancelledError:
            reply.begun = True  # a server that does not stream is silent while it works
            raise
        finally:
            self.progress.flush()
            self._account(body, reply)
            self._last_text = reply.text or self._last_text
        self._invocation.claim("finish_reason", reply.ending)
        return reply

    async def _pause(self, fault: Fault) -> None:
        """Until the request may be made again. Raises the call's error if it may not."""
        cause = self._endpoint.secrets.hide(str(fault))[:_LONGEST_CAUSE]
        delay = max(pause(self._retried + 1, _FIRST_PAUSE, _LONGEST_PAUSE, jitter=0.25), fault.retry_after or 0)
        if not fault.passing or self._retried == self._endpoint.entry.retries or delay >= self._invocation.time_left:
            raise self._error(fault, cause) from None
        self._retried += 1
        self.progress.warn(f"{cause} Trying again in {delay:.1f}s.")
        await asyncio.sleep(delay)

    def _error(self, fault: Fault, cause: str) -> SubstrateError:
        if fault.kind is Kind.REJECTED:
            return SubstrateError(Reason.PROVIDER_ERROR, f"The model {self._name} rejected the request. {cause}")
        wait = f" Try again in {math.ceil(fault.retry_after)}s." if fault.retry_after else ""
        message = f"The model {self._name} gave no answer. {cause}{wait}"
        if not self._reached:
            return NotDelivered(message, retry_after=fault.retry_after)
        lost = NoAnswer(message)
        if self._last_text:
            lost.details = {"content": self._endpoint.keys.hide(self._last_text)[:_LONGEST_PART]}
        return lost

    def _account(self, body: JsonObject, reply: Reply) -> None:
        used = used_by(body, reply)
        self._reached |= reply.begun
        self._usage["requests"] += 1
        if used.estimated:
            self._usage["estimated"] += 1
        self._usage.update(input_tokens=used.input, output_tokens=used.output)
        self._invocation.claim("usage", dict(self._usage))
        if reply.model:
            self._invocation.claim("model", self._endpoint.keys.hide(reply.model))
        if prices := self._endpoint.entry.prices:
            self._invocation.charge(prices.of(used.input, used.output))


def _may_blame_format(fault: Fault) -> bool:
    named = any(word in str(fault).lower() for word in ("response_format", "schema", "grammar"))
    return fault.kind is Kind.REJECTED or (fault.kind is Kind.BROKEN and named)


class Progress:
    """Turns a stream of tokens into events. As those are stored, they come ever more seldom.

    Each has the text since the last, and ten minutes make about 120.
    """

    def __init__(self, invocation: Invocation, keys: Secrets) -> None:
        self._invocation = invocation
        self._keys = keys
        self._began = self._due = time.monotonic()
        self._pending: list[str] = []
        self._reported = 0

    def add(self, text: str) -> None:
        self._pending.append(text)
        if text and time.monotonic() >= self._due:
            pending = self._keys.hide("".join(self._pending))
            # A key can be hidden only when it is whole, so the last word waits.
            self._report(pending, max(len(pending.rstrip(_WORD)), len(pending) - _LONGEST_KEY))

    def flush(self) -> None:
        pending = self._keys.hide("".join(self._pending))
        self._report(pending, len(pending))

    def warn(self, text: str) -> None:
        """Between two answers, so a watcher knows that the text begins anew."""
        self._invocation.emit("log", {"level": "warning", "data": text})

    def _report(self, pending: str, length: int) -> None:
        self._pending = [pending[length:]]
        if length:
            now = time.monotonic()
            self._due = now + max(_SOONEST, _SHARE_OF_TIME * (now - self._began))
            self._reported += length
            self._invocation.progress(self._reported, message=pending[:length])
