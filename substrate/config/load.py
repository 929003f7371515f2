"""From a file to a checked `Config`."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError, create_model
from pydantic_core import ErrorDetails

from substrate import textfile
from substrate.config.model import Config, Settings
from substrate.config.source import KeyPath, Source
from substrate.errors import Reason, SubstrateError
from substrate.names import suggestion
from substrate.providers.adapters import installed_adapters
from substrate.strictjson import JsonObject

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


def load_config(path: Path) -> Config:
    return parse_config(textfile.read_bytes(path), path)


def parse_config(content: bytes, path: Path) -> Config:
    source = Source.parse(textfile.decode(content, str(path)), path)
    try:
        settings = _model().model_validate(source.data, context={"folder": path.parent})
    except ValidationError as error:
        faults = dict.fromkeys(_describe(fault, source) for fault in error.errors()[:_MOST_FAULTS])
        raise SubstrateError(Reason.BAD_CONFIG, "\n".join(faults)) from None
    sections = {key: getattr(settings, key) for key in settings.model_fields_set - Settings.model_fields.keys()}
    return Config(settings, sections, source, hashlib.sha256(content).hexdigest())


def config_schema() -> JsonObject:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_model().model_json_schema()}


@cache
def _model() -> type[Settings]:
    sections: dict[str, Any] = {
        key: (kind, None) for adapter in installed_adapters() for key, kind in adapter.sections.items()
    }
    return create_model("SubstrateConfig", __base__=Settings, **sections)


def _describe(fault: ErrorDetails, source: Source) -> str:
    where: KeyPath = tuple(part for part in fault["loc"] if part != "[key]")
    if fault["type"] == "extra_forbidden":
        known = sorted(_keys_at(where[:-1]))
        hint = suggestion(str(where[-1]), known) or (f" The keys here are {', '.join(known)}." if known else "")
        return source.describe(where, f"unknown key.{hint}")
    # pydantic's messages never quote the value, which could be a secret.
    problem = _PLAINLY.get(fault["type"]) or fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return source.describe(where, problem.rstrip(".") + ".")


def _keys_at(where: KeyPath) -> set[str]:
    root = config_schema()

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
