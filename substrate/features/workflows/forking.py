"""What a fork takes over from the run that it begins again. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from substrate.base.errors import Reason, SubstrateError
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.needs import in_order
from substrate.features.workflows.standing import has_succeeded, is_done, is_within, standing, undo_node, unsettled
from substrate.features.workflows.state import Made, Node, Run, has_ended
from substrate.features.workflows.undoing import owed


@dataclass(frozen=True, slots=True)
class Inheritance:
    kept: dict[str, Node] = field(default_factory=dict)
    """The steps at the top that do not run again."""
    made: list[Made] = field(default_factory=list)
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


def _made(run: Run) -> list[Made]:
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
