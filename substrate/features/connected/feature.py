"""Keeps this node's streams, the offers in the store and the catalogue in step."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.base.background import background
from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError
from substrate.features.connected.offers import Offer, Offers, Standing, end_offers, orphans, put_offer
from substrate.features.connected.presence import DirectoryTools, Presence
from substrate.features.connected.provider import AgentProvider, Instance, OnStream, Pool, Terms
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls.checks.rights import no_longer_allowed
from substrate.kernel.feature import Feature, Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.model import definitions, wire
from substrate.model.provider import Notice, Tool
from substrate.store import Transaction
from substrate.v1 import broker_pb2 as pb

PROVIDE = "substrate.provide"
_RETRY_SECONDS = 1.0
_MOST_CONCURRENT = 4096


class Offered(BaseModel):
    tools: list[str]
    """By their full names."""
    withheld: list[str]
    """Those whose definitions have changed, and wait for an operator."""
    instances: int
    differing: int
    """How many of the agent's other instances offer other tools."""


_Offered = Annotated[
    list[dict[str, Any]], Field(max_length=definitions.MOST_TOOLS, description="The tools' MCP definitions.")
]
_AtOnce = Annotated[int, Field(ge=1, le=_MOST_CONCURRENT, description="How many calls you take at once.")]


class Connected(Feature):
    """Owns this node's instances, and a replica of all nodes' offers, from which it registers agents as providers."""

    tables = "substrate.connected"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._store = host.store
        self._registry = host.registry
        self._catalogue = host.catalogue
        self._presence = Presence(host.store, host.membership.id)
        self._standing: Standing = {}
        self._pools: dict[str, Pool] = {}
        self._barred: dict[Instance, SubstrateError] = {}
        """Those that were cut off because their stream is about to end, and why it is."""
        self._ended: set[str] = set()
        self._has_ended = asyncio.Event()
        self._closed = False
        self._replica = host.replicas.add("offers", Offers().load, self._adopt)

    def toolsets(self) -> list[object]:
        return [DirectoryTools(self.host, self._presence, self.offers)]

    def roster_changed(self, before: Roster, after: Roster) -> None:
        # A stream outlives a very short pause. Its offer does not, and nothing else would tell the agent so.
        for instance in list(self._barred):
            with suppress(SubstrateError):
                self._registry.current(instance.caller)
                instance.send(pb.BrokerMessage(withdrawn=wire.error_to_wire(self._barred.pop(instance))))
        for instance in self._instances():
            self._check_right(instance)
        self._register()

    async def run(self) -> None:
        """The rows that are left at the end go with this node's lease."""
        try:
            async with background() as group:
                if self._store.shared:
                    group.start_soon(self._presence.publish)
                await self._clear_up()
        finally:
            self._closed = True

    async def drain(self) -> None:
        """Have the other nodes send no more calls here. Those that have come are still served."""
        if self._store.shared and (ids := [instance.id for instance in self._instances()]):
            with suppress(SubstrateError):
                await self._store.write(partial(self._end, ids))

    async def sweep(self) -> None:
        async def write(tx: Transaction) -> None:
            await self._replica.lock(tx)  # before looking again, as their node may have returned
            await self._end(await orphans(tx), tx)

        if self._store.shared:
            await self._presence.sweep()
        if await orphans(self._store):
            await self._store.write(write)

    async def rejoined(self) -> None:
        async def write(tx: Transaction) -> None:
            await self._replica.lock(tx)
            for instance in self._instances():
                if instance.terms:
                    await self._put(tx, instance, instance.terms)
            await self._replica.changed(tx)

        self._presence.restore()
        await self._store.write(write)

    @builtin(PROVIDE, Kind.CHANGE)
    async def provide(
        self,
        call: BuiltinCall,
        tools: _Offered,
        concurrency: _AtOnce = 16,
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
        current = await self._replace_offer(call.tx, call.caller.instance, terms)
        return Offered(
            tools=list(named),
            withheld=[
                name for name, tool in named.items() if handle and not self._catalogue.shows(handle, "", name, tool)
            ],
            instances=len(current),
            differing=sum({name: tool.wording for name, tool in offer.tools.items()} != hashes for offer in current),
        )

    def offers(self, agent: str) -> Sequence[Offer]:
        """On every node, the oldest first."""
        return self._standing.get(agent, ())

    def attach(self, instance: Instance) -> None:
        self._presence.enter(instance.caller.name)

    def detach(self, instance: Instance) -> None:
        """The agent can say no more on this stream."""
        if not instance.closed:
            instance.closed = True
            self._presence.leave(instance.caller.name)
            self._barred.pop(instance, None)
            self._cut_off(instance, "lost its connection")

    def take_report(self, instance: Instance, report: pb.Report) -> None:
        name = instance.caller.name
        if instance.take_report(report, instance.caller.did or self._registry.roster.agents[name].did):
            self._pool(name).advance()

    async def _replace_offer(self, tx: Transaction, instance: Instance, terms: Terms | None) -> Sequence[Offer]:
        """Replace the instance's offer, or with None withdraw it. Returns the agent's, as they will then be."""
        await self._replica.lock(tx)
        if instance.closed:
            raise SubstrateError(Reason.BAD_USAGE, "The stream is closed. Keep it open for as long as you provide.")
        instance.has_asked, id = True, instance.id
        await (self._put(tx, instance, terms) if terms else end_offers(tx, [id]))
        tx.after_commit(partial(self._accept, instance, id, terms))
        return (await self._replica.changed(tx)).get(instance.caller.name, ())

    def _accept(self, instance: Instance, id: str, terms: Terms | None) -> None:
        if instance.id != id:  # it was cut off meanwhile, and its row is on the list
            return
        pool, instance.terms = self._pool(instance.caller.name), terms
        if instance not in pool.instances:
            pool.instances.append(instance)
        self._check_right(instance)
        pool.advance()

    def _cut_off(self, instance: Instance, how: str) -> None:
        if not instance.has_asked:
            return
        self._ended.add(instance.id)
        self._has_ended.set()
        instance.id, instance.terms, instance.has_asked = new_id(), None, False
        instance.lose_calls(how)
        pool = self._pool(instance.caller.name)
        if instance in pool.instances:
            pool.instances.remove(instance)
        pool.advance()

    def _check_right(self, instance: Instance) -> None:
        try:
            if not self._registry.current(instance.caller).rights.allows(PROVIDE):
                instance.send(pb.BrokerMessage(withdrawn=wire.error_to_wire(no_longer_allowed(PROVIDE))))
                self._cut_off(instance, "lost its right to provide")
        except SubstrateError as why:  # the stream is about to end, with the reason
            self._barred[instance] = why
            self._cut_off(instance, "was paused or lost its credential")

    def _adopt(self, standing: Standing) -> None:
        before, self._standing = self._standing, standing
        self._register()
        for name in before.keys() & standing.keys():
            if _listed(before[name]) != _listed(standing[name]):
                self._catalogue.notify(Notice(name, "tools_changed"))

    def _register(self) -> None:
        """An agent that is offline stays a provider for as long as it could come back as one."""
        roster = self._registry.roster
        vouched = set(roster.subjects.values())  # their rights may come with each JWT
        names = {
            name
            for name, offers in self._standing.items()
            if (agent := roster.agents.get(name))
            and agent.state == "active"
            and (offers or name in vouched or agent.rights.allows(PROVIDE))
        }
        if not self._closed:
            self._catalogue.register("agent", names, self._provider)

    def _provider(self, name: str) -> AgentProvider:
        return AgentProvider(name, partial(self.offers, name), self._pool(name))

    def _pool(self, name: str) -> Pool:
        return self._pools.get(name) or self._pools.setdefault(name, Pool(name))

    def _instances(self) -> list[Instance]:
        return [instance for pool in self._pools.values() for instance in pool.instances]

    async def _put(self, tx: Transaction, instance: Instance, terms: Terms) -> None:
        await put_offer(tx, instance.id, instance.caller.name, self.host.membership.id, terms.concurrency, terms.stored)

    async def _end(self, ids: Sequence[str], tx: Transaction) -> None:
        await self._replica.lock(tx)
        await end_offers(tx, ids)
        await self._replica.changed(tx)

    async def _clear_up(self) -> None:
        while await self._has_ended.wait():
            self._has_ended.clear()
            ids = list(self._ended)
            try:
                await self._store.write(partial(self._end, ids))
                self._ended.difference_update(ids)
            except SubstrateError:
                await asyncio.sleep(_RETRY_SECONDS)
                self._has_ended.set()


def _listed(offers: Sequence[Offer]) -> Mapping[str, str]:
    tools: Mapping[str, Tool] = offers[-1].tools if offers else {}
    return {name: tool.hash for name, tool in tools.items()}
