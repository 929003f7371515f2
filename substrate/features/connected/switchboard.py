"""Keeps this node's streams, the offers in the store and the catalogue in step."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError
from substrate.base.tasks import Tasks
from substrate.features.connected import rows
from substrate.features.connected.instance import Instance, Terms
from substrate.features.connected.pool import Pool
from substrate.features.connected.presence import Presence
from substrate.features.connected.provider import AgentProvider
from substrate.features.connected.rows import Offer, Offers, Standing
from substrate.kernel.agents.registry import Registry
from substrate.kernel.gate.rights import no_longer_allowed
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model import wire
from substrate.model.provider import Notice, Tool
from substrate.store import Store, Transaction
from substrate.store.cluster.membership import Membership
from substrate.store.cluster.replicas import Replicas
from substrate.v1 import broker_pb2 as pb

PROVIDE = "substrate.provide"
_RETRY_SECONDS = 1.0


class Switchboard:
    def __init__(
        self, store: Store, membership: Membership, replicas: Replicas, registry: Registry, catalogue: Catalogue
    ) -> None:
        self.presence = Presence(store, membership)
        self._store = store
        self._node = membership.id
        self._registry = registry
        self._catalogue = catalogue
        self._standing: Standing = {}
        self._pools: dict[str, Pool] = {}
        self._barred: dict[Instance, SubstrateError] = {}
        """Those that were cut off because their stream is about to end, and why it is."""
        self._ended: set[str] = set()
        self._has_ended = asyncio.Event()
        self._closed = False
        self._tasks = Tasks()
        self._replica = replicas.add("offers", Offers().load, self._adopt)
        registry.on_change.append(lambda before, after: self._follow_rights())
        membership.sweepers.append(self._sweep)
        membership.on_return.append(self._restore)
        self._tasks.spawn(self._clear_up())
        if store.shared:
            self._tasks.spawn(self.presence.publish())

    def offers(self, agent: str) -> Sequence[Offer]:
        """On every node, the oldest first."""
        return self._standing.get(agent, ())

    def attach(self, instance: Instance) -> None:
        self.presence.enter(instance.caller.name)

    def detach(self, instance: Instance) -> None:
        """The agent can say no more on this stream."""
        if not instance.closed:
            instance.closed = True
            self.presence.leave(instance.caller.name)
            self._barred.pop(instance, None)
            self._cut_off(instance, "lost its connection")

    def hear(self, instance: Instance, report: pb.Report) -> None:
        name = instance.caller.name
        if instance.hear(report, instance.caller.did or self._registry.roster.agents[name].did):
            self._pool(name).advance()

    async def offer(self, tx: Transaction, instance: Instance, terms: Terms | None) -> Sequence[Offer]:
        """Replace the instance's offer, or with None withdraw it. Returns the agent's, as they will then be."""
        await self._replica.lock(tx)
        if instance.closed:
            raise SubstrateError(Reason.BAD_USAGE, "The stream is closed. Keep it open for as long as you provide.")
        instance.has_asked, id = True, instance.id
        await (self._put(tx, instance, terms) if terms else rows.end(tx, [id]))
        tx.after_commit(partial(self._accept, instance, id, terms))
        return (await self._replica.changed(tx)).get(instance.caller.name, ())

    async def drain(self) -> None:
        """Have the other nodes send no more calls here. Those that have come are still served."""
        if self._store.shared and (ids := [instance.id for instance in self._instances()]):
            with suppress(SubstrateError):
                await self._store.write(partial(self._end, ids))

    async def close(self) -> None:
        """The rows that are left go with this node's lease."""
        self._closed = True
        await self._tasks.close()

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

    def _tell_the_spared(self) -> None:
        """A stream outlives a very short pause. Its offer does not, and nothing else would tell the agent so."""
        for instance in list(self._barred):
            with suppress(SubstrateError):
                self._registry.current(instance.caller)
                instance.send(pb.BrokerMessage(withdrawn=wire.error_to_wire(self._barred.pop(instance))))

    def _follow_rights(self) -> None:
        self._tell_the_spared()
        for instance in self._instances():
            self._check_right(instance)
        self._seat()

    def _adopt(self, standing: Standing) -> None:
        before, self._standing = self._standing, standing
        self._seat()
        for name in before.keys() & standing.keys():
            if _listed(before[name]) != _listed(standing[name]):
                self._catalogue.notify(Notice(name, "tools_changed"))

    def _seat(self) -> None:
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
        await rows.put(tx, instance.id, instance.caller.name, self._node, terms.concurrency, terms.stored)

    async def _end(self, ids: Sequence[str], tx: Transaction) -> None:
        await self._replica.lock(tx)
        await rows.end(tx, ids)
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

    async def _sweep(self) -> None:
        async def write(tx: Transaction) -> None:
            await self._replica.lock(tx)  # before looking again, as their node may have returned
            await self._end(await rows.orphans(tx), tx)

        if await rows.orphans(self._store):
            await self._store.write(write)

    async def _restore(self) -> None:
        async def write(tx: Transaction) -> None:
            await self._replica.lock(tx)
            for instance in self._instances():
                if instance.terms:
                    await self._put(tx, instance, instance.terms)
            await self._replica.changed(tx)

        await self._store.write(write)


def _listed(offers: Sequence[Offer]) -> Mapping[str, str]:
    tools: Mapping[str, Tool] = offers[-1].tools if offers else {}
    return {name: tool.hash for name, tool in tools.items()}
