"""What each operator and function does with each type."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeAlias

from substrate.base.expressions.meter import Function
from substrate.base.expressions.values import KINDS, NUMBERS, Undecided

Kinds: TypeAlias = tuple[str, ...]
Table: TypeAlias = Mapping[str, Mapping[Kinds, Function]]

_GROUPS = {"number": NUMBERS, "any": tuple(set(KINDS.values()))}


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
