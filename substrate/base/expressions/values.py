"""CEL's types, and the ways in which an evaluation fails. JSON data is used as it is, and is never changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any


class Undecided(Exception):
    """The expression failed, or gave something else than it had to. The text holds no value from its context."""

    steps = 0
    """The work that `Expression.evaluate` had done by then."""


class Fatal(Undecided):
    """Ends the evaluation. `||` and `&&` pass over any other fault if their other side decides."""


class WrongType(Undecided):
    pass


class OutOfRange(Undecided):
    pass


class BeyondEnd(Undecided):
    def __init__(self) -> None:
        super().__init__("an index is beyond the end of its list")


class Missing(Undecided):
    def __init__(self, key: object, written: str | None = None) -> None:
        """`written` is how the source names it. The key itself may come from the data, and is never shown."""
        super().__init__(f"there is no {written}" if written else "a field that it looks up is missing")
        self.key = key


class Uint(int):
    """Written as `5u`."""


@dataclass(frozen=True, slots=True, order=True)
class Timestamp:
    nanos: int
    """Since 1970 began, in UTC."""
    offset: int = field(default=0, compare=False)
    """The seconds east of UTC with which it was written."""


@dataclass(frozen=True, slots=True, order=True)
class Duration:
    nanos: int


@dataclass(frozen=True, slots=True)
class Type:
    name: str


@dataclass(frozen=True, slots=True, order=True)
class BoolKey:
    """Stands for true or false among the keys of a map, where Python would take them for 1 and 0."""

    value: bool


def as_key(value: Any) -> Any:
    return BoolKey(value) if isinstance(value, bool) else value


def from_key(key: Any) -> Any:
    return key.value if isinstance(key, BoolKey) else key


class _Kinds(dict[type, str]):
    def __missing__(self, cls: type) -> str:
        for known, name in self.items():
            if issubclass(cls, known):
                self[cls] = name
                return name
        raise WrongType("it reads a value that was not kept")


KINDS = _Kinds(
    {
        type(None): "null",
        bool: "bool",
        Uint: "uint",
        int: "int",
        float: "double",
        Fraction: "double",
        str: "string",
        bytes: "bytes",
        list: "list",
        tuple: "list",
        Mapping: "map",
        Timestamp: "timestamp",
        Duration: "duration",
        Type: "type",
    }
)
"""The kind of the values of each Python class."""

NUMBERS = ("int", "uint", "double")
TYPE_NAMES = frozenset({*NUMBERS, "string", "bool", "list", "map", "bytes", "null_type", "type"})
"""An expression may use these as values, as in `type(x) == string`."""

_TYPE_NAMES = {"null": "null_type", "timestamp": "google.protobuf.Timestamp", "duration": "google.protobuf.Duration"}


def kind_of(value: Any) -> str:
    return KINDS[type(value)]


def type_of(value: Any) -> Type:
    kind = kind_of(value)
    return Type(_TYPE_NAMES.get(kind, kind))


def as_bool(value: Any) -> bool:
    if not isinstance(value, bool):
        raise WrongType(f"it needs true or false where it has a value of the type {kind_of(value)}")
    return value
