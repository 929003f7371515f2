"""What a message asks for: which tool with which arguments, or which answers to a tool's questions.

A provider that is an A2A agent itself has one tool that takes a whole message, so its messages pass as they are.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from a2a.types import Message, Part, SendMessageRequest
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.providers import methods
from substrate.kernel.providers.view import View
from substrate.model import questions
from substrate.model.envelope import Draft
from substrate.model.provider import Tool
from substrate.model.questions import Questions
from substrate_adapters.a2a import parts, passthrough
from substrate_adapters.a2a.door.request import EXACT, DoorRequest

_LONGEST_ID = 256

TOOL = passthrough.SEND
SKILL, TIMEOUT, GRANTS, TRACE = "skill", "substrate/timeoutMs", "substrate/grants", "traceparent"
"""The keys of metadata that the door reads."""
OURS = (TIMEOUT, GRANTS)
"""Those that no agent gets."""

_ARGUMENTS = {"text", "data", "files", "conversation"}
_LONGEST_CONVERSATION = 100

_ANSWERABLE: JsonObject = {questions.CAPABILITIES: {"elicitation": {"form": {}, "url": {}}}}
_EXACTLY = f"Send the JSON as a text part with the media type {parts.JSON}, which keeps every digit."

_ACTIONS = ("accept", "decline", "cancel")
_YES_OR_NO = {"yes": True, "true": True, "no": False, "false": False}
_IN_FULL = 'Answer with a data part {"responses": {KEY: RESULT}}, which has an MCP result for each request.'


def key_of(provider: str, message: Message) -> str:
    return f"a2a:{_digest(provider, message.task_id, message.message_id)}"


def context_of(agent: str, provider: str, message: Message) -> str:
    """One that is made up is the same for a message that is sent again."""
    return checked_id(message.context_id, "contextId") or _digest(agent, provider, message.message_id)


def checked_id(text: str, field: str) -> str:
    if len(text) > _LONGEST_ID or "\0" in text:
        raise InvalidParamsError(f"{field} can have up to {_LONGEST_ID} characters, none of them NUL.")
    return text


def _digest(*names: str) -> str:
    return hashlib.sha256(strictjson.dump(names)).hexdigest()[:32]


def takes_messages(tool: Tool | None) -> bool:
    """Told by its shape, which it keeps when it is offered by way of another broker."""
    match tool and tool.definition:
        case {"name": name, "inputSchema": {"properties": dict(properties)}}:
            return name == TOOL and properties.keys() - {"skill"} == _ARGUMENTS
    return False


def grants_in(request: SendMessageRequest) -> str | None:
    return grants if isinstance(grants := _given(request, GRANTS), str) else None


def is_carried(request: SendMessageRequest, view: View, provider: str) -> bool:
    """Whether it is for an agent that this broker wraps, and not for that agent's tool."""
    tool = view.tool(f"{provider}.{TOOL}")
    return passthrough.takes(tool) and (_given(request, SKILL) != TOOL or TOOL in _skills(tool))


def agents_extensions(incoming: DoorRequest) -> list[str]:
    """Those that a wrapped agent is asked for."""
    return sorted(uri for uri in incoming.extensions if uri != EXACT)


def turn_of(request: SendMessageRequest, view: View, incoming: DoorRequest, context_id: str) -> Draft:
    """The call that a message makes at an agent that this broker wraps."""
    provider = incoming.provider
    name, skill, passed_on = f"{provider}.{TOOL}", _given(request, SKILL), SendMessageRequest()
    passed_on.CopyFrom(request)
    for metadata in (passed_on.metadata, passed_on.message.metadata):
        for key in OURS:
            if key in metadata:
                del metadata[key]
    try:
        arguments = passthrough.arguments_of(passed_on, agents_extensions(incoming)) | conversation(context_id)
    except ValueError:
        raise InvalidParamsError("The message has NaN or infinity, which JSON has not. Send it as a string.") from None
    return Draft(
        name,
        strictjson.dump(arguments | ({SKILL: skill} if skill in _skills(view.tool(name)) else {})),
        idempotency_key=key_of(provider, request.message),
        timeout_ms=_given(request, TIMEOUT),
        detach=True,
        traceparent=_given(request, TRACE) or incoming.traceparent,
        meta=passthrough.meta_of(request, streams=incoming.streams) | {passthrough.CONTEXT: context_id},
        grants=_given(request, GRANTS),
    )


def _tool_arguments(text: str | None, data: JsonObject | None, files: list[Part], skill: Any) -> JsonObject:
    """For an agent that a paired broker wraps, of which there is only the tool."""
    given = {"text": text, "data": data, "files": [passthrough.file_of(part) for part in files] or None, "skill": skill}
    return {name: value for name, value in given.items() if value is not None}


