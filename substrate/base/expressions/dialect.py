"""What each operator and function does with each type, and what that costs.

Work is counted in steps, each about one operator on small values. No clock is read, so a replay stops where the run
did, on any machine. What each function costs is part of an edition's meaning.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeAlias

from substrate.base.expressions.values import KINDS, NUMBERS, Fatal, Undecided

CHARACTERS_A_STEP = 64
ITEMS_A_STEP = 8
"""Where Python's own loops go through a list."""

Function: TypeAlias = Callable[..., Any]
"""Takes the meter, and then its arguments."""
Kinds: TypeAlias = tuple[str, ...]
Table: TypeAlias = Mapping[str, Mapping[Kinds, Function]]

_GROUPS = {"number": NUMBERS, "any": tuple(set(KINDS.values()))}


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


@dataclass(frozen=True, slots=True, eq=False)
class Dialect:
    functions: Table
    """By name, and then by the kinds of the arguments. Beside the operators and functions that are written, it has

    `.NAME`    what `x.NAME()` does, if that differs from `NAME(x)`
    `{}`       the key under which a map that is being built files a value, given the map so far
    `all`      the list that this loop goes through; likewise `exists`, `exists_one` and `map`
    """
    mismatch: Callable[[str, Kinds], Undecided]
    """The fault of a function that has no form for these kinds."""
    literal: Callable[[Any], Any] = lambda value: value
    loops_pass_over_faults: bool = True
    """Whether `all` and `exists` do, where a later item decides."""
    inside: Mapping[str, "Dialect"] = field(default_factory=dict)
    """The functions whose arguments are worked out in another dialect."""


def table(forms: Mapping[str, Function]) -> dict[str, dict[Kinds, Function]]:
    """From signatures such as `round(number, int)` or `min|max(list|map)`. A later one overrides an earlier."""
    functions: dict[str, dict[Kinds, Function]] = {}
    for signature, function in forms.items():
        names, _, parameters = signature.removesuffix(")").partition("(")
        choices = [
            [kind for word in parameter.split("|") for kind in _GROUPS.get(word, (word,))]
            for parameter in parameters.split(", ")
        ]
        for name in names.split("|"):
            functions.setdefault(name, {}).update(dict.fromkeys(product(*choices), function))
    return functions
