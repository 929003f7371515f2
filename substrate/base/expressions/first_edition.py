"""What expressions meant in release 0.1.0, for the runs and conversations that it stored. Nothing new uses this.

Those replay only if every value and the words of every fault stay as they were, the wrong ones too: binary
arithmetic, 64-bit integers, sizes in bytes. The one difference is that work is counted, where 0.1.0 read a clock.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.expressions import comparison, numbers, text, times, values
from substrate.base.expressions.dialect import (
    ITEMS_A_STEP,
    Allowance,
    Dialect,
    Function,
    Kinds,
    Meter,
    by_length,
    costing,
    free,
    table,
)
from substrate.base.expressions.evaluator import Program
from substrate.base.expressions.tree import PRESENCE, Mention, Path, absent, weight
from substrate.base.expressions.values import (
    Fatal,
    Missing,
    OutOfRange,
    Uint,
    Undecided,
    WrongType,
    kind_of,
)

_TRUSTED = Allowance(steps=10_000_000, matching=2**25, pattern=1024)
_UNTRUSTED = Allowance(steps=10_000_000, matching=2**21, pattern=200)
_SIGNED, _UNSIGNED = range(-(2**63), 2**63), range(2**64)
_INTEGER = re.compile(r"[+-]?0*[0-9]{1,20}")
_DOUBLE = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity|nan)", re.I | re.ASCII)
_AMOUNT = re.compile(r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(ms|us|ns|h|m|s)")
_ENDING_AT_A_FAULT = {"matches", "min", "max", "sum", "sort", "lowerAscii", "trim", "map", *times.CALENDAR}


def evaluate(program: Program, context: Mapping[str, Any], read: Sequence[Mention], length: int, trusted: bool) -> Any:
    """`length` is that of the program's source, in tokens."""
    paths = [_narrowed(path, key and context.get(key)) for path, key in read]
    size = weight(context, paths)
    if size is None or size > (2**28 if trusted else 2**24) // length:
        raise Undecided("the values that it reads are too large")
    try:
        return program(_taken_in(_only(context, paths)), Meter(_TRUSTED if trusted else _UNTRUSTED))
    except (Fatal, values.BeyondEnd):
        raise
    except Missing as fault:
        lacking = (absent(context, path) for path, _ in read)
        named = next((path for path in lacking if path and path[-1] == fault.key), ())
        raise Missing(fault.key, ".".join(named)) from None
    except OutOfRange:
        raise Undecided("a number is out of range, or is divided by zero") from None
    except WrongType:
        raise Undecided("a value is not of the type that it expects") from None


def as_json(value: Any) -> Any:
    try:
        return strictjson.parse(strictjson.canonical(_given_out(value, Meter(_TRUSTED))))
    except (TypeError, ValueError, SubstrateError):
        raise Undecided("it gives a value that JSON cannot hold") from None


def _narrowed(path: Path, key: Any) -> Path:
    """Of a map that is indexed with a variable, only that entry counts as read."""
    return (*path, key) if isinstance(key, str) and key != PRESENCE else path


def _only(value: Any, paths: Sequence[Path]) -> Any:
    """`value` without the fields that no path leads to."""
    if () in paths or not isinstance(value, Mapping):
        return value
    below: dict[str, list[Path]] = {}
    for path in paths:
        if path[0] in value:
            below.setdefault(path[0], []).append(path[1:])
    return {key: None if set(rest) == {(PRESENCE,)} else _only(value[key], rest) for key, rest in below.items()}


def _taken_in(value: Any) -> Any:
    """An integer from 2^63 becomes a uint, and from 2^64 a double. A long number becomes the nearest double."""
    try:
        match kind_of(value):
            case "list":
                return [_taken_in(item) for item in value]
            case "map":
                return {key: _taken_in(item) for key, item in value.items()}
            case "int" if value not in _SIGNED:
                return Uint(value) if value in _UNSIGNED else float(value)
            case "double":
                return float(value)
            case "string":
                text.utf8(value)
        return value
    except (OverflowError, WrongType):
        raise OutOfRange from None


