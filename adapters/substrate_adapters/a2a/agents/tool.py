"""The one tool that an agent becomes, and the message that a call of it makes. No I/O.

A2A cannot address a skill: the agent reads the message and decides. A tool for each would let a right to one of them
look like a limit on what the agent does.
"""

import base64
import math
from collections.abc import Mapping
from typing import Any

from a2a.types import AgentCard, AgentSkill, Message, Part, Role

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model import questions
from substrate.model.provider import Tool
from substrate.model.questions import Unanswered
from substrate_adapters.a2a import parts, passthrough

NAME = passthrough.SEND

_SKILLS = "urn:substrate:a2a:skills:1"
_LONGEST_DESCRIPTION = 64_000
_FILE = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "mediaType": {"type": "string"},
        "text": {"type": "string", "description": "The content, if it is text."},
        "base64": {"type": "string", "description": "The content, if it is not."},
        "url": {"type": "string", "description": "Where the agent can fetch it."},
    },
    "additionalProperties": False,
}
_PROPERTIES = {
    "text": {"type": "string", "description": "What to tell or ask the agent."},
    "data": {"type": "object", "description": "Structured input, for an agent that takes JSON."},
    "files": {"type": "array", "items": _FILE, "description": "Each has one of `text`, `base64` and `url`."},
    "conversation": {
        "type": "string",
        "minLength": 1,
        "maxLength": 100,
        "description": "A name of your choice. Calls that give the same name continue one conversation.",
    },
}

_ELICIT = questions.METHODS["elicitation"]
_FORM = {"type": "object", "properties": {"answer": {"type": "string", "title": "Answer"}}, "required": ["answer"]}
_KEY = "answer"


def tools_of(provider: str, card: AgentCard, timeout: float | None) -> dict[str, Tool]:
    """The one that is listed, and the one with which the door cancels or follows a task, under the same right."""
    unlisted = {passthrough.ARGUMENT: passthrough.SCHEMA}
    about_a_task = Tool(
        {"name": passthrough.TASK, "inputSchema": passthrough.TASK_SCHEMA},
        within=f"{provider}.{NAME}",
        object_of=lambda _: None,  # so that the filters on the first reach it
        housekeeping=True,
        listed=False,
        large_events=True,
        timeout=math.inf,
    )
    send = Tool(
        definition(card),
        timeout=timeout,
        unlisted_arguments=unlisted,
        readings=passthrough.readings,
        large_events=True,
        answer_as=arguments_in,
    )
    return {NAME: send, passthrough.TASK: about_a_task}


def definition(card: AgentCard) -> JsonObject:
    """It leaves out the card's version and addresses, so that a new release alone does not break its pin."""
    lines = [f'Send a message to the agent "{card.name}", and get its answer. {card.description}'.strip()]
    properties = dict(_PROPERTIES)
    if card.default_input_modes:
        lines.append(f"It takes {', '.join(card.default_input_modes)}.")
    if card.skills:
        schemas = _schemas(card)
        lines += ["", "Its skills:", *(_describe(skill, schemas.get(skill.id)) for skill in card.skills)]
    if ids := list(dict.fromkeys(skill.id for skill in card.skills if skill.id)):
        hint = "The skill meant. The agent may ignore it."
        properties["skill"] = {"type": "string", "enum": ids, "description": hint}
    return {
        "name": NAME,
        "title": card.name[:200],
        "description": "\n".join(lines)[:_LONGEST_DESCRIPTION],
        "inputSchema": {"type": "object", "properties": properties, "additionalProperties": False},
        "annotations": {"openWorldHint": True},
        **passthrough.stored_card(card),
    }


