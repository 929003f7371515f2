"""Holds a config's names against the tools that there will be, before it is put in force."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from substrate.base.errors import Reason, SubstrateError
from substrate.config.model import Config
from substrate.features.workflows.catalogue import KIND as WORKFLOW
from substrate.features.workflows.catalogue import tool_of
from substrate.features.workflows.checker import parse_workflow
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.kernel.providers.catalogue import Catalogue, Planned
from substrate.kernel.providers.handle import ProviderHandle
from substrate.model.provider import ProviderState
from substrate.policy.naming import mentions
from substrate.policy.naming.feature import Naming, UnmatchedName
from substrate.policy.naming.known import BUILT_IN, Listing
from substrate.policy.naming.mentions import Kind, Mention, Unmatched
from substrate.policy.naming.unmatched import unmatched

# A provider that takes longer to list its tools is judged when it has.
_LISTING_SECONDS = 5


class Foresight:
    """Starts the providers that a new config's rules name, where that is safe, to see that those tools exist."""

    def __init__(self, catalogue: Catalogue, watch: Naming) -> None:
        self._catalogue = catalogue
        self._watch = watch

    @asynccontextmanager
    async def checked(self, config: Config, wanted: Mapping[str, Planned]) -> AsyncIterator[dict[str, ProviderHandle]]:
        """Raises for names that can never match. Gives the providers that had to be started to find that out.

        Those that are still in the mapping at the end are stopped.
        """
        named = _mentions(config, wanted)
        local = [name for name in _concerned(named, wanted) if wanted[name].plan.local]
        early = {name: handle for name in local if (handle := self._catalogue.start_early(name, wanted[name]))}
        try:
            handles = {name: self._catalogue.unchanged(name, planned) for name, planned in wanted.items()} | early
            await asyncio.gather(*(handle.settled(_LISTING_SECONDS) for name in local if (handle := handles[name])))
            listings = {name: self._watch.listing(handle) if handle else Listing() for name, handle in handles.items()}
            found = self._judge(config, named, listings) if named else []
            if faults := [one for one in found if one.fatal and not self._may_come_back(one, wanted)]:
                lines = (UnmatchedName.of(one, config, in_force=False).message for one in faults)
                raise SubstrateError(Reason.BAD_CONFIG, "\n".join(lines))
            yield early
        finally:
            for handle in early.values():
                self._catalogue.discard(handle)

    async def listed(self) -> None:
        """Gives the providers that the config in force names a moment to list their tools."""
        handles = {handle.name: handle for handle in self._catalogue.configured()}
        concerned = _concerned(self._watch.mentions(), handles)
        await asyncio.gather(*(handles[name].settled(_LISTING_SECONDS) for name in concerned))

    def unstarted(self, config: Config, wanted: Mapping[str, Planned], roster: Roster) -> list[Unmatched]:
        """What can be told with nothing started, and with these agents."""
        listings = {name: Listing() for name in wanted}
        for name, planned in wanted.items():
            if planned.plan.local and not planned.plan.disabled:
                provider = planned.plan.build(name)
                listings[name] = Listing.of(provider.status(), [provider.tools("")])
        return self._judge(config, _mentions(config, wanted), listings, roster)

    def _judge(
        self, config: Config, named: Sequence[Mention], planned: Mapping[str, Listing], roster: Roster | None = None
    ) -> list[Unmatched]:
        catalogue, now = self._catalogue, self._watch.listings()
        agents = [
            handle.name
            for handle in catalogue.configured()
            if catalogue.is_registered(handle.kind) and handle.kind != WORKFLOW
        ]
        listings = {name: now[name] for name in (*BUILT_IN, *agents)} | dict(planned)
        for document in config.documents["workflows"]:
            tool = tool_of(parse_workflow(document.content), document.version)
            listings[document.name] = Listing(ProviderState.READY, {tool.name: tool})
        known = self._watch.known(config, listings)
        # Another node's workflows are in the store before this one has loaded any config.
        leaving = now.keys() - listings.keys() if self._watch.has_config else ()
        return unmatched(named, replace(known, leaving=leaving, roster=roster or known.roster))

    def _may_come_back(self, found: Unmatched, wanted: Mapping[str, Planned]) -> bool:
        """A server may drop a tool, or list it only at times. That must not block reloads about other things."""
        servers = [name for name in _concerned([found.mention], wanted) if not wanted[name].plan.local]
        if found.near or not (servers and self._watch.has_config):
            return False
        in_force = self._watch.mentions()
        return any((one.kind, one.name) == (found.mention.kind, found.mention.name) for one in in_force)


def _mentions(config: Config, wanted: Mapping[str, Planned]) -> list[Mention]:
    planned = (one for name, planned in wanted.items() for one in mentions.in_plan(name, planned.plan))
    return [*mentions.in_settings(config), *planned]


def _concerned(named: Sequence[Mention], providers: Mapping[str, object]) -> list[str]:
    """The providers on whose tools the judgement of these names depends."""
    patterns = {one.name for one in named if one.kind in (Kind.TOOLS, Kind.WHOLE_TOOLS)}
    patterns |= {pattern for one in named if one.kind is Kind.ARGUMENT for pattern in one.tools}
    patterns |= {f"{one.tools[0]}.*" for one in named if one.kind in (Kind.EXCLUDED, Kind.INCLUDED)}
    return list(filter(Rights(patterns).reaches, providers))
