"""Any tool can play a planner, an executor or an evaluator.

Each is offered a `request`, which has the same matter twice: as data for a program, and as `prompt` and `schema` for a
model. Unless its `with` says otherwise, it gets those members that its input schema names.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from substrate import strictjson
from substrate.errors import Reason, SubstrateError
from substrate.strictjson import JsonObject
from substrate.workflows.calling import call, call_at
from substrate.workflows.definition import Call
from substrate.workflows.machine import ABSENT, Failed, Machine, Scope, as_arguments, present
from substrate.workflows.state import Node

DESCRIBE = "substrate.workflow_tools"

_FENCED = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL)


def described(machine: Machine, scope: Scope, patterns: Sequence[str]) -> dict[str, JsonObject]:
    """The starter's tools that match, by name. It is a call, so that what a run saw of them is in its history."""
    found = call_at(machine, scope.at("tools"), DESCRIBE, lambda: {"patterns": list(patterns)})
    if found is ABSENT:
        raise Failed(Reason.TOO_LARGE, "These tools' definitions are too large to keep (runs.value). List fewer.")
    return {tool["name"]: tool for tool in found["tools"]}


def wanted_by(tool: JsonObject | None, request: JsonObject) -> JsonObject:
    properties = ((tool or {}).get("inputSchema") or {}).get("properties")
    return {name: value for name, value in request.items() if not properties or name in properties}


def consult(
    machine: Machine, node: Node, scope: Scope, role: Call, tool: JsonObject | None, request: Callable[[], JsonObject]
) -> Any:
    """The answer as data, also where it came as JSON in text."""

    def arguments() -> JsonObject:
        if role.arguments is None:
            return wanted_by(tool, request())
        return as_arguments(machine.fill(role.arguments, scope.knowing(request=request())))

    return _as_data(present(call(machine, node, scope, role.call, arguments, timeout=role.timeout, retry=role.retry)))


def shown(value: Any, most: int = 4000) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]} [cut short]"


def _as_data(answer: Any) -> Any:
    if not isinstance(answer, str):
        return answer
    fenced = _FENCED.search(answer)
    try:
        return strictjson.parse((fenced[1] if fenced else answer).encode(errors="replace"))
    except (ValueError, SubstrateError):
        return answer
