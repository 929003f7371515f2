"""A2A 0.3 in terms of 1.0, for every binding.

a2a-sdk translates between the two. This mends what its translation would lose: whole numbers, the `final` that ends a
stream, and the bytes of a file whose base64 is not of the standard kind.
"""

from base64 import b64decode, b64encode
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as old
from a2a.compat.v0_3.request_handler import RequestHandler03
from a2a.server.context import ServerCallContext
from a2a.types import AgentCard, SendMessageRequest, Task
from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import to_stream_response
from google.protobuf.json_format import ParseError
from pydantic import BaseModel

from substrate.base.strictjson import JsonObject
from substrate_adapters.a2a import digits
from substrate_adapters.a2a.door.request import DoorRequest

_Model = TypeVar("_Model", bound=BaseModel)
_Event = old.SendStreamingMessageSuccessResponse

_FROM_URL_SAFE = str.maketrans("-_", "+/")


class LegacyHandler(RequestHandler03):
    """The operations of 0.3, each of which is done by the door's handler of 1.0."""

    async def on_message_send(
        self, request: old.SendMessageRequest, context: ServerCallContext
    ) -> old.Task | old.Message:
        answer = await self.request_handler.on_message_send(_sending(request), context)
        if isinstance(answer, Task):
            return _with_integers(conversions.to_compat_task(answer))
        return _with_integers(conversions.to_compat_message(answer))

    async def on_message_send_stream(
        self, request: old.SendMessageRequest, context: ServerCallContext
    ) -> AsyncIterator[_Event]:
        async for event in _events(self.request_handler.on_message_send_stream(_sending(request), context), request.id):
            yield event

    async def on_subscribe_to_task(
        self, request: old.TaskResubscriptionRequest, context: ServerCallContext
    ) -> AsyncIterator[_Event]:
        params = conversions.to_core_subscribe_to_task_request(request)
        async for event in _events(self.request_handler.on_subscribe_to_task(params, context), request.id):
            yield event

    async def on_get_task(self, request: old.GetTaskRequest, context: ServerCallContext) -> old.Task:
        return _with_integers(await super().on_get_task(request, context))

    async def on_cancel_task(self, request: old.CancelTaskRequest, context: ServerCallContext) -> old.Task:
        return _with_integers(await super().on_cancel_task(request, context))

    async def on_get_extended_agent_card(
        self, request: old.GetAuthenticatedExtendedCardRequest, context: ServerCallContext
    ) -> old.AgentCard:
        params = conversions.to_core_get_extended_agent_card_request(request)
        return card_of(await self.request_handler.on_get_extended_agent_card(params, context))


@contextmanager
def unreadable_as_invalid(incoming: DoorRequest) -> Iterator[None]:
    """For the bindings that come from protobuf, whose requests the SDK translates before it asks `LegacyHandler`."""
    try:
        yield
    except (ParseError, ValueError) as error:
        if incoming.made or incoming.version != "0.3":
            raise
        raise InvalidParamsError(f"This is not a request of A2A 0.3: {error!s:.200}") from None


def card_of(card: AgentCard) -> old.AgentCard:
    """Of a card that has an interface of 0.3."""
    translated = _with_integers(conversions.to_compat_agent_card(card))
    translated.protocol_version = "0.3.0"  # cards of that time give all three numbers
    return translated


def task_json(task: Task) -> JsonObject:
    return json_of(_with_integers(conversions.to_compat_task(task)))


def json_of(model: BaseModel) -> JsonObject:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _sending(request: old.SendMessageRequest) -> SendMessageRequest:
    for number, part in enumerate(request.params.message.parts):
        if isinstance(part.root, old.FilePart) and isinstance(part.root.file, old.FileWithBytes):
            part.root.file.bytes = _standard_base64(part.root.file.bytes, f"message.parts[{number}].file.bytes")
    try:
        return conversions.to_core_send_message_request(request)
    except (ParseError, KeyError, ValueError) as error:
        raise InvalidParamsError(f"The message has data or metadata that A2A cannot hold: {error!s:.200}") from None


def _standard_base64(text: str, field: str) -> str:
    """The SDK skips any character that it does not expect, which would alter the file."""
    try:
        b64decode(text, validate=True)
        return text
    except ValueError:
        bare = "".join(text.split()).rstrip("=").translate(_FROM_URL_SAFE)
    try:
        return b64encode(b64decode(bare + "=" * (-len(bare) % 4), validate=True)).decode()
    except ValueError:
        raise InvalidParamsError(f"{field} is not base64. Encode the file's content, with nothing before it.") from None


async def _events(updates: AsyncIterable[Any], request_id: str | int) -> AsyncIterator[_Event]:
    async for update in updates:
        event = conversions.to_compat_stream_response(to_stream_response(update), request_id)
        if isinstance(event.result, old.TaskStatusUpdateEvent) and _waits_for_its_caller(event.result):
            event.result.final = True
        yield _with_integers(event)


def _waits_for_its_caller(update: old.TaskStatusUpdateEvent) -> bool:
    """A stream ends with such an update. One that says `auth-required` is the last only if it has the call's record."""
    if update.status.state is old.TaskState.auth_required:
        return "substrate/call" in (update.metadata or {})
    return update.status.state is old.TaskState.input_required


def _with_integers(model: _Model) -> _Model:
    """In place. Data is plain JSON in 0.3, whose readers tell 42 from the 42.0 that protobuf has made of it."""
    waiting: list[Any] = [vars(model)]
    while waiting:
        holder = waiting.pop()
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(value, float):
                if value.is_integer() and abs(value) < digits.EXACT_BELOW:
                    holder[key] = int(value)
            elif isinstance(value, dict | list):
                waiting.append(value)
            elif not isinstance(value, str | None) and isinstance(value, BaseModel):
                waiting.append(vars(value))
    return model
