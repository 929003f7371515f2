"""Keeps the judgement of a config's names current while providers list their tools and agents come and go."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cachetools import FIFOCache
from pydantic import BaseModel

from substrate.config.model import Config
from substrate.config.source import Source
from substrate.kernel.agents.roster import Roster
from substrate.kernel.feature import Feature, Host
from substrate.kernel.providers.catalogue import NOTHING
from substrate.kernel.providers.handle import ProviderHandle
from substrate.model.provider import Notice, ProviderState, Tool
from substrate.policy.naming import mentions
from substrate.policy.naming.known import BUILT_IN, Known, Listing
from substrate.policy.naming.mentions import Kind, Mention, Unmatched
from substrate.policy.naming.unmatched import unmatched

log = logging.getLogger("substrate.config")

_OF_TOOLS = (Kind.TOOLS, Kind.WHOLE_TOOLS, Kind.ARGUMENT, Kind.EXCLUDED)
_MOST_SHOWN = 5


class UnmatchedName(BaseModel):
    name: str
    message: str
    """With the file, line and key."""
    fatal: bool
    """A config that has it is refused."""
    withheld: list[str]
    """The tools that cannot be called until it is mended."""

    @classmethod
    def of(cls, found: Unmatched, config: Config, *, in_force: bool) -> "UnmatchedName":
        problem, withheld = found.problem, found.withheld if in_force else []
        if withheld:
            more = f" and {len(withheld) - _MOST_SHOWN} more" * (len(withheld) > _MOST_SHOWN)
            problem += f" Withheld until this is mended: {', '.join(withheld[:_MOST_SHOWN])}{more}."
        where = found.mention.where
        if config.policy_from and where[0] in config.shared_keys:
            message = f"In the config that another node loaded, {Source(Path()).describe(where, problem)}"
        else:
            message = config.source.describe(where, problem)
        return cls(name=found.mention.name, message=message, fatal=found.fatal, withheld=withheld)


class Naming(Feature):
    """Judges the config's names whenever something changes, logs what it finds, and says which tools that withholds."""

    def __init__(
        self, host: Host, paths: Callable[[], Collection[str]], protocols: Callable[[Config], Collection[str]]
    ) -> None:
        """`paths` gives those that the HTTP listener can serve, and `protocols` a config's, with the library's."""
        super().__init__(host)
        self._config, self._catalogue = host.config, host.catalogue
        self._paths = paths
        self._protocols = protocols
        self._mentions: tuple[Config | None, Sequence[Mention]] = None, ()
        self._unguarded: Config | None = None
        """The config last found to have no guard that names a tool."""
        self._own_listings: dict[str, set[str]] = {}
        """By provider, the agents for which it has listed tools of their own."""
        self._verdicts: FIFOCache[object, tuple[Config, Mapping[str, Tool], Mapping[str, str]]] = FIFOCache(4096)
        """Each holds on to the objects whose ids are its key."""
        self._reported: set[str] = set()
        self._withheld: set[str] = set()
        self._review_is_due = False
        self._switching = False
        self.has_config = False
        """Whether this node has put one in force yet."""

    def known(self, config: Config, listings: Mapping[str, Listing]) -> Known:
        return Known(config, listings, self.host.registry.roster, partial(self._protocols, config), self._paths)

    def listings(self) -> dict[str, Listing]:
        handles = (*map(self._catalogue.handle, BUILT_IN), *self._catalogue.configured())
        return {handle.name: self.listing(handle) for handle in handles if handle}

    def listing(self, handle: ProviderHandle, *first: Mapping[str, Tool]) -> Listing:
        return Listing.of(handle.status(), [*first, *map(handle.tools, ("", *self._own_listings.get(handle.name, ())))])

    def mentions(self) -> list[Mention]:
        """Those of the config in force, and of the providers that are running."""
        planned = (one for handle in self._catalogue.configured() for one in mentions.in_plan(handle.name, handle.plan))
        return [*self._in_settings(self._config()), *planned]

    def report(self) -> list[UnmatchedName]:
        config, named = self._config(), self.mentions()
        found = unmatched(named, self.known(config, self.listings())) if named else []
        return [UnmatchedName.of(one, config, in_force=True) for one in found]

    @contextmanager
    def switching(self) -> Iterator[None]:
        """While a config is being put in force, its names and the providers do not yet belong together."""
        self._switching = True
        try:
            yield
            self.has_config = True
        finally:
            self._switching = False
            self.changed()

    def changed(self) -> None:
        self._verdicts = FIFOCache(4096)
        self.host.catalogue.revise()
        if not self._review_is_due:
            self._review_is_due = True
            asyncio.get_running_loop().call_soon(self._review)

    def roster_changed(self, before: Roster, after: Roster) -> None:
        self.changed()

    def noticed(self, notice: Notice) -> None:
        if notice.kind == "tools_changed":
            if notice.provider and notice.agent:
                self._own_listings.setdefault(notice.provider, set()).add(notice.agent)
            self.changed()

    def _review(self) -> None:
        """Logs what is new, and tells clients of tools that have left or joined their lists."""
        self._review_is_due = False
        if self._switching or self._catalogue.closed or not self.has_config:
            return
        report = self.report()
        for name in report:
            if name.message not in self._reported:
                log.warning("%s", name.message)
        self._reported = {name.message for name in report}
        before, self._withheld = self._withheld, {tool for name in report for tool in name.withheld}
        for provider in {tool.partition(".")[0] for tool in before ^ self._withheld}:
            self._catalogue.notify(Notice(provider, "tools_changed"))

    def _in_settings(self, config: Config) -> Sequence[Mention]:
        if self._mentions[0] is not config:
            self._mentions = config, mentions.in_settings(config)
            if not any(map(_can_withhold, self._mentions[1])):
                self._unguarded = config
        return self._mentions[1]

    def withheld(self, handle: ProviderHandle, agent: str, config: Config | None) -> Mapping[str, str]:
        """Judged by the very listing that the caller is about to use, so that no call can get in ahead of it."""
        config = config or self._config()
        if config is self._unguarded and not handle.plan.excluded:
            return NOTHING
        tools = handle.tools(agent)
        key = id(config), handle.name, id(tools), len(tools)
        try:
            return self._verdicts[key][2]
        except KeyError:
            pass
        if handle.name in BUILT_IN or not tools:
            return NOTHING
        listings = self.listings() | {handle.name: self.listing(handle, tools)}
        guards = [
            one
            for one in (*self._in_settings(config), *mentions.in_plan(handle.name, handle.plan))
            if _can_withhold(one)
        ]
        verdict = {
            tool: found.mention.name
            for found in unmatched(guards, self.known(config, listings))
            for tool in found.withheld
            if tool.partition(".")[0] == handle.name
        }
        # A provider that fails to start tells nobody, and that may change the verdict.
        if not (verdict and any(listing.state is ProviderState.STARTING for listing in listings.values())):
            self._verdicts[key] = config, tools, verdict or NOTHING
        return verdict or NOTHING


def _can_withhold(mention: Mention) -> bool:
    return mention.guards and mention.kind in _OF_TOOLS
