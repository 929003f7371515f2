"""The two tools that every model offers, their requests in the API's form, and how JSON is found in an answer."""

import hashlib
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import fit_name
from substrate.base.schema import Schema
from substrate.base.strictjson import JsonObject
from substrate.model.provider import Tool
from substrate_adapters.models.entry import ModelEntry

_TEXT = {"type": "string"}

SAMPLING: JsonObject = {
    "temperature": {"type": "number", "minimum": 0, "maximum": 2},
    "top_p": {"type": "number", "minimum": 0, "maximum": 1},
    "max_tokens": {"type": "integer", "minimum": 1},
    "seed": {"type": "integer"},
    "stop": {"type": "array", "items": _TEXT},
}

_TOOL_CALLS = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"id": _TEXT, "name": _TEXT, "arguments": {"description": "An object, or the model's raw text."}},
        "required": ["id", "name"],
    },
}

_MESSAGE = {
    "type": "object",
    "properties": {
        "role": {"enum": ["system", "developer", "user", "assistant", "tool"]},
        "content": {"type": ["string", "array", "null"], "items": {"type": "object"}},
        "tool_calls": _TOOL_CALLS,
        "tool_call_id": _TEXT,
    },
    "required": ["role"],
    "if": {"properties": {"role": {"const": "tool"}}},
    "then": {"required": ["tool_call_id"]},
}

_OFFERED = {
    "type": "object",
    "properties": {"name": _TEXT, "description": {"type": ["string", "null"]}, "inputSchema": {"type": "object"}},
    "required": ["name"],
}

# A workflow's role is passed each member of its request that is named here, so add none of their names.
_ASK: JsonObject = {
    "name": "ask",
    "description": "Ask a language model. The answer is text or, given `schema`, a JSON value that fits it.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "prompt": _TEXT,
            "system": _TEXT | {"description": "Standing instructions."},
            "schema": {"type": "object", "description": "A JSON Schema that the answer must fit."},
            **SAMPLING,
        },
        "required": ["prompt"],
        "additionalProperties": False,
    },
}

_CHAT: JsonObject = {
    "name": "chat",
    "description": "Get a language model's next message. It may ask for calls of `tools`, which are yours to make.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "messages": {"type": "array", "items": _MESSAGE, "minItems": 1},
            "tools": {"type": "array", "items": _OFFERED},
            "tool_choice": {"enum": ["auto", "none", "required"]},
            **SAMPLING,
        },
        "required": ["messages"],
        "additionalProperties": False,
    },
    "outputSchema": {
        "type": "object",
        "properties": {"content": _TEXT, "tool_calls": _TOOL_CALLS, "finish_reason": _TEXT},
        "required": ["content", "tool_calls", "finish_reason"],
    },
}

_UNFIT = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64
_CEILINGS = ("max_tokens", "max_completion_tokens")

_FENCE = "```"
_LANGUAGE = re.compile(r"json\w*", re.IGNORECASE)
_MOST_FENCES = 8


def tools_of(entry: ModelEntry, most_cost: Callable[[str, JsonObject], Decimal | None]) -> dict[str, Tool]:
    """`most_cost` is given the name of a tool, and its arguments."""
    return {
        definition["name"]: Tool(
            definition | {"description": f"{definition['description']} {entry.description or ''}".strip()},
            timeout=entry.call_timeout,
            idempotent=True,
            fallback=entry.fallback and f"{fit_name(entry.fallback)}.{definition['name']}",
            cache=entry.cache,
            most_cost=partial(most_cost, definition["name"]) if entry.prices else None,
        )
        for definition in (_ASK, _CHAT)
    }


def parameters(defaults: JsonObject, arguments: JsonObject) -> JsonObject:
    """The operator's bound on an answer's length is also one on its cost, so a caller may only lower it."""
    asked = {name: arguments[name] for name in SAMPLING if name in arguments}
    for ceiling in _CEILINGS:
        if "max_tokens" in asked and isinstance(most := defaults.get(ceiling), int) and most > 0:
            return defaults | asked | {"max_tokens": None, ceiling: min(most, asked["max_tokens"])}
    return defaults | asked


def longest_answer(request: JsonObject) -> int | None:
    """In tokens. Where both names are given, a server may heed either."""
    stated = [request[ceiling] for ceiling in _CEILINGS if request.get(ceiling) is not None]
    return int(max(stated)) if stated and all(isinstance(most, int | float) and most > 0 for most in stated) else None


