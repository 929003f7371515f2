"""The agent loop: a model that may call a listed set of tools, for so many turns, within so much context."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from substrate import strictjson
from substrate.errors import Reason, SubstrateError
from substrate.strictjson import JsonObject
from substrate.units import format_size
from substrate.workflows import roles
from substrate.workflows.calling import call_at
from substrate.workflows.definition import AgentLoop
from substrate.workflows.machine import ABSENT, STOPPED, Failed, Machine, Scope
from substrate.workflows.state import Node
from substrate.workflows.templates import as_text

_LEFT_OUT = {"role": "user", "content": "[Earlier turns are left out, to save room.]"}
_CUT = " [cut short]"

_Turn = list[JsonObject]


def agent_loop(machine: Machine, node: Node, loop: AgentLoop, scope: Scope) -> str:
    tools = _for_the_model(roles.described(machine, scope, loop.tools) if loop.tools else {})
    turns: list[_Turn] = []
    calls = 0
    for number in range(1, loop.turns + 1):
        turn = scope.at(f"turn-{number}")
        said = call_at(machine, turn, loop.model, partial(_request, machine, loop, scope, tools, turns), "model")
        if said is ABSENT:
            raise Failed(Reason.TOO_LARGE, "The model's answer is too large to keep (runs.value).")
        wanted = _tool_calls(said, number)
        if not wanted:
            return as_text(said.get("content") or "") if isinstance(said, dict) else as_text(said)
        if (calls := calls + len(wanted)) > loop.calls:
            raise Failed(Reason.OUT_OF_BOUNDS, f"The model wants more than {loop.calls} calls of tools (`calls`).")
        if number < loop.turns:  # or nobody would read their results
            results = [_result(machine, turn.at(f"call-{at}"), one, tools) for at, one in enumerate(wanted, 1)]
            turns.append([{"role": "assistant", "content": said.get("content") or "", "tool_calls": wanted}, *results])
    raise Failed(Reason.OUT_OF_BOUNDS, f"The model gave no answer within {loop.turns} turns (`turns`).")


def _for_the_model(tools: Mapping[str, JsonObject]) -> dict[str, JsonObject]:
    """By names that models' APIs accept."""
    named: dict[str, JsonObject] = {}
    for name, tool in tools.items():
        alias = re.sub(r"[^A-Za-z0-9_-]", "_", name.replace(".", "__", 1))[:64]
        named[f"{alias[:58]}_{len(named)}" if alias in named else alias] = tool
    return named


def _tool_calls(said: Any, turn: int) -> list[JsonObject]:
    wanted = said.get("tool_calls") if isinstance(said, dict) else None
    calls = [one if isinstance(one, dict) else {} for one in wanted] if isinstance(wanted, list) else []
    return [
        {
            "id": as_text(one.get("id") or f"call_{turn}_{at}"),
            "name": as_text(one.get("name")),
            "arguments": one.get("arguments") or {},
        }
        for at, one in enumerate(calls, 1)
    ]


def _result(machine: Machine, scope: Scope, wanted: JsonObject, tools: Mapping[str, JsonObject]) -> JsonObject:
    """Calls go one after another, as a model expects. One that fails is the model's to deal with."""
    tool, arguments = tools.get(wanted["name"]), wanted["arguments"]
    with suppress(ValueError, SubstrateError):
        arguments = strictjson.parse(arguments.encode(errors="replace")) if isinstance(arguments, str) else arguments
    if tool is None:
        text = f"Error: you have no tool {wanted['name'][:100]}. Use one of: {', '.join(tools) or 'none'}."
    elif not isinstance(arguments, dict):
        text = "Error: the arguments must be one JSON object."
    else:
        try:
            value = call_at(machine, scope, tool["name"], lambda: arguments, "executor")
            text = "The call succeeded, but its result is too large to show." if value is ABSENT else as_text(value)
        except Failed as failure:
            if failure.error["reason"] in (STOPPED, Reason.OUT_OF_BOUNDS):
                raise
            text = f"Error: {failure.error['reason']}: {failure.error['message']}"
    return {"role": "tool", "tool_call_id": wanted["id"], "content": text}


def _request(
    machine: Machine, loop: AgentLoop, scope: Scope, tools: Mapping[str, JsonObject], turns: list[_Turn]
) -> JsonObject:
    system, prompt = machine.fill([loop.system, loop.prompt], scope)
    opening = [{"role": "system", "content": as_text(system)}] * bool(system) + [
        {"role": "user", "content": as_text(prompt)}
    ]
    request: JsonObject = {"messages": [*opening, _LEFT_OUT]}
    if tools:
        request["tools"] = [tool | {"name": alias} for alias, tool in tools.items()]
    room, kept = loop.context - _size(request), list[JsonObject]()
    for back, turn in enumerate(reversed(turns)):
        turn = _cut_to(turn, room if back == 0 else loop.context, loop.context // 4)
        if (room := room - _size(turn)) < 0:
            break
        kept = turn + kept
    if (turns and not kept) or (not turns and room < 0):
        raise Failed(
            Reason.OUT_OF_BOUNDS,
            f"The prompt, the tools and the last turn are over {format_size(loop.context)} (`context`).",
        )
    return request | {"messages": opening + [_LEFT_OUT] * (room < 0) + kept}


def _cut_to(turn: _Turn, room: int, most: int) -> _Turn:
    """With its results cut short, so that each is within `most`, and if need be so that all of it is within `room`."""
    said, *results = turn
    bare = _size([said, *(one | {"content": _CUT} for one in results)])
    each = min(most, (room - bare) // len(results))
    return [said, *(one | {"content": _cut(one["content"], each)} for one in results)]


def _cut(text: str, most: int) -> str:
    if _size(text) <= most:
        return text
    text = text[: max(most, 0)]
    while text and (over := _size(text) - most) > 0:
        text = text[: -max(1, over // 6)]
    return text + _CUT


def _size(value: Any) -> int:
    return len(strictjson.dump(value))
