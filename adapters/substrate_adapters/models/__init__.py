"""Language models behind OpenAI's chat-completions API, as providers.

entry       A model as the config spells it, and with its variables expanded.
tools       The definitions of `ask` and `chat`.
provider    Gives each call its result, and repairs answers that miss their schema.
errand      One call's requests: retries, and the bill.
progress    Streamed text as progress.
link        One request through the guard, with every way in which it fails reduced to a `Fault`.
requests    Our messages and tools in the API's form. No I/O.
reply       An answer, put together from its pieces. No I/O.
endings     Whether an answer is whole. No I/O.
tokens      How many a request can take, and how many it took. No I/O.
faults      What a failure means, and whether to try again. No I/O.
structured  Finding the JSON in an answer, and telling the model what is wrong with it. No I/O.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from substrate.adapter import Config, Provider, ProviderPlan
from substrate.base.names import fit_name
from substrate.kernel.adapter import EntriesAdapter
from substrate_adapters.models.entry import SECTION, Endpoint, ModelEntry, Models, resolve


class ModelsAdapter(EntriesAdapter[Endpoint]):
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
