"""A tool's questions as the parts of a message, and the caller's next message as their answers."""

from contextlib import suppress
from typing import Any

from a2a.types import Part
from a2a.utils.errors import InvalidParamsError

from substrate.adapter import JsonObject, SubstrateError
from substrate.base import strictjson
from substrate.model import questions
from substrate.model.questions import Questions
from substrate_adapters.a2a import parts
from substrate_adapters.a2a.door.messages import Content, properties_of, text_argument

_ACTIONS = ("accept", "decline", "cancel")
_YES_OR_NO = {"yes": True, "true": True, "no": False, "false": False}
_IN_FULL = 'Answer with a data part {"responses": {KEY: RESULT}}, which has an MCP result for each request.'


def asking(asked: Questions) -> list[Part]:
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
