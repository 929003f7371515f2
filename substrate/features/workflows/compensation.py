"""Undos: noting each as its step succeeds, and calling those of one part of a run, or of all of it."""

from collections import ChainMap
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.features.workflows.actions import call
from substrate.features.workflows.definition import Call
from substrate.features.workflows.machine import Failed, Machine, Scope, as_arguments
from substrate.features.workflows.side_effects import is_done, is_within, ran_unheard, standing, undo_node, undo_path
from substrate.features.workflows.state import Nested, Node, Run, Undo, UndoOwner, is_first_edition


def note(machine: Machine, terms: Call, scope: Scope, value: Any) -> None:
    """The step has succeeded. Its undo takes the place of those of the steps inside it."""
    undo = Undo(step=scope.path, call=terms.model_dump(by_alias=True, exclude_unset=True))
    value = machine.readable(value)
    names = ChainMap({scope.step_name: {"value": value, "state": "succeeded", "error": None}}, scope.names["steps"])
    try:
        arguments = machine.fill(terms.arguments, scope.knowing(value=value, steps=names))
        undo["call"]["with"] = machine.hold(as_arguments(arguments), scope, None)
    except Failed as failure:
        undo["fault"] = failure.error["message"]
    if scope.plan_rules:
        undo["within"] = list(scope.plan_rules.plan.tools)
    if not ("fault" in undo or is_first_edition(machine.run)):
        _forget(machine.run, scope.path)
    machine.run["undos"].append(undo)
    if "fault" in undo and scope.plan_rules:  # or a plan could pile up effects that nothing can take back
        raise Failed(Reason.BAD_WORKFLOW, f"It ran, but cannot be undone: {undo['fault']}")


def note_fault(run: Run, step: str, fault: str) -> None:
    """The step has an undo that must not be called, and counts as one that failed."""
    run["undos"].append(Undo(step=step, call={}, fault=fault))


def undo_within(machine: Machine, path: str, cause: str) -> None:
    """Takes back what one node did, so that the run may go on. Fails, naming `cause`, unless every undo succeeds."""
    node = machine.nodes.get(path)
    if node is None or "cleared" in node or is_first_edition(machine.run):
        return
    undos = [undo for undo in machine.run["undos"] if is_within(undo["step"], path)]
    for undo in undos:
        undo["early"] = True
    call_each(machine, undos)
    if left := [undo["step"] for undo in undos if not is_done(machine.run, undo)]:
        raise Failed(Reason.NOT_UNDONE, f"It cannot go on, since the undo of {left[-1]} failed. {cause}", path)
    node["cleared"] = True


def owed(run: Run) -> list[Undo]:
    """Those that an operator can call for a run that has ended, in the order of their calling."""

    def is_owed(undo: Undo) -> bool:
        node = undo_node(run, undo)
        return node is None or (node["state"] in ("failed", "stopped") and not ran_unheard(node))

    undos = run["undos"] if run["phase"] in ("failed", "cancelled") else []
    return [undo for undo in reversed(undos) if "fault" not in undo and is_owed(undo)]


def kept_elsewhere(run: Run) -> dict[str, UndoOwner]:
    """The steps whose undos are owed by the runs that it called, each with that run, in the order of their calling."""
    return {undo["step"]: undo["keeper"] for undo in reversed(run["undos"]) if "keeper" in undo}


def reopen(run: Run, by: str) -> None:
    if not (undos := owed(run)):
        raise SubstrateError(Reason.CONFLICT, f"The run has no undo left to call. Its state is {run['phase']}.")
    for node in filter(None, (undo_node(run, undo) for undo in undos)):
        node["state"], node["memo"], node["note"] = "running", {"due_ms": 0}, f"Called by {by}, after the run's end."
        del node["error"], node["ended_ms"]
    run.pop("barred", None)
    run["phase"] = "undoing"


def handed_over(id: str, run: Run) -> Nested:
    """What a run that has ended leaves to the run that called it. One that failed keeps its undos, for an operator."""
    undos = [undo for undo in run["undos"] if not is_done(run, undo)]
    if run["phase"] != "succeeded":
        keepers = {undo["step"]: UndoOwner(run=id, step=undo["step"]) for undo in owed(run)} | kept_elsewhere(run)
        undos = [Undo(step=undo["step"], call={}, fault=f"The run {id} could not undo it.") for undo in undos]
        undos = [undo | {"keeper": keepers[undo["step"]]} if undo["step"] in keepers else undo for undo in undos]
    return Nested(made=standing(run), undos=undos)


def take_over(run: Run, path: str, nested: Nested) -> None:
    """The step at `path` has called a workflow, whose steps now count as steps inside it."""
    node = run["nodes"][path]
    node["inner"] = list({one["step"]: one.copy() for one in (*node.get("inner", ()), *nested["made"])}.values())
    _forget(run, path)
    for undo in nested["undos"]:
        step, held = f"{path}/{undo['step']}", run.get("held", 0) + len(strictjson.dump(undo))
        if held > run["caps"]["state"]:
            note_fault(run, step, "The run had no room to keep this undo (runs.state).")
        else:
            run["held"] = held
            run["undos"].append(undo | {"step": step})


def _forget(run: Run, path: str) -> None:
    run["undos"] = [undo for undo in run["undos"] if not is_within(undo["step"], path) or undo_node(run, undo)]


def call_each(machine: Machine, undos: list[Undo]) -> None:
    """One at a time, the last first. One that fails does not keep the others from running."""
    for undo in reversed(undos):
        scope = Scope(undo_path(undo["step"]), {}, trusted=True)
        with suppress(Failed):
            machine.node(scope, "call", partial(_call, machine, undo, scope), "undo")


def _call(machine: Machine, undo: Undo, scope: Scope, node: Node) -> Any:
    if "fault" in undo:
        raise Failed(Reason.BAD_WORKFLOW, undo["fault"])
    if (barred := machine.run.get("barred")) and "attempts" not in node:
        raise Failed(barred["reason"], f"It was not called. {barred['message']}")
    terms, scope = Call.model_validate(undo["call"]), replace(scope, halting=bool(barred))
    options: Any = {"timeout": terms.timeout, "retry": terms.retry, "within": undo.get("within"), "undoable": True}
    return call(machine, node, scope, terms.call, lambda: undo["call"]["with"], **options)
