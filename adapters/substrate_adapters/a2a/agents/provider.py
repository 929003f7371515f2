"""An A2A agent as a provider: its card is kept fresh, and each call is an errand."""

import asyncio
import logging
import math
from collections.abc import Mapping
from contextlib import suppress

from a2a.types import AgentCard

from substrate.adapter import (
    Host,
    Invocation,
    JsonObject,
    NotDelivered,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    Tool,
)
from substrate.base.backoff import Backoff
from substrate.base.tasks import Tasks
from substrate_adapters.a2a import own_card
from substrate_adapters.a2a.agents import tool
from substrate_adapters.a2a.agents.calls import SEE_STATUS, Calls
from substrate_adapters.a2a.agents.card import BadCard, check_signature, find_card
from substrate_adapters.a2a.agents.entry import Remote
from substrate_adapters.a2a.agents.link import Fault, Kind, Link

log = logging.getLogger("substrate.a2a")

_CARD_SECONDS = 20
_SOONEST_REREAD = 1
_PARTING_SECONDS = 3


class AgentProvider(Provider):
    def __init__(self, name: str, remote: Remote, host: Host) -> None:
        self._name = name
        self._remote = remote
        self._host = host
        self._link: Link | None = None
        self._tools: Mapping[str, Tool] = {}
        self._about: JsonObject = {}
        self._protocol: str | None = None
        self._card_fault: str | None = None
        self._call_fault: str | None = None
        self._settled = asyncio.Event()
        self._doubted = asyncio.Event()
        self._tasks = Tasks()
        self._calls = Calls(name, remote, host, self._tasks, self._note, lambda: self._link, self._has_successor)

    async def run(self) -> None:
        backoff, cancels = Backoff(), self._tasks.spawn(self._calls.cancels.run())
        try:
            while True:
                if await self._read_card():
                    backoff = Backoff()
                    await self._until_card_is_due()
                else:
                    await asyncio.sleep(backoff.after_failure())
        finally:
            cancels.cancel()
            await self._tasks.wait(_PARTING_SECONDS)
            await self._tasks.close()

    async def settled(self) -> None:
        await self._settled.wait()

    def status(self) -> ProviderStatus:
        if not self._settled.is_set():
            return ProviderStatus(ProviderState.STARTING)
        state = ProviderState.FAILED if self._card_fault else ProviderState.READY
        return ProviderStatus(state, self._card_fault or self._call_fault, protocol=self._protocol)

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools

    def about(self, agent: str) -> JsonObject:
        return self._about

    async def call(self, invocation: Invocation) -> JsonObject:
        if self._link is None:
            raise NotDelivered(f"The agent {self._name} has no usable card. {SEE_STATUS}")
        return await self._calls.run(invocation)

    async def resume(self, invocation: Invocation, handle: JsonObject) -> JsonObject:
        return await self._calls.run(invocation, handle)

    def _has_successor(self) -> bool:
        """Whether a reload or a restart has put another provider of the same agent in this one's place."""
        others = (one for one in self._host.providers(self._name) if one is not self)
        return any(isinstance(one, AgentProvider) and one._remote.url == self._remote.url for one in others)

    def _note(self, fault: Fault | None) -> None:
        """How the latest call fared. A fault may mean that the agent is down, or has moved."""
        self._call_fault = f"The last call failed. {fault}" if fault else None
        if fault:
            # The cause may quote the agent, and so the call's arguments.
            log.warning("%s: A call failed. `substrate status` has the cause.", self._name)
            self._doubted.set()

    async def _until_card_is_due(self) -> None:
        await asyncio.sleep(_SOONEST_REREAD)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._doubted.wait(), self._remote.entry.refresh - _SOONEST_REREAD)

    async def _read_card(self) -> bool:
        """While it fails, calls go by the last card that was good."""
        self._doubted.clear()
        try:
            async with asyncio.timeout(_CARD_SECONDS):
                card, offers_grpc = await find_card(self._remote, self._host.guard)
                link = Link(card, self._remote, self._host.guard, lambda: self._host.config().settings.caps.result)
                described = await self._fullest(card, link)
        except (BadCard, TimeoutError) as error:
            cause = self._remote.secrets.hide(str(error)) or f"Its card did not come within {_CARD_SECONDS} seconds."
            if cause != self._card_fault:
                log.warning("%s: %s", self._name, cause)
            self._card_fault = cause
        else:
            interface = card.supported_interfaces[0]
            self._link, self._card_fault = link, None
            self._protocol = f"A2A {interface.protocol_version} {interface.protocol_binding}"
            self._offer(described, offers_grpc)
        self._settled.set()
        return self._card_fault is None

    async def _fullest(self, card: AgentCard, link: Link) -> AgentCard:
        """An agent may show more skills to a client with credentials."""
        if not (card.capabilities.extended_agent_card and self._remote.headers):
            return card
        try:
            extended = await link.extended_card()
        except Fault as fault:
            if fault.kind is Kind.ANSWERED:
                return card
            # To fall back for a passing fault would change the tool's definition, and so break its pin.
            raise BadCard(f"Its extended card cannot be read. {fault}") from None
        await check_signature(extended, self._remote.card_key)
        return extended

    def _offer(self, card: AgentCard, offers_grpc: bool) -> None:
        self._about = {"serverInfo": {"name": card.name, "version": card.version}, "capabilities": {"tools": {}}}
        self._about[own_card.OFFERS_GRPC] = offers_grpc
        offered = tool.tools_of(self._name, card, self._remote.entry.call_timeout or math.inf)
        if tool.NAME not in self._tools or self._tools[tool.NAME].hash != offered[tool.NAME].hash:
            self._tools = offered
            self._host.notify(Notice(self._name, "tools_changed"))