def conversation(context_id: str) -> JsonObject:
    short = len(context_id) <= _LONGEST_CONVERSATION
    return {"conversation": context_id if short else hashlib.sha256(context_id.encode()).hexdigest()}


def _given(request: SendMessageRequest, key: str) -> Any:
    """By the message's metadata or else the request's, since clients differ in which they let a user set."""
    having = (one for one in (request.message.metadata, request.metadata) if key in one)
    return next((parts.plain(one.fields[key]) for one in having), None)


def _skills(tool: Tool | None) -> list[Any]:
    match tool and tool.definition:
        case {"inputSchema": {"properties": {"skill": {"enum": list(ids)}}}}:
            return ids
    return []


@dataclass(frozen=True, slots=True)
class Content:
    """A message's parts, which hold at most one JSON object."""

    data: JsonObject | None
    text: str | None

    @classmethod
    def read(cls, given: Sequence[Part]) -> "Content":
        if parts.may_be_rounded(given):
            raise InvalidParamsError(f"A data part rounds numbers from 2^53 on, and this one has such. {_EXACTLY}")
        values = [_json_in(part) for part in given if _is_json(part)]
        texts = [part for part in given if not _is_json(part)]
        if not all(part.HasField("text") for part in texts):
            raise ContentTypeNotSupportedError("A tool takes JSON or text, not a file. Put it in the arguments.")
        match values:
            case [] | [dict()]:
                return cls(values[0] if values else None, parts.text_in(texts) if texts else None)
        raise InvalidParamsError("A message can have one data part, which must be a JSON object.")

    def text_as_object(self) -> JsonObject | None:
        with suppress(ValueError, SubstrateError):
            if isinstance(value := strictjson.parse((self.text or "").encode()), dict):
                return value
        return None

    def fill(self, schema: Any, what: str) -> JsonObject:
        """The object that `schema` describes. Where it has a place for text, text is never taken for JSON."""
        data = self.data or {}
        if self.text is None:
            return data
        if (name := text_argument(schema, given=data)) is not None:
            return data | {name: self.text}
        if not self.text.strip():
            return data
        if self.data is None and (parsed := self.text_as_object()) is not None:
            return parsed
        raise InvalidParamsError(f"There is no place for plain text in {what}. Send one JSON object, as a data part.")


async def draft_of(request: SendMessageRequest, view: View, incoming: DoorRequest, context_id: str) -> Draft:
    """The call that a message makes anywhere else."""
    meta, provider = metadata_of(request), incoming.provider
    named, given = meta.pop(SKILL, None), request.message.parts
    is_agent = takes_messages(view.tool(f"{provider}.{TOOL}"))
    if is_agent and named != TOOL:
        content = Content.read([part for part in given if not passthrough.is_file(part)])
        files = [part for part in given if passthrough.is_file(part)]
        name, arguments = f"{provider}.{TOOL}", _tool_arguments(content.text, content.data, files, named)
    else:
        name, arguments = await _call_in(Content.read(given), named, view, provider, granted=GRANTS in meta)
    if is_agent:
        arguments = conversation(context_id) | arguments
    timeout_ms, grants, traceparent = (meta.pop(key, None) for key in (TIMEOUT, GRANTS, TRACE))
    return Draft(
        name,
        strictjson.dump(arguments),
        idempotency_key=key_of(provider, request.message),
        timeout_ms=timeout_ms,
        detach=True,
        traceparent=traceparent or incoming.traceparent,
        meta=({} if methods.is_method(name) else _ANSWERABLE) | meta | {passthrough.CONTEXT: context_id},
        grants=grants,
    )


def metadata_of(request: SendMessageRequest) -> JsonObject:
    """The request's and its message's together, since clients differ in which they let a user set."""
    both = (request.metadata, request.message.metadata)
    if parts.may_be_rounded(Part(data={"struct_value": one}) for one in both):
        raise InvalidParamsError("Metadata rounds numbers from 2^53 on, and this has one. Send it as a string.")
    return {key: value for one in both for key, value in parts.plain(one).items()}


def text_argument(schema: Any, given: JsonObject | None = None) -> str | None:
    """The property that plain text stands for: the only one still required, or else the only text that there is."""
    properties = properties_of(schema)
    required = schema.get("required") if isinstance(schema, dict) else None
    required = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    texts = [name for name, one in properties.items() if _is_text(one) and name not in (given or {})]
    missing = [name for name in required if name not in (given or {})]
    candidates = missing or [name for name in texts if len(texts) == 1 or name in ("text", "message")]
    return candidates[0] if len(candidates) == 1 and candidates[0] in texts else None


def properties_of(schema: Any) -> JsonObject:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


