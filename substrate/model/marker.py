"""`@substrate.tool`. It only marks a function, so a file of tools imports quickly and tests like any other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

_ATTRIBUTE = "__substrate_tool__"


@dataclass(frozen=True, slots=True)
class ToolMarks:
    name: str
    description: str | None = None
    annotations: dict[str, Any] | None = None


class ToolError(Exception):
    """Raise this in a tool to fail with a message for the caller. Any other exception's text stays in the log."""


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, annotations: dict[str, Any] | None = None
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    annotations: dict[str, Any] | None = None,
) -> F | Callable[[F], F]:
    """Offer a typed function, blocking or async, as a tool.

    Its signature gives the schemas and its docstring the description. `annotations` are MCP's, such as readOnlyHint.
    """
    if function is not None and not callable(function):
        raise TypeError(f"Give the tool's name by keyword: @substrate.tool(name={function!r})")

    def mark(function: F) -> F:
        setattr(function, _ATTRIBUTE, ToolMarks(name or function.__name__, description, annotations))
        return function

    return mark if function is None else mark(function)


def marks_of(candidate: object) -> ToolMarks | None:
    marks = getattr(candidate, _ATTRIBUTE, None) if callable(candidate) else None
    return marks if isinstance(marks, ToolMarks) else None
