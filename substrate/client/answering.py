"""Answers a call's questions with the program's own handlers, round after round."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TypeAlias

from substrate.base import strictjson
from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.client.link import Link, Progress
from substrate.model import questions
from substrate.model.call import Call, CallError
from substrate.model.envelope import Draft

Handler: TypeAlias = Callable[[JsonObject], JsonObject | Awaitable[JsonObject]]
Inputs: TypeAlias = Mapping[str, Handler]
"""By `elicitation`, `sampling` or `roots`. Each takes the MCP request's `params` and returns its result."""


def declaring(inputs: Inputs | None, meta: JsonObject | None) -> JsonObject | None:
    """The call's `meta`, with a capability for each handler."""
    if not inputs:
        return meta
    if unknown := inputs.keys() - questions.METHODS.keys():
        raise SubstrateError(Reason.BAD_USAGE, f"`inputs` takes {', '.join(questions.METHODS)}, not {min(unknown)!r}.")
    declared = {name: {} for name in inputs} | (meta or {}).get(questions.CAPABILITIES, {})
    return (meta or {}) | {questions.CAPABILITIES: declared}


async def answer(link: Link, call: Call, responses: Mapping[str, JsonObject]) -> None:
    if call.questions is None:
        raise SubstrateError(Reason.BAD_USAGE, f"The call is {call.state}, and has no questions.")
    try:
        body = strictjson.dump({"id": call.id, "round": call.questions.round, "responses": dict(responses)})
    except (TypeError, ValueError, RecursionError) as error:
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"The answers cannot be sent as JSON: {error}.") from None
    answered = await link.call(Draft("substrate.call_answer", body, idempotency_key=new_id()), True, None)
    if answered.error:
        raise CallError(answered)


async def see_through(link: Link, call: Call, inputs: Inputs, progress: Progress) -> Call:
    """If a handler raises, or this is cancelled, nobody is left to answer, so the call is cancelled."""
    handlers = {questions.METHODS[name]: handler for name, handler in inputs.items()}
    if call.questions is None:
        return call
    try:
        while call.questions and all(asked["method"] in handlers for asked in call.questions.requests.values()):
            responses = {
                key: await _run(handlers[asked["method"]], asked.get("params") or {})
                for key, asked in call.questions.requests.items()
            }
            try:
                await answer(link, call, responses)
            except CallError as refusal:
                if refusal.reason not in (Reason.CONFLICT, Reason.NOT_FOUND):  # which say that the call has moved on
                    raise
            call = await link.watch(call.id, progress.after, progress)
    except BaseException:
        with suppress(SubstrateError):
            await link.cancel(call.id)
        raise
    return call


async def _run(handler: Handler, params: JsonObject) -> JsonObject:
    # A plain function may wait for a person.
    result = handler(params) if inspect.iscoroutinefunction(handler) else await asyncio.to_thread(handler, params)
    return await result if inspect.isawaitable(result) else result
