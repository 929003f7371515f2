"""How A2A travels through the broker as itself, between the door and a wrapped agent. No I/O.

Each message is one call of the agent's tool `send`: a turn. It lasts until the agent's task ends or waits.

    arguments  The first text, the first JSON object and the files stand where any caller of the tool puts them. The
               rest of the request is the unlisted argument `a2a`, whose parts say which of those they are.
    meta       What may differ when the same message is sent again, and its id.
    events     Those of the kind `a2a` have one update each, numbered so that a reader can tell when one is missing.
    result     Its `structuredContent` is an `Answer`.

The unlisted tool `task` cancels a task, or finds out whether one that waits has gone on. Its calls are turns too.

What the agent's card says of the agent is kept in the definition of its tool. There it is pinned with the tool's other
words, and goes with the tool to a paired broker. The door puts it on its own card.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from a2a.types import AgentCard, Part, SendMessageRequest, StreamResponse
from a2a.utils.errors import A2A_ERROR_REASONS, A2A_REASON_TO_ERROR, A2AError, InternalError
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model.provider import Tool
from substrate_adapters.a2a import digits, parts

SEND, TASK = "send", "task"
ARGUMENT = EVENT = "a2a"
CONTEXT = "org.a2a-protocol/contextId"
"""The key of a call's meta that has the task's context."""

_SENDING = "org.a2a-protocol/sending"
_MOST_READINGS = 1000

_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}
_TEXTS = {"type": "array", "items": _TEXT}
_URIS = {"type": "array", "items": {"type": "string", "pattern": r"^[!-+\--~]{1,2048}$"}, "maxItems": 100}

_CARD = "org.a2a-protocol/card"
OFFERS_GRPC = "org.a2a-protocol/grpc"
"""A key of the provider's `about`: whether the agent's well-known card has an interface for gRPC."""

# Such a version is left out of the pin, so that a new release alone does not break it. Any other is words.
_VERSION_NUMBER = re.compile(r"v?[0-9][0-9A-Za-z.+-]{0,39}")


def _only(properties: JsonObject, *required: str) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


_PART = _only(
    {"argument": {"enum": ["text", "data", "files"]}, "data": {}, "metadata": _OBJECT}
    | dict.fromkeys(("text", "mediaType", "filename"), _TEXT)
)
_MESSAGE = _only(
    {"parts": {"type": "array", "items": _PART, "minItems": 1}, "metadata": _OBJECT}
    | dict.fromkeys(("role", "taskId"), _TEXT)
    | dict.fromkeys(("extensions", "referenceTaskIds"), _TEXTS),
    "parts",
)
SCHEMA = _only(
    {
        "message": _MESSAGE,
        "namesContext": {"type": "boolean"},
        "metadata": _OBJECT,
        "acceptedOutputModes": _TEXTS,
        "extensions": _URIS,
    },
    "message",
)
TASK_SCHEMA = _only({"id": _TEXT, "cancel": {"type": "boolean"}, "metadata": _OBJECT, "extensions": _URIS}, "id")


@dataclass(frozen=True, slots=True)
class Answer:
    """What a turn ends with."""

    response: StreamResponse
    """The whole task, or the message that came in place of one."""
    closing: StreamResponse | None = None
    """The status update that ended the turn, less the status, which is the task's. None if `response` itself did."""
    updates: int = 0
    """How many came before that."""
    goes_on: bool = False
    """The task waits for authorisation, and the agent has kept its stream open."""
    activated: Sequence[str] = ()

    def to_result(self) -> JsonObject:
        about = {
            "closing": self.closing and parts.to_json(self.closing),
            "updates": self.updates,
            "goesOn": self.goes_on,
            "activated": list(self.activated),
        }
        answer = parts.to_json(self.response) | {key: value for key, value in about.items() if value}
        return {"content": [], "structuredContent": {ARGUMENT: answer}}

    @staticmethod
    def is_in(stored: bytes | None) -> bool:
        """A quick look, for a result that may be long."""
        return stored is not None and stored.startswith(b'{"content":[],"structuredContent":{"a2a":{')

    @staticmethod
    def state_in(result: JsonObject | None) -> Any:
        """The name of its task's state, which is quicker to find than the whole."""
        match result:
            case {"structuredContent": {"a2a": {"task": {"status": {"state": state}}}}}:
                return state
        return None

    @classmethod
    def of(cls, result: JsonObject | None) -> "Answer | None":
        """None for a result of another kind, such as one that a filter's judge has put in its place."""
        match result:
            case {"structuredContent": {"a2a": dict(answer)}}:
                response = update_in({key: answer[key] for key in ("task", "message") if key in answer})
                closing, updates = update_in(answer.get("closing")), answer.get("updates", 0)
                if response is not None:
                    return cls(response, closing, updates, "goesOn" in answer, activated_in(answer))
        return None


