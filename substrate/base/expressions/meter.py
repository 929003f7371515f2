"""Counts an evaluation's work. No clock is read, so a replay stops where the run did, on any machine.

A step is about one operator on small values. What each function costs is part of an edition's meaning.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from substrate.base.expressions.values import Fatal

CHARACTERS_A_STEP = 64
ITEMS_A_STEP = 8
"""Where Python's own loops go through a list."""


@dataclass(frozen=True, slots=True)
class Allowance:
    """What one evaluation may spend."""

    steps: int
    matching: int
    """The bytes that it searches, times the size of the patterns."""
    pattern: int
    """The characters of one pattern."""


class Meter:
    __slots__ = ("allowance", "matched", "patterns", "steps")

    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance
        self.steps = 0
        self.matched = 0
        self.patterns: set[str] = set()
        """Those whose compiling has been counted."""

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self.allowance.steps:
            raise Fatal(f"it takes more than {self.allowance.steps:,} steps, which is the limit")


Function: TypeAlias = Callable[..., Any]
"""Takes the meter, and then its arguments."""


def free(work: Callable[..., Any]) -> Function:
    """It costs only the step that every part of an expression does."""
    return lambda _, *arguments: work(*arguments)


def costing(steps: int, work: Callable[..., Any]) -> Function:
    def function(meter: Meter, *arguments: Any) -> Any:
        meter.spend(steps)
        return work(*arguments)

    return function


def by_length(work: Callable[..., Any], per_step: int = CHARACTERS_A_STEP) -> Function:
    def function(meter: Meter, *arguments: Any) -> Any:
        meter.spend(1 + sum(map(len, arguments)) // per_step)
        return work(*arguments)

    return function
