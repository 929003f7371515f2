"""The arguments fit the tool's input schema."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import jsonschema_rs

from substrate.agents.rights import Rights
from substrate.errors import Reason, SubstrateError
from substrate.gate.request import Request
from substrate.providers.base import Tool
from substrate.strictjson import JsonObject

_LONGEST_FAULT = 400
_SMALL_BODY = 4096
_DATA_KEYWORDS = ("const", "default", "enum", "examples")
_NAMING_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")


class FitsSchema:
    def __init__(self) -> None:
        self._validators: WeakKeyDictionary[Tool, jsonschema_rs.Validator | str] = WeakKeyDictionary()

    async def __call__(self, request: Request) -> None:
        validator = self._validators.get(request.tool)
        if validator is None:
            validator = self._validators[request.tool] = _compile(request.tool.definition.get("inputSchema", {}))
        if not isinstance(validator, str) and validator.is_valid(request.arguments):
            return
        name = request.header.tool
        if Rights(request.config.settings.unchecked).allows(name):
            return
        if isinstance(validator, str):
            raise SubstrateError(
                Reason.PROVIDER_ERROR,
                f"The input schema of {name} is broken ({validator}), so no arguments can be checked. "
                "An operator can list the tool under `unchecked` in the config.",
            )
        if len(request.envelope.body) > _SMALL_BODY:
            validator = _compile(_rewritten(request.tool.definition["inputSchema"], _quick_to_explain))
        try:
            if not isinstance(validator, str):
                validator.validate(request.arguments)  # `iter_errors` would build every error, and hold up the loop
        except jsonschema_rs.ValidationError as error:
            raise _refusal(name, error) from None
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"The arguments do not fit the input schema of {name}. Follow it.")


def _compile(schema: Any) -> jsonschema_rs.Validator | str:
    """A validator, or what is wrong with the schema. Servers often write an older draft without saying so."""
    local = _rewritten({} if schema is None else schema, partial(_without_remote_ref, ids=_ids_in(schema)))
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
            faults.append(str(error).splitlines()[0][:_LONGEST_FAULT])
    return faults[0] if faults else "it is not an object"


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError("a remote schema is never fetched")


def _ids_in(schema: Any) -> set[str]:
    if not isinstance(schema, dict | list):
        return set()
    own = schema.get("$id") if isinstance(schema, dict) else None
    nested = (_ids_in(child) for child in (schema.values() if isinstance(schema, dict) else schema))
    return ({own.rstrip("#")} if isinstance(own, str) else set[str]()).union(*nested)


def _rewritten(schema: Any, change: Callable[[JsonObject], JsonObject], *, naming: bool = False) -> Any:
    """With `change` applied to every subschema, the innermost first."""
    if isinstance(schema, list):
        return [_rewritten(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if naming:
        return {name: _rewritten(value, change) for name, value in schema.items()}
    return change(
        {
            key: value if key in _DATA_KEYWORDS else _rewritten(value, change, naming=key in _NAMING_KEYWORDS)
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


def _refusal(tool: str, error: jsonschema_rs.ValidationError) -> SubstrateError:
    path = list(error.instance_path)
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
        path.append(str(error.kind.property))
    elif isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AdditionalProperties):
        path.append(error.kind.unexpected[0])
    field = "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)[:_LONGEST_FAULT]
    negated = isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Not)
    fault = "the value has none of the forms that are allowed there" if negated else error.message[:_LONGEST_FAULT]
    return SubstrateError(
        Reason.BAD_ARGUMENTS,
        f"The arguments of {tool} are wrong{field and ' at ' + field}: {fault}. Follow the tool's input schema.",
        {"field": field},
    )
