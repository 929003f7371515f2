"""Who has a stream open, on any node, and the directory that tells agents so."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sized
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from substrate.base.errors import SubstrateError
from substrate.kernel.agents.agent import Agent
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.store import Store, Transaction
from substrate.store.cluster.membership import IS_GONE

_SETTLE_SECONDS = 1.0


class Presence:
    """Other nodes are told once a second at most, and only of a change that has lasted as long.

    So idle streams cost no write, and neither does a command that connects for one call.
    """

    def __init__(self, store: Store, node: str) -> None:
        self._store = store
        self._node = node
        self._streams: Counter[str] = Counter()
        self._changed = asyncio.Event()
        self._written: set[str] | None = set()
        """None if there is no telling what the store has."""
        self._swept = False

    def enter(self, agent: str) -> None:
        self._streams[agent] += 1
        self._changed.set()

    def leave(self, agent: str) -> None:
        self._streams[agent] -= 1
        if not self._streams[agent]:
            del self._streams[agent]
        self._changed.set()

    async def online(self) -> set[str]:
        sql = "SELECT agent FROM online WHERE node != $1"
        return {*self._streams, *(agent for (agent,) in await self._store.fetch(sql, self._node))}

    async def publish(self) -> None:
        """Runs until cancelled."""
        while await self._changed.wait():
            self._changed.clear()
            before = set(self._streams)
            await asyncio.sleep(_SETTLE_SECONDS)
            wanted = self._streams.keys() & {*before, *(self._written or ())}
            written, self._swept = None if self._swept else self._written, False
            if wanted != written:
                self._written = None
                with suppress(SubstrateError):
                    await self._store.write(partial(self._write, written, wanted))
                    self._written = wanted
                if self._written is None:
                    self._changed.set()

    async def _write(self, written: set[str] | None, wanted: set[str], tx: Transaction) -> None:
        if written is None:
            await tx.execute("DELETE FROM online WHERE node = $1", self._node)
        written = written or set()
        gone, come = ([(self._node, agent) for agent in agents] for agents in (written - wanted, wanted - written))
        await tx.execute_many("DELETE FROM online WHERE node = $1 AND agent = $2", gone)
        await tx.execute_many("INSERT INTO online VALUES ($1, $2) ON CONFLICT DO NOTHING", come)

    def restore(self) -> None:
        """Left to `publish`, which may be in the middle of a write that counts on the rows that were swept."""
        self._swept = True
        self._changed.set()

    async def sweep(self) -> None:
        if await self._store.fetch_one(f"SELECT 1 FROM online WHERE node {IS_GONE} LIMIT 1"):
            await self._store.write(lambda tx: tx.execute(f"DELETE FROM online WHERE node {IS_GONE}"))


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


class DirectoryTools:
    def __init__(self, host: Host, presence: Presence, offers: Callable[[str], Sized]) -> None:
        self._presence = presence
        self._offers = offers
        self._registry = host.registry
        self._catalogue = host.catalogue

    @builtin("substrate.directory", Kind.QUERY, personal=True, behind_peers=True)
    async def directory(
        self, call: BuiltinCall, name: Annotated[str, Field(max_length=256)] = "*", online: bool | None = None
    ) -> Directory:
        """List the agents that you may call or write to: their DIDs, who is online, and the tools that each offers.

        `name` is a glob. With `online`, only those that are, or that are not.
        """
        connected = await self._presence.online()
        asker = self._registry.current(call.caller)
        entries = (
            self._entry(agent, asker, agent.name in connected)
            for _, agent in sorted(self._registry.roster.agents.items())
            if agent.state == "active" and fnmatchcase(agent.name, name) and _knows(asker, agent.name)
        )
        return Directory(agents=[entry for entry in entries if online in (None, entry.online)])

    def _entry(self, agent: Agent, asker: Agent, connected: bool) -> Entry:
        instances, handle = len(self._offers(agent.name)), self._catalogue.handle(agent.name)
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
