"""From a file to a checked `Config`."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError, create_model
from pydantic_core import ErrorDetails

from substrate import textfile
from substrate.config.include import Include, Included, IncludeReader
from substrate.config.model import Config, Settings
from substrate.config.source import KeyPath, Source
from substrate.errors import Reason, SubstrateError
from substrate.home import Home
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


def load_config(path: Path, client: str | None = None) -> Config:
    return parse_config(textfile.read_bytes(path), path, client)


def parse_config(content: bytes, path: Path, client: str | None = None) -> Config:
    """Another program's file counts as a config that includes it and says nothing else."""
    text, itself = textfile.decode(content, str(path)), Include(path=path, client=client)
    if client or any(reader.claims(itself, text, set(_model().model_fields)) for reader in _readers()):
        return _including(Config(_model()(), {}, Source(path), _digest(content)), [_read(itself, content)])
    config = _parse_own(text, path, _digest(content))
    files = list(_included_files(config))
    if not files:
        return config
    digests = [config.hash, *(_digest(content) for _, content in files)]
    return _including(replace(config, hash=_digest("".join(digests).encode())), [_read(*file) for file in files])


def _included_files(config: Config) -> Iterator[tuple[Include, bytes]]:
    for index, include in enumerate(config.settings.include):
        try:
            if not include.optional or include.path.exists():
                yield include, textfile.read_bytes(include.path)
        except SubstrateError as error:
            remedy = "Correct the path, or add `optional: true` if it may be missing."
            raise config.source.error(("include", index), f"{error.message} {remedy}") from None


def _read(include: Include, content: bytes) -> Included:
    text = textfile.decode(content, str(include.path))
    for reader in _readers():
        if included := reader.read(include, text):
            return included
    raise SubstrateError(Reason.BAD_CONFIG, f"{include.path}: only an MCP client's JSON or TOML file can be included.")


def _including(config: Config, included: list[Included]) -> Config:
    source = replace(config.source, included=tuple(file.source for file in included))
    return replace(config, source=source, included=tuple(included))


def review_included(config: Config, home: Home) -> list[str]:
    return [note for reader in _readers() for note in reader.review(config, home)]


@cache
def _readers() -> list[type[IncludeReader]]:
    return [adapter for adapter in installed_adapters() if issubclass(adapter, IncludeReader)]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _parse_own(text: str, path: Path, digest: str) -> Config:
    source = Source.parse(text, path)
    try:
        settings = _model().model_validate(source.data, context={"folder": path.parent})
    except ValidationError as error:
        faults = dict.fromkeys(_describe(fault, source) for fault in error.errors()[:_MOST_FAULTS])
        raise SubstrateError(Reason.BAD_CONFIG, "\n".join(faults)) from None
    sections = {key: getattr(settings, key) for key in settings.model_fields_set - Settings.model_fields.keys()}
    return Config(settings, sections, source, digest)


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
