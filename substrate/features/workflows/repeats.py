"""A call that has had its effect, and is not idempotent, is not made again unless it was undone or a person agrees.

A plan, an agent loop and a fork could each come to such a call. `evaluation` sees to the tries of one step. No I/O.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.workflows.actions import call_at, digest_of, question
from substrate.features.workflows.compensation import owed
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.machine import ABSENT, Failed, Machine, PlanRules, Scope
from substrate.features.workflows.needs import in_order
from substrate.features.workflows.side_effects import has_succeeded, is_done, is_within, standing, undo_node, unsettled
from substrate.features.workflows.state import MadeCall, Node, Run, has_ended
from substrate.model.provider import Tool
from substrate.policy.approvals.checks import TOOL as APPROVAL
from substrate.policy.facts import with_defaults


def digest_as_read(described: JsonObject, arguments: JsonObject) -> str:
    """For a call that a model wrote, and may write again with a default spelled out, a null or a near miss."""
    stated = {name: value for name, value in arguments.items() if value is not None}
    return digest_of(with_defaults(Tool(described), stated))


def same_call(run: Run, within: str, tool: str, digest: str) -> MadeCall | None:
    """Among those that one step has made, also in the run that this one was forked from."""
    wanted, made = (tool, digest), (*left_before_fork(run, within), *standing(run, within))
    return next((one for one in made if (one["tool"], one["digest"]) == wanted and not one["idempotent"]), None)


def clear_in_plan(machine: Machine, node: Node, scope: Scope, over: PlanRules, tool: str, given: JsonObject) -> None:
    """Returns once the call may be made."""

    def earlier() -> str | None:
        node["digest"] = digest_as_read(over.tools.get(tool, {}), given)
        found = same_call(machine.run, over.scope.path, tool, node["digest"]) or _misjudged(machine.run, over, tool)
        return found["call"] if found else None

    if (path := machine.once(node, "repeats", earlier)) is None:
        return
    explanation = f"{tool} has had its effect already, in the step {path}, and was not undone."
    if not over.plan.escalate:
        raise Failed(Reason.ALREADY_DONE, f"{explanation} Go on from there, without calling it again.")
    about = {"tool": tool, "arguments": given, "earlier": machine.shown(machine.value_at(path))}
    asking = partial(question, machine, scope, f"{explanation} May the plan call it again?", about, over.plan.approvers)
    call_at(machine, scope.at("may-repeat"), APPROVAL, asking, "evaluator")


def made_before_fork(run: Run, path: str, tool: str, arguments: JsonObject) -> list[MadeCall]:
    """What the earlier run left standing of this step's call. Fails if that cannot stand in for the call."""
    if not (free := [one for one in run.get("earlier", ()) if one["tool"] == tool and not one.get("used")]):
        return []
    digest, place, pattern = digest_of(arguments), _place(path), _pattern(path)
    # Items may have changed places. A run of the first edition did not note its arguments.
    same = [one for one in free if one["digest"] == digest and _pattern(one["call"]) == pattern]
    here = [one for one in free if _place(one["call"]) == place]
    if not (found := [one for one in here if one["digest"] in (digest, None)] or same or here):
        return []
    first = found[0]
    if first["digest"] not in (digest, None) or not first.get("whole"):
        how = "with other arguments" if first.get("whole") else "and what is left of it has no result to go on with"
        advice = "To call it again, fork with `--again`."
        raise Failed(Reason.ALREADY_DONE, f"The earlier run called {tool} in {first['call']}, {how}. {advice}")
    return [one for one in found if (one["call"], one["digest"]) == (first["call"], first["digest"])]


def stand_in(node: Node, path: str, made: list[MadeCall]) -> Any:
    """Makes the earlier run's call this node's own, and gives its value."""
    for one in made:
        one["step"], one["call"], one["used"] = path + one["step"].removeprefix(one["call"]), path, True
    node["kept"], node["tool"] = True, made[0]["tool"]
    return made[0].get("value", ABSENT)


def left_before_fork(run: Run, within: str) -> list[MadeCall]:
    place = _place(within)
    return [one for one in run.get("earlier", ()) if not one.get("used") and is_within(_place(one["call"]), place)]


def _misjudged(run: Run, over: PlanRules, tool: str) -> MadeCall | None:
    """A planner that takes a call for failed often writes it again, under another name and with other arguments."""
    plans = over.scope.path
    # An error names the step where it arose. One that arose in a plan itself, as in its output, blames no call.
    errors = (
        node["error"]["step"] for path, node in run["nodes"].items() if "error" in node and is_within(path, plans)
    )
    failed = {step for step in errors if step.count("/") > plans.count("/") + 1}
    own = (one for one in standing(run, plans) if any(is_within(one["call"], step) for step in failed))
    doubtful = (*left_before_fork(run, plans), *own)
    return next((one for one in doubtful if one["tool"] == tool and not (one["idempotent"] or one["reads"])), None)


def _place(path: str) -> str:
    """The same for every try of a step."""
    return "/".join(part for part in path.split("/") if not part.startswith("try-"))


def _pattern(path: str) -> list[str]:
    """The same for every item too."""
    return [part for part in _place(path).split("/") if not part.isdecimal()]


