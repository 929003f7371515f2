"""What the adapters share whose one section of the config names a provider for each entry."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from substrate.base.home import Home
from substrate.config.model import Config
from substrate.kernel.providers.adapters import Adapter, Lack, ProviderPlan
from substrate.kernel.providers.unusable import UnusableProvider
from substrate.model.provider import Provider

Resolved = TypeVar("Resolved")


class EntriesAdapter(Adapter, Generic[Resolved]):
    """Each entry has `disabled`. One that cannot be resolved fails alone, and `substrate doctor` says why."""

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
