"""A2A agents as providers.

entry          An agent as the config spells it, and with its variables expanded. It alone needs no a2a-sdk.
provider       Keeps the card fresh.
calls          Gives each call its outcome, and cancels the tasks that nobody follows.
card, tool     Finding and checking the card, and the one tool that it becomes.
link, wire     One request at a time through a2a-sdk's client, and beneath it through the guard. See `grpc_wire`.
near_misses    Mends answers that are slightly off the spec. No I/O.
errand         One call: a message, and the task that it starts, followed to its end.
observer       Follows that task: by a stream while one works, and otherwise by polling.
task           What is known of that task. No I/O.
audience       Whom an errand is run for: `toolcall` for a caller of the tool, `turn` for a client of A2A.
pieces         Withholds and joins streamed text, so that nothing secret gets out in halves.
asking         The agent's question as an elicitation, and the answer as a message. No I/O.
conversations  Which remote context each caller's names stand for.
turns, aliases A client's ids of tasks and messages at the agent's end: as stored, and as put in each other's place.
"""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar

from pydantic import Field

from substrate.adapter import Config, Provider, Reason, SubstrateError, Text, UnusableProvider
from substrate.kernel.adapter import EntriesAdapter
from substrate_adapters.a2a.agents.entry import SECTION, AgentEntry, Remote, resolve

_NO_EXTRA = f"`{SECTION}` needs the extra `a2a`. Install it with: pip install 'substrate-broker[a2a]'"


class AgentsAdapter(EntriesAdapter[Remote]):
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
