"""A typed Python function as a tool: schemas from its signature, arguments in, an MCP result out."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from substrate.base import longnumber, strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.schema import objects_in
from substrate.base.strictjson import JsonObject
from substrate.model.call import WRAPPED
from substrate.model.marker import ToolMarks, marks_of
from substrate.model.provider import Invocation, Tool


class _Untitled(GenerateJsonSchema):
    """Titles that repeat each field's name only fill a model's context."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class TypedFunction:
    """A parameter annotated `Invocation` is given the call, and is no part of the schema."""

    def __init__(self, function: Callable[..., Any], name: str, description: str | None = None) -> None:
        hints = get_type_hints(function, include_extras=True)
        self.invocation_parameter: str | None = None
        fields: dict[str, Any] = {}
        for parameter in inspect.signature(function).parameters.values():
            hint = hints.get(parameter.name, Any)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {parameter} has no name by which a caller could give it")
            if inspect.isclass(hint) and Invocation in hint.__mro__:
                self.invocation_parameter = parameter.name
            else:
                # Aliases let a parameter have a name that pydantic keeps for itself, such as `schema` or `_id`.
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"p_{parameter.name}"] = (Annotated[hint, Field(alias=parameter.name)], default)
        self._arguments = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        self._returns = TypeAdapter(hints.get("return", Any))

        input_schema = self._arguments.model_json_schema(schema_generator=_Untitled)
        del input_schema["title"]
        self._with_integers = {name for name, part in input_schema["properties"].items() if _may_hold_integers(part)}
        self.definition: JsonObject = {"name": name, "inputSchema": input_schema}
        if description := description or inspect.getdoc(function):
            self.definition["description"] = description
        self._wraps = self._describe_output()

    def bind(self, invocation: Invocation) -> dict[str, Any]:
        """The keyword arguments for one call. Raises BAD_ARGUMENTS for what a schema could not express."""
        given = invocation.arguments
        if longnumber.is_in(given):
            # pydantic would make an `int` of 9007199254740993.0 by way of the nearest double.
            whole = {name: given[name] for name in self._with_integers & given.keys()}
            given = given | longnumber.replaced(whole, longnumber.whole_if_it_is)
        try:
            arguments = self._arguments.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            field = "".join(f"/{part}" for part in fault["loc"])
            problem = fault["msg"].removeprefix("Value error, ").rstrip(".")
            raise SubstrateError(
                Reason.BAD_ARGUMENTS, f"The argument {field} is wrong: {problem}.", {"field": field}
            ) from None
        bound = {name.removeprefix("p_"): value for name, value in vars(arguments).items()}
        return bound | {self.invocation_parameter: invocation} if self.invocation_parameter else bound

    def plain(self, value: Any) -> Any:
        """A return value as JSON data. Raises `ValueError` if it does not fit the annotation."""
        valid = self._returns.validate_python(value)
        data = self._returns.dump_python(valid, mode="json", by_alias=True)
        # JSON mode rounds long numbers. Python mode keeps those in models, and `value` those declared to be floats.
        for original in (self._returns.dump_python(valid, by_alias=True, warnings=False), value):
            if longnumber.is_in(original):
                data = _with_digits(data, original)
        return data

    def result(self, data: Any) -> JsonObject:
        return result_of(data, wrapped=self._wraps)

    def _describe_output(self) -> bool:
        """Add the output schema. Returns whether values are wrapped, as older clients accept only objects."""
        schema = self._returns.json_schema(mode="serialization", schema_generator=_Untitled)
        if not schema:
            return False
        wraps = schema.get("type") != "object"
        if wraps:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"result": schema}, "required": ["result"], **shared}
        self.definition["outputSchema"] = schema
        return wraps


def _may_hold_integers(schema: JsonObject) -> bool:
    return any("$ref" in part or part.get("type") == "integer" for part in objects_in(schema))


def _with_digits(data: Any, original: Any) -> Any:
    """`data`, with the long numbers of `original` where it has their nearest doubles."""
    if isinstance(data, dict) and isinstance(original, dict):
        named = {str(key): item for key, item in original.items()}
        return {key: _with_digits(item, named.get(key)) for key, item in data.items()}
    if isinstance(data, list) and isinstance(original, list | tuple) and len(data) == len(original):
        return list(map(_with_digits, data, original))
    return original if isinstance(original, longnumber.LongNumber) and data == original else data


def result_of(data: Any, *, wrapped: bool = False) -> JsonObject:
    """The MCP tool result whose value is `data`."""
    text = data if isinstance(data, str) else strictjson.dumps(data, ensure_ascii=False, allow_nan=False)
    result: JsonObject = {"content": [] if data is None else [{"type": "text", "text": text}]}
    if isinstance(data, dict) and not wrapped:
        return result | {"structuredContent": data}
    return result | {"structuredContent": {"result": data}, "_meta": {WRAPPED: True}}


def may_charge(function: Callable[..., Any], parameter: str) -> bool:
    """False only if its source shows that it neither charges its `Invocation` nor hands that to other code.

    Most take their call only for progress or questions, and must not have to take turns under a budget for that.
    """
    if hasattr(function, "__wrapped__"):  # its decorator is given the call too
        return True
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return True
    harmless = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr != "charge"}
    return any(isinstance(node, ast.Name) and node.id == parameter and node not in harmless for node in nodes)


class LoadError(Exception):
    """Says where and why, for an operator."""


@dataclass(frozen=True, slots=True)
class Function:
    run: Callable[..., Any]
    typed: TypedFunction
    tool: Tool


def describe(members: Iterable[Callable[..., Any]]) -> dict[str, Function]:
    """By their tools' names."""
    functions: dict[str, Function] = {}
    for run in members:
        function = _describe(run)
        if functions.setdefault(function.tool.name, function).run != run:
            raise LoadError(f"Two functions are both called {function.tool.name}. Give one another name.")
    if not functions:
        raise LoadError("There is no tool in it. Put @substrate.tool above a function.")
    return functions


def _describe(run: Callable[..., Any]) -> Function:
    marks = marks_of(run) or ToolMarks(getattr(run, "__name__", ""))
    try:
        if not marks.name or marks.name.startswith("<"):
            raise TypeError("it has no name")
        typed = TypedFunction(run, marks.name, marks.description)
    except (TypeError, NameError, PydanticUserError) as error:
        cause = str(error).partition(". ")[0].splitlines()[0]
        raise LoadError(f"{marks.name or run} cannot be a tool: {cause}. Use types that JSON can hold.") from None
    definition = typed.definition | ({"annotations": marks.annotations} if marks.annotations else {})
    reports_cost = typed.invocation_parameter is not None and may_charge(run, typed.invocation_parameter)
    return Function(run, typed, Tool(definition, most_cost=(lambda _: None) if reports_cost else None))
