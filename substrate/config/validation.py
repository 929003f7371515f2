"""Checks a file's data against a model, and says what is wrong by file, line and key."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.config.source import KeyPath, Source

M = TypeVar("M", bound=BaseModel)

_MOST_FAULTS = 20
_PLAINLY = {
    "missing": "this key is required",
    "dict_type": "this must be a mapping of keys to values",
    "model_type": "this must be a mapping of keys to values",
    "list_type": "this must be a list, such as [a, b]",
    "tuple_type": "this must be a list, such as [a, b]",
    "string_type": "this must be text",
    "path_type": "this must be a path",
}


def validate(model: type[M], data: Any, source: Source) -> M:
    try:
        return model.model_validate(data, context={"folder": source.path.parent})
    except ValidationError as error:
        schema = model.model_json_schema()
        faults = dict.fromkeys(_describe(fault, source, schema) for fault in error.errors()[:_MOST_FAULTS])
        raise SubstrateError(Reason.BAD_CONFIG, "\n".join(faults)) from None


def published_schema(model: type[BaseModel]) -> JsonObject:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}


def _describe(fault: ErrorDetails, source: Source, schema: JsonObject) -> str:
    where: KeyPath = tuple(part for part in fault["loc"] if part != "[key]")
    if fault["type"] == "extra_forbidden":
        known = sorted(_keys_at(where[:-1], schema))
        hint = suggestion(str(where[-1]), known) or (f" The keys here are {', '.join(known)}." if known else "")
        return source.describe(where, f"unknown key.{hint}")
    if fault["type"] == "too_short" and fault["ctx"]["min_length"] == 1:
        return source.describe(where, "this must have at least 1 entry.")
    # pydantic's messages never quote the value, which could be a secret.
    problem = _PLAINLY.get(fault["type"]) or fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return source.describe(where, problem.rstrip(".") + ".")


def _keys_at(where: KeyPath, root: JsonObject) -> set[str]:
    def alternatives(schemas: Iterable[Any]) -> Iterator[JsonObject]:
        for schema in schemas:
            if isinstance(schema, dict):
                yield schema
                referenced = [root["$defs"][schema["$ref"].rpartition("/")[2]]] if "$ref" in schema else []
                yield from alternatives([*referenced, *schema.get("anyOf", ()), *schema.get("oneOf", ())])

    level = [root]
    for part in where:
        level = list(
            alternatives(
                schema.get("properties", {}).get(part) or schema.get("additionalProperties") or schema.get("items")
                for schema in level
            )
        )
    return {key for schema in level for key in schema.get("properties", ())}
