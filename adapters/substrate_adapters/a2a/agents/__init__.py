"""A2A agents as providers.

entry          An agent as the config spells it, and with its variables expanded. It alone needs no a2a-sdk.
provider       Keeps the card fresh.
calls          Gives each call its outcome, and cancels the tasks that nobody follows.
card, tool     Finding and checking the card, and the one tool that it becomes.
link, wire     One request at a time through a2a-sdk's client, and beneath it through the guard.
errand         One call: a message, and the task that it starts, followed to its end.
task           What is known of that task, and the result that it makes. No I/O.
asking         The agent's question as an elicitation, and the answer as a message. No I/O.
conversations  Which remote context each caller's names stand for.
"""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any, ClassVar

from substrate.adapter import (
    Adapter,
    Config,
    Home,
    Lack,
    Provider,
    ProviderPlan,
    Reason,
    SubstrateError,
    Text,
    UnusableProvider,
)
from substrate_adapters.a2a.agents.entry import SECTION, AgentEntry, Remote, resolve

_NO_EXTRA = f"`{SECTION}` needs the extra `a2a`. Install it with: pip install 'substrate-broker[a2a]'"


class AgentsAdapter(Adapter):
    kind = "a2a"
    sections: ClassVar[Mapping[str, Any]] = {SECTION: dict[Text, AgentEntry]}

    @classmethod
    def check(cls, config: Config) -> None:
        if config.sections.get(SECTION) and not find_spec("a2a"):
            raise SubstrateError(Reason.BAD_CONFIG, _NO_EXTRA)

    @classmethod
    def lacks(cls, config: Config, home: Home) -> Iterator[Lack]:
        for name, entry in (config.sections.get(SECTION) or {}).items():
            try:
                if not entry.disabled:
                    resolve(entry, config.folder, os.environ)
            except ValueError as fault:
                yield Lack("variables", (SECTION, name), str(fault))

    def plan(self, config: Config) -> list[ProviderPlan]:
        entries: Mapping[str, AgentEntry] = config.sections.get(SECTION) or {}
        return [self._plan(name, entry, config) for name, entry in entries.items()]

    def _plan(self, name: str, entry: AgentEntry, config: Config) -> ProviderPlan:
        try:
            remote: Remote | str = resolve(entry, config.folder, os.environ) if find_spec("a2a") else _NO_EXTRA
        except ValueError as fault:
            remote = str(fault)
        build = partial(self._build, remote)
        return ProviderPlan(name, (SECTION, name), remote, build, disabled=entry.disabled, pinned=entry.pin)

    def _build(self, remote: Remote | str, name: str) -> Provider:
        if isinstance(remote, str):
            return UnusableProvider(name, remote)
        from substrate_adapters.a2a.agents.provider import AgentProvider

        return AgentProvider(name, remote, self.host)
