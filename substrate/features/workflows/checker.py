"""Reads a workflow and finds what is wrong with it by itself. `toolcheck` holds it to the tools there are. No I/O."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from graphlib import CycleError
from itertools import islice
from pathlib import Path
from typing import Any

from substrate.base import strictjson
from substrate.base.expressions import Expression
from substrate.base.names import suggestion
from substrate.base.units import parse_duration
from substrate.config.documents import Document, Fault, document_of, plain_data, refuse_faults
from substrate.config.source import KeyPath, Source
from substrate.config.validation import validate
from substrate.features.workflows import needs
from substrate.features.workflows.definition import ACTIONS, Step, Workflow
from substrate.features.workflows.needs import (
    EVERYWHERE,
    Place,
    in_order,
    inner_names,
    places_in,
)
from substrate.features.workflows.templates import holes_in

NO_FILE = Source(Path())
"""For a workflow that came as data. Its faults name keys, and no lines."""

STEP_FIELDS = ("value", "state", "error")
MOST_FAULTS = 20
"""No more are looked for, since each one's hint takes time."""

_ONLY_WITH = {
    "arguments": ("call",),
    "retry": ("call",),
    "timeout": ("call", "signal", "approval"),
    "output": ("steps",),
    "concurrency": ("for_each",),
}


@dataclass(frozen=True, slots=True)
class Limits:
    """On a workflow that no operator wrote. Its expressions may not loop, either."""

    steps: int = 50
    depth: int = 3
    items: int = 100
    concurrency: int = 16
    rounds: int = 20
    retries: int = 5
    expressions: int = 300
    expression_text: int = 16 * 2**10
    """All told. It is what takes time to check."""
    reading: int = 2**24
    """What the expressions of one `with`, `value` or `output` read, all told, in the first edition."""
    bytes: int = 64 * 2**10
    nodes: int = 1000


UNTRUSTED = Limits()


@dataclass(frozen=True, slots=True)
class _Around:
    at: KeyPath
    names: tuple[str, ...]
    steps: frozenset[str] = frozenset()
    enclosing: frozenset[str] = frozenset()
    """Steps that have not ended while this one runs: itself, and those that it is inside of."""


def read_workflow(source: Source) -> Document:
    """Raises BAD_CONFIG, with a line for each fault."""
    data = plain_data(source)
    return document_of(checked(data, source).name, data)


def checked(data: Any, source: Source = NO_FILE, limits: Limits | None = None, *, planned: bool = False) -> Workflow:
    workflow = validate(Workflow, data, source)
    refuse_faults(source, faults_in(workflow, limits, planned=planned))
    return workflow


@lru_cache(maxsize=64)
def parse_workflow(content: bytes) -> Workflow:
    """Of a document that has been checked."""
    return Workflow.model_validate(strictjson.load(content))


def faults_in(workflow: Workflow, limits: Limits | None = None, *, planned: bool = False) -> list[Fault]:
    """Order is looked at only once every name means something."""
    if limits and (faults := list(_beyond(workflow, limits))):
        return faults
    checker = _Checker(workflow, limits is None, planned)
    faults = list(islice(checker.block(workflow.steps, workflow.output, _Around((), EVERYWHERE)), MOST_FAULTS))
    if workflow.input.get("type", "object") != "object":
        faults.append(Fault(("input",), "a tool's arguments are an object. Write `type: object`."))
    blocks = [((), workflow.steps), *((at, step.steps) for at, step in all_steps(workflow) if step.steps)]
    return faults or [fault for at, steps in blocks for fault in _cycle(at, steps)]


def all_steps(workflow: Workflow) -> Iterator[tuple[KeyPath, Step]]:
    waiting: list[tuple[KeyPath, Step]] = [(("steps", name), step) for name, step in workflow.steps.items()]
    while waiting:
        at, step = waiting.pop(0)
        yield at, step
        waiting += [((*at, *where), child) for where, child in needs.children_of(step)]