def takes(tool: Tool | None) -> bool:
    """Whether it is the tool of an agent that this broker wraps."""
    return bool(tool and tool.unlisted_arguments and ARGUMENT in tool.unlisted_arguments)


def arguments_of(request: SendMessageRequest, extensions: Iterable[str]) -> JsonObject:
    """All but `conversation` and `skill`. `extensions` are those that the request's header asks for."""
    arguments: JsonObject = {}
    message = parts.to_json(request.message)
    for part, carried in zip(request.message.parts, message["parts"], strict=True):
        if is_file(part):
            arguments.setdefault("files", []).append(file_of(part))
            for member in ("raw", "url", "text", "filename", "mediaType"):
                carried.pop(member, None)
            carried["argument"] = "files"
        elif (kind := "data" if isinstance(carried.get("data"), dict) else "text") in carried and kind not in arguments:
            arguments[kind], carried["argument"] = carried.pop(kind), kind
    message.pop("messageId", None)
    rest = {
        "message": message,
        "namesContext": message.pop("contextId", None) is not None,
        "metadata": parts.to_json(request.metadata),
        "acceptedOutputModes": list(request.configuration.accepted_output_modes),
        "extensions": sorted(extensions),
    }
    return arguments | {ARGUMENT: {key: value for key, value in rest.items() if value}}


def meta_of(request: SendMessageRequest, *, streams: bool) -> JsonObject:
    configuration = parts.to_json(request.configuration)
    kept = {key: configuration[key] for key in ("historyLength", "returnImmediately") if key in configuration}
    return {_SENDING: kept | {"messageId": request.message.message_id, "streams": streams}}


def is_unstreamed(meta: JsonObject) -> bool:
    """Whether the client that made the call asked for one answer, and not for a stream."""
    return isinstance(sending := meta.get(_SENDING), dict) and sending.get("streams") is False


def request_of(arguments: JsonObject, meta: JsonObject) -> SendMessageRequest:
    """From arguments that fit the schema. It has the caller's own ids, and no context."""
    rest, sending = arguments[ARGUMENT], meta.get(_SENDING)
    sending = sending if isinstance(sending, dict) else {}
    files = iter(arguments.get("files", ()))

    def whole(part: JsonObject) -> JsonObject:
        part = dict(part)
        if (kind := part.pop("argument", None)) == "files":
            return part | {{"name": "filename", "base64": "raw"}.get(key, key): one for key, one in next(files).items()}
        return part | {kind: arguments[kind]} if kind else part

    try:
        message = rest["message"] | {"parts": [whole(part) for part in rest["message"]["parts"]]}
        configuration = {key: sending.get(key) for key in ("historyLength", "returnImmediately")}
        request = {
            "message": message | {"messageId": sending.get("messageId")},
            "configuration": configuration | {"acceptedOutputModes": rest.get("acceptedOutputModes")},
            "metadata": rest.get("metadata"),
        }
        return parts.from_json(request, SendMessageRequest())
    except (KeyError, StopIteration, ParseError):
        advice = "Leave it out, or send the message through the A2A door."
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"`{ARGUMENT}` does not make an A2A message. {advice}") from None