def message_of(arguments: JsonObject) -> Message:
    """From arguments that fit the schema."""
    message = Message(role=Role.ROLE_USER)
    if "text" in arguments:
        message.parts.append(Part(text=arguments["text"]))
    if "data" in arguments:
        message.parts.append(parts.data_part(arguments["data"]))
    message.parts.extend(_file(file, f"files[{index}]") for index, file in enumerate(arguments.get("files", ())))
    if "skill" in arguments:
        message.metadata["skill"] = arguments["skill"]
        if not message.parts:  # a skill may need no input, but a message needs a part
            message.parts.append(parts.data_part({}))
    if not message.parts:
        raise SubstrateError(Reason.BAD_ARGUMENTS, "The message is empty. Give `text`, `data` or `files`.")
    return message


def _schemas(card: AgentCard) -> JsonObject:
    """The JSON Schema of each skill's data, which A2A has no place for and another Substrate broker adds."""
    for extension in card.capabilities.extensions:
        if extension.uri == _SKILLS and isinstance(schemas := parts.plain(extension.params).get("inputSchemas"), dict):
            return schemas
    return {}


def _describe(skill: AgentSkill, schema: object) -> str:
    name = f" ({skill.name})" if skill.name not in ("", skill.id) else ""
    examples = f" For example: {' | '.join(skill.examples[:3])}" if skill.examples else ""
    return f"- {skill.id}{name}: {skill.description}{examples}" + (f" Its `data`: {schema}" if schema else "")


def _file(file: JsonObject, field: str) -> Part:
    if sum(key in file for key in ("text", "base64", "url")) != 1:
        message = f"`{field}` needs exactly one of `text`, `base64` and `url`."
        raise SubstrateError(Reason.BAD_ARGUMENTS, message, {"field": field})
    name, media_type = file.get("name"), file.get("mediaType")
    if "url" in file:
        return Part(url=file["url"], filename=name, media_type=media_type)
    if "text" in file:  # as bytes, since in 0.3 a text part has neither a name nor a type
        return Part(raw=file["text"].encode(), filename=name, media_type=media_type or "text/plain")
    try:
        return Part(raw=base64.b64decode(file["base64"], validate=True), filename=name, media_type=media_type)
    except ValueError:
        message = f"`{field}.base64` is not base64. Use the standard alphabet, with padding and no line breaks."
        raise SubstrateError(Reason.BAD_ARGUMENTS, message, {"field": f"{field}.base64"}) from None


def requests_of(question: Message) -> dict[str, JsonObject]:
    if forms := _own_forms(question):
        return forms
    blocks = [parts.to_block(part) for part in question.parts]
    words = "\n".join(filter(None, (block.get("text") or block.get("uri") for block in blocks)))
    params = {"mode": "form", "message": words or "The agent needs more input.", "requestedSchema": _FORM}
    return {_KEY: {"method": _ELICIT, "params": params}}


def reply_of(question: Message, responses: Mapping[str, JsonObject]) -> Message:
    if _own_forms(question):
        return Message(role=Role.ROLE_USER, parts=[parts.data_part({"responses": dict(responses)})])
    match responses.get(_KEY):
        case {"action": "accept", "content": {"answer": str(text)}}:
            return Message(role=Role.ROLE_USER, parts=[Part(text=text)])
        case {"action": "accept"}:
            raise Unanswered("The agent asked for input, and the form came back without the text `answer`.")
    raise Unanswered("The agent asked for input, and the caller declined to give it.")


def arguments_in(responses: JsonObject) -> JsonObject:
    """An answer is one more message to the agent, so it is judged as the `text` of one."""
    match responses:
        case {"answer": {"action": "accept", "content": {"answer": str(text)}}}:
            return {"text": text}
    return {}


def _own_forms(question: Message) -> dict[str, JsonObject] | None:
    """Another Substrate broker sends its tool's elicitations whole. No agent gets a caller's model or roots so."""
    match parts.data_in(question.parts):
        case [{"round": int(), "requests": dict(requests)}] if all(map(_is_elicitation, requests.values())):
            return requests
    return None


def _is_elicitation(request: Any) -> bool:
    return isinstance(request, dict) and request.get("method") == _ELICIT and isinstance(request.get("params"), dict)
