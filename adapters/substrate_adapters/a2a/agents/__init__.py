"""A2A agents as providers. Begin with `provider`. Only `entry`, the config's, works without the extra `a2a`.

card, tool                  Finding and checking the card, and the one tool that it becomes.
remote_call, observer, task One call: its message is sent, and the task that this starts is followed.
requester, turn             Whom that is done for: a caller of the tool, or a client of A2A.
client, transports, repair  One request through a2a-sdk and the guard, and answers that are slightly off the spec.
chunks                      Withholds and joins streamed text, so that nothing secret gets out in halves.
conversations               Which remote context and task each caller's names stand for.
"""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar

from pydantic import Field

from substrate.base.errors import Reason, SubstrateError
from substrate.config.model import Config
from substrate.config.types import Text
from substrate.kernel.adapter import EntriesAdapter
from substrate.kernel.providers.plan import UnusableProvider
from substrate.model.provider import Provider
from substrate_adapters.a2a.agents.entry import SECTION, AgentEntry, Remote, resolve

_NO_EXTRA = f"`{SECTION}` needs the extra `a2a`. Install it with: pip install 'substrate-broker[a2a]'"


class AgentsAdapter(EntriesAdapter[Remote]):
    """One provider for each entry of `a2aAgents`."""

    kind = "a2a"
    section = SECTION
    sections: ClassVar[Mapping[str, Any]] = {
        SECTION: Annotated[
            dict[Text, AgentEntry], Field(description="Agents that speak A2A, each offered as a provider.")
        ]
    }

    @classmethod
    def check(cls, config: Config) -> None:
        if config.sections.get(SECTION) and not find_spec("a2a"):
            raise SubstrateError(Reason.BAD_CONFIG, _NO_EXTRA)

    @classmethod
    def resolve(cls, entry: AgentEntry, config: Config) -> Remote:
        return resolve(entry, config.folder, os.environ)

    def is_pinned(self, entry: AgentEntry) -> bool:
        return entry.pin

    def build(self, resolved: Remote, name: str) -> Provider:
        if not find_spec("a2a"):
            return UnusableProvider(name, _NO_EXTRA)
        from substrate_adapters.a2a.agents.provider import AgentProvider

        return AgentProvider(name, resolved, self.host)
