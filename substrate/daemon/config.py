"""Reads and edits configs, with the keys of all the features that are built in or installed."""

from collections.abc import MutableMapping
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from substrate.base import textfile
from substrate.base.errors import SubstrateError
from substrate.base.home import Home
from substrate.base.strictjson import JsonObject
from substrate.config.edit import editing
from substrate.config.load import ConfigFormat, IncludeReader
from substrate.config.model import Config
from substrate.config.validation import published_schema
from substrate.daemon.features import BUILT_IN, SETTINGS
from substrate.kernel.adapter import installed_adapters


@cache
def config_format() -> ConfigFormat:
    adapters = installed_adapters()
    return ConfigFormat(
        [*SETTINGS, *(setting for feature in (*BUILT_IN, *adapters) for setting in feature.settings)],
        {key: kind for adapter in adapters for key, kind in adapter.sections.items()},
        [adapter for adapter in adapters if issubclass(adapter, IncludeReader)],
    )


def load_config(path: Path, client: str | None = None) -> Config:
    return parse_config(textfile.read_bytes(path), path, client)


def parse_config(content: bytes, path: Path, client: str | None = None) -> Config:
    return config_format().parse(content, path, client)


def edit_config(path: Path) -> AbstractContextManager[MutableMapping[str, Any]]:
    return editing(path, config_format())


def config_schema() -> JsonObject:
    return published_schema(config_format().model)


def review_included(config: Config, home: Home) -> list[str]:
    return [note for reader in config_format().readers for note in reader.review(config, home)]


def config_path(home: Home, *, running: bool) -> Path:
    """The config in force, or else the last one used, unless that was a client's file."""
    last = home.announcement()
    if last is None:
        return home.config
    with suppress(SubstrateError):
        if not running and load_config(Path(last.config)).owner:
            return home.config
    return Path(last.config)
