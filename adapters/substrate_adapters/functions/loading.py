"""From a Python file, or a list of functions, to tools."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import PydanticUserError

from substrate.adapter import Tool, ToolMarks, TypedFunction, marks_of
from substrate_adapters.functions.modules import Modules
from substrate_adapters.functions.sources import LoadError

Source: TypeAlias = Path | Iterable[Callable[..., Any]]
"""A file or, where a program embeds the broker, the functions themselves."""


@dataclass(frozen=True, slots=True)
class Function:
    run: Callable[..., Any]
    typed: TypedFunction
    tool: Tool


def load(source: Source, modules: Modules) -> dict[str, Function]:
    """By their tools' names. This runs the file's top level, which may block. It raises only `LoadError`."""
    try:
        if isinstance(source, Path):
            return _by_name([value for value in vars(modules.run(source)).values() if marks_of(value)])
        return _by_name(source)
    except LoadError:
        raise
    except BaseException as error:
        raise LoadError(_explain(error, source)) from None


def _by_name(members: Iterable[Callable[..., Any]]) -> dict[str, Function]:
    functions: dict[str, Function] = {}
    for run in members:
        function = _describe(run)
        if functions.setdefault(function.tool.name, function).run != run:
            raise LoadError(f"Two functions are both called {function.tool.name}. Give one another name.")
    if not functions:
        raise LoadError("There is no tool in it. Put @substrate.tool above a function.")
    return functions


def _explain(error: BaseException, source: Source) -> str:
    summary = traceback.TracebackException.from_exception(error)  # it survives an exception that cannot be printed
    cause = f"{type(error).__name__}: {summary}".removesuffix(": ")
    if not isinstance(source, Path):
        return cause
    lines = [frame.lineno for frame in summary.stack if frame.filename == str(source)]
    return f"{source}:{lines[-1] if lines else 1}: {cause}"


def _describe(run: Callable[..., Any]) -> Function:
    marks = marks_of(run) or ToolMarks(getattr(run, "__name__", ""))
    try:
        if not marks.name or marks.name.startswith("<"):
            raise TypeError("it has no name")
        typed = TypedFunction(run, marks.name, marks.description)
    except (TypeError, NameError, PydanticUserError) as error:
        cause = str(error).partition(". ")[0].splitlines()[0]
        raise LoadError(f"{marks.name or run} cannot be a tool: {cause}. Use types that JSON can hold.") from None
    return Function(
        run, typed, Tool(typed.definition | ({"annotations": marks.annotations} if marks.annotations else {}))
    )
