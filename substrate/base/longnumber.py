"""JSON numbers that a double would round, such as 1.123456789012345678901 or 1e-400.

An ordinary float stands for its shortest decimal form, so 19.99 needs nothing more. Any other number is read as a
`LongNumber`, which keeps its text. `strictjson` reads and writes these. Other libraries round or reject them, so a
value is passed through `replaced` on its way to one.
"""

import marshal
import math
from collections.abc import Callable
from copy import copy
from decimal import Decimal, InvalidOperation
from typing import Any, Self

import orjson

MOST_DIGITS = 4300
"""As for an integer. Working with more would take quadratic time."""

_SURE_DIGITS = 15
_SHAPES = bytes.maketrans(b"123456789.E+", b"0000000000e-")


class LongNumber(float):
    """To Python's arithmetic and comparisons it is the nearest double. `str` gives it as it was written."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)

    def decimal(self) -> Decimal:
        """Raises `ValueError` if it has too many digits to work with."""
        number = _decimal(self._text)
        if number is None or -int(number.as_tuple().exponent) > MOST_DIGITS:
            raise ValueError(f"a number has more than {MOST_DIGITS} decimal places; send it as a string")
        return number


def read(text: str) -> float:
    """Of the text of a JSON number. One that is too large for a double is infinite."""
    if len(text) <= _SURE_DIGITS:
        if abs(number := float(text)) > 1e-300:
            return number
    else:
        try:
            # orjson reads and writes a double several times as fast as `float` and `repr` do.
            if orjson.dumps(quick := orjson.loads(text)) == text.encode():
                return float(quick)
        except ValueError:
            pass
        number = float(text)
    shortest = repr(number)
    if shortest == text or not math.isfinite(number) or Decimal(shortest) == _decimal(text):
        return number
    return LongNumber(text)


def may_be_written_in(data: bytes) -> bool:
    """A quick look at JSON text, which also finds a number that is too large for a double. False is sure."""
    shapes = data.translate(_SHAPES)
    return b"0" * (_SURE_DIGITS + 1) in shapes or b"0e-000" in shapes or b"0e000" in shapes


def is_in(value: Any) -> bool:
    """Whether JSON data holds one anywhere."""
    if not isinstance(value, dict | list | tuple):
        return isinstance(value, LongNumber)
    try:
        marshal.dumps(value, 2)  # it rejects a subclass of float, and is much faster than a walk
    except ValueError:
        waiting = [value]
        while waiting:
            if isinstance(part := waiting.pop(), LongNumber):
                return True
            if isinstance(part, dict | list | tuple):
                waiting += part.values() if isinstance(part, dict) else part
    return False


def replaced(value: Any, change: Callable[[LongNumber], Any]) -> Any:
    """A copy of JSON data, with `change` applied to each."""
    if isinstance(value, dict):
        members = copy(value)  # so that a subclass stays one
        members.update({key: replaced(item, change) for key, item in value.items()})
        return members
    if isinstance(value, list | tuple):
        return [replaced(item, change) for item in value]
    return change(value) if isinstance(value, LongNumber) else value


def rounded(value: Any) -> Any:
    """JSON data as a program that reads doubles has it."""
    return replaced(value, float) if is_in(value) else value


def whole_if_it_is(number: LongNumber) -> int | LongNumber:
    exact = _decimal(repr(number))
    return int(exact) if exact is not None and exact == exact.to_integral_value() else number


def _decimal(text: str) -> Decimal | None:
    try:
        return Decimal(text)
    except InvalidOperation:  # its exponent has some twenty digits
        return None
