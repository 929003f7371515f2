"""A call's arguments as its tool will read them, for whoever judges the call.

A near miss has its reading, what is omitted has the default of the input schema, and a null that the schema forbids
counts as omitted.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

from substrate.base.strictjson import JsonObject
from substrate.model.provider import Tool
from substrate.model.toolschema import input_schema
from substrate.model.toolschema.parts import Part, applying

_NESTED = (dict, list)
_MAY_HAVE_DEFAULTS = attrgetter("may_have_defaults")


def with_defaults(tool: Tool | None, arguments: JsonObject) -> JsonObject:
    """`arguments` is left as it is, and may share parts with the result."""
    if tool is None:
        return arguments
    schema = input_schema(tool)
    reading = schema.reading(arguments)
    if reading is not None and not schema.has_defaults:
        return reading
    value = arguments if reading is None else reading
    read: JsonObject = _read(value, [schema.as_it_judges(value).root], reading is not None, ())
    return read


def readings_of(tool: Tool | None, arguments: JsonObject) -> Sequence[JsonObject]:
    """All that a rule must allow. For nearly every tool that is one thing: the arguments, with their defaults."""
    read = with_defaults(tool, arguments)
    return tool.readings(read) if tool and tool.readings else [read]


def filled_in(sent: Any, read: Any, where: str = "") -> Iterator[tuple[str, Any]]:
    """Each default that `with_defaults` has added, with a path such as `items[0].quantity`."""
    if sent is None and read is not None:
        yield where, read
    elif isinstance(read, dict) and read is not sent:
        for name, value in read.items():
            yield from filled_in(sent.get(name), value, f"{where}.{name}" if where else name)
    elif isinstance(read, list) and read is not sent:
        for index, value in enumerate(read):
            yield from filled_in(sent[index], value, f"{where}[{index}]")


class _Fields(dict[str, Any]):
    """A field whose default is null reads as null but is not there, so that `has` still tells if it has a value."""

    unset: Sequence[str] = ()

    def __missing__(self, name: str) -> None:
        if name not in self.unset:
            raise KeyError(name)


def _read(value: Any, parts: list[Part], fits: bool, within: tuple[Part, ...]) -> Any:
    """`within` state the defaults that the value is part of. If the call `fits`, it has no forbidden null."""
    if not isinstance(value, _NESTED) or (fits and not any(map(_MAY_HAVE_DEFAULTS, parts))):
        return value
    parts = applying(parts, value)
    if isinstance(value, list):
        items = [part.items for part in parts]
        leading = [
            [one for first, rest in items for one in first[index : index + 1] or rest]
            for index in range(max(len(first) for first, _ in items) if items else 0)
        ]
        schemas = chain(leading, repeat([one for _, rest in items for one in rest]))
        return [_read(item, its, fits, within) for item, its in zip(value, schemas, strict=False)]
    fields, unset = _Fields(value), []
    for name, item in value.items():
        if isinstance(item, _NESTED):
            fields[name] = _read(item, _of_field(parts, name), fits, within)
        elif item is None and not fits and not all(one.fits(None) for one in _of_field(parts, name)):
            del fields[name]
    for part in parts:
        for name, (stating, default) in part.defaults.items():
            if default is None:
                unset.append(name)
            elif name not in fields:
                is_nested = isinstance(default, _NESTED) and stating not in within
                fields[name] = (
                    _read(default, _of_field(parts, name), fits, (*within, stating)) if is_nested else default
                )
    fields.unset = unset
    return fields


def _of_field(parts: list[Part], name: str) -> list[Part]:
    return [one for part in parts for one in part.of_field(name)]
