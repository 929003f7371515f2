"""Language models behind OpenAI's chat-completions API, as providers.

entry       A model as the config spells it, and with its variables expanded.
tools       The definitions of `ask` and `chat`.
provider    Gives each call its result, and repairs answers that miss their schema.
errand      One call's requests: retries, and the bill.
narrator    Streamed text as progress.
link        One request through the guard, with every way in which it fails reduced to a `Fault`.
requests    Our messages and tools in the API's form. No I/O.
reply       An answer, put together from its pieces. No I/O.
faults      What a failure means, and whether to try again. No I/O.
structured  Finding the JSON in an answer, and telling the model what is wrong with it. No I/O.
"""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

from substrate.adapter import Adapter, Config, Home, Lack, Provider, ProviderPlan, UnusableProvider
from substrate_adapters.models.entry import SECTION, Endpoint, ModelEntry, Models, resolve


class ModelsAdapter(Adapter):
    kind = "model"
    sections: ClassVar[Mapping[str, Any]] = {SECTION: Models}

    @classmethod
    def lacks(cls, config: Config, home: Home) -> Iterator[Lack]:
        for name, entry in (config.sections.get(SECTION) or {}).items():
            try:
                if not entry.disabled:
                    resolve(entry, config.folder, os.environ)
            except ValueError as fault:
                yield Lack("variables", (SECTION, name), str(fault))

    def plan(self, config: Config) -> list[ProviderPlan]:
        entries: Mapping[str, ModelEntry] = config.sections.get(SECTION) or {}
        return [self._plan(name, entry, config) for name, entry in entries.items()]

    def _plan(self, name: str, entry: ModelEntry, config: Config) -> ProviderPlan:
        try:
            endpoint: Endpoint | str = resolve(entry, config.folder, os.environ)
        except ValueError as fault:
            endpoint = str(fault)
        build = partial(self._build, endpoint)
        # The server has no say in the tools' definitions, so there is nothing to pin.
        return ProviderPlan(name, (SECTION, name), endpoint, build, disabled=entry.disabled, pinned=False)

    def _build(self, endpoint: Endpoint | str, name: str) -> Provider:
        if isinstance(endpoint, str):
            return UnusableProvider(name, endpoint)
        from substrate_adapters.models.provider import ModelProvider

        return ModelProvider(name, endpoint, self.host)
