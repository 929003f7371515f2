"""From a file to a checked `Config`."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, create_model

from substrate.base import textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.finding import Finding
from substrate.base.home import Home
from substrate.config.documents import read_all
from substrate.config.model import Config, Include, Included, Settings, SharedSettings
from substrate.config.source import Source
from substrate.config.types import Section, Setting
from substrate.config.validation import validate

S = TypeVar("S", bound=Section)


class IncludeReader(ABC):
    """A second base class for an adapter that reads other programs' files."""

    @classmethod
    @abstractmethod
    def claims(cls, include: Include, text: str, own_keys: set[str]) -> bool:
        """Whether a file given in place of a config, whose top-level keys would be `own_keys`, is another program's."""

    @classmethod
    @abstractmethod
    def read(cls, include: Include, text: str) -> Included | None:
        """None leaves the file to other readers. Raise only for a fault that spoils all of it, and run nothing."""

    @classmethod
    @abstractmethod
    def review(cls, config: Config, home: Home) -> list[str]:
        """What `substrate config check` should say about the files that it read."""

    @classmethod
    def findings(cls, config: Config, home: Home) -> Iterable[Finding]:
        """What `substrate doctor` should say about other programs' files that lead to the broker."""
        return ()


@dataclass(frozen=True)
class ConfigFormat:
    """What a config may hold, given the features that there are."""

    settings: Sequence[Setting[Any]]
    sections: Mapping[str, Any]
    """The keys that adapters read from `Config.sections`, each with its type."""
    readers: Sequence[type[IncludeReader]]

    @cached_property
    def model(self) -> type[Settings]:
        sections = [Setting(key, kind, None) for key, kind in self.sections.items()]
        return _extended(Settings, [*self.settings, *sections])

    @cached_property
    def shared_model(self) -> type[SharedSettings]:
        return _extended(SharedSettings, [setting for setting in self.settings if setting.shared])

    def parse(self, content: bytes, path: Path, client: str | None = None) -> Config:
        """Another program's file counts as a config that includes it and says nothing else."""
        text, itself = textfile.decode(content, str(path)), Include(path=path, client=client)
        if client or any(reader.claims(itself, text, set(self.model.model_fields)) for reader in self.readers):
            return self._including(self._config(self.model(), Source(path), content), [(itself, content)])
        source = Source.parse(text, path)
        config = self._config(validate(self.model, source.data, source), source, content)
        files = list(_included_files(config))
        if not files:
            return config
        return self._including(replace(config, hash=_joined(config.hash, (_digest(data) for _, data in files))), files)

    def _config(self, settings: Settings, source: Source, content: bytes) -> Config:
        sections = {key: getattr(settings, key) for key in settings.model_fields_set & self.sections.keys()}
        documents = {
            one.key: read_all(source, one.key, getattr(settings, one.key), one.read)
            for one in self.settings
            if one.read
        }
        digest = _digest(content)
        if any(getattr(settings, key) for key in documents):
            digest = _joined(digest, (document.version for key in sorted(documents) for document in documents[key]))
        shared = frozenset(self.shared_model.model_fields)
        return Config(settings, sections, source, digest, documents=documents, shared_keys=shared)

    def _including(self, config: Config, files: Iterable[tuple[Include, bytes]]) -> Config:
        included = tuple(self._read(*file) for file in files)
        source = replace(config.source, included=tuple(file.source for file in included))
        return replace(config, source=source, included=included)

    def _read(self, include: Include, content: bytes) -> Included:
        text = textfile.decode(content, str(include.path))
        for reader in self.readers:
            if included := reader.read(include, text):
                return included
        message = f"{include.path}: only an MCP client's JSON or TOML file can be included."
        raise SubstrateError(Reason.BAD_CONFIG, message)


def _extended(base: type[S], settings: Iterable[Setting[Any]]) -> type[S]:
    fields: dict[str, Any] = {}
    for setting in settings:
        if setting.key in fields or setting.key in base.model_fields:
            message = f"Two installed features own the config key `{setting.key}`. Uninstall one of them."
            raise SubstrateError(Reason.CANNOT_START, message)
        described = Field(setting.default, description=setting.description)
        fields[setting.key] = setting.kind, described if setting.description else setting.default
    return create_model("SubstrateConfig", __base__=base, **fields)


def _included_files(config: Config) -> Iterator[tuple[Include, bytes]]:
    for index, include in enumerate(config.settings.include):
        try:
            if not include.optional or include.path.exists():
                yield include, textfile.read_bytes(include.path)
        except SubstrateError as error:
            remedy = "Correct the path, or add `optional: true` if it may be missing."
            raise config.source.error(("include", index), f"{error.message} {remedy}") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _joined(first: str, others: Iterable[str]) -> str:
    return _digest("".join([first, *others]).encode())
