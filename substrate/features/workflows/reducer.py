"""From a run and an event to what is to be done next. No I/O, and no clock but the event's."""

from contextlib import suppress

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.schema import Schema
from substrate.features.workflows import resolving, undoing
from substrate.features.workflows.checker import all_steps
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.events import (
    Barred,
    Cancelled,
    Concluded,
    Effect,
    Ended,
    Event,
    Reopened,
    Resolved,
    Signalled,
    Started,
)
from substrate.features.workflows.flow import Flow
from substrate.features.workflows.machine import ABSENT, Failed, Machine, Pending, Scope
from substrate.features.workflows.state import Error, Node, Run, has_ended, is_first_edition

ROOT = ""

_MOST_SIGNALS = 100
_NOT_REMEMBERED = ("reads", "ran", "nested")


def blank(event: Started) -> Run:
    """A run that has yet to hear of its own start."""
    run = Run(
        id=event.id,
        agent=event.agent,
        input=event.input,
        trusted=event.trusted,
        caps=event.caps,
        deadline_ms=event.deadline_ms,
        phase="running",
        nodes={path: Node(**node) for path, node in event.kept.items()},  # type: ignore[typeddict-item]
        calls=0,
        bytes=len(strictjson.dump(event.kept)),
        signals=[],
        undos=[],
        wake_ms=None,
        stop=None,
        error=None,
        output=None,
    )
    if event.edition > 1:
        run["edition"] = event.edition
    if event.earlier:
        run["earlier"] = [one.copy() for one in event.earlier]
    return run


def advance(workflow: Workflow, run: Run, event: Event) -> list[Effect]:
    """Changes `run`, which is the caller's own copy. A request that cannot be granted raises first."""
    if has_ended(run) and isinstance(event, Resolved):
        resolving.resolve_afterwards(run, event)
        return []
    if isinstance(event, Reopened):
        undoing.reopen(run, event.by)
    if has_ended(run):
        raise SubstrateError(Reason.CONFLICT, f"The run has {run['phase']} already.")
    _take(workflow, run, event)
    if event.at_ms >= run["deadline_ms"] and not run["stop"]:
        run["stop"] = Error(reason=Reason.TIMEOUT.value, message="The run took longer than its timeout.", step="")
    machine = Machine(run, event.at_ms)
    with suppress(Pending):
        if run["phase"] == "running":
            _forward(machine, workflow)
        if run["phase"] == "undoing":
            _backward(machine)
    if run["phase"] == "running" and not run["stop"]:
        machine.wake_at(run["deadline_ms"])
    run["wake_ms"] = None if has_ended(run) else machine.wake_ms
    return machine.effects


def _forward(machine: Machine, workflow: Workflow) -> None:
    run = machine.run
    names = {"input": run["input"], "run": {"id": run["id"], "agent": run["agent"]}}
    scope = Scope(ROOT, names, run["trusted"], halting=run["stop"] is not None)
    root = run["nodes"].setdefault(ROOT, Node(kind="workflow", state="running", started_ms=machine.now_ms))
    try:
        output = Flow(machine).block(root, workflow.steps, workflow.output, scope)
        if output is ABSENT:
            raise machine.not_kept("With no `output`, the run's result")
    except Failed as failure:
        run["error"], output = failure.error | {"step": failure.error["step"] or "output"}, None
    run["error"] = run["stop"] or run["error"]
    root.pop("memo", None)
    root["state"], root["ended_ms"] = "failed" if run["error"] else "succeeded", machine.now_ms
    run["phase"], run["output"] = ("undoing", None) if run["error"] else ("succeeded", output)


def _backward(machine: Machine) -> None:
    run = machine.run
    undoing.undo_all(machine)
    assert run["error"]
    run["phase"] = (
        "cancelled" if run["error"] == run["stop"] and run["error"]["reason"] == Reason.CANCELLED else "failed"
    )


def _take(workflow: Workflow, run: Run, event: Event) -> None:
    match event:
        case Ended():
            _note_answer(run, event)
        case Concluded() if (node := run["nodes"][event.step])["state"] == "running":
            node.setdefault("memo", {})["outcome"] = event.outcome
        case Signalled():
            _check_signal(workflow, run, event)
            run["signals"].append({"name": event.name, "value": event.value, "by": event.by})
        case Resolved():
            resolving.resolve(run, event)
        case Cancelled() if run["phase"] == "running" and not run["stop"]:
            run["stop"] = Error(reason=Reason.CANCELLED.value, message=event.message, step="")
        case Barred():
            run["barred"] = Error(reason=event.reason, message=event.message, step="")
            run["stop"] = run["stop"] or (run["barred"] if run["phase"] == "running" else None)


def _note_answer(run: Run, event: Ended) -> None:
    for path, node in reversed(run["nodes"].items()):
        if (
            node["state"] == "running"
            and "attempts" in node
            and (last := node["attempts"][-1])["number"] == event.number
        ):
            last["ended_ms"], last["state"] = event.at_ms, event.state
            last.update({name: value for name in ("call", "reason", "cost", "ran") if (value := getattr(event, name))})  # type: ignore[typeddict-item]
            answer = {name: value for name, value in vars(event).items() if name not in _NOT_REMEMBERED}
            node.setdefault("memo", {})["answer"] = answer
            if not is_first_edition(run):
                _note_effect(run, path, event)
            return


def _note_effect(run: Run, path: str, event: Ended) -> None:
    node = run["nodes"][path]
    if event.idempotent:
        node["idempotent"] = True
    if event.reads:
        node["reads"] = True
    if event.nested is not None:
        undoing.take_over(run, path, event.nested)


def _check_signal(workflow: Workflow, run: Run, event: Signalled) -> None:
    signals = [step.signal for _, step in all_steps(workflow) if step.signal]
    if not (named := [signal for signal in signals if signal.name == event.name]):
        known = sorted({signal.name for signal in signals})
        hint = suggestion(event.name, known) or f" It has: {', '.join(known) or 'none'}."
        raise SubstrateError(
            Reason.BAD_ARGUMENTS, f"{workflow.name} has no signal {event.name}.{hint}", {"field": "/name"}
        )
    for signal in named:
        if wrong := Schema(signal.shape).fault_in(event.value):
            raise SubstrateError(Reason.BAD_ARGUMENTS, f"The signal's value is wrong{wrong}.", {"field": "/value"})
    if (
        len(run["signals"]) >= _MOST_SIGNALS
        or len(strictjson.dump([run["signals"], event.value])) > run["caps"]["value"]
    ):
        raise SubstrateError(Reason.TOO_LARGE, "The run cannot hold this signal (runs.value). Send less, or wait.")
