"""What a model is shown of an agent loop so far, held to a size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.features.workflows.machine import CUT, Failed
from substrate.features.workflows.templates import as_text

_LEFT_OUT = {"role": "user", "content": "[Earlier turns are left out, to save room.]"}
# What a model's API adds: its name and settings, and a wrapping for each tool and each call.
_AROUND_REQUEST = 256
_AROUND_PART = 48


@dataclass(frozen=True, slots=True)
class Turn:
    said: Any
    calls: list[JsonObject]
    results: list[Any]


def request_of(opening: list[JsonObject], tools: list[JsonObject], turns: Sequence[Turn], most: int) -> JsonObject:
    """The opening and the tools are always whole. Then come as many of the latest turns as fit."""
    offer = {"tools": tools} if tools else {}
    room = most - _size(offer | {"messages": [*opening, _LEFT_OUT]}) - _AROUND_REQUEST - _AROUND_PART * len(tools)
    kept: list[list[JsonObject]] = []
    for turn in reversed(turns):
        messages = _messages(turn, most // 4) if kept else _squeezed(turn, most // 4, room)
        if (cost := _cost(messages)) > room:
            break
        room -= cost
        kept.append(messages)
    if room < 0 or (turns and not kept):
        what = "The prompt, the tools and the last turn" if turns else "The prompt and the tools"
        raise Failed(Reason.OUT_OF_BOUNDS, f"{what} are over {format_size(most)} (`context`). Allow more.")
    gap = [_LEFT_OUT] * (len(kept) < len(turns))
    return {"messages": [*opening, *gap, *(one for messages in reversed(kept) for one in messages)]} | offer


def _squeezed(turn: Turn, longest: int, room: int) -> list[JsonObject]:
    """The latest turn must be shown, however little of each result."""
    while _cost(messages := _messages(turn, longest)) > room and longest:
        longest //= 2
    return messages


def _messages(turn: Turn, longest: int) -> list[JsonObject]:
    calls = [one if _size(one["arguments"]) <= longest else one | {"arguments": {}} for one in turn.calls]
    results = (
        {"role": "tool", "tool_call_id": one["id"], "content": _cut(result, longest)}
        for one, result in zip(calls, turn.results, strict=True)
    )
    return [{"role": "assistant", "content": _cut(turn.said, longest), "tool_calls": calls}, *results]


def _cost(messages: list[JsonObject]) -> int:
    """APIs send a call's arguments as JSON inside a string, where each quote and backslash takes one more byte."""
    arguments = [strictjson.dump(one["arguments"]) for one in messages[0]["tool_calls"]]
    return _size(messages) + sum(_AROUND_PART + one.count(b'"') + one.count(b"\\") for one in arguments)


def _cut(value: Any, longest: int) -> str:
    data = as_text(value).encode(errors="replace")
    return data[:longest].decode(errors="ignore") + CUT * (len(data) > longest)


def _size(value: Any) -> int:
    return len(strictjson.dump(value))
