"""Equality and order, and the lookups in lists and maps that rest on them.

All numbers are one type, and are compared exactly. Between unlike types, CEL's `==` is false. A guard is strict
instead: it cannot decide, since a tool may well read "5" as 5. Null may be compared with anything.
"""

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from substrate.base.expressions.dialect import CHARACTERS_A_STEP, ITEMS_A_STEP, Function, Meter, by_length, free
from substrate.base.expressions.numbers import EXACT_IN_A_FLOAT, STEPS_A_FRACTION, Number, exact
from substrate.base.expressions.values import NUMBERS, BeyondEnd, Missing, WrongType, as_key, from_key, kind_of

ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_PLAIN = (str, int, float)
"""Python compares two values of one of these classes as CEL does."""


def _compare_numbers(strict: bool, test: Callable[[Any, Any], bool], meter: Meter, one: Number, other: Number) -> bool:
    if type(one) is type(other) and type(one) in _PLAIN:
        return test(one, other)
    if type(one) in _PLAIN and type(other) in _PLAIN and -EXACT_IN_A_FLOAT < one < EXACT_IN_A_FLOAT:
        return test(one, other)
    meter.spend(STEPS_A_FRACTION)
    if strict and (_may_be_rounded(one, other) or _may_be_rounded(other, one)):
        raise WrongType("it compares a large integer with a number that has lost digits. Send that as an integer")
    return test(exact(one), exact(other))


def _may_be_rounded(near: Number, whole: Number) -> bool:
    """Whether `near` is what a sender's doubles make of `whole`, which may be the number that it meant."""
    is_pair = type(near) is float and isinstance(whole, int) and whole.bit_length() < sys.float_info.max_exp
    return is_pair and float(whole) == near and exact(near) != whole


