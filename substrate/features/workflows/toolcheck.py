"""Holds a workflow to the tools that its caller has. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from substrate.base.names import suggestion
from substrate.base.schema import Schema
from substrate.base.strictjson import JsonObject
from substrate.config.documents import Fault
from substrate.config.source import KeyPath
from substrate.features.workflows.checker import all_steps
from substrate.features.workflows.definition import Step, Workflow
from substrate.features.workflows.templates import holes_in
from substrate.kernel.agents.rights import Rights
from substrate.kernel.providers import methods
from substrate.model.provider import Tool

OPEN_CONVERSATION = "substrate.conversation_open"
BOUNDLESS = ("substrate.workflow_run", "substrate.workflow_fork", "admin.workflow_run", "admin.workflow_fork")
"""Through one of these a model could call any of its starter's tools, whatever the list that it is held to."""

_UNMAPPED = object()


@dataclass(frozen=True, slots=True)
class CallerTools:
    """One caller's tools."""

    tool: Callable[[str], Tool | None]
    is_unsettled: Callable[[str], bool]
    """The caller's rights name it, and its provider cannot say now whether it exists."""
    names: Callable[[], Sequence[str]]
    permits: Callable[[str, Tool, JsonObject], bool] = lambda name, tool, arguments: True
    """Whether its rights cover the object that these arguments name."""


def misfits(workflow: Workflow, tools: CallerTools, within: Sequence[str] | None = None) -> Iterator[Fault]:
    """`within` are the patterns that a plan is held to."""
    listed = None if within is None else Rights(within)
    for at, step in all_steps(workflow):
        for where, name, arguments in _calls_of(step):
            tool = tools.tool(name)
            if (listed and not listed.names(name)) or not (tool or tools.is_unsettled(name)):
                known = [one for one in tools.names() if listed is None or listed.names(one)]
                hint = suggestion(name, known) or " Use only the tools that are listed for you."
                yield Fault((*at, *where), f"there is no tool {name} that you may call here.{hint}")
            elif tool and arguments is not _UNMAPPED and not isinstance(arguments, str):
                yield from _misfit_arguments((*at, *where[:-1], "with"), name, tool, arguments or {})
                if listed and _is_beyond(listed, tools, name, tool, arguments or {}):
                    yield Fault((*at, *where[:-1], "with"), f"you may not call {name} with these arguments here.")


def covers(listed: Rights, name: str, tool: Tool | None, arguments: JsonObject) -> bool:
    """As the gate reads rights, except that no tool is everybody's."""
    if name in BOUNDLESS:
        return False
    if methods.is_method(name) and methods.permits(listed, name, arguments):
        return True
    return listed.allows(name, tool.object_of(arguments) if tool and tool.object_of else None)


def _is_beyond(listed: Rights, tools: CallerTools, name: str, tool: Tool, arguments: JsonObject) -> bool:
    """Arguments that have yet to be worked out are looked at when the call is made."""
    is_known = not any(holes_in(arguments))
    return is_known and not (covers(listed, name, tool, arguments) and tools.permits(name, tool, arguments))


def _calls_of(step: Step) -> Iterator[tuple[KeyPath, str, Any]]:
    if step.call:
        yield ("call",), step.call, step.arguments
    if step.undo:
        yield ("undo", "call"), step.undo.call, step.undo.arguments
    if step.conversation:
        yield ("conversation",), OPEN_CONVERSATION, _UNMAPPED
    if step.agent:
        yield ("agent", "model"), step.agent.model, _UNMAPPED
    if step.plan and step.plan.executor:
        yield ("plan", "executor"), step.plan.executor, _UNMAPPED
    roles = {
        ("success", "judge"): step.success.judge if step.success else None,
        ("plan", "planner"): step.plan.planner if step.plan else None,
        ("plan", "evaluator"): step.plan.evaluator if step.plan else None,
    }
    for where, role in roles.items():
        if role:
            yield (*where, "call"), role.call, _UNMAPPED if role.arguments is None else role.arguments


def _misfit_arguments(at: KeyPath, name: str, tool: Tool, arguments: dict[str, Any]) -> Iterator[Fault]:
    schema = tool.definition.get("inputSchema")
    if not isinstance(schema, dict):
        return
    required, properties = schema.get("required"), schema.get("properties")
    missing = [key for key in required if key not in arguments] if isinstance(required, list) else []
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    unknown = [key for key in arguments if key not in properties] if is_closed and isinstance(properties, dict) else []
    for key in missing:
        yield Fault(at, f"{name} needs the argument {key}. Add it.")
    for key in unknown:
        yield Fault((*at, key), f"{name} has no such argument.{suggestion(key, properties or ()) or ' Remove it.'}")
    if not (missing or unknown or list(holes_in(arguments))):
        compiled = Schema(schema)
        if not compiled.broken and (wrong := compiled.fault_in(arguments)):
            yield Fault(at, f"the arguments of {name} are wrong{wrong}.")
