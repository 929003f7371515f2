"""The part of `AsyncClient` that calls tools, follows calls and answers their questions."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from substrate.base import strictjson
from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.client.context import current_traceparent
from substrate.client.transport import Info, OnEvent, Progress, Transport
from substrate.model import questions
from substrate.model.call import Call, CallError, Event, State
from substrate.model.envelope import Draft
from substrate_identity import Grant, IdentityError

Handler: TypeAlias = Callable[[JsonObject], JsonObject | Awaitable[JsonObject]]
Inputs: TypeAlias = Mapping[str, Handler]
"""By `elicitation`, `sampling` or `roots`. Each takes the MCP request's `params` and returns its result."""

_LONGEST_TIMEOUT = (2**32 - 1) // 1000


class AsyncCalls:
    """Calls over a transport. Mail, memory and conversations are all written in terms of `call`."""

    _transport: Transport

    async def info(self) -> Info:
        return await self._transport.info()

    async def handovers(self) -> list[JsonObject]:
        """For `Call.verify`, where the broker's key may have been rotated. They are signed, and are plain JSON."""
        return list((await self.call("substrate.handovers")).value["handovers"])

    async def tools(self) -> list[JsonObject]:
        """The MCP Tools that this agent's rights name."""
        return await self._transport.tools()

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | bytes | None = None,
        *,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        wait: bool = True,
        check: bool = True,
        on_event: OnEvent | None = None,
        inputs: Inputs | None = None,
        meta: JsonObject | None = None,
        traceparent: str | None = None,
        grants: Grant | str | None = None,
    ) -> Call:
        """Call a tool once, however often the connection breaks. Cancelling this cancels the call.

        arguments: a mapping, or a JSON object as bytes.
        timeout: seconds from dispatch. Default: the broker's.
        idempotency_key: makes the call once across runs of your program too. Default: a fresh one.
        wait: False returns as soon as the call is on disk.
        check: False returns the call whatever its state, instead of raising `CallError`.
        on_event: is given each `Event`, such as progress.
        inputs: handlers for the tool's requests for input, by `elicitation`, `sampling` or `roots`.
        meta: MCP's `_meta` for the tool.
        traceparent: a W3C trace context. Default: the current span, or that of the message or call being handled.
        grants: a `Grant` to this agent, or its text. The call is then made under that, not under its own rights.
        """
        if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
            raise SubstrateError(Reason.BAD_USAGE, "A timeout must be a positive number of seconds, under 49 days.")
        draft = Draft(
            tool,
            _body(arguments),
            idempotency_key=_key(idempotency_key),
            timeout_ms=None if timeout is None else max(1, round(timeout * 1000)),
            detach=True,
            traceparent=traceparent or current_traceparent(),
            meta=_declaring(inputs, meta and strictjson.load(_body(meta))),
            grants=_grant(grants),
        )
        if not (inputs and wait):
            return _checked(await self._transport.call(draft, wait, on_event), check)
        progress = Progress(on_event)
        call = await self._transport.call(draft, wait, progress)
        return _checked(await self._answer_all(call, inputs, progress), check)

    async def answer(self, call: Call, responses: Mapping[str, JsonObject]) -> None:
        """Answer `call.questions` without handlers, under the requests' own keys. Then `wait` for the call."""
        if call.questions is None:
            raise SubstrateError(Reason.BAD_USAGE, f"The call is {call.state}, and has no questions.")
        try:
            body = strictjson.dump({"id": call.id, "round": call.questions.round, "responses": dict(responses)})
        except (TypeError, ValueError, RecursionError) as error:
            raise SubstrateError(Reason.BAD_ARGUMENTS, f"The answers cannot be sent as JSON: {error}.") from None
        answered = await self._transport.call(
            Draft("substrate.call_answer", body, idempotency_key=new_id()), True, None
        )
        if answered.error:
            raise CallError(answered)

    async def wait(self, call_id: str, *, check: bool = True, on_event: OnEvent | None = None, after: int = 0) -> Call:
        """One of this agent's calls, once it has ended or has questions. Cancelling this leaves it running."""
        return _checked(await self._transport.watch(_id(call_id), after, on_event), check)

    async def watch(self, call_id: str, after: int = 0) -> AsyncGenerator[Event | Call, None]:
        """Yield a call's events after the one numbered `after`, and at last the call with its outcome."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        watching = asyncio.create_task(self._transport.watch(_id(call_id), after, events.put_nowait))
        watching.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield await watching
        finally:
            watching.cancel()

    async def cancel(self, call_id: str) -> Call:
        """Returns how the call ended: `cancelled`, `unknown` if the tool did not confirm, or as it had already."""
        return await self._transport.cancel(_id(call_id))

    async def _answer_all(self, call: Call, inputs: Inputs, progress: Progress) -> Call:
        """Round after round. If a handler raises, or this is cancelled, nobody is left, so the call is cancelled."""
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
                    await self.answer(call, responses)
                except CallError as refusal:
                    if refusal.reason not in (
                        Reason.CONFLICT,
                        Reason.NOT_FOUND,
                    ):  # which say that the call has moved on
                        raise
                call = await self._transport.watch(call.id, progress.after, progress)
        except BaseException:
            with suppress(SubstrateError):
                await self._transport.cancel(call.id)
            raise
        return call


def _declaring(inputs: Inputs | None, meta: JsonObject | None) -> JsonObject | None:
    """The call's `meta`, with a capability for each handler."""
    if not inputs:
        return meta
    if unknown := inputs.keys() - questions.METHODS.keys():
        raise SubstrateError(Reason.BAD_USAGE, f"`inputs` takes {', '.join(questions.METHODS)}, not {min(unknown)!r}.")
    declared = {name: {} for name in inputs} | (meta or {}).get(questions.CAPABILITIES, {})
    return (meta or {}) | {questions.CAPABILITIES: declared}


async def _run(handler: Handler, params: JsonObject) -> JsonObject:
    # A plain function may wait for a person.
    result = handler(params) if inspect.iscoroutinefunction(handler) else await asyncio.to_thread(handler, params)
    return await result if inspect.isawaitable(result) else result


def _key(given: object) -> str:
    if given is None:
        return new_id()
    # On the wire an empty key is no key, and a call without one would run again after a reconnect.
    if not isinstance(given, str) or not given:
        raise SubstrateError(
            Reason.BAD_USAGE,
            f"An idempotency key must be a string that is not empty, not {given!r:.80}. Leave it out for a fresh one.",
        )
    return given


def _grant(given: Grant | str | None) -> str | None:
    try:
        return None if given is None else (given if isinstance(given, Grant) else Grant.find(str(given))).text
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_GRANT, str(error)) from None


def _id(given: object) -> str:
    if not isinstance(given, str):
        raise SubstrateError(Reason.BAD_USAGE, f"A call's id is a string, not a {type(given).__name__}. Give call.id.")
    return given


def _body(arguments: Mapping[str, Any] | bytes | None) -> bytes:
    if isinstance(arguments, bytes):
        return arguments
    try:
        return strictjson.dump({**(arguments or {})})
    except (TypeError, ValueError, RecursionError) as error:
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"The arguments cannot be sent as a JSON object: {error}.") from None


def _checked(call: Call, check: bool) -> Call:
    if check and call.state.final and (call.error or call.state is not State.SUCCEEDED):
        raise CallError(call)
    return call
