"""A JSON Schema that somebody else wrote, compiled. Nothing remote is fetched, and no message quotes a value."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Annotated, Any, NoReturn, TypeAlias

import jsonschema_rs
from pydantic import AfterValidator

from substrate.base import longnumber
from substrate.base.strictjson import JsonObject

LONGEST_FAULT = 400
_SMALL_BODY = 4096
_DATA_KEYWORDS = ("const", "default", "enum", "examples")
_NAMING_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")


@dataclass(frozen=True, slots=True)
class Misfit:
    """One way in which a value does not fit: where in it, by which keyword of the schema, and in words."""

    path: tuple[str | int, ...]
    keyword: str
    words: str


class Schema:
    """It is taken at its word. For a tool's schema, which is not, see `model.toolschema`."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._validator = _compile(schema)

    @property
    def broken(self) -> str | None:
        """What is wrong with the schema itself. Nothing fits such a one."""
        return self._validator if isinstance(self._validator, str) else None

    def fits(self, value: Any) -> bool:
        if isinstance(self._validator, str):
            return False
        return self._validator.is_valid(_with_decimals(value))

    def explain(self, value: Any, size: int = _SMALL_BODY + 1) -> tuple[str, str] | None:
        """Where a value that does not fit is wrong, as a JSON Pointer, and how. None if that cannot be told."""
        validator = _compile(rewritten(self._schema, _quick_to_explain)) if size > _SMALL_BODY else self._validator
        try:
            if not isinstance(validator, str):
                validator.validate(_with_decimals(value))  # `iter_errors` would build every error, and hold up the loop
        except jsonschema_rs.ValidationError as error:
            misfit = _described(error)
            return pointer(misfit.path), misfit.words
        return None

    def misfits(self, value: Any, most: int) -> list[Misfit]:
        """Every error is built first, so this is for a schema that does not look far into the value."""
        errors = () if isinstance(self._validator, str) else self._validator.iter_errors(_with_decimals(value))
        return [_described(error) for error in islice(errors, most)]

    def fault_in(self, value: Any) -> str | None:
        """Words that can follow "is wrong". None if the value fits."""
        if self.fits(value):
            return None
        field, fault = self.explain(value) or ("", "it does not fit the schema")
        return f"{field and ' at ' + field}: {fault}"


def part_of(root: Any, part: Any) -> Schema:
    """A subschema, compiled so that its references still lead into the whole."""
    if not mentions(part, "$ref"):
        return Schema(part)

    def moved(schema: JsonObject) -> JsonObject:
        is_pointer = isinstance(ref := schema.get("$ref"), str) and ref.partition("/")[0] == "#"
        rest = {key: value for key, value in schema.items() if key != "$id" or value != root.get("$id")}
        return rest | {"$ref": f"#/$defs/whole{schema['$ref'][1:]}"} if is_pointer else rest

    return Schema(rewritten({"allOf": [part], "$defs": {"whole": root}}, moved))


def objects_in(schema: Any) -> Iterator[JsonObject]:
    """Every JSON object in it, whether or not that is a subschema."""
    waiting = [schema]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            yield part
            waiting += part.values()
        elif isinstance(part, list):
            waiting += part


def mentions(schema: Any, *keywords: str) -> bool:
    return any(not part.keys().isdisjoint(keywords) for part in objects_in(schema))


def pointer(path: Iterable[str | int]) -> str:
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)[:LONGEST_FAULT]


def _sound(schema: JsonObject) -> JsonObject:
    if broken := Schema(schema).broken:
        raise ValueError(f"this is no JSON Schema: {broken}")
    return schema


JsonSchema: TypeAlias = Annotated[JsonObject, AfterValidator(_sound)]
"""For a field of a file that holds one."""


def _compile(schema: Any) -> jsonschema_rs.Validator | str:
    """A validator, or what is wrong with the schema. Servers often write an older draft without saying so."""
    local = rewritten(
        {} if schema is None else _with_decimals(schema), partial(_without_remote_ref, ids=_ids_in(schema))
    )
    undeclared = {key: value for key, value in local.items() if key != "$schema"} if isinstance(local, dict) else local
    attempts: list[tuple[Any, Any]] = [
        (jsonschema_rs.validator_for, local),
        (jsonschema_rs.Draft202012Validator, undeclared),
        (jsonschema_rs.Draft7Validator, undeclared),
        (jsonschema_rs.Draft4Validator, undeclared),
    ]
    faults = []
    for build, candidate in attempts if isinstance(local, dict | bool) else ():
        try:
            # The mask keeps values, which may be secrets, out of messages that are stored.
            validator: jsonschema_rs.Validator = build(
                candidate, validate_formats=False, retriever=_never_fetch, mask="the value"
            )
            return validator
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            faults.append(str(error).splitlines()[0][:LONGEST_FAULT])
    return faults[0] if faults else "it is not an object"


def _with_decimals(value: Any) -> Any:
    """The validator rejects a long number, and judges a `Decimal` by all its digits."""
    return longnumber.replaced(value, _as_decimal) if longnumber.is_in(value) else value


def _as_decimal(number: longnumber.LongNumber) -> Decimal | float:
    try:
        return number.decimal()
    except ValueError:  # only a tool can have written it, since a caller's is refused
        return float(number)


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError("a remote schema is never fetched")


def _ids_in(schema: Any) -> set[str]:
    return {part["$id"].rstrip("#") for part in objects_in(schema) if isinstance(part.get("$id"), str)}


def rewritten(schema: Any, change: Callable[[JsonObject], JsonObject], *, naming: bool = False) -> Any:
    """With `change` applied to every subschema, the innermost first."""
    if isinstance(schema, list):
        return [rewritten(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if naming:
        return {name: rewritten(value, change) for name, value in schema.items()}
    return change(
        {
            key: value if key in _DATA_KEYWORDS else rewritten(value, change, naming=key in _NAMING_KEYWORDS)
            for key, value in schema.items()
        }
    )


def _quick_to_explain(schema: JsonObject) -> JsonObject:
    """For finding the wrong field, never for the verdict.

    The error of an `anyOf` or `oneOf` holds every error of every branch, and that of a double negation holds none.
    A negation also hides what was evaluated, so the keywords that ask must go.
    """
    choices = [{"not": {"not": {key: schema[key]}}} for key in ("anyOf", "oneOf") if key in schema]
    dropped = ("anyOf", "oneOf", "unevaluatedItems", "unevaluatedProperties")
    rest = {key: value for key, value in schema.items() if key not in dropped}
    return rest | {"allOf": [*rest.get("allOf", ()), *choices]} if choices else rest


def _without_remote_ref(schema: JsonObject, ids: set[str]) -> JsonObject:
    """What a remote `$ref` would have checked is left to the tool, and the rest of the schema still holds."""
    remote = isinstance(ref := schema.get("$ref"), str) and _is_remote(ref.partition("#")[0], ids)
    return {key: value for key, value in schema.items() if key != "$ref"} if remote else schema


def _is_remote(document: str, ids: set[str]) -> bool:
    return bool(document) and not any(known.endswith(document) or document.endswith(known) for known in ids if known)


def _described(error: jsonschema_rs.ValidationError) -> Misfit:
    path = list(error.instance_path)
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
        path.append(str(error.kind.property))
    elif isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AdditionalProperties):
        path.append(error.kind.unexpected[0])
    negated = isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Not)
    fault = "the value has none of the forms that are allowed there" if negated else error.message[:LONGEST_FAULT]
    return Misfit(tuple(path), str(error.schema_path[-1]) if error.schema_path else "", fault)
