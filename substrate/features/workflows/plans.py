"""From a planner's answer to a workflow that may be run. Nothing in the answer is trusted."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.config.documents import Fault, refuse_faults
from substrate.config.source import KeyPath
from substrate.features.workflows import roles
from substrate.features.workflows.checker import UNTRUSTED, all_steps
from substrate.features.workflows.definition import Plan, Step, Workflow
from substrate.features.workflows.loading import NO_FILE, checked
from substrate.features.workflows.machine import ABSENT, Failed

_DEEPEST = 32
_INPUT = {"type": "object", "properties": {"goal": {"type": "string"}}}
_ACTIONS = ("call", "value", "sleep", "steps", "route")
_FEEDBACK = "${{ feedback == null ? '' : 'Your last answer was not accepted: ' + feedback + '\\n\\n' }}"
_TOO_LONG = f"The plan is over {UNTRUSTED.bytes} bytes. Make it shorter."


@dataclass(frozen=True, slots=True)
class Terms:
    """What a plan is held to, beside the limits on every workflow that no operator wrote."""

    most_steps: int
    tools: tuple[str, ...]
    has_judge: bool
    executor: str | None
    executor_takes: tuple[tuple[str, str], ...]
    """The names of its arguments, each with that of the member of the request that it gets."""

    @classmethod
    def of(cls, plan: Plan, tools: dict[str, JsonObject]) -> Self:
        members = {name: name for name in ("task", "prompt", "feedback", "goal")}
        takes = roles.wanted_by(tools.get(plan.executor or ""), members)
        offered = tuple(roles.on_offer(tools, plan.tools))
        return cls(plan.max_steps, offered, plan.evaluator is not None, plan.executor, tuple(takes.items()))


def document_in(answer: Any) -> bytes:
    """Models like to put words or a fence around their JSON."""
    if answer is ABSENT:
        raise Failed(Reason.BAD_WORKFLOW, _TOO_LONG)
    if isinstance(answer, str):
        return answer[answer.find("{") : answer.rfind("}") + 1].encode(errors="replace") or b"null"
    return strictjson.dump(answer)


def read(content: bytes, terms: Terms) -> tuple[JsonObject, Workflow]:
    """As data and parsed, with each `task` made a call. Raises `Failed`, with words for the planner."""
    found = _TOO_LONG if len(content) > UNTRUSTED.bytes else _read(content, terms)
    if isinstance(found, str):
        raise Failed(Reason.BAD_WORKFLOW, found)
    return found


@lru_cache(maxsize=256)
def _read(content: bytes, terms: Terms) -> tuple[JsonObject, Workflow] | str:
    """Every walk of a run comes by here."""
    try:
        answer = strictjson.parse(content, max_depth=_DEEPEST)
    except ValueError as fault:
        return f"The plan is not valid JSON: {fault}."
    except SubstrateError:
        return f"The plan is nested more than {_DEEPEST} deep. Flatten it."
    if not (isinstance(answer, dict) and isinstance(answer.get("steps"), dict)):
        return 'Answer with one JSON object whose "steps" is an object of named steps.'
    document = {"workflow": "plan", "input": _INPUT, "steps": answer["steps"], "output": answer.get("output")}
    steps = dict(_raw_steps(document, ()))
    if len(steps) > terms.most_steps:
        return f"{len(steps)} steps are too many. The limit is {terms.most_steps}."
    tasks = {at for at, step in steps.items() if isinstance(step, dict) and _assign(step, terms)}
    try:
        workflow = checked(document, limits=UNTRUSTED, planned=True)
        faults = (fault for at, step in all_steps(workflow) for fault in _faults(at, step, terms, at in tasks))
        refuse_faults(NO_FILE, faults)
    except SubstrateError as error:
        return error.message
    return document, workflow


def _raw_steps(block: JsonObject, at: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    steps, route = block.get("steps"), block.get("route")
    inner: list[tuple[KeyPath, Any]] = []
    inner += [((*at, "steps", name), step) for name, step in steps.items()] if isinstance(steps, dict) else []
    inner += [((*at, "route", index), step) for index, step in enumerate(route)] if isinstance(route, list) else []
    for where, step in inner:
        yield where, step
        if isinstance(step, dict):
            yield from _raw_steps(step, where)


def _assign(step: JsonObject, terms: Terms) -> bool:
    """Makes a step that is a task a call of the executor. Any other `task` is left for the checker to refuse."""
    if not (terms.executor and isinstance(step.get("task"), str)) or step.get("call") or step.get("with"):
        return False
    task = step.pop("task")
    offer = {"task": task, "prompt": _FEEDBACK + task, "feedback": "${{ feedback }}", "goal": "${{ input.goal }}"}
    step |= {"call": terms.executor, "with": {name: offer[member] for name, member in terms.executor_takes}}
    return True


def _faults(at: KeyPath, step: Step, terms: Terms, is_task: bool) -> Iterator[Fault]:
    success, action = step.success, step.actions[0]
    if action not in _ACTIONS:
        yield Fault((*at, action), f"a plan may not use this. It may use: {', '.join(_ACTIONS)}.")
    if step.on_error != "fail":  # it would pass over an evaluator's verdict, or a person's
        yield Fault((*at, "on_error"), "a plan may not go on after a failure. Remove this.")
    for key in sorted({"judge", "otherwise", "approvers"} & success.model_fields_set) if success else ():
        yield Fault((*at, "success", key), "this is not for a plan to choose. Remove it.")
    if (step.call or success) and not (success and (success.that or (success.criteria and terms.has_judge))):
        yield Fault(at, 'give it "success" with "that"' + ' or "criteria"' * terms.has_judge + ".")
    calls = {("call",): None if is_task else step.call, ("undo", "call"): step.undo.call if step.undo else None}
    for where, name in calls.items():
        if name and name not in terms.tools:
            hint = suggestion(name, terms.tools) or " Use only the tools that are listed for you."
            yield Fault((*at, *where), f"there is no tool {name} that you may call here.{hint}")
