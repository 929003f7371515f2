"""A model as a provider."""

import asyncio
import logging
from collections.abc import Mapping
from decimal import Decimal

from substrate.base.strictjson import JsonObject
from substrate.kernel.feature import Host
from substrate.model.provider import Invocation, NoAnswer, NotDelivered, Provider, ProviderState, ProviderStatus, Tool
from substrate.model.typed import result_of
from substrate_adapters.models import requests
from substrate_adapters.models.client import ModelClient
from substrate_adapters.models.completions import Completions
from substrate_adapters.models.entry import Endpoint
from substrate_adapters.models.reply import Reply, most_cost
from substrate_adapters.models.requests import Misfit, Shape, correction, tools_of

log = logging.getLogger("substrate.models")


class ModelProvider(Provider):
    """It dials only for a call, as a request may cost money or load a model into memory."""

    def __init__(self, name: str, endpoint: Endpoint, host: Host) -> None:
        self._name = name
        self._endpoint = endpoint
        self._client = ModelClient(endpoint, host)
        self._tools = tools_of(endpoint.entry, self._most_cost)
        self._trouble: str | None = None

    def status(self) -> ProviderStatus:
        return ProviderStatus(ProviderState.READY, self._trouble, protocol="chat completions")

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools

    async def call(self, invocation: Invocation) -> JsonObject:
        completions = Completions(self._name, self._endpoint, self._client, invocation)
        request = self._first_request(invocation.tool, invocation.arguments)
        try:
            result = await (self._ask if invocation.tool == "ask" else self._chat)(completions, invocation, request)
        except asyncio.CancelledError:
            invocation.confirm_cancelled()  # the connection is closed, which is how this API is told
            raise
        except (NotDelivered, NoAnswer) as error:
            # The server's words may quote the prompt.
            log.warning("The last call of %s failed (%s). `substrate status` has the cause", self._name, error.reason)
            self._trouble = f"The last call failed. {error.message}"
            raise
        self._trouble = None
        hidden: JsonObject = self._endpoint.keys.hide_within(result)
        return hidden

    def _first_request(self, tool: str, arguments: JsonObject) -> JsonObject:
        if tool == "chat":
            return requests.chat(arguments)
        return requests.ask(arguments, response_format=self._endpoint.entry.response_format)

    def _most_cost(self, tool: str, arguments: JsonObject) -> Decimal | None:
        entry = self._endpoint.entry
        request = requests.parameters(entry.defaults, arguments) | self._first_request(tool, arguments)
        return most_cost(entry.prices, request) if entry.prices else None

    async def _chat(self, completions: Completions, invocation: Invocation, request: JsonObject) -> JsonObject:
        reply = await completions.complete(request)
        names = {requests.wire_name(tool["name"]): tool["name"] for tool in invocation.arguments.get("tools", ())}
        calls = [
            {
                "id": call.id or f"call_{invocation.id[-12:]}_{number}",
                "name": names.get(call.name, call.name),
                "arguments": call.arguments(whole=not reply.shortfall or call is not reply.tool_calls[-1]),
            }
            for number, call in enumerate(reply.tool_calls)
        ]
        # Unlike that of `ask`, this value says itself how the answer ended.
        return result_of({"content": reply.text, "tool_calls": calls, "finish_reason": reply.ending})

    async def _ask(self, completions: Completions, invocation: Invocation, request: JsonObject) -> JsonObject:
        if "schema" in invocation.arguments:
            return await self._ask_for_json(completions, invocation, request)
        reply = await completions.complete(request)
        return _unfinished(reply) or result_of(reply.text)

    async def _ask_for_json(self, completions: Completions, invocation: Invocation, request: JsonObject) -> JsonObject:
        shape, messages = Shape(invocation.arguments["schema"]), request["messages"]
        for repairs in range(1 + self._endpoint.entry.repairs):
            if repairs:
                invocation.claim("repairs", repairs)
            reply = await completions.complete(request)
            if reply.ending == "content_filter":
                return _declined(reply)
            try:
                if reply.shortfall:  # a part can fit the schema too, as 12 of 125 does
                    raise Misfit(reply.shortfall)
                return result_of(shape.value_in(reply.text))
            except Misfit as misfit:
                fault = str(misfit)
            completions.progress.warn(self._endpoint.keys.hide(f"The answer {fault}."))
            request |= {"messages": messages + correction(reply.text, fault)}
        return _failure(f"The model gave no answer that fits `schema`. Its last one {fault}.\n\n{reply.text}", reply)


def _unfinished(reply: Reply) -> JsonObject | None:
    if reply.ending == "content_filter":
        return _declined(reply)
    if shortfall := reply.shortfall:
        advice = " Allow more tokens, or ask for less." if reply.ending == "length" else ""
        return _failure(f"The model's answer {shortfall}.{advice}\n\n{reply.text}", reply)
    return None


def _declined(reply: Reply) -> JsonObject:
    return _failure(f"The model declined to answer. {reply.text}", reply)


def _failure(text: str, reply: Reply) -> JsonObject:
    """The part that came is in the text for a person or a model, and unchanged in the value for a program."""
    part = {"content": reply.text, "finish_reason": reply.ending}
    return {"content": [{"type": "text", "text": text.strip()}], "structuredContent": part, "isError": True}
