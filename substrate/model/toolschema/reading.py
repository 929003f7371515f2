"""What a near miss must mean. A value that fits is never changed, and nothing is guessed, rounded or cut."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from substrate.base import longnumber, strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model.toolschema.parts import Effort, Part, TooMuchWork, Whole, type_of

CLIENTS_KEYS = frozenset(
    {
        "wait_for_previous",  # Gemini CLI, to order a model's calls
        "task_progress",  # Cline's checklist
        "toolCallId",  # n8n
        "random_string",  # Cursor, for a tool that takes no arguments
    }
)
"""Arguments that clients add to those of any tool, for their own ends."""

_BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_BARE_FRACTION = re.compile(r"(-?)(\.[0-9]+)")
_STEPS_IN_A_VISIT = 3


def nearest_reading(whole: Whole, arguments: JsonObject) -> JsonObject:
    """With every near miss in them put right. They may still not fit. `arguments` is left as it is."""
    reader, root, read = _Reader(arguments), whole.root, arguments
    with suppress(TooMuchWork, RecursionError):
        read = reader.read(arguments, root)
        added = CLIENTS_KEYS.intersection(arguments)
        if added and not root.fits(read):
            added -= {name for part in root.in_any_branch for name in part.properties}
            read = reader.read({name: value for name, value in arguments.items() if name not in added}, root)
    return read


class _Reader:
    def __init__(self, arguments: JsonObject) -> None:
        self._effort = Effort(arguments)

    def read(self, value: Any, part: Part) -> Any:
        """A container may come back partly put right, so that what is still wrong in it can be named."""
        if self._effort.fits(part, value):
            return value
        self._effort.spend(_STEPS_IN_A_VISIT)
        if isinstance(value, dict | list):
            return self._container(value, part)
        return self._text(value, part) if isinstance(value, str) else value

    def _text(self, text: str, part: Part) -> Any:
        """Text stands for the JSON value that it spells, where the schema asks for a value of that type."""
        value = _spelt_by(text)
        if isinstance(value, float) and "number" not in part.types:
            value = _whole_if_it_is(value)
        is_asked_for = type_of(value) in part.types or (type(value) is int and "number" in part.types)
        if isinstance(value, str) or not is_asked_for:
            return text
        value = self.read(value, part)
        # If it is out of range, that is what a refusal should speak of, and not its quotes.
        return value if "string" not in part.types or self._effort.fits(part, value) else text

    def _container(self, value: Any, part: Part) -> Any:
        if isinstance(value, dict):
            value = self._fields(value, part)
        elif any(part.items):
            value = [self._in_turn(item, part.of_item(index)) for index, item in enumerate(value)]
        value = self._in_turn(value, part.always)
        for branches in part.choices:
            value = self._chosen(value, branches)
        return self._in_turn(value, part.because_of(value))

    def _fields(self, fields: JsonObject, part: Part) -> JsonObject:
        self._effort.spend(len(fields))
        return {
            name: self._in_turn(value, part.of_field(name))
            for name, value in fields.items()
            if not (value is None and _means_left_out(name, part))
        }

    def _in_turn(self, value: Any, parts: Iterable[Part]) -> Any:
        for part in parts:
            value = self.read(value, part)
        return value

    def _chosen(self, value: Any, branches: list[Part]) -> Any:
        """If two branches read it differently, it has no one reading, and stays as it is."""
        if any(self._effort.fits(branch, value) for branch in branches):
            return value
        readings = [(branch, self.read(value, branch)) for branch in branches]
        fitting = [read for branch, read in readings if self._effort.fits(branch, read)]
        # Where none fits, a reading on which they agree still leaves less to blame.
        found = fitting or [read for _, read in readings if read != value]
        is_one = len(found) == 1 or len(set(map(strictjson.canonical, found))) == 1
        return found[0] if is_one else value


def _means_left_out(name: str, part: Part) -> bool:
    """Of a null. In a map whose keys the caller chooses, it more often means "delete this"."""
    field = part.properties.get(name)
    required = part.keys.get("required", ())
    return field is not None and field.schema is not False and name not in required and not field.fits(None)


def _spelt_by(text: str) -> Any:
    """The text itself if it spells nothing."""
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    fraction = _BARE_FRACTION.fullmatch(text)
    try:
        return strictjson.parse((fraction.expand(r"\g<1>0\g<2>") if fraction else text).encode())
    except (ValueError, SubstrateError):
        return text


def _whole_if_it_is(number: float) -> int | float:
    """A tool in a typed language takes no 5.0 for an integer."""
    whole = longnumber.whole_if_it_is(longnumber.LongNumber(repr(number)))
    return whole if isinstance(whole, int) else number