async def _call_in(content: Content, named: Any, view: View, provider: str, *, granted: bool) -> tuple[str, JsonObject]:
    skill, content = await _skill_of(named, content, view, provider)
    name = f"{provider}.{skill}"
    if content.text is None:
        return name, content.data or {}
    tool = view.tool(name) or dict(await view.tools(provider)).get(name)
    if tool or granted:  # a grant that comes with the message shows no schema
        return name, content.fill(tool and tool.definition.get("inputSchema"), f"the arguments of {skill[:100]}")
    await _check_usable(view, provider)
    return name, content.data or {}  # the gate will refuse it, in the words that it has for every door


async def _check_usable(view: View, provider: str) -> None:
    if (offer := await view.offer(provider)) and offer.trouble:
        raise offer.trouble


async def _skill_of(named: Any, content: Content, view: View, provider: str) -> tuple[str, Content]:
    """The skill, and what is left of the message to be its arguments."""
    if named is not None:
        if not isinstance(named, str):
            raise InvalidParamsError("The metadata's `skill` must be the id of a skill, as a string.")
        return named, content
    tools = [tool for _, tool in await view.tools(provider)]
    sole = tools[0] if len(tools) == 1 else None
    schema = sole and sole.definition.get("inputSchema")
    spelled_out = content.data is None and not text_argument(schema)
    wrapper = (content.text_as_object() if spelled_out else content.data) or {}
    if SKILL not in properties_of(schema) and wrapper.keys() <= {SKILL, "arguments"}:
        match {"arguments": {}} | wrapper:
            case {"skill": str(skill), "arguments": dict(arguments)}:
                return skill, Content(arguments, None if spelled_out else content.text)
    if sole:
        return sole.name, content
    if not tools:
        await _check_usable(view, provider)
    yours = ", ".join(tool.name for tool in tools[:20]) + (", ..." if tools[20:] else "")
    raise InvalidParamsError(
        'Name a skill in the metadata, as {"skill": ID}, or send {"skill": ID, "arguments": {...}}. '
        + (f"You may use: {yours}." if tools else "None is listed for you here.")
    )


def _is_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    kind, choices = schema.get("type"), schema.get("anyOf")
    return "string" in (kind if isinstance(kind, list) else [kind]) or (
        isinstance(choices, list) and any(map(_is_text, choices))
    )


def _is_json(part: Part) -> bool:
    declared = part.media_type.partition(";")[0].strip().lower() == parts.JSON
    return part.HasField("data") or (declared and not part.HasField("url"))


def _json_in(part: Part) -> Any:
    if part.HasField("data"):
        return parts.plain(part.data)
    try:
        return strictjson.parse(part.raw or part.text.encode(), max_depth=strictjson.DEEPEST)
    except ValueError as error:
        raise InvalidParamsError(f"A part of the type {parts.JSON} is not valid JSON: {error}.") from None


def question_parts(asked: Questions) -> list[Part]:
    """Words for a person, and the requests for a program."""
    lines = [_params(request).get(field) for request in asked.requests.values() for field in ("message", "url")]
    words = "\n".join(line for line in lines if isinstance(line, str)) or f"The tool needs input. {_IN_FULL}"
    in_full = {"round": asked.round, "requests": dict(asked.requests)}
    return [parts.to_part({"type": "text", "text": words}), parts.data_part(in_full)]


def responses_to(asked: Questions, content: Content, action: Any) -> JsonObject:
    """`action` is the metadata's, if it has one."""
    if action not in (None, *_ACTIONS):
        raise InvalidParamsError(f"The metadata's `action` must be one of {', '.join(_ACTIONS)}.")
    forms = {
        key: _params(request)
        for key, request in asked.requests.items()
        if request.get("method") == questions.METHODS["elicitation"]
    }
    if action in ("decline", "cancel"):
        return {key: {"action": action} for key in forms}
    match content.data:
        case {"responses": dict(responses), **rest} if not rest and responses.keys() <= asked.requests.keys():
            return responses
    if len(forms) != 1 or len(asked.requests) != 1:
        raise InvalidParamsError(_IN_FULL)
    return {key: _filled(params.get("requestedSchema"), content, action) for key, params in forms.items()}


def _filled(schema: Any, content: Content, action: str | None) -> JsonObject:
    fields, word = properties_of(schema), (content.text or "").strip().lower()
    if not fields and content.data is None:
        # Nothing is asked but consent, which no other words may be taken for.
        if action is None and word not in _YES_OR_NO:
            raise InvalidParamsError("Answer yes or no.")
        return {"action": action or ("accept" if _YES_OR_NO[word] else "decline")}
    if len(fields) == 1 and content.data is None and not text_argument(schema):
        with suppress(ValueError, SubstrateError):
            value = _YES_OR_NO[word] if word in _YES_OR_NO else strictjson.parse(word.encode())
            if isinstance(value, int | float):
                return {"action": "accept", "content": dict.fromkeys(fields, value)}
    return {"action": "accept", "content": content.fill(schema, "the form that the tool asks for")}


def _params(request: JsonObject) -> JsonObject:
    return request.get("params") or {}
