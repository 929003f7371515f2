"""Peers as providers of tools."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent
from substrate.model.provider import Invocation, Notice, Provider, ProviderState, ProviderStatus, Tool
from substrate_adapters.didcomm.federation.receipts import RemoteReceipts
from substrate_adapters.didcomm.settings import PROVIDE
from substrate_adapters.didcomm.tools import messages
from substrate_adapters.didcomm.tools.remote_call import RemoteCall
from substrate_adapters.didcomm.tools.requests import Requests
from substrate_adapters.didcomm.transport import Component, Transport, Undelivered

# However many notices and misses there are, a peer is asked no oftener than this.
_SHORTEST_PAUSE_SECONDS = 0.5
_MISS_WAIT_SECONDS = 3
_KEEP = "INSERT INTO didcomm_listings VALUES ($1, $2) ON CONFLICT (peer) DO UPDATE SET tools = $2"


def topic_of(peer: str) -> str:
    """The signal that has every node list a peer's tools again."""
    return f"didcomm-tools:{peer}"


class PeerProvider(Component, Provider):
    """One peer's tools. Their list is fetched again now and then, and kept for when the peer is down."""

    def __init__(self, transport: Transport, requests: Requests, doors_open: asyncio.Event, name: str) -> None:
        super().__init__(transport)
        self._requests = requests
        self._name = name
        self._doors_open = doors_open
        self._tools: Mapping[str, Tool] = {}
        self._status = ProviderStatus(ProviderState.STARTING)
        self._settled = asyncio.Event()
        self._next_listing = asyncio.Event()

    async def run(self) -> None:
        failures = 0
        with suppress(SubstrateError):
            if row := await self._store.fetch_one("SELECT tools FROM didcomm_listings WHERE peer = $1", self._name):
                self._adopt(strictjson.load(row[0]))
        await self._doors_open.wait()  # until then our DID lacks its endpoint
        with self._store.signals.watch(topic_of(self._name)) as stale:
            while True:
                listed, self._next_listing = self._next_listing, asyncio.Event()
                failures = 0 if await self._refresh() else failures + 1
                self._settled.set()
                listed.set()
                await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
                await stale.again(1000 * (self._pause_after(failures) if failures else self._settings.refresh))

    async def settled(self) -> None:
        await self._settled.wait()

    def status(self) -> ProviderStatus:
        return self._status

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools

    async def state_for(self, agent: str) -> ProviderState:
        """The broker asks this when a tool is missing, which may be because the listing is out of date."""
        listed = self._next_listing
        self._store.signals.hear(topic_of(self._name))
        with anyio.move_on_after(_MISS_WAIT_SECONDS):
            await listed.wait()
        return self._status.state

    async def call(self, invocation: Invocation) -> JsonObject:
        return await self._result(invocation, await self._remote_call(invocation).run())

    async def resume(self, invocation: Invocation, handle: JsonObject) -> JsonObject:
        return await self._result(invocation, await self._remote_call(invocation).resume(handle))

    def _remote_call(self, invocation: Invocation) -> RemoteCall:
        tool = self._tools.get(invocation.tool)
        is_query = bool(tool and messages.is_query(tool.definition))
        return RemoteCall(self._transport, self._requests, self._name, invocation, is_query)

    async def _result(self, invocation: Invocation, outcome: messages.Outcome) -> JsonObject:
        await RemoteReceipts(self._transport).keep(self._name, invocation, outcome)
        return messages.result_of(outcome, self._name)

    async def _refresh(self) -> bool:
        requests = self._requests
        try:
            request = await requests.compose(self._name, messages.LIST, {})
            async with asyncio.timeout(self._settings.timeout), requests.expecting(self._name, request):
                answer = await requests.send(request) or await requests.posted(request)
            definitions, faults = await asyncio.to_thread(messages.definitions_in, answer)
            if self._adopt(definitions):
                stored = strictjson.dump(definitions).decode()
                await self._store.write(lambda tx: tx.execute(_KEEP, self._name, stored))
        except (Undelivered, SubstrateError, ValueError, TimeoutError) as fault:
            cause = f"Its tools could not be listed. {str(fault) or 'It did not answer in time.'}"
            self._status = ProviderStatus(ProviderState.FAILED, cause, protocol="DIDComm")
            return False
        self._status = ProviderStatus(ProviderState.READY, " ".join(faults[:3]) or None, protocol="DIDComm")
        return True

    def _adopt(self, definitions: Sequence[JsonObject]) -> bool:
        if changed := list(definitions) != [tool.definition for tool in self._tools.values()]:
            self._tools = {tool.name: tool for tool in map(Tool, definitions)}
            self._host.notify(Notice(self._name, "tools_changed"))
        return changed


def provides(agent: Agent) -> bool:
    """The right must be spelled out. Whoever lets a peer call `*` has not asked to be offered its tools."""
    return PROVIDE in agent.rights.patterns
