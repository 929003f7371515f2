"""From a Python file, or a list of functions, to tools."""

import itertools
import sys
import traceback
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError

from substrate.adapter import Tool, ToolMarks, TypedFunction, marks_of, read_text

_module_numbers = itertools.count()


class LoadError(Exception):
    """Says where and why, for an operator."""


@dataclass(frozen=True, slots=True)
class Function:
    run: Callable[..., Any]
    typed: TypedFunction
    tool: Tool


def load(source: Path | Iterable[Callable[..., Any]]) -> dict[str, Function]:
    """By their tools' names. This runs the file's top level, which may block."""
    functions: dict[str, Function] = {}
    for run in _marked_in(source) if isinstance(source, Path) else source:
        function = _describe(run)
        if functions.setdefault(function.tool.name, function).run != run:
            raise LoadError(f"Two functions are both called {function.tool.name}. Give one another name.")
    if not functions:
        raise LoadError("There is no tool in it. Put @substrate.tool above a function.")
    return functions


def _marked_in(path: Path) -> list[Callable[..., Any]]:
    # Each load gets a module of its own, so a reload neither finds stale bytecode nor disturbs running calls.
    module = types.ModuleType(f"substrate_functions_{next(_module_numbers)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that a neighbour cannot shadow a module of the broker's
    try:
        exec(compile(_source_of(path), path, "exec", dont_inherit=True), vars(module))
    except LoadError:
        raise
    except (Exception, SystemExit) as error:
        raise LoadError(_explain(error, path)) from None
    return [value for value in vars(module).values() if marks_of(value)]


def _source_of(path: Path) -> bytes | str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise LoadError(f"Cannot read {path}: {error.strerror}.") from None
    # Python itself honours a UTF-8 mark and a coding comment, but not UTF-16.
    return read_text(path) if b"\0" in content[:4] else content


def _explain(error: BaseException, path: Path) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename or path}:{error.lineno}: {error.msg}."
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f"{path}:{lines[-1] if lines else 1}: {type(error).__name__}: {error}"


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
