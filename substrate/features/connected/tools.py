"""The built-ins by which an agent offers tools, and finds out who else is there."""

from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.base.errors import Reason, SubstrateError
from substrate.features.connected.instance import OnStream, Terms
from substrate.features.connected.switchboard import PROVIDE, Switchboard
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.registry import Registry
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model import definitions
from substrate.model.provider import Tool

_MOST_CONCURRENT = 4096


class Offered(BaseModel):
    tools: list[str]
    """By their full names."""
    withheld: list[str]
    """Those whose definitions have changed, and wait for an operator."""
    instances: int
    differing: int
    """How many of the agent's other instances offer other tools."""


class Summary(BaseModel):
    name: str
    description: str | None


class Entry(BaseModel):
    name: str
    did: str
    online: bool
    instances: int
    tools: list[Summary]


class Directory(BaseModel):
    agents: list[Entry]


class ConnectedTools:
    def __init__(self, switchboard: Switchboard, registry: Registry, catalogue: Catalogue) -> None:
        self._switchboard = switchboard
        self._registry = registry
        self._catalogue = catalogue

    @builtin(PROVIDE, Kind.CHANGE)
    async def provide(
        self,
        call: BuiltinCall,
        tools: Annotated[list[dict[str, Any]], Field(max_length=definitions.MOST_TOOLS)],
        concurrency: Annotated[int, Field(ge=1, le=_MOST_CONCURRENT)] = 16,
    ) -> Offered:
        """Offer MCP Tools under your own name, in place of your last offer. Only for a gRPC Connect stream."""
        if not isinstance(call.caller, OnStream):
            raise SubstrateError(
                Reason.BAD_USAGE,
                "Tools are offered on the gRPC Connect stream that is to serve them. Use `substrate provide`.",
            )
        stored = definitions.checked(tools)
        named = {f"{call.agent}.{tool.name}": tool for tool in map(Tool, tools)}
        hashes = {tool.name: tool.wording for tool in named.values()}
        handle = self._catalogue.handle(call.agent)
        terms = Terms(stored, hashes, concurrency) if tools else None
        offers = await self._switchboard.offer(call.tx, call.caller.instance, terms)
        return Offered(
            tools=list(named),
            withheld=[
                name for name, tool in named.items() if handle and not self._catalogue.shows(handle, "", name, tool)
            ],
            instances=len(offers),
            differing=sum({name: tool.wording for name, tool in offer.tools.items()} != hashes for offer in offers),
        )

    @builtin("substrate.directory", Kind.QUERY, personal=True)
    async def directory(
        self, call: BuiltinCall, name: Annotated[str, Field(max_length=256)] = "*", online: bool | None = None
    ) -> Directory:
        """List the agents that you may call or write to: their DIDs, who is online, and the tools that each offers.

        `name` is a glob. With `online`, only those that are, or that are not.
        """
        connected = await self._switchboard.presence.online()
        asker = self._registry.current(call.caller)
        entries = (
            self._entry(agent, asker, agent.name in connected)
            for _, agent in sorted(self._registry.roster.agents.items())
            if agent.state == "active" and fnmatchcase(agent.name, name) and _knows(asker, agent.name)
        )
        return Directory(agents=[entry for entry in entries if online in (None, entry.online)])

    def _entry(self, agent: Agent, asker: Agent, connected: bool) -> Entry:
        instances, handle = len(self._switchboard.offers(agent.name)), self._catalogue.handle(agent.name)
        named = {f"{agent.name}.{name}": tool for name, tool in (handle.tools(asker.name) if handle else {}).items()}
        tools = [
            Summary(name=name, description=shown.definition.get("description"))
            for name, tool in sorted(named.items())
            if (asker.name == agent.name or asker.rights.names(name))
            and (shown := handle and self._catalogue.shows(handle, asker.name, name, tool))
        ]
        return Entry(
            name=agent.name, did=agent.did, online=connected or instances > 0, instances=instances, tools=tools
        )


def _knows(asker: Agent, name: str) -> bool:
    rights = asker.rights
    return (
        name == asker.name
        or rights.reaches(name)
        or rights.allows("substrate.send", name)
        or rights.allows("admin.agent_list")
    )
