"""The part of its context that an expression reads. The library converts all that it is given, on every call."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

Path: TypeAlias = tuple[str, ...]

PRESENCE = ""
"""Ends the path of a field that is only tested with `has`, and whose value is therefore not needed."""
MOST_VALUES = 20_000

_BYTES_A_VALUE = 100
_MAPS = (dict, Mapping)  # the first is far quicker to test for


def only(value: Any, paths: Sequence[Path]) -> Any:
    """`value` without the fields that no path leads to."""
    if () in paths or not isinstance(value, _MAPS):
        return value
    below: dict[str, list[Path]] = {}
    for path in paths:
        if path[0] in value:
            below.setdefault(path[0], []).append(path[1:])
    return {key: None if set(rest) == {(PRESENCE,)} else only(value[key], rest) for key, rest in below.items()}


def within(context: Mapping[str, Any], paths: Sequence[Path], most_bytes: int) -> bool:
    """Whether what the paths lead to is small enough."""
    return (size := weight(context, paths)) is not None and size <= most_bytes


def weight(context: Mapping[str, Any], paths: Sequence[Path]) -> int | None:
    """In bytes, or None if there are too many values. Each mention counts, as each may make a copy."""
    waiting = [_reached(context, path) for path in paths]
    values, size = len(waiting), 0
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            size += len(value) if value.isascii() else 4 * len(value)
        elif isinstance(value, list | dict):
            if (values := values + len(value)) > MOST_VALUES:
                return None
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return size + values * _BYTES_A_VALUE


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


def _reached(value: Any, path: Path) -> Any:
    for field in path:
        if field == PRESENCE:
            return None
        if not isinstance(value, _MAPS):
            break
        value = value.get(field)
    return value
