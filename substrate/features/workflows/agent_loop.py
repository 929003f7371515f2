"""What a model is shown of an agent loop so far, held to a size."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.features.workflows import evaluation, repeats
from substrate.features.workflows.actions import call, call_at
from substrate.features.workflows.definition import AgentLoop
from substrate.features.workflows.machine import ABSENT, CUT, Failed, Machine, Scope
from substrate.features.workflows.state import Node, is_first_edition
from substrate.features.workflows.templates import as_text

_LEFT_OUT = {"role": "user", "content": "[Earlier turns are left out, to save room.]"}
# What a model's API adds: its name and settings, and a wrapping for each tool and each call.
_AROUND_REQUEST = 256
_AROUND_PART = 48

_LONGEST_NAME = 64
_NOT_AGAIN = "This call was NOT made again: it has had its effect already, and the tool is not marked idempotent."
_CUT_OFF = {"length": "at its limit of tokens (`max_tokens`)", "content_filter": "by its provider's content filter"}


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


def agent_loop(machine: Machine, loop: AgentLoop, scope: Scope) -> str:
    tools = (
        _by_alias(evaluation.on_offer(evaluation.described(machine, scope, loop.tools), loop.tools))
        if loop.tools
        else {}
    )
    turns: list[Turn] = []
    calls = 0

    def request() -> JsonObject:
        system, prompt = machine.fill([loop.system, loop.prompt], scope)
        opening = [{"role": "system", "content": as_text(system)}] if system else []
        offered = [_as_offered(alias, tool) for alias, tool in tools.items()]
        return request_of([*opening, {"role": "user", "content": as_text(prompt)}], offered, turns, loop.context)

    for number in range(1, loop.turns + 1):
        turn = scope.at(f"turn-{number}")
        answer = call_at(machine, turn, loop.model, request, "model")
        said, wanted = _parts_of(answer)
        if not is_first_edition(machine.run):
            _check_whole(answer, said)
        if not wanted:
            return as_text(said)
        if (calls := calls + len(wanted)) > loop.calls:
            raise Failed(Reason.OUT_OF_BOUNDS, f"The model wants more than {loop.calls} calls of tools (`calls`).")
        if number < loop.turns:  # or nobody would read their results
            wanted = [_tool_call(one, f"call_{number}_{at}") for at, one in enumerate(wanted, 1)]
            result = partial(_result, machine, loop, scope.path, tools)
            results = [result(turn.at(f"call-{at}"), one) for at, one in enumerate(wanted, 1)]
            turns.append(Turn(said, wanted, results))
    raise Failed(Reason.OUT_OF_BOUNDS, f"The model gave no answer within {loop.turns} turns (`turns`).")


def _by_alias(tools: Mapping[str, JsonObject]) -> dict[str, JsonObject]:
    """By names that models' APIs accept."""
    named: dict[str, JsonObject] = {}
    for name, tool in tools.items():
        alias = stem = re.sub(r"[^A-Za-z0-9_-]", "_", name.replace(".", "__", 1))[:_LONGEST_NAME]
        number = 1
        while alias in named:
            alias = f"{stem[: _LONGEST_NAME - 6]}_{(number := number + 1)}"
        named[alias] = tool
    return named


def _as_offered(alias: str, tool: JsonObject) -> JsonObject:
    return {"name": alias} | {key: tool[key] for key in ("description", "inputSchema") if key in tool}


def _parts_of(answer: Any) -> tuple[Any, list[Any]]:
    """What the model said, and the calls that it wants."""
    if answer is ABSENT:
        raise Failed(Reason.TOO_LARGE, "The model's answer is too large to keep (runs.value).")
    if not (isinstance(answer, dict) and answer.keys() & {"content", "tool_calls"}):
        return answer, []
    wanted = answer.get("tool_calls") or []
    return answer.get("content") or "", wanted if isinstance(wanted, list) else [wanted]


def _check_whole(answer: Any, said: Any) -> None:
    ending = answer.get("finish_reason") if isinstance(answer, dict) else None
    if isinstance(ending, str) and ending in _CUT_OFF:
        message = f"The model's answer was cut off {_CUT_OFF[ending]}. It had said: {evaluation.shown(said, 1000)}"
        raise Failed(Reason.TOOL_ERROR, message)


def _tool_call(wanted: Any, id: str) -> JsonObject:
    """Arguments that are no JSON object stay as they came, for `_result` to refuse."""
    wanted = wanted if isinstance(wanted, dict) else {}
    if isinstance(arguments := wanted.get("arguments") or {}, str):
        with suppress(ValueError, SubstrateError):
            arguments = strictjson.parse(arguments.encode(errors="replace"))
    return {
        "id": as_text(wanted.get("id") or id)[:_LONGEST_NAME],
        "name": as_text(wanted.get("name") or "unnamed")[:_LONGEST_NAME],
        "arguments": arguments if isinstance(arguments, dict) else as_text(arguments),
    }


def _result(
    machine: Machine, loop: AgentLoop, whole: str, tools: dict[str, JsonObject], scope: Scope, wanted: JsonObject
) -> Any:
    """Calls go one after another, as a model expects. One that fails is the model's to deal with.

    `whole` is the path of the loop.
    """

    def work(node: Node) -> Any:
        if (tool := tools.get(wanted["name"])) is None:
            raise Failed(Reason.NOT_ALLOWED, f"You have no tool {wanted['name']}. Use: {', '.join(tools) or 'none'}.")
        if not isinstance(wanted["arguments"], dict):
            raise Failed(Reason.BAD_ARGUMENTS, "The arguments must be one JSON object.")
        if "attempts" not in node and not is_first_edition(machine.run):
            node["digest"] = repeats.digest_as_read(tool, wanted["arguments"])
            if earlier := repeats.same_call(machine.run, whole, tool["name"], node["digest"]):
                node["repeats"] = earlier["call"]
                raise Failed(Reason.ALREADY_DONE, _NOT_AGAIN)
        return call(machine, node, scope, tool["name"], lambda: wanted["arguments"], within=loop.tools)

    try:
        value = machine.node(scope, "call", work, "executor")
    except Failed as failure:
        if failure.error["reason"] in evaluation.FINAL or scope.path not in machine.nodes:  # it could not even begin
            raise
        before = machine.value_at(machine.nodes[scope.path].get("repeats", scope.path))
        gave = "" if before is None else f" It gave then: {as_text(machine.shown(before))}"
        return f"Error: {failure.error['reason']}: {failure.error['message']}{gave}"
    return "The call succeeded, but its result is too large to show." if value is ABSENT else value
