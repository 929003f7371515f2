"""The schemas of tools, which their authors wrote for a model to read and often never ran through a validator.

`base.schema` takes a schema and a value at their word, as the broker's own files need. This package goes as far
as real servers do:

- `slips` keeps the part of a schema that can be read, and names the rest.
- `patterns` reads regular expressions of other dialects.
- `reading` finds what a near miss, such as "5" for an integer, must mean.
- `faults` says what is wrong with a value that has no such reading.
- `parts` is the schema as a graph, which the last two walk beside the value.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from substrate.base.schema import mentions
from substrate.base.strictjson import JsonObject
from substrate.model.provider import Tool
from substrate.model.toolschema import patterns
from substrate.model.toolschema.faults import first_fault
from substrate.model.toolschema.parts import Whole
from substrate.model.toolschema.reading import nearest_reading
from substrate.model.toolschema.slips import mended


class ToolSchema:
    """A tool's input or output schema, as far as it can be read. `slips` names what is left to the tool."""

    def __init__(self, schema: Any) -> None:
        self._written, self.slips = mended(schema)
        self._fits_as_written = self._written.compiled.fits

    def fits(self, value: Any) -> bool:
        return self._fits_as_written(value) or (self._foreign is not None and self._foreign.compiled.fits(value))

    @cached_property
    def has_defaults(self) -> bool:
        return mentions(self._written.schema, "default")

    def as_it_judges(self, value: Any) -> Whole:
        """In the dialect in which the value fits, if there is one."""
        foreign = self._foreign
        is_foreign = foreign and not self._fits_as_written(value) and foreign.compiled.fits(value)
        return foreign if foreign and is_foreign else self._written

    def reading(self, arguments: JsonObject) -> JsonObject | None:
        """`arguments` themselves if they fit, else their one lossless reading that does, else None."""
        if self.fits(arguments):
            return arguments
        readings = (nearest_reading(whole, arguments) for whole in filter(None, (self._written, self._foreign)))
        return next(filter(self.fits, readings), None)

    def fault(self, value: Any) -> tuple[str, str] | None:
        """Where a value that does not fit is wrong, as a JSON Pointer, and how. None if that cannot be told."""
        return first_fault(self._foreign or self._written, value)

    def fault_in_arguments(self, arguments: JsonObject) -> tuple[str, str] | None:
        """Like `fault`, but it blames no near miss that would have been admitted."""
        return self.fault(nearest_reading(self._foreign or self._written, arguments))

    @cached_property
    def _foreign(self) -> Whole | None:
        """With its patterns as other languages than JavaScript read them. None if that changes nothing."""
        return patterns.in_other_dialects(self._written)


class _Compiled:
    """One of the schemas of each tool, compiled once."""

    def __init__(self, written: Callable[[Tool], Any]) -> None:
        self._written = written
        self._schemas: WeakKeyDictionary[Tool, ToolSchema] = WeakKeyDictionary()

    def of(self, tool: Tool) -> ToolSchema:
        schema = self._schemas.get(tool)
        if schema is None:
            schema = self._schemas[tool] = ToolSchema(self._written(tool))
        return schema


def _with_unlisted_arguments(tool: Tool) -> Any:
    schema: Any = tool.definition.get("inputSchema")
    return (
        schema | {"properties": schema["properties"] | tool.unlisted_arguments} if tool.unlisted_arguments else schema
    )


input_schema = _Compiled(_with_unlisted_arguments).of
output_schema = _Compiled(lambda tool: tool.definition.get("outputSchema")).of


def as_read(tool: Tool | None, arguments: JsonObject) -> JsonObject:
    """The reading of a near miss. Any other arguments come back as they are."""
    reading = input_schema(tool).reading(arguments) if tool else None
    return arguments if reading is None else reading
