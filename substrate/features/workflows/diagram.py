"""A workflow as a Mermaid flowchart. No I/O."""

from collections.abc import Iterator, Mapping
from itertools import count, pairwise

from substrate.features.documents.mermaid import escaped, shortened
from substrate.features.workflows.definition import Step, Workflow
from substrate.features.workflows.needs import direct_needs
from substrate.features.workflows.templates import Hole, as_text, parts_of

_WAITS = ("sleep", "signal", "approval", "conversation")


def mermaid_of(workflow: Workflow) -> str:
    # A step's own name might be one of Mermaid's keywords.
    ids = (f"s{number}" for number in count())
    return "\n    ".join(["flowchart TD", *_block(workflow.steps, ids)])


def _block(steps: Mapping[str, Step], ids: Iterator[str]) -> Iterator[str]:
    own = {name: next(ids) for name in steps}
    for name, step in steps.items():
        yield from _step(own[name], name, step, ids)
    yield from (f"{own[need]} --> {own[name]}" for name, needs in direct_needs(steps).items() for need in needs)


def _step(id: str, name: str, step: Step, ids: Iterator[str]) -> Iterator[str]:
    lines = [escaped(shortened(line)) for line in (name, _action(step), *_conditions(step)) if line]
    if step.steps or step.route:
        yield f'subgraph {id} ["{", ".join(lines)}"]'  # a title has room for one line
        yield from (f"    {line}" for line in (_block(step.steps, ids) if step.steps else _cases(step, ids)))
        yield "end"
    else:
        label = f'"{"<br>".join(lines)}"'
        yield f"{id}([{label}])" if step.actions[0] in _WAITS else f"{id}[{label}]"
    if step.undo:
        yield f'{id} -. undo .-> {next(ids)}[/"{escaped(shortened(step.undo.call))}"/]'


def _cases(step: Step, ids: Iterator[str]) -> Iterator[str]:
    cases = {next(ids): case for case in step.route or ()}
    for number, (id, case) in enumerate(cases.items(), 1):
        yield from _step(id, f"case {number}", case, ids)
    yield from (f"{first} -. otherwise .-> {then}" for first, then in pairwise(cases))


def _action(step: Step) -> str:
    if step.sleep is not None:
        return f"sleep {_source(step.sleep)}"
    if step.signal:
        return f"signal {step.signal.name}"
    if step.approval:
        return f"approval of {step.approval.question}"
    if step.conversation:
        return f"conversation under {_source(step.conversation.protocol)}"
    if step.agent:
        return f"agent loop with {step.agent.model}"
    if step.plan:
        return f"planned by {step.plan.planner.call}"
    return step.call or ""


def _conditions(step: Step) -> Iterator[str]:
    if step.when:
        yield f"if {_source(step.when)}"
    if step.for_each is not None:
        yield f"for each of {_source(step.for_each) if isinstance(step.for_each, str) else as_text(step.for_each)}"
    if step.repeat:
        yield f"until {_source(step.repeat.until)}"
    if step.retry.times:
        yield f"retry {step.retry.times}"
    if step.success and step.success.that:
        yield f"accept if {_source(step.success.that)}"
    if step.success and step.success.judge:
        yield f"judged by {step.success.judge.call}"


def _source(template: str) -> str:
    """An expression that stands alone is shown without its braces."""
    match parts_of(template):
        case [Hole(source)]:
            return source
    return template
