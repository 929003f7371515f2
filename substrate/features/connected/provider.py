"""An agent as a provider, on any node."""

import asyncio
import random
from collections.abc import Callable, Mapping, Sequence

from substrate.base.strictjson import JsonObject
from substrate.features.connected.assignment import Assignment
from substrate.features.connected.pool import Pool
from substrate.features.connected.rows import Offer
from substrate.kernel.calls.live import LiveCall
from substrate.model.provider import Invocation, NotDelivered, Provider, ProviderState, ProviderStatus, Tool


class AgentProvider(Provider):
    """Its tools are those of the newest offer."""

    def __init__(self, name: str, offers: Callable[[], Sequence[Offer]], pool: Pool) -> None:
        self._name = name
        self._offers = offers
        self._pool = pool
        self._running: set[Assignment] = set()
        self._stopped = False

    async def run(self) -> None:
        try:
            await asyncio.Future()
        finally:
            self._stopped = True
            for assignment in self._running:
                assignment.lose("was cut off by the broker")

    async def settled(self) -> None:
        return

    def status(self) -> ProviderStatus:
        if not (count := len(self._offers())):
            return ProviderStatus(ProviderState.OFFLINE)
        return ProviderStatus(ProviderState.READY, protocol=f"Connect, {count} instance{'s' * (count > 1)}")

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return offers[-1].tools if (offers := self._offers()) else {}

    def node_for(self, agent: str) -> str | None:
        """By lot, weighted by room, among the instances that could serve the call whichever tool it names."""
        offers = self._offers()
        able = [offer for offer in offers if _covers(offer.tools, offers[-1].tools)]
        return random.choices(able, [offer.concurrency for offer in able])[0].node if able else None

    async def call(self, invocation: Invocation) -> JsonObject:
        assert isinstance(invocation, LiveCall)
        assignment = await self._pool.assign(invocation)
        if self._stopped:
            self._pool.give_back(assignment)
            raise NotDelivered(f"{self._name} has just been stopped. Try again.")
        self._running.add(assignment)
        try:
            return await assignment.run()
        finally:
            self._running.discard(assignment)


def _covers(tools: Mapping[str, Tool], wanted: Mapping[str, Tool]) -> bool:
    return tools is wanted or all(name in tools and tools[name].wording == one.wording for name, one in wanted.items())
