"""How an adapter joins the broker."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, Literal, TypeVar

from substrate.base.home import Home
from substrate.base.installed import installed
from substrate.config.model import Config
from substrate.config.source import KeyPath
from substrate.kernel.feature import AsgiApp, Feature
from substrate.kernel.providers.plan import ProviderPlan, UnusableProvider
from substrate.model.provider import Provider


@dataclass(frozen=True, slots=True)
class SocketDoor:
    """A route that also takes WebSockets, which the listener refuses at every other."""

    app: AsgiApp
    largest_message: Callable[[], int]
    """A socket is closed at a message of more bytes, before that is read."""
    origins: Callable[[], tuple[str, ...]] = tuple
    """Patterns for the pages that may use this route, beside those of `allowed_origins`."""

    def __call__(self, *arguments: Any) -> Awaitable[None]:
        return self.app(*arguments)


@dataclass(frozen=True, slots=True)
class Lack:
    """What a valid config needs, and this machine does not have."""

    of: Literal["commands", "variables", "extras"]
    where: KeyPath
    problem: str
    """It says how to mend it, and holds no secret."""


@dataclass(frozen=True, slots=True)
class Exposure:
    """A provider is given a folder with the broker's own files."""

    where: KeyPath
    outcome: Literal["hidden", "in reach", "not started"]
    account: str
    """Unless they are hidden, it says how to mend that. It holds no secret."""


class Adapter(Feature):
    """A feature that is installed under the entry-point group `substrate.adapters`, and may also bring providers."""

    installed = True
    kind: ClassVar[str]
    """What `substrate status` calls its providers."""
    sections: ClassVar[Mapping[str, Any]] = {}
    """The top-level config keys that it owns, each with the pydantic type of its value."""

    @classmethod
    def check(cls, config: Config) -> None:
        """Raise for a fault that can be found without a broker, for `substrate config check`."""

    @classmethod
    def lacks(cls, config: Config, home: Home) -> Iterable[Lack]:
        """For `substrate doctor`. It starts, contacts and changes nothing."""
        return ()

    @classmethod
    def exposures(cls, config: Config, home: Home) -> Iterable[Exposure]:
        """For `substrate doctor`. It may try out a provider's confinement, but does not start the provider."""
        return ()

    def plan(self, config: Config) -> list[ProviderPlan]:
        """Say which providers a config asks for, and start nothing: the config may yet be rejected."""
        return []


def installed_adapters() -> list[type[Adapter]]:
    return [entry.load() for entry in installed("adapters")]


Resolved = TypeVar("Resolved")


class EntriesAdapter(Adapter, Generic[Resolved]):
    """For a section of the config that names one provider for each entry.

    Each entry has `disabled`. One that cannot be resolved fails alone, and `substrate doctor` says why.
    """

    section: ClassVar[str]
    local: ClassVar[bool] = False
    """As in `ProviderPlan`."""

    @classmethod
    def resolve(cls, entry: Any, config: Config) -> Resolved:
        """The entry with its variables expanded, which is its fingerprint. A `ValueError` must hold no secret."""
        raise NotImplementedError

    def build(self, resolved: Resolved, name: str) -> Provider:
        raise NotImplementedError

    def is_pinned(self, entry: Any) -> bool:
        return True

    @classmethod
    def lacks(cls, config: Config, home: Home) -> Iterator[Lack]:
        for name, entry in (config.sections.get(cls.section) or {}).items():
            try:
                if not entry.disabled:
                    cls.resolve(entry, config)
            except ValueError as fault:
                yield Lack("variables", (cls.section, name), str(fault))

    def plan(self, config: Config) -> list[ProviderPlan]:
        return [self._plan(name, entry, config) for name, entry in (config.sections.get(self.section) or {}).items()]

    def _plan(self, name: str, entry: Any, config: Config) -> ProviderPlan:
        plan = partial(ProviderPlan, name, (self.section, name), disabled=entry.disabled, pinned=self.is_pinned(entry))
        try:
            resolved = self.resolve(entry, config)
        except ValueError as fault:
            return plan(str(fault), partial(UnusableProvider, cause=str(fault)))
        return plan(resolved, partial(self.build, resolved), local=self.local)
