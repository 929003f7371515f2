"""From a file to a checked `Config`."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import create_model

from substrate.base import textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.strictjson import JsonObject
from substrate.config.documents import read_all
from substrate.config.include import Include, Included, IncludeReader
from substrate.config.model import Config, Settings
from substrate.config.source import Source
from substrate.config.validation import published_schema, validate
from substrate.kernel.providers.adapters import installed_adapters


def load_config(path: Path, client: str | None = None) -> Config:
    return parse_config(textfile.read_bytes(path), path, client)


def parse_config(content: bytes, path: Path, client: str | None = None) -> Config:
    """Another program's file counts as a config that includes it and says nothing else."""
    text, itself = textfile.decode(content, str(path)), Include(path=path, client=client)
    if client or any(reader.claims(itself, text, set(_model().model_fields)) for reader in _readers()):
        return _including(Config(_model()(), {}, Source(path), _digest(content)), [_read(itself, content)])
    config = _with_documents(_parse_own(text, path, _digest(content)))
    files = list(_included_files(config))
    if not files:
        return config
    digests = [config.hash, *(_digest(content) for _, content in files)]
    return _including(replace(config, hash=_digest("".join(digests).encode())), [_read(*file) for file in files])


def _with_documents(config: Config) -> Config:
    if not (config.settings.protocols or config.settings.workflows):
        return config
    from substrate.features.conversations.checker import read_configured_protocol
    from substrate.features.workflows.checker import read_workflow

    protocols = read_all(config.source, "protocols", config.settings.protocols, read_configured_protocol)
    workflows = read_all(config.source, "workflows", config.settings.workflows, read_workflow)
    digests = [config.hash, *(document.version for document in (*protocols, *workflows))]
    return replace(config, protocols=protocols, workflows=workflows, hash=_digest("".join(digests).encode()))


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


def review_protocols(config: Config) -> list[str]:
    return [warning for document in config.protocols for warning in document.warnings]


def review_included(config: Config, home: Home) -> list[str]:
    return [note for reader in _readers() for note in reader.review(config, home)]


@cache
def _readers() -> list[type[IncludeReader]]:
    return [adapter for adapter in installed_adapters() if issubclass(adapter, IncludeReader)]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _parse_own(text: str, path: Path, digest: str) -> Config:
    source = Source.parse(text, path)
    settings = validate(_model(), source.data, source)
    sections = {key: getattr(settings, key) for key in settings.model_fields_set - Settings.model_fields.keys()}
    return Config(settings, sections, source, digest)


def config_schema() -> JsonObject:
    return published_schema(_model())


@cache
def _model() -> type[Settings]:
    sections: dict[str, Any] = {
        key: (kind, None) for adapter in installed_adapters() for key, kind in adapter.sections.items()
    }
    return create_model("SubstrateConfig", __base__=Settings, **sections)


def config_path(home: Home, *, running: bool) -> Path:
    """The config in force, or else the last one used, unless that was a client's file."""
    said = home.announcement()
    if said is None:
        return home.config
    with suppress(SubstrateError):
        if not running and load_config(Path(said.config)).owner:
            return home.config
    return Path(said.config)
