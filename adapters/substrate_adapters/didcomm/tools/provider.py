"""Peers as providers of tools."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from substrate.adapter import (
    Host,
    Invocation,
    JsonObject,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    SubstrateError,
    Tool,
)
from substrate.base import strictjson
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.roster import Roster
from substrate_adapters.didcomm.federation.receipts import RemoteReceipts
from substrate_adapters.didcomm.inbound import DOOR, Inbound
from substrate_adapters.didcomm.peers import Pairs, Peers
from substrate_adapters.didcomm.settings import PROVIDE, settings_of
from substrate_adapters.didcomm.tools import messages
from substrate_adapters.didcomm.tools.remote_call import RemoteCall
from substrate_adapters.didcomm.tools.requests import Requests
from substrate_adapters.didcomm.transport import Undelivered, pause_after

# However many notices and misses there are, a peer is asked no oftener than this.
_SHORTEST_PAUSE_SECONDS = 0.5
_MISS_WAIT_SECONDS = 3
_KEEP = "INSERT INTO didcomm_listings VALUES ($1, $2) ON CONFLICT (peer) DO UPDATE SET tools = $2"


def topic_of(peer: str) -> str:
    """The signal that has every node list a peer's tools again."""
    return f"didcomm-tools:{peer}"


class PeerProvider(Provider):
    def __init__(
        self, name: str, host: Host, requests: Requests, receipts: RemoteReceipts, doors_open: asyncio.Event
    ) -> None:
        self._name = name
        self._host = host
        self._requests = requests
        self._receipts = receipts
        self._doors_open = doors_open
        self._tools: Mapping[str, Tool] = {}
        self._status = ProviderStatus(ProviderState.STARTING)
        self._settled = asyncio.Event()
        self._next_listing = asyncio.Event()

    async def run(self) -> None:
        host, failures = self._host, 0
        with suppress(SubstrateError):
            if row := await host.store.fetch_one("SELECT tools FROM didcomm_listings WHERE peer = $1", self._name):
                self._adopt(strictjson.load(row[0]))
        await self._doors_open.wait()  # until then our DID lacks its endpoint
        with host.store.signals.watch(topic_of(self._name)) as stale:
            while True:
                stale.clear()
                listed, self._next_listing = self._next_listing, asyncio.Event()
                failures = 0 if await self._refresh() else failures + 1
                self._settled.set()
                listed.set()
                await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
                pause = pause_after(failures, host) if failures else settings_of(host.config()).refresh
                with suppress(TimeoutError):
                    await asyncio.wait_for(stale.wait(), pause)

    async def settled(self) -> None:
        await self._settled.wait()

    def status(self) -> ProviderStatus:
        return self._status

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools

    async def state_for(self, agent: str) -> ProviderState:
        """The broker asks this when a tool is missing, which may be because the listing is out of date."""
        listed = self._next_listing
        self._host.store.signals.hear(topic_of(self._name))
        with suppress(TimeoutError):
            await asyncio.wait_for(listed.wait(), _MISS_WAIT_SECONDS)
        return self._status.state

    async def call(self, invocation: Invocation) -> JsonObject:
        return await self._result(invocation, await self._errand(invocation).run())

    async def resume(self, invocation: Invocation, handle: JsonObject) -> JsonObject:
        return await self._result(invocation, await self._errand(invocation).resume(handle))

    def _errand(self, invocation: Invocation) -> RemoteCall:
        tool = self._tools.get(invocation.tool)
        return RemoteCall(
            self._name, self._requests, invocation, is_query=bool(tool and messages.is_query(tool.definition))
        )

    async def _result(self, invocation: Invocation, outcome: messages.Outcome) -> JsonObject:
        await self._receipts.keep(self._name, invocation, outcome)
        return messages.result_of(outcome, self._name)

    async def _refresh(self) -> bool:
        try:
            definitions, faults = await self._list()
            if self._adopt(definitions):
                stored = strictjson.dump(definitions).decode()
                await self._host.store.write(lambda tx: tx.execute(_KEEP, self._name, stored))
        except (Undelivered, SubstrateError, ValueError, TimeoutError) as fault:
            cause = f"Its tools could not be listed. {str(fault) or 'It did not answer in time.'}"
            self._status = ProviderStatus(ProviderState.FAILED, cause, protocol="DIDComm")
            return False
        self._status = ProviderStatus(ProviderState.READY, " ".join(faults[:3]) or None, protocol="DIDComm")
        return True

    async def _list(self) -> tuple[list[JsonObject], list[str]]:
        requests = self._requests
        request = await requests.compose(self._name, messages.LIST, {})
        async with asyncio.timeout(requests.patience), requests.expecting(self._name, request):
            answer = await requests.send(request) or await requests.posted(request)
        return await asyncio.to_thread(messages.definitions_in, answer)

    def _adopt(self, definitions: Sequence[JsonObject]) -> bool:
        if changed := list(definitions) != [tool.definition for tool in self._tools.values()]:
            self._tools = {tool.name: tool for tool in map(Tool, definitions)}
            self._host.notify(Notice(self._name, "tools_changed"))
        return changed


def provides(agent: Agent) -> bool:
    """The right must be spelled out. Whoever lets a peer call `*` has not asked to be offered its tools."""
    return PROVIDE in agent.rights.patterns


class PeerProviders:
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
        self._host.register(DOOR, [name for name, peer in peers.items() if provides(peer)], self._provider)
        for name, peer in peers.items() if self._doors_open.is_set() else ():
            if name not in before.agents or before.agents[name].rights.patterns != peer.rights.patterns:
                self._requests.afterwards.spawn(self._tell(name))

    def _provider(self, name: str) -> PeerProvider:
        return PeerProvider(name, self._host, self._requests, self._receipts, self._doors_open)

    async def _tell(self, peer: str) -> None:
        """Only a broker is known to care. One that misses this lists the tools again before long."""
        with suppress(Undelivered, SubstrateError):
            if await self._pairs.get(peer):
                await self._requests.send(await self._requests.compose(peer, messages.CHANGED, {}))
