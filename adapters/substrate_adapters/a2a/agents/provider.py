"""An A2A agent as a provider. It keeps the card fresh, and leaves no remote task running that nobody follows."""

import asyncio
import logging
import math
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import anyio
from a2a.types import AgentCard, TaskState
from anyio import TaskHandle

from substrate.base.background import background, cancelled_once, spawn
from substrate.base.backoff import Backoff
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.kernel.calls.remote_cancels import RemoteCancels
from substrate.kernel.feature import Host
from substrate.model.pending import despite_outages
from substrate.model.provider import (
    Invocation,
    NoAnswer,
    NotDelivered,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    Suspended,
    Tool,
)
from substrate.store import Transaction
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

log = logging.getLogger("substrate.a2a")


SEE_STATUS = "An operator can see why with `substrate status`."

_CONFIRM_SECONDS = 3
_STOP_SECONDS = 30
_CARD_SECONDS = 20
_SOONEST_REREAD = 1
_PARTING_SECONDS = 3
_UNFINISHED = (TaskHandle.Status.PENDING, TaskHandle.Status.CANCELLING)


class AgentProvider(Provider):
    """Offers one agent's tool, runs a `RemoteCall` for each call of it, and gives that its outcome."""

    def __init__(self, name: str, remote: Remote, host: Host) -> None:
        self._name = name
        self._remote = remote
        self._host = host
        self._client: AgentClient | None = None
        self._tools: Mapping[str, Tool] = {}
        self._about: JsonObject = {}
        self._protocol: str | None = None
        self._card_fault: str | None = None
        self._call_fault: str | None = None
        self._settled = asyncio.Event()
        self._doubted = asyncio.Event()
        self._running = WeakSet[TaskHandle[None]]()
        self._kept = KeptStreams(self._start)
        self._conversations = Conversations(host, name, str(remote.url))
        self._cancels = RemoteCancels(host.store, host.queue, f"a2a-cancels:{name}", self._send_cancel)

    async def run(self) -> None:
        try:
            async with background() as tasks:
                tasks.start_soon(self._cancels.run)
                await self._keep_card_fresh()
        finally:
            with anyio.move_on_after(_PARTING_SECONDS, shield=True):
                while pending := [task for task in self._running if task.status in _UNFINISHED]:
                    await pending[0].wait()  # a call that is cancelled meanwhile starts more
            for task in self._running:
                task.cancel()

    async def _keep_card_fresh(self) -> None:
        backoff = Backoff()
        while True:
            if await self._read_card():
                backoff = Backoff()
                await asyncio.sleep(_SOONEST_REREAD)
                with anyio.move_on_after(self._remote.entry.refresh - _SOONEST_REREAD):
                    await self._doubted.wait()
            else:
                await asyncio.sleep(backoff.after_failure())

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
        if self._client is None:
            raise NotDelivered(f"The agent {self._name} has no usable card. {SEE_STATUS}")
        return await self.resume(invocation, None)

    def _has_successor(self) -> bool:
        """Whether a reload or a restart has put another provider of the same agent in this one's place."""
        others = (one for one in self._host.catalogue.providers(self._name) if one is not self)
        return any(isinstance(one, AgentProvider) and one._remote.url == self._remote.url for one in others)

    def _note(self, fault: Fault | None) -> None:
        """How the latest call fared. A fault may mean that the agent is down, or has moved."""
        self._call_fault = f"The last call failed. {fault}" if fault else None
        if fault:
            # The cause may quote the agent, and so the call's arguments.
            log.warning("%s: A call failed. `substrate status` has the cause.", self._name)
            self._doubted.set()

    async def _read_card(self) -> bool:
        """While it fails, calls go by the last card that was good."""
        self._doubted.clear()
        try:
            async with asyncio.timeout(_CARD_SECONDS):
                card, offers_grpc = await find_card(self._remote, self._host.guard)
                streams = self._remote.entry.streaming and card.capabilities.streaming
                client = AgentClient(card, self._remote, self._host, streams)
                described = await self._fullest(card, client)
        except (BadCard, TimeoutError) as error:
            cause = self._remote.secrets.hide(str(error)) or f"Its card did not come within {_CARD_SECONDS} seconds."
            if cause != self._card_fault:
                log.warning("%s: %s", self._name, cause)
            self._card_fault = cause
        else:
            interface = card.supported_interfaces[0]
            self._client, self._card_fault = client, None
            self._protocol = f"A2A {interface.protocol_version} {interface.protocol_binding}"
            self._offer(described, offers_grpc)
        self._settled.set()
        return self._card_fault is None

    async def _fullest(self, card: AgentCard, client: AgentClient) -> AgentCard:
        """An agent may show more skills to a client with credentials."""
        if not (card.capabilities.extended_agent_card and self._remote.headers):
            return card
        try:
            extended = await client.extended_card()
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

    async def resume(self, invocation: Invocation, handle: JsonObject | None) -> JsonObject:
        """With a handle nothing is sent. Without one, this is the whole of a new call."""
        shared, first = (self._name, self._remote, invocation, self._conversations), None
        is_turn = invocation.tool == passthrough.TASK or passthrough.ARGUMENT in invocation.arguments
        requester = Turn(*shared, self._host) if is_turn else ToolCall(*shared)
        if handle is None:
            first = await self._prepare(requester)
        else:
            requester.resume(handle)
        call = RemoteCall(lambda: self._client, requester, self._kept, lambda: self._write(requester, ended=False))
        call.handle, call.delivered = handle, handle is not None
        try:
            await self._follow(call, first)
        except BaseException as error:
            if not (invocation.suspended or isinstance(error, Suspended)):
                await requester.abort(error)
            raise
        finally:
            requester.chunks.flush()
        if call.noted or requester.is_a2a:
            await self._write(requester, ended=True)
        return await requester.conclude()

    async def _prepare(self, requester: Requester) -> FirstRequest:
        try:
            with requester.invocation.preparing():
                return await requester.prepare()
        except SubstrateError as error:
            if error.reason in (Reason.BAD_ARGUMENTS, Reason.PROVIDER_ERROR):
                raise
            raise NotDelivered(f"The message was not sent to {self._name}. {error.message}") from None

    async def _write(self, requester: Requester, *, ended: bool) -> None:
        """From when the call has a task until it has ended, the task is owed a cancel if the call is given up."""

        async def write(tx: Transaction) -> None:
            call_id, work = requester.invocation.id, self._work(requester.task)
            await self._cancels.settle(tx, call_id, work)  # a call that is resumed has a note already
            if not ended:
                await self._cancels.note(tx, call_id, work)
            await requester.keep(tx)

        await despite_outages(lambda: self._host.store.write(write))

    def _work(self, task: RemoteTask) -> JsonObject:
        return {"task": task.id, "address": self._conversations.address}

    async def _send_cancel(self, work: JsonObject) -> bool:
        if work["address"] != self._conversations.address:
            return True
        if (client := self._client) is None:
            return False
        try:
            await client.cancel(work["task"])
        except Fault as fault:
            return fault.final
        return True

    async def _follow(self, call: RemoteCall, first: FirstRequest) -> None:
        """The remote call outlives a cancel, because only its first answer says which task there is to cancel."""
        invocation, endings = call.requester.invocation, list[Exception | None]()

        async def attempt() -> None:
            try:
                await call.run(first)
            except Exception as fault:
                endings.append(fault)
            else:
                endings.append(None)

        running = self._start(attempt())
        try:
            await running.wait()
        except asyncio.CancelledError:
            if invocation.suspended:
                running.cancel()
                raise
            with anyio.move_on_after(_CONFIRM_SECONDS, shield=True):
                await self._abandon(call, running).wait()
            if call.task.status.state == TaskState.TASK_STATE_CANCELED:
                invocation.confirm_cancelled()
            raise
        if not endings:  # it was cancelled
            if call.handle is not None and self._has_successor():
                raise Suspended
            self._abandon(call, running)
            raise NoAnswer(f"{self._name} was stopped while its agent was working.")
        fault = endings[0]
        self._note(fault if isinstance(fault, Fault) and fault.kind in (Kind.UNSENT, Kind.LOST) else None)
        error: Exception | None = fault
        if fault is None or isinstance(fault, Fault):
            error = call.requester.error(fault) or (self._error(fault, call) if fault else None)
        if error:
            if not isinstance(error, NotDelivered):
                self._abandon(call, running)
            raise error

    def _abandon(self, call: RemoteCall, running: TaskHandle[None]) -> TaskHandle[None]:
        invocation = call.requester.invocation

        async def conclude(owed: bool) -> None:
            if owed or call.noted:
                await self._cancels.conclude(invocation.id, self._work(call.task), owed=owed)

        async def stop() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    try:
                        await call.until_identified()
                    finally:
                        running.cancel()
                    if not call.requester.has_touched_task:
                        return
                    await call.stop(conclude)
            if call.task.ended and call.task.status.state != TaskState.TASK_STATE_CANCELED:
                invocation.answered_late(call.requester.result())

        return self._start(stop())

    def _error(self, fault: Fault, call: RemoteCall) -> SubstrateError:
        agent = f"The agent {self._name}"
        match fault.kind:
            case Kind.UNSENT if not call.delivered:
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

    def _start(self, work: Coroutine[Any, Any, None]) -> TaskHandle[None]:
        """Work that outlives its call, and may outlive this provider by a moment. It runs a2a-sdk's code."""
        task = spawn(self._host.tasks, cancelled_once(work))
        self._running.add(task)
        return task
