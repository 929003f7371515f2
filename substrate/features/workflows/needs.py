"""What each step reads, and the order that follows from it. No I/O."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from substrate.base.expressions import Expression
from substrate.config.source import KeyPath
from substrate.features.workflows.definition import Call, Step
from substrate.features.workflows.templates import holes_in

EVERYWHERE = ("input", "steps", "run")
_SOMEWHERE = ("item", "index", "round", "previous", "feedback", "value", "step", "request")


class Place(NamedTuple):
    """A template in a step, and what it may read beside what the step's surroundings give."""

    where: KeyPath
    template: Any
    names: tuple[str, ...]


@lru_cache(maxsize=4096)
def expression(source: str, trusted: bool) -> Expression:
    return Expression(source, (*EVERYWHERE, *_SOMEWHERE), trusted=trusted)


def inner_names(step: Step, *, planned: bool = False) -> tuple[str, ...]:
    """What its action, and the steps inside that, may read."""
    looping = ("item", "index") * (step.for_each is not None) + ("round", "previous") * bool(step.repeat)
    return looping + ("feedback",) * (planned or bool(step.success))


def places_in(step: Step, *, planned: bool = False) -> Iterator[Place]:
    """Its own, without those of the steps inside it and the `output` that they give."""
    inner = inner_names(step, planned=planned)
    yield Place(("when",), step.when, ())
    yield Place(("for_each",), step.for_each, ())
    yield Place(("repeat", "until"), step.repeat and step.repeat.until, (*inner, "value"))
    yield Place(("with",), step.arguments, inner)
    yield Place(("value",), step.value, inner)
    yield Place(("sleep",), step.sleep, inner)
    yield Place(("undo", "with"), step.undo and step.undo.arguments, (*inner, "value"))
    if step.approval:
        yield Place(("approval",), step.approval.model_dump(include={"question", "details"}), inner)
    if step.conversation:
        yield Place(("conversation",), step.conversation.model_dump(), inner)
    if step.agent:
        yield Place(("agent",), step.agent.model_dump(include={"prompt", "system"}), inner)
    if step.success:
        yield Place(("success",), step.success.model_dump(include={"that", "criteria"}), (*inner, "value"))
        yield _role(("success", "judge"), step.success.judge, inner)
    if step.plan:
        yield Place(("plan", "goal"), step.plan.goal, inner)
        yield Place(("plan", "accept"), step.plan.accept, (*inner, "value", "step"))
        yield _role(("plan", "planner"), step.plan.planner, inner)
        yield _role(("plan", "evaluator"), step.plan.evaluator, inner)


def children_of(step: Step) -> Iterator[tuple[KeyPath, Step]]:
    yield from ((("steps", name), child) for name, child in (step.steps or {}).items())
    yield from ((("route", index), child) for index, child in enumerate(step.route or ()))


def named_by(step: Step) -> set[str]:
    """The steps outside it that it needs or reads. Its expressions must be sound."""
    templates = [step.output, *(place.template for place in places_in(step))]
    paths = (path for _, source in holes_in(templates) for path in expression(str(source), True).paths)
    names = {*step.needs, *(path[1] for path in paths if path[0] == "steps")}
    return names.union(*(named_by(child) for _, child in children_of(step))) - (step.steps or {}).keys()


def needs_among(steps: Mapping[str, Step]) -> dict[str, list[str]]:
    """For each step of a block, those of the same block that must end before it. An undo may read its own step."""
    named = {name: named_by(step) - {name} for name, step in steps.items()}
    return {name: [other for other in steps if other in named[name]] for name in steps}


def in_order(steps: Mapping[str, Step]) -> dict[str, list[str]]:
    """The same, with each step after those that it needs. Raises `graphlib.CycleError`."""
    needs = needs_among(steps)
    return {name: needs[name] for name in TopologicalSorter(needs).static_order()}


def direct_needs(steps: Mapping[str, Step]) -> dict[str, list[str]]:
    """The same in order, without the needs that a longer way implies."""
    before: dict[str, set[str]] = {}
    direct = {}
    for name, needs in in_order(steps).items():
        implied = set[str]().union(*(before[need] for need in needs))
        before[name] = implied.union(needs)
        direct[name] = [need for need in needs if need not in implied]
    return direct


def _role(where: KeyPath, role: Call | None, names: tuple[str, ...]) -> Place:
    return Place((*where, "with"), role and role.arguments, (*names, "request"))
