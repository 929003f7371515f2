"""From a run and an event to what is to be done next, and the history from which a run can be rebuilt.

No I/O, and no clock but the event's.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.schema import Schema
from substrate.features.workflows import compensation, state
from substrate.features.workflows.checker import all_steps
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.flow import Flow
from substrate.features.workflows.machine import ABSENT, Failed, Machine, Pending, Scope
from substrate.features.workflows.side_effects import standing
from substrate.features.workflows.state import (
    Effect,
    Ended,
    Event,
    Resolved,
    Run,
    Started,
    has_ended,
    is_first_edition,
)

ROOT = ""

_MOST_SIGNALS = 100
_NOT_REMEMBERED = ("reads", "ran", "nested")

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)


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
        nodes={path: state.Node(**node) for path, node in event.kept.items()},  # type: ignore[typeddict-item]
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
        resolve_afterwards(run, event)
        return []
    if isinstance(event, state.Reopened):
        compensation.reopen(run, event.by)
    if has_ended(run):
        raise SubstrateError(Reason.CONFLICT, f"The run has {run['phase']} already.")
    _take(workflow, run, event)
    if event.at_ms >= run["deadline_ms"] and not run["stop"]:
        run["stop"] = state.Error(reason=Reason.TIMEOUT.value, message="The run took longer than its timeout.", step="")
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
    root = run["nodes"].setdefault(ROOT, state.Node(kind="workflow", state="running", started_ms=machine.now_ms))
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
    compensation.call_each(machine, run["undos"])
    assert run["error"]
    was_cancelled = run["error"] == run["stop"] and run["error"]["reason"] == Reason.CANCELLED
    run["phase"] = "cancelled" if was_cancelled else "failed"


def _take(workflow: Workflow, run: Run, event: Event) -> None:
    match event:
        case Ended():
            _note_answer(run, event)
        case state.Concluded() if (node := run["nodes"][event.step])["state"] == "running":
            node.setdefault("memo", {})["outcome"] = event.outcome
        case state.Signalled():
            _check_signal(workflow, run, event)
            run["signals"].append({"name": event.name, "value": event.value, "by": event.by})
        case Resolved():
            resolve(run, event)
        case state.Cancelled() if run["phase"] == "running" and not run["stop"]:
            run["stop"] = state.Error(reason=Reason.CANCELLED.value, message=event.message, step="")
        case state.Barred():
            run["barred"] = state.Error(reason=event.reason, message=event.message, step="")
            run["stop"] = run["stop"] or (run["barred"] if run["phase"] == "running" else None)


def _note_answer(run: Run, event: Ended) -> None:
    for path, node in reversed(run["nodes"].items()):
        if node["state"] != "running" or "attempts" not in node or node["attempts"][-1]["number"] != event.number:
            continue
        last = node["attempts"][-1]
        last["ended_ms"], last["state"] = event.at_ms, event.state
        last.update({name: value for name in ("call", "reason", "cost", "ran") if (value := getattr(event, name))})  # type: ignore[typeddict-item]
        answer = {name: value for name, value in vars(event).items() if name not in _NOT_REMEMBERED}
        node.setdefault("memo", {})["answer"] = answer
        if not is_first_edition(run):
            if event.idempotent:
                node["idempotent"] = True
            if event.reads:
                node["reads"] = True
            if event.nested is not None:
                compensation.take_over(run, path, event.nested)
        return


def _check_signal(workflow: Workflow, run: Run, event: state.Signalled) -> None:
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
    size = len(strictjson.dump([run["signals"], event.value]))
    if len(run["signals"]) >= _MOST_SIGNALS or size > run["caps"]["value"]:
        raise SubstrateError(Reason.TOO_LARGE, "The run cannot hold this signal (runs.value). Send less, or wait.")


def resolve(run: Run, event: Resolved) -> None:
    """The run has been waiting for it, and goes on."""
    _check_among([path for path, node in run["nodes"].items() if node["state"] == "unknown"], event.step)
    node = run["nodes"][event.step]
    node["state"], node["attempts"][-1]["resolved"] = "running", {"outcome": event.outcome, "by": event.by}
    message = f"{event.by} found that the call did not succeed."
    node["memo"]["answer"] = {"state": event.outcome, "value": event.value, "reason": "RESOLVED", "message": message}


def resolve_afterwards(run: Run, event: Resolved) -> None:
    """The run has ended without it, and stays as it ended. A fork goes by the answer."""
    unknown = {one["step"]: one["call"] for one in standing(run) if one["unknown"]}
    _check_among(list(unknown), event.step)
    if event.outcome == "retry":
        advice = "Say `failed` if the call had no effect, and fork the run to make it again."
        raise SubstrateError(Reason.CONFLICT, f"The run has ended. {advice}")
    if len(strictjson.dump(event.value)) > run["caps"]["value"]:
        raise SubstrateError(Reason.TOO_LARGE, "The run cannot keep this value (runs.value). Give less.")
    node, has_succeeded = run["nodes"][unknown[event.step]], event.outcome == "succeeded"
    if inside := event.step.removeprefix(unknown[event.step]).removeprefix("/"):
        [made] = [one for one in node["inner"] if one["step"] == inside]
        made["unknown"] = False
        if not has_succeeded:
            node["inner"].remove(made)
        return
    node["attempts"][-1]["resolved"] = {"outcome": event.outcome, "by": event.by}
    if has_succeeded:
        node["value"] = event.value


def _check_among(waiting: list[str], step: str) -> None:
    if step not in waiting:
        hint = f"These are: {', '.join(waiting[:10])}." if waiting else "None of this run's steps is."
        raise SubstrateError(Reason.CONFLICT, f"The step {step[:200]!r} is not waiting to be resolved. {hint}")


def entry_of(event: Event, effects: Sequence[Effect]) -> bytes:
    return strictjson.dump({"event": vars(event), "ordered": _ordered(effects)})


@dataclass
class Replay:
    """Is fed a history entry by entry. It makes no call."""

    workflow: Workflow
    run: Run | None = None
    events: int = 0
    divergence: str | None = None

    def feed(self, entry: bytes) -> None:
        if self.divergence:
            return
        self.events += 1
        try:
            recorded = strictjson.load(entry)
            expected = [[step, tool, digest] for step, tool, digest in recorded["ordered"]]
            event = _EVENT.validate_python(recorded["event"])
            self.run = blank(event) if isinstance(event, Started) else self.run
            ordered = _ordered(advance(self.workflow, self.run, event)) if self.run else None
        except (SubstrateError, ValueError, LookupError, TypeError):
            self.divergence = f"Event {self.events} cannot happen at that point."
            return
        if ordered != expected:
            then, now = _spelled(expected), _spelled(ordered or [])
            how = (
                f"the run called {then}, and the replay {now}"
                if then != now
                else f"{then} was called with other arguments"
            )
            self.divergence = f"After event {self.events} ({event.kind}), {how}."

    def compare(self, stored: Run) -> None:
        rebuilt = strictjson.load(strictjson.dump(self.run))
        if self.divergence or _same(rebuilt, stored):
            return
        if rebuilt is None:
            self.divergence = "The history is empty."
            return
        nodes, others = stored["nodes"], rebuilt["nodes"]
        paths = [path for path in nodes | others if not _same(nodes.get(path), others.get(path))]
        fields = [name for name in {**stored, **rebuilt} if not _same(stored.get(name, ()), rebuilt.get(name, ()))]
        self.divergence = f"The stored state differs in {f'the step {paths[0]!r}' if paths else f'`{fields[0]}`'}."


def _same(one: object, other: object) -> bool:
    """As JSON, where true is not 1."""
    return strictjson.canonical(one) == strictjson.canonical(other)


def _ordered(effects: Iterable[Effect]) -> list[list[str]]:
    return [
        [order.step, order.tool, hashlib.sha256(strictjson.canonical(order.arguments)).hexdigest()[:16]]
        for order in effects
        if isinstance(order, state.Order)
    ]


def _spelled(ordered: Sequence[Sequence[str]]) -> str:
    return ", ".join(f"{tool} for {step}" for step, tool, _ in ordered[:5]) or "nothing"