def readings(arguments: JsonObject) -> list[JsonObject]:
    """What `text`, `data` and `skill` may be to an agent, which can take any one part, or all of a kind together."""
    if ARGUMENT not in arguments:
        return [arguments]
    request = request_of(arguments, {})
    given = request.message.parts
    texts, values = [part.text for part in given if part.HasField("text")], parts.data_in(given)
    objects = [value for value in values if isinstance(value, dict)]
    metadata = [parts.plain(one) for one in (request.message.metadata, request.metadata)]
    choices: dict[str, list[Any]] = {
        "text": [*texts, "\n".join(texts), "".join(texts)] if texts else [],
        "data": [*values, {key: value for one in objects for key, value in one.items()}] if objects else values,
        "skill": [one["skill"] for one in metadata if "skill" in one],
        "files": [files] if (files := [file_of(part) for part in given if is_file(part)]) else [],
    }
    common = {name: value for name, value in arguments.items() if name not in choices}
    distinct = {name: {strictjson.dump(one): one for one in some}.values() for name, some in choices.items() if some}
    if prod(map(len, distinct.values())) > _MOST_READINGS:
        message = f"The parts of this message can be read in over {_MOST_READINGS} ways, which rules cannot all judge."
        raise SubstrateError(Reason.TOO_LARGE, f"{message} Send fewer text and data parts at a time.")
    return [common | dict(zip(distinct, chosen, strict=True)) for chosen in product(*distinct.values())]


def is_file(part: Part) -> bool:
    return part.HasField("raw") or part.HasField("url") or (part.HasField("text") and bool(part.filename))


def file_of(part: Part) -> JsonObject:
    """As an item of the argument `files`."""
    about = {key: value for key, value in (("name", part.filename), ("mediaType", part.media_type)) if value}
    if part.HasField("raw"):
        return about | {"base64": b64encode(part.raw).decode()}
    return about | ({"url": part.url} if part.HasField("url") else {"text": part.text})


def update_in(value: Any) -> StreamResponse | None:
    """None if a filter has left nothing that A2A can hold. A time that it has redacted is only left out."""
    for attempt in (lambda: value, lambda: _timeless(value)):
        with suppress(ParseError, TypeError, ValueError, AttributeError):
            update = parts.from_json(attempt(), StreamResponse())
            return update if update.WhichOneof("payload") else None
    return None


def activated_in(data: JsonObject) -> list[str]:
    uris = data.get("activated")
    return [uri for uri in uris if isinstance(uri, str)] if isinstance(uris, list) else []


def details_of(error: A2AError) -> JsonObject:
    """An agent's own error, for the details of its call's."""
    fields = {"reason": A2A_ERROR_REASONS.get(type(error), "INTERNAL_ERROR"), "message": str(error.message)}
    return {ARGUMENT: fields | {"data": strictjson.load(digits.unprotected(strictjson.dump(error.data)))}}


def error_in(error: SubstrateError | None) -> A2AError | None:
    match error and error.details:
        case {"a2a": {"reason": str(reason), "message": str(message), "data": dict() | None as data}}:
            return A2A_REASON_TO_ERROR.get(reason, InternalError)(message, data)
    return None


def _timeless(update: JsonObject) -> JsonObject:
    return {
        kind: one | {"status": one["status"] | {"timestamp": None}} if "status" in one else one
        for kind, one in update.items()
    }


def stored_card(card: AgentCard) -> JsonObject:
    """The members to add to the tool's definition."""
    own = AgentCard()
    own.CopyFrom(card)
    _clear_the_brokers_part(own)
    if _VERSION_NUMBER.fullmatch(own.version):
        own.ClearField("version")
    return {_CARD: MessageToDict(own)}


def restored_card(definition: JsonObject, version: object) -> AgentCard | None:
    """`version` is the agent's present one. None for a definition with no card that can be read."""
    if not isinstance(fields := definition.get(_CARD), dict):
        return None
    try:
        own = ParseDict(fields, AgentCard(), ignore_unknown_fields=True)
    except (ParseError, OverflowError, TypeError, ValueError):
        return None
    _clear_the_brokers_part(own)  # any provider can write such a definition
    if not own.version and isinstance(version, str) and _VERSION_NUMBER.fullmatch(version):
        own.version = version
    return own


def _clear_the_brokers_part(card: AgentCard) -> None:
    for name in ("supported_interfaces", "security_schemes", "security_requirements", "signatures"):
        card.ClearField(name)
    card.capabilities.ClearField("push_notifications")
    card.capabilities.ClearField("extended_agent_card")
    for skill in card.skills:
        skill.ClearField("security_requirements")
