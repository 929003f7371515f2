"""The two tools that every model offers."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial

from substrate.adapter import JsonObject, Tool
from substrate.base.names import fit_name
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
