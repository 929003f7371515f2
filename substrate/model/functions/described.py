"""From functions to tools."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError

from substrate.model.functions.charging import may_charge
from substrate.model.marker import ToolMarks, marks_of
from substrate.model.provider import Tool
from substrate.model.typed import TypedFunction


class LoadError(Exception):
    """Says where and why, for an operator."""


@dataclass(frozen=True, slots=True)
class Function:
    run: Callable[..., Any]
    typed: TypedFunction
    tool: Tool


def describe(members: Iterable[Callable[..., Any]]) -> dict[str, Function]:
    """By their tools' names."""
    functions: dict[str, Function] = {}
    for run in members:
        function = _describe(run)
        if functions.setdefault(function.tool.name, function).run != run:
            raise LoadError(f"Two functions are both called {function.tool.name}. Give one another name.")
    if not functions:
        raise LoadError("There is no tool in it. Put @substrate.tool above a function.")
    return functions


def _describe(run: Callable[..., Any]) -> Function:
    marks = marks_of(run) or ToolMarks(getattr(run, "__name__", ""))
    try:
        if not marks.name or marks.name.startswith("<"):
            raise TypeError("it has no name")
        typed = TypedFunction(run, marks.name, marks.description)
    except (TypeError, NameError, PydanticUserError) as error:
        cause = str(error).partition(". ")[0].splitlines()[0]
        raise LoadError(f"{marks.name or run} cannot be a tool: {cause}. Use types that JSON can hold.") from None
    definition = typed.definition | ({"annotations": marks.annotations} if marks.annotations else {})
    reports_cost = typed.invocation_parameter is not None and may_charge(run, typed.invocation_parameter)
    return Function(run, typed, Tool(definition, most_cost=(lambda _: None) if reports_cost else None))
