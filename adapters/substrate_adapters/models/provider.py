"""A model as a provider."""

import asyncio
import logging
from collections.abc import Mapping

from substrate.adapter import (
    Host,
    Invocation,
    JsonObject,
    NoAnswer,
    NotDelivered,
    Provider,
    ProviderState,
    ProviderStatus,
    Tool,
    result_of,
)
from substrate_adapters.models import requests
from substrate_adapters.models.entry import Endpoint
from substrate_adapters.models.errand import Errand
from substrate_adapters.models.link import Link
from substrate_adapters.models.reply import Reply
from substrate_adapters.models.structured import Misfit, Shape, correction
from substrate_adapters.models.tools import tools_of

log = logging.getLogger("substrate.models")


class ModelProvider(Provider):
    """It dials only for a call, as a request may cost money or load a model into memory."""

    def __init__(self, name: str, endpoint: Endpoint, host: Host) -> None:
        self._name = name
        self._endpoint = endpoint
        self._link = Link(endpoint, host)
        self._tools = tools_of(endpoint.entry)
        self._trouble: str | None = None

    async def run(self) -> None:
        await asyncio.Future()

    async def settled(self) -> None:
        pass

    def status(self) -> ProviderStatus:
        return ProviderStatus(ProviderState.READY, self._trouble, protocol="chat completions")

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools

    async def call(self, invocation: Invocation) -> JsonObject:
        errand = Errand(self._name, self._endpoint, self._link, invocation)
        try:
            result = await (self._ask if invocation.tool == "ask" else self._chat)(errand, invocation)
        except asyncio.CancelledError:
            invocation.confirm_cancelled()  # the connection is closed, which is how this API is told
            raise
        except (NotDelivered, NoAnswer) as error:
            log.warning("%s", error.message)
            self._trouble = f"The last call failed. {error.message}"
            raise
        self._trouble = None
        hidden: JsonObject = self._endpoint.keys.hide_within(result)
        return hidden

    async def _chat(self, errand: Errand, invocation: Invocation) -> JsonObject:
        reply = await errand.complete(requests.chat(invocation.arguments))
        names = {requests.wire_name(tool["name"]): tool["name"] for tool in invocation.arguments.get("tools", ())}
        calls = [
            {
                "id": call.id or f"call_{invocation.id[-12:]}_{number}",
                "name": names.get(call.name, call.name),
                "arguments": call.arguments,
            }
            for number, call in enumerate(reply.tool_calls)
        ]
        return result_of({"content": reply.text, "tool_calls": calls, "finish_reason": reply.ending})

    async def _ask(self, errand: Errand, invocation: Invocation) -> JsonObject:
        arguments = invocation.arguments
        shape = Shape(arguments["schema"]) if "schema" in arguments else None
        system = "\n\n".join(filter(None, [arguments.get("system"), shape.instruction if shape else None]))
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": arguments["prompt"]})
        if shape:
            return await self._ask_for_json(errand, invocation, messages, shape)
        reply = await errand.complete({"messages": messages})
        return _refusal(reply) or result_of(reply.text)

    async def _ask_for_json(
        self, errand: Errand, invocation: Invocation, messages: list[JsonObject], shape: Shape
    ) -> JsonObject:
        entry = self._endpoint.entry
        request = {"messages": messages, "response_format": shape.response_format if entry.response_format else None}
        for repairs in range(1 + entry.repairs):
            if repairs:
                invocation.claim("repairs", repairs)
            reply = await errand.complete(request)
            try:
                return _refusal(reply) or result_of(shape.value_in(reply.text))
            except Misfit as misfit:
                fault = "was cut off at `max_tokens`" if reply.ending == "length" else str(misfit)
            errand.narrator.warn(self._endpoint.keys.hide(f"The answer {fault}."))
            request |= {"messages": messages + correction(reply.text, fault)}
        return _failure(f"The model gave no answer that fits `schema`. Its last one {fault}.\n\n{reply.text}")


def _refusal(reply: Reply) -> JsonObject | None:
    return _failure(f"The model declined to answer. {reply.text}") if reply.ending == "content_filter" else None


def _failure(text: str) -> JsonObject:
    return {"content": [{"type": "text", "text": text.strip()}], "isError": True}