class _Checker:
    def __init__(self, workflow: Workflow, trusted: bool, planned: bool) -> None:
        self._trusted = trusted
        self._planned = planned
        properties = workflow.input.get("properties")
        is_closed = isinstance(properties, dict) and not workflow.input.get("additionalProperties")
        self._inputs = [*(properties or ()), *workflow.input.get("required", ())] if is_closed else []

    def block(self, steps: Mapping[str, Step], output: object, around: _Around) -> Iterator[Fault]:
        inside = replace(around, steps=around.steps | steps.keys())
        for name, step in steps.items():
            at = (*around.at, "steps", name)
            if name in around.steps:
                yield Fault(at, "a step outside has this name too. Rename one.")
            yield from self._step(step, replace(inside, at=at, enclosing=around.enclosing | {name}))
        yield from self._place(Place(("output",), output, ()), inside)

    def _step(self, step: Step, around: _Around) -> Iterator[Fault]:
        yield from _clashes(step, around.at, self._planned)
        for name in step.needs:
            yield from _reachable(name, (*around.at, "needs"), around)
        for place in places_in(step, planned=self._planned):
            reads_itself = place.where[0] == "undo" and step.for_each is None and not step.repeat
            own = around.enclosing - {around.at[-1]} if reads_itself else around.enclosing
            yield from self._place(place, replace(around, enclosing=own))
        inside = replace(around, names=around.names + inner_names(step, planned=self._planned))
        if step.steps:
            yield from self.block(step.steps, step.output, inside)
        for index, case in enumerate(step.route or ()):
            at = (*around.at, "route", index)
            yield from self._step(case, replace(inside, at=at))
            if case.when is None and index < len(step.route or ()) - 1:
                yield Fault(at, "this has no `when`, so those after it never run. Put it last.")

    def _place(self, place: Place, around: _Around) -> Iterator[Fault]:
        names: dict[str, Collection[str]] = dict.fromkeys((*around.names, *place.names), ())
        names |= {"input": self._inputs, "run": ("id", "agent")}
        for at, source in holes_in(place.template, (*around.at, *place.where)):
            try:
                if isinstance(source, ValueError):
                    raise source
                paths = Expression(source, names, trusted=self._trusted).paths
            except ValueError as fault:
                yield Fault(at, f"{fault}.")
                continue
            for path in (path for path in paths if path[0] == "steps"):
                if len(path) < 2:
                    yield Fault(at, "name the step, as in steps.NAME.value, so that the order of steps is known.")
                elif path[2:] and path[2] not in (*STEP_FIELDS, ""):
                    yield Fault(at, f"a step has value, state and error. You may mean steps.{path[1]}.value.{path[2]}.")
                else:
                    yield from _reachable(path[1], at, around)


def _reachable(name: str, at: KeyPath, around: _Around) -> Iterator[Fault]:
    if name in around.enclosing:
        yield Fault(at, f"this is a cycle: {name} would wait for itself.")
    elif name not in around.steps:
        hint = suggestion(name, around.steps) or f" There are: {', '.join(sorted(around.steps))}."
        yield Fault(at, f"there is no step {name[:70]!r} here.{hint}")


def _clashes(step: Step, at: KeyPath, planned: bool) -> Iterator[Fault]:
    if len(step.actions) != 1:
        found = f"has both `{step.actions[0]}` and `{step.actions[1]}`" if step.actions else "does nothing"
        yield Fault(at, f"this step {found}. Give it one of: {', '.join(ACTIONS)}.")
        return
    for field, owners in _ONLY_WITH.items():
        if field in step.model_fields_set and all(getattr(step, owner) is None for owner in owners):
            key = "with" if field == "arguments" else field
            yield Fault((*at, key), f"this goes only with {' or '.join(f'`{owner}`' for owner in owners)}. Remove it.")
    if step.success and not (step.success.that or step.success.judge or planned):
        yield Fault((*at, "success"), "nothing decides here. Add `that` with an expression, or `judge` with a tool.")
    if step.sleep is not None and not list(holes_in(step.sleep)):
        try:
            parse_duration(step.sleep)
        except ValueError as fault:
            yield Fault((*at, "sleep"), f"{fault}.")


def _cycle(at: KeyPath, steps: Mapping[str, Step]) -> Iterator[Fault]:
    try:
        in_order(steps)
    except CycleError as error:
        names = error.args[1][::-1]
        yield Fault((*at, "steps", names[0]), f"this is a cycle: {' needs '.join(names)}. To loop, use `repeat`.")


def _beyond(workflow: Workflow, limits: Limits) -> Iterator[Fault]:
    data, steps = workflow.model_dump(mode="json", exclude_defaults=True), list(all_steps(workflow))
    sources = [str(source) for _, source in holes_in(data)]
    amounts: list[tuple[KeyPath, int, int, str]] = [
        ((), len(strictjson.dump(data)), limits.bytes, "bytes"),
        ((), len(sources), limits.expressions, "expressions"),
        ((), sum(map(len, sources)), limits.expression_text, "characters of expressions"),
        (("steps",), len(steps), limits.steps, "steps"),
    ]
    for at, step in steps:
        retries = max(step.retry.times, step.undo.retry.times if step.undo else 0)
        amounts += [
            (at, len(at) // 2, limits.depth, "levels of steps inside steps"),
            ((*at, "for_each"), len(step.for_each) if isinstance(step.for_each, list) else 0, limits.items, "items"),
            ((*at, "concurrency"), step.concurrency, limits.concurrency, "items at once"),
            ((*at, "repeat"), step.repeat.max if step.repeat else 0, limits.rounds, "rounds"),
            ((*at, "retry"), retries, limits.retries, "retries"),
        ]
    for where, amount, most, what in amounts:
        if amount > most:
            yield Fault(where, f"{amount} {what} are too many. The limit is {most}.")


def advice_for(workflow: Workflow) -> Iterator[tuple[KeyPath, str]]:
    """Where its arithmetic may not give what its author expects, and what to write instead."""
    holes: list[tuple[KeyPath, str | ValueError]] = []
    for at, step in all_steps(workflow):
        for place in places_in(step):
            holes += holes_in(place.template, (*at, *place.where))
        holes += holes_in(step.output, (*at, "output"))
    for at, source in [*holes, *holes_in(workflow.output, ("output",))]:
        yield from ((at, f"{advice}.") for advice in needs.expression(str(source), True).advice)
