"""What `check` tells the author of a workflow that has no fault. No I/O."""

from collections.abc import Iterator

from substrate.config.source import KeyPath
from substrate.features.workflows.checker import all_steps
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.needs import expression, places_in
from substrate.features.workflows.templates import holes_in


def advice_for(workflow: Workflow) -> Iterator[tuple[KeyPath, str]]:
    """Where its arithmetic may not give what its author expects, and what to write instead."""
    holes: list[tuple[KeyPath, str | ValueError]] = []
    for at, step in all_steps(workflow):
        for place in places_in(step):
            holes += holes_in(place.template, (*at, *place.where))
        holes += holes_in(step.output, (*at, "output"))
    for at, source in [*holes, *holes_in(workflow.output, ("output",))]:
        yield from ((at, f"{advice}.") for advice in expression(str(source), True).advice)
