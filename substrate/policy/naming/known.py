"""What there is for a config's names to match."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, cast

from substrate.base.names import OPERATOR
from substrate.config.model import Config
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.model.provider import ProviderState, ProviderStatus, Tool
from substrate.policy.oidc.settings import OIDC

BUILT_IN = ("admin", "substrate")


@dataclass(frozen=True, slots=True)
class Listing:
    """What one provider has said of its tools so far."""

    state: ProviderState = ProviderState.STARTING
    tools: Mapping[str, Tool] = field(default_factory=dict)
    excluded: Collection[str] = ()
    """Those that it has, and that the config keeps it from offering."""

    @classmethod
    def of(cls, status: ProviderStatus, tools: Iterable[Mapping[str, Tool]]) -> Self:
        """A server may list other tools for each agent. A name need match for only one of them."""
        distinct = {id(one): cast("MutableMapping[str, Tool]", one) for one in tools}
        return cls(status.state, ChainMap(*distinct.values()), status.excluded)

    @property
    def has_listed(self) -> bool:
        return self.state is ProviderState.READY or bool(self.tools)


@dataclass(frozen=True)
class Known:
    config: Config
    listings: Mapping[str, Listing]
    """By provider."""
    roster: Roster = field(default_factory=Roster)
    protocols: Callable[[], Collection[str]] = tuple
    paths: Callable[[], Collection[str]] = tuple
    """Those that the HTTP listener can serve, as `doors` names them."""
    leaving: Collection[str] = ()
    """The providers that the config in force has, and this one does not."""

    @cached_property
    def agents(self) -> set[str]:
        """Those that can call."""
        kept = (agent.name for agent in self.roster.agents.values() if agent.state == "active")
        return {OPERATOR, *self.config.settings.agents, *kept}

    @cached_property
    def groups(self) -> set[str]:
        """Those that are defined or have a member."""
        issuers = self.config[OIDC].values()
        memberships = (
            *(agent.groups for agent in self.config.settings.agents.values()),
            *(agent.groups for agent in self.roster.agents.values() if agent.state == "active" and not agent.declared),
            *(issuer.member_of for issuer in issuers),
            *(groups for issuer in issuers for groups in issuer.groups.values()),
        )
        return self.defined_groups.union(*memberships)

    @property
    def defined_groups(self) -> set[str]:
        return {
            *self.config.settings.groups,
            *(name for name, group in self.roster.groups.items() if not group.declared),
        }

    def is_agent(self, name: str) -> bool:
        return name in self.roster.agents or name in self.config.settings.agents

    def is_final(self, provider: str) -> bool:
        """Whether its listing can be held against a config. An agent may offer other tools at any time."""
        return self.listings[provider].state is ProviderState.READY and not self.is_agent(provider)

    def reached(self, patterns: Iterable[str]) -> list[str]:
        """The providers that could have a tool for these patterns. Built-ins, made on demand, come last."""
        return sorted(filter(Rights(patterns).reaches, self.listings), key=BUILT_IN.__contains__)

    def named(self, patterns: Collection[str]) -> Iterator[tuple[str, Tool]]:
        """The tools on offer that these patterns name, with their full names."""
        rights = Rights(patterns)
        for provider in self.reached(patterns):
            tools = self.listings[provider].tools
            yield from ((f"{provider}.{own}", tools[own]) for own in tools if rights.names(f"{provider}.{own}"))
