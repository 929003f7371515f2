"""Runs the same operations on a small broker and a large one, in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks.load import Operation, Turn, closed_loop
from benchmarks.measuring import Plan, interleaved
from benchmarks.report import Target, table, us

FACTOR = 10
CALLERS = 32


@dataclass(frozen=True)
class Subject:
    size: int
    pid: int
    operations: Mapping[str, Sequence[Operation]]
    """For each kind, the workers that do it side by side."""


def growth(small: Turn, large: Turn) -> float:
    """Of time or of CPU, whichever grew more: a wait for the disk would hide CPU, and CPU does not show such a wait."""
    return max(small.per_second / large.per_second, large.cpu / small.cpu if small.cpu else 0)


async def compare(things: str, small: Subject, large: Subject, plan: Plan, *notes: str) -> list[Target]:
    async def turn(kind: str, subject: Subject) -> Turn:
        return await closed_loop(subject.pid, subject.operations[kind], plan.seconds / 4)

    turns = {kind: await interleaved([small, large], plan.rounds, partial(turn, kind)) for kind in small.operations}
    sizes = [f"{small.size:,}", f"{large.size:,}"]
    table(
        [things.capitalize(), *(f"{cost} at {size}" for cost in ("Time", "CPU") for size in sizes), "Worse ratio"],
        [
            [kind, *(us(1 / one.per_second) for one in pair), *(us(one.cpu) for one in pair), f"{growth(*pair):.2f}"]
            for kind, pair in turns.items()
        ],
        *notes,
    )
    return [
        Target(f"{sizes[1]} {things}, to {sizes[0]}: {kind[0].lower()}{kind[1:]}", growth(*pair), "at most", 1.25)
        for kind, pair in turns.items()
    ]
