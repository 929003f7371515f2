"""The agent loop: a model that may call a listed set of tools, for so many turns, within so much context."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.workflows import repeats, roles
from substrate.features.workflows.calling import call, call_at
from substrate.features.workflows.context import Turn, request_of
from substrate.features.workflows.definition import AgentLoop
from substrate.features.workflows.machine import ABSENT, Failed, Machine, Scope
from substrate.features.workflows.state import Node, is_first_edition
from substrate.features.workflows.templates import as_text

_LONGEST_NAME = 64
_NOT_AGAIN = "This call was NOT made again: it has had its effect already, and the tool is not marked idempotent."
_CUT_OFF = {"length": "at its limit of tokens (`max_tokens`)", "content_filter": "by its provider's content filter"}


def agent_loop(machine: Machine, loop: AgentLoop, scope: Scope) -> str:
    tools = _by_alias(roles.on_offer(roles.described(machine, scope, loop.tools), loop.tools)) if loop.tools else {}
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
        message = f"The model's answer was cut off {_CUT_OFF[ending]}. It had said: {roles.shown(said, 1000)}"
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
        if failure.error["reason"] in roles.FINAL or scope.path not in machine.nodes:  # it could not even begin
            raise
        before = machine.value_at(machine.nodes[scope.path].get("repeats", scope.path))
        gave = "" if before is None else f" It gave then: {as_text(machine.shown(before))}"
        return f"Error: {failure.error['reason']}: {failure.error['message']}{gave}"
    return "The call succeeded, but its result is too large to show." if value is ABSENT else value