def _compare_text(test: Callable[[Any, Any], bool], meter: Meter, one: str, other: str) -> bool:
    if len(one) >= CHARACTERS_A_STEP:
        meter.spend(min(len(one), len(other)) // CHARACTERS_A_STEP)
    return test(one, other)


def _type_name(value: Any) -> str:
    kind = kind_of(value)
    return "number" if kind in NUMBERS else kind


def _check_alike(one: Any, other: Any) -> None:
    if one is not None and other is not None and _type_name(one) != _type_name(other):
        raise WrongType(f"it compares a {_type_name(one)} with a {_type_name(other)}")


def _equal(strict: bool, meter: Meter, left: Any, right: Any) -> bool:
    """A strict comparison goes on past a difference, so that its outcome does not depend on where an unlike pair is."""
    waiting, same = [(left, right)], True
    while waiting and (same or strict):
        one, other = waiting.pop()
        meter.spend(4)
        kind = _type_name(one)
        if kind != _type_name(other):
            if strict:
                _check_alike(one, other)
            same = False
        elif kind == "list":
            same &= len(one) == len(other)
            if len(one) == len(other):
                meter.spend(len(one) // ITEMS_A_STEP)
                waiting += zip(one, other, strict=True)
        elif kind == "map":
            meter.spend(len(one))
            shared = [key for key in one if _has_key(strict, meter, from_key(key), other)]
            same &= len(one) == len(other) == len(shared)
            waiting += [(one[key], other[key]) for key in shared]
        elif kind == "number":
            same &= _compare_numbers(strict, operator.eq, meter, one, other)
        else:
            same &= _compare_text(operator.eq, meter, one, other) if kind in ("string", "bytes") else one == other
    return same


def _is_in(strict: bool, meter: Meter, wanted: Any, items: Sequence[Any]) -> bool:
    """As `||` over the items: one that is equal decides, whatever the types of the others."""
    meter.spend(1 + len(items) // ITEMS_A_STEP)
    if type(wanted) in _PLAIN and set(map(type, items)) == {type(wanted)}:
        if isinstance(wanted, str):
            meter.spend(len(items) * (len(wanted) // (16 * CHARACTERS_A_STEP)))
        return wanted in items
    fault = None
    for item in items:
        try:
            if _equal(strict, meter, wanted, item):
                return True
        except WrongType as unlike:
            meter.spend(10)
            fault = unlike
    if fault:
        raise fault
    return False


def key_for(value: Any) -> Any:
    """Under which a map would hold it. 1.0 finds the key 1."""
    return exact(value) if isinstance(value, float) else as_key(value)


def _has_key(strict: bool, meter: Meter, wanted: Any, entries: Mapping[Any, Any]) -> bool:
    if kind_of(wanted) not in ("list", "map") and key_for(wanted) in entries:
        return True
    if strict:
        meter.spend(1 + len(entries) // ITEMS_A_STEP)
        for key in dict(zip(map(type, entries), entries, strict=True)).values():
            _check_alike(wanted, from_key(key))
    return False


def _in_order(choose: Callable[..., Any], meter: Meter, items: Sequence[Any]) -> Any:
    """`min`, `max` or `sorted`. Items that are lists, such as `[score, name]`, go by their first difference."""
    if not items and choose is not sorted:
        raise WrongType(f"{choose.__name__} was given an empty list")
    rounds = len(items).bit_length() if choose is sorted else 1
    meter.spend(len(items))
    classes = set(map(type, items))
    if classes in ({int}, {float}):
        meter.spend(len(items) * rounds // ITEMS_A_STEP)
        return choose(items)
    try:
        return choose(items, key=partial(_rank, meter, rounds))
    except TypeError:
        raise WrongType("it orders values of unlike types") from None


def _rank(meter: Meter, rounds: int, value: Any, *, nested: bool = False) -> Any:
    kind = kind_of(value)
    if kind == "list" and not nested:
        meter.spend(rounds)
        return [_rank(meter, rounds, part, nested=True) for part in value]
    if kind in ("null", "list", "map", "type"):
        raise WrongType(f"values of the type {kind} have no order")
    if kind in ("string", "bytes"):
        meter.spend(2 + rounds * len(value) // CHARACTERS_A_STEP)
        return value
    meter.spend(STEPS_A_FRACTION // 2 + 3 * rounds)
    return key_for(value)


def forms(*, strict: bool) -> dict[str, Function]:
    tests = {"==": operator.eq, "!=": operator.ne, **ORDERS}
    return {
        "==(any, any)": partial(_equal, strict),
        "!=(any, any)": lambda meter, one, other: not _equal(strict, meter, one, other),
        **{f"{sign}(number, number)": partial(_compare_numbers, strict, test) for sign, test in tests.items()},
        **{
            f"{sign}({kind}, {kind})": partial(_compare_text, test)
            for sign, test in tests.items()
            for kind in ("string", "bytes")
        },
        **{
            f"{sign}({kind}, {kind})": free(test)
            for sign, test in tests.items()
            for kind in ("bool", "timestamp", "duration")
        },
        "in(any, list)": partial(_is_in, strict),
        "in(any, map)": partial(_has_key, strict),
        "min(list)": partial(_in_order, min),
        "max(list)": partial(_in_order, max),
        "sort(list)": partial(_in_order, sorted),
    }


def item_at(items: Sequence[Any], index: Number) -> Any:
    if exact(index) != int(exact(index)):
        raise WrongType("an index is no whole number. Drop its fraction with int()")
    if not 0 <= index < len(items):
        raise BeyondEnd
    return items[int(index)]


def entry_at(entries: Mapping[Any, Any], key: Any) -> Any:
    try:
        return entries[key_for(key)]
    except KeyError:
        raise Missing(key) from None


def _new_key(entries: Mapping[Any, Any], key: Any) -> Any:
    if as_key(key) in entries:
        raise WrongType("a map that it builds has the same key twice")
    return as_key(key)


def keys_in_order(meter: Meter, entries: Mapping[Any, Any]) -> list[Any]:
    """So that a loop does not depend on the order in which a tool, or the store, wrote them."""
    meter.spend(3 * len(entries))
    return sorted(map(from_key, entries), key=lambda key: (kind_of(key), key))


CONTAINER_FORMS: dict[str, Function] = {
    "+(list, list)": by_length(lambda one, other: [*one, *other], ITEMS_A_STEP),
    "size(list|map)": free(len),
    "[](list, number)": free(item_at),
    "[](map, number|string|bool)": free(entry_at),
    "{}(map, int|uint|string|bool)": free(_new_key),
    "all|exists|exists_one|map(list)": free(iter),
    "all|exists|exists_one|map(map)": keys_in_order,
}
