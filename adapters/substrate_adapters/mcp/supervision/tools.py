"""Which of one server's tools each agent sees, and what it is told of the server."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from cachetools import FIFOCache

from substrate.adapter import JsonObject, Tool
from substrate.kernel.providers import methods
from substrate.model.principal import agent_of

_MOST_HELLOS = 64


@dataclass(frozen=True, slots=True)
class _Listing:
    tools: dict[str, Tool] = field(default_factory=dict)
    about: JsonObject = field(default_factory=dict)


class ServerTools:
    """An agent sees what its own instances list, and until it has one, what a fresh instance lists.

    That may depend on what the instance is told of its client, whose `Hello.key` is called `hello` here. None is the
    broker's own. A peer has one listing for all the agents behind it, so it sees what any of their instances lists.
    """

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._common = _Listing()
        self._fresh: FIFOCache[bytes, _Listing] = FIFOCache(_MOST_HELLOS)
        self._own: dict[str, dict[bytes | None, _Listing]] = {}
        self._expected: dict[str, Counter[bytes]] = {}
        """By agent, how many of its open sessions have said each hello."""
        self._shown: dict[str, _Listing] = {}

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._shown.get(agent, self._common).tools

    def about(self, agent: str) -> JsonObject:
        return self._shown.get(agent, self._common).about

    def of_anyone(self) -> Mapping[str, Tool]:
        return _union([self._common, *self._shown.values()]).tools

    def knows(self, hello: bytes) -> bool:
        return hello in self._fresh

    def learn(
        self,
        definitions: Mapping[str, JsonObject],
        about: JsonObject,
        *,
        agent: str | None,
        hello: bytes | None,
        fresh: bool,
    ) -> set[str | None]:
        """Returns whose tools have changed, where None is everybody's, as do the two methods below."""
        before = self._common.tools | self._shown.get(agent or "", self._common).tools
        found = {name: Tool(definition, judges_arguments=True) for name, definition in definitions.items()}
        found |= methods.offered(about["capabilities"]) | {name: methods.TOOLS[name] for name in methods.OF_EXTENSIONS}
        if methods.GET in found or methods.READ in found:  # the first version of MCP had no capability for this
            found[methods.COMPLETE] = methods.TOOLS[methods.COMPLETE]
        listing = _Listing({name: self._tool(before.get(name), tool) for name, tool in found.items()}, about)
        if agent is not None:
            self._own.setdefault(agent, {})[hello] = listing
        concerned = {agent} if agent else set()
        if fresh and hello:
            self._fresh[hello] = listing
            concerned |= {one for one, hellos in self._expected.items() if hello in hellos}
        elif fresh:
            earlier, self._common = self._common, listing
            if listing.tools != earlier.tools:
                self._show({*concerned, *self._shown})
                return {None}
        return self._show(concerned)

    def drop(self, agent: str, hello: bytes | None) -> set[str | None]:
        """One of the agent's instances has ended."""
        own = self._own.get(agent, {})
        own.pop(hello, None)
        if not own:
            self._own.pop(agent, None)
        return self._show([agent])

    def expect(self, agent: str, hello: bytes, sessions: int) -> set[str | None]:
        """So many more of the agent's sessions are open with this hello."""
        hellos = self._expected.pop(agent, Counter())
        hellos[hello] += sessions
        if hellos := +hellos:
            self._expected[agent] = hellos
        return self._show([agent])

    def _show(self, principals: Iterable[str]) -> set[str | None]:
        changed: set[str | None] = set()
        for agent in {name for one in principals for name in (one, agent_of(one))}:
            before = self.tools(agent)
            own = self._own.get(agent, {})
            awaited = (hello for hello in self._expected.get(agent, ()) if hello not in own)
            listings = [*own.values(), *(self._fresh[hello] for hello in awaited if hello in self._fresh)]
            behind = [name for name in self._own if name != agent and agent_of(name) == agent]
            listings += [*[self._common] * bool(behind), *(one for name in behind for one in self._own[name].values())]
            self._shown.pop(agent, None)
            if listings:
                self._shown[agent] = _union(listings)
            if self.tools(agent) != before:
                changed.add(agent_of(agent))
        return changed

    def _tool(self, known: Tool | None, tool: Tool) -> Tool:
        """An unchanged tool stays the same object, and so keeps its hash and its compiled schema."""
        return known if known and known.hash == tool.hash else replace(tool, timeout=tool.timeout or self._timeout)


def _union(listings: list[_Listing]) -> _Listing:
    if len(listings) == 1:
        return listings[0]
    return _Listing({name: tool for one in listings for name, tool in one.tools.items()}, listings[-1].about)
