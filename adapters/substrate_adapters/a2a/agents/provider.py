"""An A2A agent as a provider. It keeps the card fresh, and leaves no remote task running that nobody follows."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress

from a2a.types import AgentCard, TaskState

from substrate.adapter import (
    Host,
    Invocation,
    JsonObject,
    NoAnswer,
    NotDelivered,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    Reason,
    SubstrateError,
    Suspended,
    Tool,
)
from substrate.base.backoff import Backoff
from substrate.base.tasks import Tasks
from substrate.base.units import format_size
from substrate.model.pending import despite_outages
from substrate.store import Transaction
from substrate.store.outgoing.cancels import RemoteCancels
from substrate_adapters.a2a import passthrough
from substrate_adapters.a2a.agents import tool
from substrate_adapters.a2a.agents.card import BadCard, check_signature, find_card
from substrate_adapters.a2a.agents.client import AgentClient, Fault, Kind
from substrate_adapters.a2a.agents.conversations import Conversations
from substrate_adapters.a2a.agents.entry import Remote
from substrate_adapters.a2a.agents.observer import KeptStreams
from substrate_adapters.a2a.agents.remote_call import RemoteCall
from substrate_adapters.a2a.agents.requester import FirstRequest, Requester, ToolCall
from substrate_adapters.a2a.agents.task import RemoteTask
from substrate_adapters.a2a.agents.turn import Turn

SEE_STATUS = "An operator can see why with `substrate status`."

_CONFIRM_SECONDS = 3
_STOP_SECONDS = 30

log = logging.getLogger("substrate.a2a")

_CARD_SECONDS = 20
_SOONEST_REREAD = 1
_PARTING_SECONDS = 3


class Calls:
    def __init__(
        self,
        name: str,
        remote: Remote,
        host: Host,
        tasks: Tasks,
        note: Callable[[Fault | None], None],
        link: Callable[[], AgentClient | None],
        has_successor: Callable[[], bool],
    ) -> None:
        self._has_successor = has_successor
        self._name = name
        self._remote = remote
        self._host = host
        self._tasks = tasks
        self._note = note
        self._link = link
        self._kept = KeptStreams(tasks)
        self._conversations = Conversations(host, name, str(remote.url))
        self._address = self._conversations.address
        self.cancels = RemoteCancels(host.store, host.queue, f"a2a-cancels:{name}", self._send_cancel)

    async def run(self, invocation: Invocation, handle: JsonObject | None = None) -> JsonObject:
        """With a handle the call is resumed, and nothing is sent."""
        audience, opening = self._audience_of(invocation), None
        if handle is None:
            opening = await self._prepare(audience)
        else:
            audience.take_up(handle)
        errand = RemoteCall(self._link, audience, self._kept, lambda: self._write(audience, ended=False))
        errand.handle, errand.delivered = handle, handle is not None
        try:
            await self._follow(errand, opening)
        except BaseException as error:
            if not (invocation.suspended or isinstance(error, Suspended)):
                await audience.broke_off(error)
            raise
        finally:
            audience.pieces.flush()
        if errand.noted or audience.is_a2a:
            await self._write(audience, ended=True)
        return await audience.conclude()

    def _audience_of(self, invocation: Invocation) -> Requester:
        if invocation.tool == passthrough.TASK or passthrough.ARGUMENT in invocation.arguments:
            return Turn(self._name, self._remote, invocation, self._conversations, self._host)
        return ToolCall(self._name, self._remote, invocation, self._conversations)

    async def _prepare(self, audience: Requester) -> FirstRequest:
        try:
            with audience.invocation.preparing():
                return await audience.prepare()
        except SubstrateError as error:
            if error.reason in (Reason.BAD_ARGUMENTS, Reason.PROVIDER_ERROR):
                raise
            raise NotDelivered(f"The message was not sent to {self._name}. {error.message}") from None

    async def _write(self, audience: Requester, *, ended: bool) -> None:
        """From when the call has a task until it has ended, the task is owed a cancel if the call is given up."""

        async def write(tx: Transaction) -> None:
            call_id, work = audience.invocation.id, self._work(audience.task)
            await self.cancels.settle(tx, call_id, work)  # a call that is resumed has a note already
            if not ended:
                await self.cancels.note(tx, call_id, work)
            await audience.keep(tx)

        await despite_outages(lambda: self._host.store.write(write))

    def _work(self, task: RemoteTask) -> JsonObject:
        return {"task": task.id, "address": self._address}

    async def _send_cancel(self, work: JsonObject) -> bool:
        if work["address"] != self._address:
            return True
        if (link := self._link()) is None:
            return False
        try:
            await link.cancel(work["task"])
        except Fault as fault:
            return fault.final
        return True

    async def _follow(self, errand: RemoteCall, opening: FirstRequest) -> None:
        """The errand outlives a cancel, because only its first answer says which task there is to cancel."""
        running, invocation = self._tasks.spawn(_attempt(errand, opening)), errand.audience.invocation
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            if invocation.suspended:
                running.cancel()
                raise
            await asyncio.wait([self._abandon(errand, running, invocation)], timeout=_CONFIRM_SECONDS)
            if errand.task.status.state == TaskState.TASK_STATE_CANCELED:
                invocation.confirm_cancelled()
            raise
        if running.cancelled():
            if errand.handle is not None and self._has_successor():
                raise Suspended
            self._abandon(errand, running, invocation)
            raise NoAnswer(f"{self._name} was stopped while its agent was working.")
        fault = running.result()
        self._note(fault if isinstance(fault, Fault) and fault.kind in (Kind.UNSENT, Kind.LOST) else None)
        if isinstance(fault, SubstrateError):
            error: SubstrateError | None = fault
        else:
            error = errand.audience.error(fault) or (self._error(fault, errand) if fault else None)
        if error:
            if not isinstance(error, NotDelivered):
                self._abandon(errand, running, invocation)
            raise error

    def _abandon(self, errand: RemoteCall, running: asyncio.Task[object], invocation: Invocation) -> asyncio.Task[None]:
        async def conclude(owed: bool) -> None:
            if owed or errand.noted:
                await self.cancels.conclude(invocation.id, self._work(errand.task), owed=owed)

        async def stop() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    try:
                        await errand.heard()
                    finally:
                        running.cancel()
                    if not errand.audience.has_touched_task:
                        return
                    await errand.stop(conclude)
            if errand.task.ended and errand.task.status.state != TaskState.TASK_STATE_CANCELED:
                invocation.answered_late(errand.audience.result())

        return self._tasks.spawn(stop())

    def _error(self, fault: Fault, errand: RemoteCall) -> SubstrateError:
        agent = f"The agent {self._name}"
        match fault.kind:
            case Kind.UNSENT if not errand.delivered:
                return NotDelivered(f"{agent} did not take the message. {SEE_STATUS}", retry_after=fault.retry_after)
            case Kind.UNSENT:
                return SubstrateError(Reason.PROVIDER_ERROR, f"{agent} did not take the answer. {SEE_STATUS}")
            case Kind.ANSWERED | Kind.FORGOTTEN:
                return SubstrateError(Reason.PROVIDER_ERROR, f"{agent} answered with an error: {fault}")
            case Kind.OVERSIZED:
                limit = self._host.config().settings.caps.result
                message = f"{agent} answered with more than {format_size(limit)}. Ask for less, or raise caps.result."
                return SubstrateError(Reason.TOO_LARGE, message, {"limit": "caps.result", "maximum": limit})
        return NoAnswer(f"{agent} gave no usable answer, so it may or may not have done the work. {SEE_STATUS}")


async def _attempt(errand: RemoteCall, opening: FirstRequest) -> Fault | SubstrateError | None:
    try:
        await errand.run(opening)
    except (Fault, SubstrateError) as fault:
        return fault
    return None


class AgentProvider(Provider):
    def __init__(self, name: str, remote: Remote, host: Host) -> None:
        self._name = name
        self._remote = remote
        self._host = host
        self._link: AgentClient | None = None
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
                link = AgentClient(
                    card, self._remote, self._host.guard, lambda: self._host.config().settings.caps.result
                )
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

    async def _fullest(self, card: AgentCard, link: AgentClient) -> AgentCard:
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
        self._about[passthrough.OFFERS_GRPC] = offers_grpc
        offered = tool.tools_of(self._name, card, self._remote.entry.call_timeout or math.inf)
        if tool.NAME not in self._tools or self._tools[tool.NAME].hash != offered[tool.NAME].hash:
            self._tools = offered
            self._host.notify(Notice(self._name, "tools_changed"))