@dataclass(frozen=True, slots=True)
class Inheritance:
    kept: dict[str, Node] = field(default_factory=dict)
    """The steps at the top that do not run again."""
    made: list[MadeCall] = field(default_factory=list)
    """The calls that must not be repeated, should a step come to one."""


def inheritance(workflow: Workflow, run: Run, first: str, *, again: bool) -> Inheritance:
    """With `again`, the steps that run again repeat all their calls."""
    if steps := unsettled(run):
        advice = f"Find out, and say so with `substrate workflow resolve {run['id']} {steps[0]} succeeded|failed`."
        message = f"Nobody knows whether {', '.join(steps[:10])} had its effect. {advice} Then fork the run."
        raise SubstrateError(Reason.CONFLICT, message, {"unknown": steps})
    needs = in_order(workflow.steps)
    taken_back = {_top(undo["step"]) for undo in run["undos"] if is_done(run, undo) and "early" not in undo}
    good = {name for name in needs if _state(run, name) in ("succeeded", "skipped")} - taken_back
    # A failure that a later step has made up for is not tried again, or the step and its fallback could both stand.
    good |= {
        need
        for name in good
        for need in needs[name]
        if (_state(run, need), _state(run, name)) == ("failed", "succeeded")
    }
    running = _with_dependents({first} | (needs.keys() - good), needs)
    # To fork a run that succeeded, or from a step that did, can only be meant to repeat it.
    meant = _with_dependents({first}, needs) if run["phase"] == "succeeded" else {first} - taken_back
    repeated = running if again else meant if _state(run, first) == "succeeded" else set()
    kept = {name: _kept(run["nodes"][name]) for name in workflow.steps if name not in running}
    return Inheritance(kept, [one for one in _made(run) if _top(one["call"]) not in repeated])


def check_not_overtaken(later: Run) -> None:
    """A fork knows only what its own ancestors did. So it must not begin beside a `later` fork that has had effects."""
    steps = [one["step"] for one in standing(later) if not (one["idempotent"] or one["reads"] or one.get("used"))]
    if steps or not has_ended(later):
        did = f"has had effects that stand ({', '.join(steps[:10])})" if has_ended(later) else "has not ended"
        advice = "Go on from that run, or give `--again` to repeat its calls."
        message = f"This work has been forked already, as {later['id']}, which {did}. {advice}"
        raise SubstrateError(Reason.CONFLICT, message, {"fork": later["id"]})


def check_still_stands(fork: Run, older: Run, since_ms: int) -> None:
    """What a fork took over from an `older` run cannot be handed on once an operator has called its undo."""
    called = [
        undo["step"]
        for undo in older["undos"]
        if (node := undo_node(older, undo)) and node["state"] != "failed" and node.get("ended_ms", since_ms) >= since_ms
    ]
    if steps := _taken_over(fork, called):
        message = f"This run counts on {', '.join(steps[:10])}, whose undo was since called in {older['id']}."
        raise SubstrateError(Reason.CONFLICT, f"{message} Fork that run instead.", {"run": older["id"]})


def check_not_built_on(run: Run, later: Run) -> None:
    """Before an operator calls the undos that `run` has left."""
    steps = _taken_over(later, [undo["step"] for undo in owed(run)])
    if steps and later["phase"] in ("running", "succeeded"):
        state = "has succeeded" if has_ended(later) else "has not ended"
        message = f"The fork {later['id']} counts on {', '.join(steps[:10])}, and {state}."
        advice = "To take that back all the same, call the undo's tool yourself."
        raise SubstrateError(Reason.CONFLICT, f"{message} {advice}", {"fork": later["id"]})


def _taken_over(fork: Run, steps: list[str]) -> list[str]:
    """Those of an earlier run's steps whose effects the fork takes for done."""
    made = [one["step"] for one in fork.get("earlier", ())]
    return [
        step
        for step in steps
        if "kept" in fork["nodes"].get(_top(step), ()) or any(is_within(one, step) for one in made)
    ]


def _made(run: Run) -> list[MadeCall]:
    """The first that belongs to a call says whether that can stand in for a repeat, and has its value."""
    made, seen = [one.copy() for one in run.get("earlier", ()) if not one.get("used")], set()
    done = [undo["step"] for undo in run["undos"] if is_done(run, undo)]
    for one in (one.copy() for one in standing(run) if not one["idempotent"]):
        node = run["nodes"][one["call"]]
        is_partly_undone = one["step"] != one["call"] and any(is_within(step, one["call"]) for step in done)
        one["whole"] = bool(one.pop("used", False) or has_succeeded(node)) and not is_partly_undone
        if one["whole"] and "value" in node and one["call"] not in seen:
            one["value"] = node["value"]
        seen.add(one["call"])
        made.append(one)
    return made


def _kept(node: Node) -> Node:
    kept = node | {"kept": True}
    kept.pop("attempts", None)  # their cost is the earlier run's
    kept.pop("inner", None)
    return kept


def _with_dependents(names: set[str], needs: Mapping[str, list[str]]) -> set[str]:
    found = set(names)
    for name, needed in needs.items():
        if found.intersection(needed):
            found.add(name)
    return found


def _state(run: Run, name: str) -> str | None:
    return run["nodes"][name]["state"] if name in run["nodes"] else None


def _top(path: str) -> str:
    return path.partition("/")[0]