def _given_out(value: Any, meter: Meter) -> Any:
    meter.spend(1 + (len(value) // 16 if isinstance(value, str) else 0))
    match kind_of(value):
        case "list":
            return [_given_out(item, meter) for item in value]
        case "map":
            return {values.from_key(key): _given_out(item, meter) for key, item in value.items()}
        case "uint":
            return int(value)
    return value.name if isinstance(value, values.Type) else value


def _mismatch(name: str, kinds: Kinds) -> Undecided:
    name = name.removeprefix(".")
    if name not in _ENDING_AT_A_FAULT:
        return WrongType()
    wrong = "no values, or one" if name in ("min", "max") else "a value"
    return Fatal(f"{'a loop' if name == 'map' else name} was given {wrong} of the wrong type")


def _in_python(name: str, work: Callable[[Any], Any]) -> Function:
    def function(meter: Meter, value: Any) -> Any:
        try:
            return _taken_in(work(_given_out(value, meter)))
        except (TypeError, ValueError):
            raise _mismatch(name, ()) from None

    return function


def _fitted(signed: bool, number: int) -> int:
    if int(number) not in (_SIGNED if signed else _UNSIGNED):
        raise OutOfRange
    return int(number) if signed else Uint(number)


def _on_integers(signed: bool, operation: Callable[[int, int], Any]) -> Function:
    def function(meter: Meter, one: int, other: int) -> int:
        if operation in (numbers.quotient, numbers.remainder) and (other == 0 or (one, other) == (_SIGNED.start, -1)):
            raise OutOfRange
        return _fitted(signed, operation(one, other))

    return function


def _divide(one: float, other: float) -> float:
    return one / other if other else one * math.copysign(math.inf, other)


def _integer(signed: bool, value: float | str) -> int:
    if isinstance(value, str):
        with suppress(OutOfRange, ValueError):
            if _INTEGER.fullmatch(value) and (signed or value[0] != "-"):
                return _fitted(signed, int(value))
        raise WrongType
    if not math.isfinite(value) or (value < 0 and not signed) or (isinstance(value, float) and value <= _SIGNED.start):
        raise OutOfRange
    return _fitted(signed, int(value))


def _double(value: str) -> float:
    if not _DOUBLE.fullmatch(value):
        raise WrongType
    return float(value)


def _double_as_text(number: float) -> str:
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else str(number)
    return format(Decimal(repr(number)), "f").removesuffix(".0")


def _order(test: Callable[[Any, Any], bool], one: float, other: float) -> bool:
    if math.isnan(one) or math.isnan(other):
        raise WrongType
    return test(*_comparable(one, other))


def _comparable(one: float, other: float) -> tuple[float, float]:
    return (one, other) if isinstance(one, int) and isinstance(other, int) else (float(one), float(other))


def _equal(meter: Meter, one: Any, other: Any) -> bool:
    meter.spend(1)
    match kind_of(one), kind_of(other):
        case "list", "list":
            return len(one) == len(other) and all(map(partial(_equal, meter), one, other))
        case "map", "map":
            same_keys = {(type(key), key) for key in one} == {(type(key), key) for key in other}
            return same_keys and all(_equal(meter, item, other[key]) for key, item in one.items())
        case kind, other_kind if kind in values.NUMBERS and other_kind in values.NUMBERS:
            return bool(operator.eq(*_comparable(one, other)))
        case kind, other_kind:
            return kind == other_kind and bool(one == other)


def _has_key(key: Any, entries: Mapping[Any, Any]) -> bool:
    if kind_of(key) in values.NUMBERS:
        return any(type(one) is type(key) and one == key for one in entries)
    return values.as_key(key) in entries


def _entry_at(entries: Mapping[Any, Any], key: Any) -> Any:
    if not _has_key(key, entries):
        raise Missing(str(key).lower() if not isinstance(key, str) else key)
    return entries[values.as_key(key)]


def _parse_duration(source: str) -> values.Duration:
    """Whatever follows the last amount is ignored."""
    body, nanos, at = source.removeprefix("-"), 0, 0
    while found := _AMOUNT.match(body, at):
        amount = float(found[1]) * times.UNITS[found[2]]
        nanos, at = nanos + int(min(max(amount, _SIGNED.start), _SIGNED.stop - 1)), found.end()
    if at == 0 and body != "0":
        raise WrongType
    return values.Duration(-nanos if source.startswith("-") else nanos)


def _duration_as_text(span: values.Duration) -> str:
    nanos = span.nanos % 2**64
    if 0 < nanos < times.SECOND:
        unit = next(unit for unit in ("ms", "µs", "ns") if nanos >= times.UNITS[unit])
        return times.decimals(nanos, times.UNITS[unit]) + unit
    hours, minutes = divmod(nanos // times.UNITS["m"], 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{'-' * (span.nanos < 0)}{larger}{times.decimals(nanos % times.UNITS['m'], times.SECOND)}s"


def _as_written(moment: values.Timestamp) -> datetime:
    return times.local(moment, timezone(timedelta(seconds=moment.offset)))


def _timestamp_as_text(moment: values.Timestamp) -> str:
    whole = _as_written(moment).isoformat(timespec="seconds")
    fraction = re.sub(r"\.?(?:000)+$", "", f".{moment.nanos % times.SECOND:09}")
    return whole[:-6] + fraction + whole[-6:]


def _read_as_written(name: str, moment: values.Timestamp) -> int:
    return times.CALENDAR[name](_as_written(moment))


_INTEGER_OPERATIONS: dict[str, Callable[[int, int], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": numbers.quotient,
    "%": numbers.remainder,
}
_FORMS: dict[str, Function] = {
    "!|-(bool)": free(operator.not_),
    "dyn(any)": free(lambda value: value),
    "type(any)": free(values.type_of),
    # Numbers
    **{
        f"{sign}({kind}, {kind})": _on_integers(kind == "int", operation)
        for sign, operation in _INTEGER_OPERATIONS.items()
        for kind in ("int", "uint")
    },
    "+(double, double)": free(operator.add),
    "-(double, double)": free(operator.sub),
    "*(double, double)": free(operator.mul),
    "/(double, double)": free(_divide),
    "-(int)": free(lambda number: number if number == _SIGNED.start else -number),
    "-(double)": free(operator.neg),
    "int(number|string)": free(partial(_integer, True)),
    "uint(number|string)": free(partial(_integer, False)),
    "double(number)": free(float),
    "double(string)": by_length(_double),
    "string(int|uint|string)": free(str),
    "string(double)": free(_double_as_text),
    # Comparison
    "==(any, any)": _equal,
    "!=(any, any)": lambda meter, one, other: not _equal(meter, one, other),
    **{f"{sign}(number, number)": free(partial(_order, test)) for sign, test in comparison.ORDERS.items()},
    **{
        f"{sign}({kind}, {kind})": free(test)
        for sign, test in comparison.ORDERS.items()
        for kind in ("bool", "string", "bytes", "timestamp", "duration")
    },
    "in(any, list)": lambda meter, wanted, items: any(_equal(meter, wanted, item) for item in items),
    "in(int|uint|string|bool, map)": free(_has_key),
    "min(list)": _in_python("min", min),
    "max(list)": _in_python("max", max),
    "sum(list)": _in_python("sum", lambda items: sum(items)),
    "sort(list)": _in_python("sort", sorted),
    # Text
    "+(string, string)": by_length(operator.add),
    "+(bytes, bytes)": by_length(operator.add),
    "size(string)": by_length(lambda value: len(value.encode())),
    "size(bytes|list|map)": free(len),
    ".contains(string, string)": by_length(operator.contains),
    ".startsWith(string, string)": by_length(str.startswith),
    ".endsWith(string, string)": by_length(str.endswith),
    "matches(string, string)": text.matches,
    "matches(type, string)": lambda meter, kind, pattern: text.matches(meter, kind.name, pattern),
    "lowerAscii(string|type)": _in_python("lowerAscii", text.lower_ascii),
    "trim(string|type)": _in_python("trim", str.strip),
    "string(bytes)": by_length(lambda data: data.decode(errors="replace")),
    "bytes(bytes)": free(bytes),
    "bytes(string)": by_length(str.encode),
    # Lists and maps
    "+(list, list)": by_length(operator.add, ITEMS_A_STEP),
    "+(list, map)": lambda meter, items, entries: items + comparison.keys_in_order(meter, entries),
    "[](list, int|uint)": free(comparison.item_at),
    "[](map, int|uint|string|bool)": free(_entry_at),
    "{}(map, int|uint|string|bool)": free(lambda entries, key: values.as_key(key)),
    "all|exists|exists_one(list)": free(iter),
    "all|exists|exists_one(map)": comparison.keys_in_order,
    "map(list)": _in_python("map", list),
    "map(map)": _in_python("map", sorted),
    # Time
    **times.ARITHMETIC,
    "getMilliseconds(duration)": free(lambda span: numbers.quotient(span.nanos, times.UNITS["ms"])),
    **{f"{name}(timestamp)": costing(20, partial(_read_as_written, name)) for name in times.CALENDAR},
    **{f"{name}(timestamp, string)": costing(20, partial(times.read_calendar, name)) for name in times.CALENDAR},
    "timestamp(timestamp)": free(lambda moment: moment),
    "timestamp(string)": costing(20, times.parse_timestamp),
    "duration(duration)": free(lambda span: span),
    "duration(string)": by_length(_parse_duration, 1),
    "string(timestamp)": costing(20, _timestamp_as_text),
    "string(duration)": costing(20, _duration_as_text),
}
_NEVER_METHODS = ("dyn", "type", "int", "uint", "double", "string", "bytes", "timestamp", "duration")

DIALECT = Dialect(
    table(_FORMS) | {f".{name}": {} for name in _NEVER_METHODS},
    _mismatch,
    literal=lambda value: float(value) if isinstance(value, Fraction) else value,
    loops_pass_over_faults=False,
)
