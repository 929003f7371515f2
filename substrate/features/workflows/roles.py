"""Any tool can play a planner, an executor or an evaluator.

Each is offered a `request`, which has the same matter twice: as data for a program, and as `prompt` and `schema` for a
model. Unless its `with` says otherwise, it gets those members that its input schema names.
"""

from collections.abc import Callable, Sequence
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.features.workflows.calling import call, call_at
from substrate.features.workflows.definition import Call
from substrate.features.workflows.fitting import BOUNDLESS
from substrate.features.workflows.machine import ABSENT, CUT, STOPPED, Failed, Machine, Scope, as_arguments
from substrate.features.workflows.standing import DESCRIBE
from substrate.features.workflows.state import Node
from substrate.kernel.agents.rights import Rights

FINAL = (
    STOPPED,
    Reason.INTERNAL,
    Reason.UNJUDGED,
    Reason.NOT_UNDONE,
    Reason.APPROVAL_DENIED,
    Reason.APPROVAL_EXPIRED,
    Reason.CANCELLED,
    Reason.BUDGET_SPENT,
    Reason.REVOKED,
    Reason.CREDENTIAL_EXPIRED,
)
"""A person's no, an empty purse, a broken judge or a failed undo is not for a model to find a way round."""


def described(machine: Machine, scope: Scope, patterns: Sequence[str]) -> dict[str, JsonObject]:
    """The starter's tools that match, by name. It is a call, so that what a run saw of them is in its history."""
    found = call_at(machine, scope.at("tools"), DESCRIBE, lambda: {"patterns": list(patterns)})
    if found is ABSENT:
        raise Failed(Reason.TOO_LARGE, "These tools' definitions are too large to keep (runs.value). List fewer.")
    return {tool["name"]: tool for tool in listed_in(found, "tools", "name")}


def listed_in(answer: Any, key: str, text: str) -> list[JsonObject]:
    """Even a built-in's answer may have been too large to keep, or be what a person resolved its call with."""
    items = answer.get(key) if isinstance(answer, dict) else None
    if not (isinstance(items, list) and all(_member(item, text, str) for item in items)):
        raise Failed(Reason.TOOL_ERROR, f"The broker's list of {key} was not kept, or was replaced.")
    return items


def on_offer(tools: dict[str, JsonObject], patterns: Sequence[str]) -> dict[str, JsonObject]:
    """Those that a model is shown, and may use."""
    listed = Rights(patterns)
    offered = {name: tool for name, tool in tools.items() if listed.names(name) and name not in BOUNDLESS}
    if patterns and not offered:
        advice = "`substrate tools` lists those that you may call."
        raise Failed(Reason.BAD_WORKFLOW, f"No tool that can be offered matches {', '.join(patterns)}. {advice}")
    return offered


def wanted_by(tool: JsonObject | None, request: JsonObject) -> JsonObject:
    """A tool that needs one text by a name of its own, such as `message`, gets the prompt there."""
    schema = _member(tool, "inputSchema", dict)
    properties = _member(schema, "properties", dict)
    if not properties and schema.get("additionalProperties") is not False:
        return request
    wanted = {name: value for name, value in request.items() if name in properties}
    match [name for name in properties if name in _member(schema, "required", list) and name not in wanted]:
        case [name] if _member(properties[name], "type", str) == "string":
            wanted[name] = request["prompt"]
    return wanted


def consult(
    machine: Machine, node: Node, scope: Scope, role: Call, tool: JsonObject | None, request: Callable[[], JsonObject]
) -> Any:
    def arguments() -> JsonObject:
        if role.arguments is None:
            return wanted_by(tool, request())
        return as_arguments(machine.fill(role.arguments, scope.knowing(request=request())))

    return call(machine, node, scope, role.call, arguments, timeout=role.timeout, retry=role.retry)


def shown(value: Any, most: int = 4000) -> str:
    text = strictjson.dumps(value, ensure_ascii=False)
    return text if len(text) <= most else text[:most] + CUT


def _member(foreign: Any, name: str, kind: type) -> Any:
    value = foreign.get(name) if isinstance(foreign, dict) else None
    return value if isinstance(value, kind) else kind()
