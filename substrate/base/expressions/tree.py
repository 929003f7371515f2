"""A parsed expression, and what it reads from its context."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

Path: TypeAlias = tuple[str, ...]
"""A variable, and the fields that follow it."""

PRESENCE = ""
"""Ends the path of a field that is only tested with `has`, and whose value is therefore not read."""

_MOST_VALUES = 20_000
_BYTES_A_VALUE = 100


class Literal(NamedTuple):
    value: Any


class Name(NamedTuple):
    name: str


class Select(NamedTuple):
    target: Node
    field: str


class Has(NamedTuple):
    target: Node
    field: str


class Call(NamedTuple):
    """Of a function, or of an operator such as `+`, `in` or `[]`."""

    function: str
    arguments: tuple[Node, ...]
    is_method: bool = False
    """The first argument is written before it, as in `text.trim()`."""


class Logic(NamedTuple):
    """`||` or `&&`."""

    decisive: bool
    """The value of either side that settles it: true for `||`."""
    left: Node
    right: Node


class Choice(NamedTuple):
    condition: Node
    then: Node
    otherwise: Node


class ListOf(NamedTuple):
    items: tuple[Node, ...]


class MapOf(NamedTuple):
    entries: tuple[tuple[Node, Node], ...]


class Loop(NamedTuple):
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


class Mention(NamedTuple):
    path: Path
    key: str | None = None
    """The variable with which it is then indexed, as in `graph[agent]`."""


def path_of(node: Node) -> Path | None:
    """If it is no more than a variable and fields, as in `args.order['total']`."""
    match node:
        case Name(name):
            return (name,)
        case Select(target, field) | Call("[]", (target, Literal(str(field)))) if field != PRESENCE:
            before = path_of(target)
            return before and (*before, field)
    return None


def mentions(tree: Node) -> Iterator[Mention]:
    """In the order of the text."""
    waiting = [tree]
    while waiting:
        match node := waiting.pop():
            case Has(target, field) if path := path_of(target):
                yield Mention((*path, field, PRESENCE))
            case Call("[]", (target, Name(key))) if path := path_of(target):
                yield from (Mention(path, key), Mention((key,)))
            case _ if path := path_of(node):
                yield Mention(path)
            case _:
                waiting += reversed(children(node))


def absent(context: Mapping[str, Any], path: Path) -> Path | None:
    """The path as far as its first field that the context lacks."""
    value: Any = context
    for length, field in enumerate(path, 1):
        if not isinstance(value, Mapping) or field == PRESENCE:
            break
        if field not in value:
            return path[:length]
        value = value[field]
    return None


def weight(context: Mapping[str, Any], paths: Sequence[Path]) -> int | None:
    """How the first edition measures what the paths lead to: in bytes, or None if there are too many values."""
    waiting = [reached(context, path) for path in paths]
    values, size = len(waiting), 0
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            size += len(value) if value.isascii() else 4 * len(value)
        elif isinstance(value, list | dict):
            values += len(value)
            if values > _MOST_VALUES:
                return None
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return size + values * _BYTES_A_VALUE


def reached(value: Any, path: Path) -> Any:
    for field in path:
        if field == PRESENCE:
            return None
        if not isinstance(value, dict | Mapping):  # a dict is told much sooner
            break
        value = value.get(field)
    return value
