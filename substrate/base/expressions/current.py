"""What expressions mean today.

Stored runs and conversations are replayed, so a change to a value, to the words of a fault or to what a function
costs needs a new edition.
"""

import operator
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from substrate.base import strictjson
from substrate.base.expressions import comparison, numbers, text, times
from substrate.base.expressions.dialect import CHARACTERS_A_STEP, Dialect, Kinds, Meter, free, table
from substrate.base.expressions.values import NUMBERS, Undecided, WrongType, from_key, kind_of, type_of

_NAMES = {"[]": "an index", "{}": "a map's key", "map": "a loop"}
_NAMES |= dict.fromkeys(("all", "exists", "exists_one"), "a loop")
SLIPS = {
    ".": "a name begins with a dot. Leave that out",
    "has": "has takes one field. Write has(map.field), or 'field' in map",
}
"""These never give a value, but what release 0.1.0 stored may have them, and must still be parsed."""


def _mismatch(name: str, kinds: Kinds) -> Undecided:
    if name in SLIPS:
        return WrongType(SLIPS[name])
    given = " and ".join(kinds[name == "{}" :]) or "nothing"
    mixes_text = "string" in kinds and (name in numbers.ROUNDING or not set(kinds).isdisjoint(NUMBERS))
    hint = ". decimal(text) makes a number, and string(number) a text" if mixes_text and name != "[]" else ""
    return WrongType(f"{_NAMES.get(name, name)} was given the wrong type ({given}){hint}")


def _dialect(*, strict: bool) -> Dialect:
    forms = {"!(bool)": free(operator.not_), "dyn(any)": free(lambda value: value), "type(any)": free(type_of)}
    forms |= numbers.FORMS | text.FORMS | times.FORMS | comparison.CONTAINER_FORMS | comparison.forms(strict=strict)
    keeping_fractions = Dialect(table(forms | numbers.EXACT_DIVISION), _mismatch)
    forms |= numbers.GUARDED_DIVISION if strict else {}
    return Dialect(table(forms), _mismatch, inside=dict.fromkeys(numbers.KEEPING_FRACTIONS, keeping_fractions))


PLAIN = _dialect(strict=False)
STRICT = _dialect(strict=True)


def as_json(value: Any, meter: Meter, depth: int = 0) -> Any:
    """A copy, with the keys of maps in order. It counts as work, since a short expression can repeat a large value."""
    kind = kind_of(value)
    meter.spend(2 + (len(value) // CHARACTERS_A_STEP if kind == "string" else 0))
    if kind in ("list", "map") and depth >= strictjson.MAX_DEPTH:
        raise Undecided(f"it gives a value that is nested more than {strictjson.MAX_DEPTH} deep")
    match kind:
        case "list":
            return [as_json(item, meter, depth + 1) for item in value]
        case "map":
            return {key: as_json(item, meter, depth + 1) for key, item in sorted(_with_text_keys(value, meter).items())}
        case "double" if isinstance(value, Fraction):
            meter.spend(numbers.STEPS_A_FRACTION)
            return numbers.as_json(value)
        case "int" | "uint":
            meter.spend(value.bit_length() // 64)
            return int(value)
        case "timestamp" | "duration":
            meter.spend(numbers.STEPS_A_FRACTION)
            return times.as_text(value)
        case "type":
            return value.name
        case "bytes":
            raise Undecided("it gives bytes, which JSON cannot hold")
    return value


def _with_text_keys(entries: Mapping[Any, Any], meter: Meter) -> dict[str, Any]:
    named = {key if isinstance(key, str) else str(from_key(key)).lower(): item for key, item in entries.items()}
    meter.spend(len(named) + sum(map(len, named)) // CHARACTERS_A_STEP)
    if len(named) < len(entries):
        raise Undecided("it gives a map with two keys that JSON would write alike")
    return named
