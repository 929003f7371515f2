"""What an expression reads from its context."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from substrate.base.expressions.tree import Call, Has, Literal, Name, Node, Select, children

Path: TypeAlias = tuple[str, ...]
"""A variable, and the fields that follow it."""

PRESENCE = ""
"""Ends the path of a field that is only tested with `has`, and whose value is therefore not read."""

_MOST_VALUES = 20_000
_BYTES_A_VALUE = 100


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
