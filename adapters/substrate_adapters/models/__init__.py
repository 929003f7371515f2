"""Language models behind OpenAI's chat-completions API, as providers. Begin with `provider`.

`entry` is the config's. A call's `completions` go one at a time through the `client`: `requests` has the tools and
the form of what is sent, and `reply` puts each answer together.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from substrate.base.names import fit_name
from substrate.config.model import Config
from substrate.kernel.adapter import EntriesAdapter
from substrate.kernel.providers.plan import ProviderPlan
from substrate.model.provider import Provider
from substrate_adapters.models.entry import SECTION, Endpoint, ModelEntry, Models, resolve


class ModelsAdapter(EntriesAdapter[Endpoint]):
    """One provider for each entry of `models`."""

    kind = "model"
    section = SECTION
    local = True
    sections: ClassVar[Mapping[str, Any]] = {
        SECTION: Annotated[Models, Field(description="Language models behind an OpenAI-compatible API.")]
    }

    @classmethod
    def resolve(cls, entry: ModelEntry, config: Config) -> Endpoint:
        return resolve(entry, config.folder, os.environ)

    def is_pinned(self, entry: ModelEntry) -> bool:
        return False  # the server has no say in the tools' definitions

    def plan(self, config: Config) -> list[ProviderPlan]:
        entries = config.sections.get(SECTION) or {}
        return [_with_fallback(plan, entries[plan.name].fallback) for plan in super().plan(config)]

    def build(self, resolved: Endpoint, name: str) -> Provider:
        from substrate_adapters.models.provider import ModelProvider

        return ModelProvider(name, resolved, self.host)


def _with_fallback(plan: ProviderPlan, fallback: str | None) -> ProviderPlan:
    """A model that cannot start has no tools to name their fallbacks."""
    return replace(plan, fallback=fit_name(fallback), fingerprint=(plan.fingerprint, fallback)) if fallback else plan