def ask(arguments: JsonObject, *, response_format: bool) -> JsonObject:
    schema = arguments.get("schema")
    instructions = [arguments.get("system"), None if schema is None else instruction(schema)]
    system = "\n\n".join(filter(None, instructions))
    messages = [{"role": "system", "content": system}] if system else []
    request: JsonObject = {"messages": [*messages, {"role": "user", "content": arguments["prompt"]}]}
    if schema is not None and response_format:
        request["response_format"] = _response_format(schema)
    return request


def chat(arguments: JsonObject) -> JsonObject:
    request: JsonObject = {"messages": [_message(message) for message in arguments["messages"]]}
    if tools := arguments.get("tools"):
        request |= {"tools": [_function(tool) for tool in tools], "tool_choice": arguments.get("tool_choice")}
    return request


def wire_name(name: str) -> str:
    """The API takes no dots, which every tool of a broker has. The digest keeps `a.b` apart from `a_b`."""
    if name and len(name) <= _LONGEST_NAME and not _UNFIT.search(name):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return f"{_UNFIT.sub('_', name)[: _LONGEST_NAME - len(digest) - 1]}_{digest}"


def _function(tool: JsonObject) -> JsonObject:
    function = {
        "name": wire_name(tool["name"]),
        "description": tool.get("description") or "",
        # OpenAI refuses an object schema that has no `properties`.
        "parameters": {"type": "object", "properties": {}} | tool.get("inputSchema", {}),
    }
    return {"type": "function", "function": function}


def _message(message: JsonObject) -> JsonObject:
    sent = {"role": message["role"], "content": message.get("content") or ""}
    if message["role"] == "tool":
        sent["tool_call_id"] = message["tool_call_id"]
    if message["role"] == "assistant" and message.get("tool_calls"):
        sent["tool_calls"] = [_tool_call(call) for call in message["tool_calls"]]
    return sent


def _tool_call(call: JsonObject) -> JsonObject:
    """Servers parse the arguments of past calls, and fail on a model's broken JSON. So that goes back wrapped."""
    arguments = call.get("arguments") or {}
    text = strictjson.dump(arguments if isinstance(arguments, dict) else {"malformed": arguments}).decode()
    return {"id": call["id"], "type": "function", "function": {"name": wire_name(call["name"]), "arguments": text}}


class Misfit(Exception):
    """Its text can follow "The answer"."""


class Shape:
    """The JSON Schema that an answer must fit."""

    def __init__(self, schema: JsonObject) -> None:
        self._schema = Schema(schema)
        if broken := self._schema.broken:
            message = f"The argument /schema is no JSON Schema: {broken}"
            raise SubstrateError(Reason.BAD_ARGUMENTS, message, {"field": "/schema"})

    def value_in(self, answer: str) -> Any:
        """Raises `Misfit`."""
        misfit = unparsed = ""
        for text in _candidates(answer):
            try:
                value = strictjson.parse(text.encode(errors="replace"))
            except (ValueError, SubstrateError) as error:
                unparsed = f"is not JSON: {error.message if isinstance(error, SubstrateError) else error}"
                continue
            if (fault := self._schema.fault_in(value)) is None:
                return value
            misfit = misfit or f"is wrong{fault}"
        raise Misfit((misfit or unparsed).rstrip("."))


def instruction(schema: JsonObject) -> str:
    """Local servers make a grammar of `response_format`, and never show it to the model."""
    return f"Answer with JSON alone. It must fit this JSON Schema:\n{strictjson.dump(schema).decode()}"


def _response_format(schema: JsonObject) -> JsonObject:
    """Not `strict`, under which OpenAI takes only a small part of JSON Schema."""
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def correction(answer: str, misfit: str) -> list[JsonObject]:
    return [
        {"role": "assistant", "content": answer or "(nothing)"},
        {"role": "user", "content": f"Your answer {misfit}. Give the whole corrected answer, as JSON alone."},
    ]


def _candidates(answer: str) -> Iterator[str]:
    """The whole answer, and then what it has after its thoughts, in fences, and between its outermost brackets."""
    yield answer
    if "</think>" in answer:
        yield (answer := answer.partition("</think>")[2])
    for block in answer.split(_FENCE, 2 * _MOST_FENCES)[1::2]:
        yield block[language.end() :] if (language := _LANGUAGE.match(block)) else block
    if opening := re.search(r"[{\[]", answer):
        closing = answer.rfind("}" if opening[0] == "{" else "]")
        yield answer[opening.start() : closing + 1 if closing > opening.start() else None]
