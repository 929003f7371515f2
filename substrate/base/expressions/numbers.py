"""Exact arithmetic.

A float stands for the decimal that JSON wrote, so 19.99 is 1999/100 and not the binary number nearest to it. Results
are fractions, and become JSON numbers again only when they leave the expression.
"""

import math
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, TypeAlias, cast

from substrate.base import longnumber
from substrate.base.expressions.dialect import Function, Meter, costing, free
from substrate.base.expressions.values import NUMBERS, OutOfRange, Uint, WrongType, kind_of
from substrate.base.longnumber import LongNumber

Number: TypeAlias = int | float | Fraction

STEPS_A_FRACTION = 20
EXACT_IN_A_FLOAT = 2**53

_TOO_LARGE = 2**1024
_MOST_PLACES = 400
_FINEST = 10**_MOST_PLACES
_SAFE_FOR_CENTS = 10**13
"""A double has 15 sure digits, so below this its rounding stays behind the second decimal place."""
_DECIMAL = re.compile(r"[+-]?(?:[0-9]{1,400}(?:\.[0-9]{0,400})?|\.[0-9]{1,400})(?:[eE][+-]?[0-9]{1,3})?")
_INTEGER = re.compile(r"[+-]?[0-9]{1,400}")


class Unrounded(Fraction):
    """Comes from `decimal` or from rounding, as does all that is worked out from one. It leaves exactly, or fails."""


def exact(number: Number) -> int | Fraction:
    return _as_written(number) if isinstance(number, float) else number


def _as_written(number: float) -> Fraction:
    return _in_full(number) if isinstance(number, LongNumber) else _shortest(number)


@lru_cache(maxsize=1024)
def _shortest(number: float) -> Fraction:
    return Fraction(*Decimal(repr(number)).as_integer_ratio())


def _in_full(number: LongNumber) -> Fraction:
    with suppress(ValueError):
        if -int((value := number.decimal()).as_tuple().exponent) <= _MOST_PLACES:
            return Fraction(*value.as_integer_ratio())
    raise OutOfRange(f"a number has more than {_MOST_PLACES} decimal places. It can be passed on, but not worked with")


def parse(text: str) -> Fraction:
    if not _DECIMAL.fullmatch(text):
        raise WrongType("a text that it converts is no number. Write one like 1234.5, with nothing around it")
    return Fraction(_bounded(Fraction(*Decimal(text).as_integer_ratio())))


def double(number: Number) -> float | Fraction:
    """The same number, of the type `double`. It is a float where one stands for it, since floats compare faster."""
    if isinstance(number, float | Unrounded):
        return number
    if isinstance(number, int) and abs(number) < EXACT_IN_A_FLOAT:
        return float(number)
    nearest = _nearest(number)
    return nearest if exact(nearest) == number else Fraction(number)


def negated(number: Number) -> Number:
    return _like(-_signable(number), number)


def _signable(number: Number) -> Number:
    """Python's `-` and `abs` would give the nearest double of a long number."""
    return exact(number) if isinstance(number, LongNumber) else number


def as_json(number: Fraction) -> int | float:
    nearest = _nearest(number)
    if exact(nearest) == number:
        return nearest
    if number.denominator == 1:
        return number.numerator
    if _FINEST % number.denominator == 0:
        return longnumber.read(_text(number))
    if isinstance(number, Unrounded) or abs(number) >= _SAFE_FOR_CENTS:
        raise OutOfRange(
            "a number has digits without end. Shorten it with round(x, 2), or make it text with fixed(x, 2)"
        )
    return nearest


def _nearest(number: int | Fraction) -> float:
    try:
        return float(number)
    except OverflowError:
        raise _too_large() from None


def _too_large() -> OutOfRange:
    return OutOfRange("a number is out of range: arithmetic ends at about 1e308")


def _bounded(number: int | Fraction) -> int | Fraction:
    """So that no operation takes long."""
    above, below = number.as_integer_ratio()
    if abs(above) >= _TOO_LARGE and abs(above) >= _TOO_LARGE * below:
        raise _too_large()
    return Fraction(round(number * _FINEST), _FINEST) if below > _FINEST else number


def _operand(number: Number) -> int | Fraction:
    return _as_written(number) if isinstance(number, float) else _bounded(number)


def _like(result: Any, *operands: Number) -> Number:
    return Unrounded(result) if Unrounded in map(type, operands) else cast(Number, result)


def _calculate(operation: Callable[[Any, Any], int | Fraction], meter: Meter, one: Number, other: Number) -> Number:
    if not (isinstance(one, int) and isinstance(other, int)):
        meter.spend(STEPS_A_FRACTION)
    try:
        return _like(_bounded(operation(_operand(one), _operand(other))), one, other)
    except ZeroDivisionError:
        raise OutOfRange("a number is divided by zero") from None


def _divide(meter: Meter, one: Number, other: Number) -> Number:
    meter.spend(STEPS_A_FRACTION)
    return _calculate(Fraction, meter, one, other)


