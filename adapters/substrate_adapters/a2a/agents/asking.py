"""An agent's request for input as an MCP elicitation, and the caller's answer as a message. No I/O."""

from collections.abc import Mapping
from typing import Any

from a2a.types import Message, Part, Role

from substrate.adapter import JsonObject, Unanswered
from substrate.model import questions
from substrate_adapters.a2a import parts

_ELICIT = questions.METHODS["elicitation"]
_FORM = {"type": "object", "properties": {"answer": {"type": "string", "title": "Answer"}}, "required": ["answer"]}
_KEY = "answer"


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
