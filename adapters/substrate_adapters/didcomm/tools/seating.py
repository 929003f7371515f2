"""Which peers are providers, and who is told when the tools that it may call have changed."""

import asyncio
from contextlib import suppress

from substrate.adapter import Host, SubstrateError
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.roster import Roster
from substrate_adapters.didcomm.federation.pairs import Pairs
from substrate_adapters.didcomm.federation.receipts import RemoteReceipts
from substrate_adapters.didcomm.inbound import DOOR, Inbound
from substrate_adapters.didcomm.peers import Peers
from substrate_adapters.didcomm.post import Undelivered
from substrate_adapters.didcomm.settings import PROVIDE
from substrate_adapters.didcomm.tools import forms
from substrate_adapters.didcomm.tools.provider import PeerProvider, topic_of
from substrate_adapters.didcomm.tools.requests import Requests


def provides(agent: Agent) -> bool:
    """The right must be spelled out. Whoever lets a peer call `*` has not asked to be offered its tools."""
    return PROVIDE in agent.rights.patterns


class Seating:
    def __init__(self, host: Host, peers: Peers, pairs: Pairs, requests: Requests, receipts: RemoteReceipts) -> None:
        self._host = host
        self._peers = peers
        self._pairs = pairs
        self._requests = requests
        self._receipts = receipts
        self._doors_open = asyncio.Event()
        host.agents.on_change.append(self._follow)

    async def run(self) -> None:
        self._doors_open.set()
        await asyncio.Future()

    async def changed(self, inbound: Inbound) -> None:
        self._host.store.signals.send(topic_of(inbound.caller.name))

    def _follow(self, before: Roster, after: Roster) -> None:
        peers = self._peers.with_services
        self._host.seat(DOOR, [name for name, peer in peers.items() if provides(peer)], self._provider)
        for name, peer in peers.items() if self._doors_open.is_set() else ():
            if name not in before.agents or before.agents[name].rights.patterns != peer.rights.patterns:
                self._requests.afterwards.spawn(self._tell(name))

    def _provider(self, name: str) -> PeerProvider:
        return PeerProvider(name, self._host, self._requests, self._receipts, self._doors_open)

    async def _tell(self, peer: str) -> None:
        """Only a broker is known to care. One that misses this lists the tools again before long."""
        with suppress(Undelivered, SubstrateError):
            if await self._pairs.get(peer):
                await self._requests.send(await self._requests.compose(peer, forms.CHANGED, {}))
