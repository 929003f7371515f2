"""A parsed expression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True, slots=True)
class Literal:
    value: Any


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Select:
    target: Node
    field: str


@dataclass(frozen=True, slots=True)
class Has:
    target: Node
    field: str


@dataclass(frozen=True, slots=True)
class Call:
    """Of a function, or of an operator such as `+`, `in` or `[]`."""

    function: str
    arguments: tuple[Node, ...]
    is_method: bool = False
    """The first argument is written before it, as in `text.trim()`."""


@dataclass(frozen=True, slots=True)
class Logic:
    """`||` or `&&`."""

    decisive: bool
    """The value of either side that settles it: true for `||`."""
    left: Node
    right: Node


@dataclass(frozen=True, slots=True)
class Choice:
    condition: Node
    then: Node
    otherwise: Node


@dataclass(frozen=True, slots=True)
class ListOf:
    items: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class MapOf:
    entries: tuple[tuple[Node, Node], ...]


@dataclass(frozen=True, slots=True)
class Loop:
    """`all`, `exists` and `exists_one` have only a test. `filter` is a `map` whose result is its variable."""

    macro: str
    target: Node
    variable: str
    test: Node
    result: Node | None = None


Node: TypeAlias = Literal | Name | Select | Has | Call | Logic | Choice | ListOf | MapOf | Loop


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Select(target) | Has(target):
            return (target,)
        case Call(_, parts) | ListOf(parts):
            return parts
        case Logic(_, left, right):
            return left, right
        case Choice(condition, then, otherwise):
            return condition, then, otherwise
        case MapOf(entries):
            return tuple(part for entry in entries for part in entry)
        case Loop(_, target, _, test, result):
            return (target, test, result) if result else (target, test)
    return ()


def walk(node: Node) -> Iterator[Node]:
    """The node and all within it."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(children(node))