def _divide_in_a_guard(meter: Meter, one: float | Fraction, other: int) -> Number:
    """A caller may write 599 or 599.0, and must not choose by that whether the remainder is dropped."""
    result = _divide(meter, one, other)
    if not isinstance(one, Unrounded) and exact(one).denominator == 1 and result != int(result):
        raise WrongType("it is unclear whether `/` is to drop a remainder. Write decimal(a) / b, or int(a) / b")
    return result


def quotient(one: int | Fraction, other: int | Fraction) -> int:
    """Toward zero, where Python's goes downward."""
    return one // other if (one < 0) == (other < 0) else -(-one // other)


def remainder(one: int | Fraction, other: int | Fraction) -> int | Fraction:
    return one - other * quotient(one, other)


def _sum(meter: Meter, items: list[Any]) -> Any:
    meter.spend(2 * len(items))
    total: Number = 0
    for item in items:
        if kind_of(item) not in NUMBERS:
            raise WrongType(f"sum was given a value of the wrong type ({kind_of(item)})")
        total = _calculate(operator.add, meter, total, item)
    return total


def _half_away_from_zero(number: Fraction) -> int:
    return math.trunc(number + Fraction(1 if number > 0 else -1, 2))


def _rounded(to_integer: Callable[[Fraction], int], number: Number, places: Number | None = None) -> int | Unrounded:
    if places is None:
        return to_integer(Fraction(_operand(number)))
    if exact(places) != int(places) or abs(int(places)) > _MOST_PLACES:
        raise OutOfRange(f"the decimal places must be a whole number, of {_MOST_PLACES} at most")
    unit = Fraction(10) ** -int(places)
    return Unrounded(to_integer(_operand(number) / unit) * unit)


def _fixed(number: Number, places: Number) -> str:
    rounded = _rounded(_half_away_from_zero, number, places)
    shown = max(int(places), 0)
    return format(Decimal(f"{rounded * 10**shown}e-{shown}"), "f")


def _text(number: Number) -> str:
    """With all its digits and no exponent. One whose digits never end is written as it would leave the expression."""
    value = _operand(number)
    if _FINEST % value.denominator:
        return _text(as_json(Unrounded(value) if isinstance(number, Unrounded) else Fraction(value)))
    places = min(value.denominator.bit_length(), _MOST_PLACES)
    return _fixed(value, places).rstrip("0").removesuffix(".")


def _integer(value: Number | str) -> int:
    if not isinstance(value, str):
        return math.trunc(exact(value))
    if not _INTEGER.fullmatch(value):
        raise WrongType("a text that it converts is no whole number")
    return int(value)


def _unsigned(value: Number | str) -> Uint:
    if (_integer(value) if isinstance(value, str) else exact(value)) < 0:
        raise OutOfRange("a number is out of range: a uint is never negative")
    return Uint(_integer(value))


_ROUNDINGS: dict[str, Callable[[Fraction], int]] = {
    "round": _half_away_from_zero,
    "roundEven": round,
    "floor": math.floor,
    "ceil": math.ceil,
}
ROUNDING = frozenset({*_ROUNDINGS, "fixed"})
KEEPING_FRACTIONS = ROUNDING | {"decimal"}
"""CEL's `/` drops the remainder of two integers. Inside these it does not, or `round(100 / 3, 2)` would be 33."""
EXACT_DIVISION: dict[str, Function] = {"/(int|uint, int|uint)": _divide}
GUARDED_DIVISION: dict[str, Function] = {"/(double, int|uint)": _divide_in_a_guard}

FORMS: dict[str, Function] = {
    "+(number, number)": partial(_calculate, operator.add),
    "-(number, number)": partial(_calculate, operator.sub),
    "*(number, number)": partial(_calculate, operator.mul),
    "/(number, number)": _divide,
    "/(int|uint, int|uint)": partial(_calculate, quotient),
    "%(number, number)": partial(_calculate, remainder),
    "-(number)": free(negated),
    "abs(number)": free(lambda number: _like(abs(_signable(number)), number)),
    "sum(list)": _sum,
    **{
        f"{name}({parameters})": costing(3 * STEPS_A_FRACTION, partial(_rounded, rounding))
        for name, rounding in _ROUNDINGS.items()
        for parameters in ("number", "number, number")
    },
    "fixed(number, number)": costing(4 * STEPS_A_FRACTION, _fixed),
    "int(number|string)": costing(STEPS_A_FRACTION // 2, _integer),
    "uint(number|string)": costing(STEPS_A_FRACTION // 2, _unsigned),
    "double(number)": costing(STEPS_A_FRACTION, double),
    "double(string)": costing(2 * STEPS_A_FRACTION, lambda text: double(parse(text))),
    "decimal(number)": costing(STEPS_A_FRACTION, lambda number: Unrounded(exact(number))),
    "decimal(string)": costing(2 * STEPS_A_FRACTION, lambda text: Unrounded(parse(text))),
    "string(int|uint)": lambda meter, number: costing(number.bit_length() // 8, str)(meter, number),
    "string(double)": costing(5 * STEPS_A_FRACTION, _text),
}
