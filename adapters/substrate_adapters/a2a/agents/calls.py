"""Runs an errand for each call, gives it its outcome, and leaves no remote task running that nobody follows."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from a2a.types import TaskState

from substrate.adapter import Host, Invocation, JsonObject, NoAnswer, NotDelivered, Reason, SubstrateError, Suspended
from substrate.base.tasks import Tasks
from substrate.base.units import format_size
from substrate.model.pending import despite_outages
from substrate.store import Transaction
from substrate.store.outgoing.cancels import RemoteCancels
from substrate_adapters.a2a import carriage
from substrate_adapters.a2a.agents.audience import Audience, Opening
from substrate_adapters.a2a.agents.conversations import Conversations
from substrate_adapters.a2a.agents.entry import Remote
from substrate_adapters.a2a.agents.errand import Errand
from substrate_adapters.a2a.agents.link import Fault, Kind, Link
from substrate_adapters.a2a.agents.streams import KeptStreams
from substrate_adapters.a2a.agents.task import RemoteTask
from substrate_adapters.a2a.agents.toolcall import ToolCall
from substrate_adapters.a2a.agents.turn import Turn

SEE_STATUS = "An operator can see why with `substrate status`."

_CONFIRM_SECONDS = 3
_STOP_SECONDS = 30


class Calls:
    def __init__(
        self,
        name: str,
        remote: Remote,
        host: Host,
        tasks: Tasks,
        note: Callable[[Fault | None], None],
        link: Callable[[], Link | None],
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
        errand = Errand(self._link, audience, self._kept, lambda: self._write(audience, ended=False))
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

    def _audience_of(self, invocation: Invocation) -> Audience:
        if invocation.tool == carriage.TASK or carriage.ARGUMENT in invocation.arguments:
            return Turn(self._name, self._remote, invocation, self._conversations, self._host)
        return ToolCall(self._name, self._remote, invocation, self._conversations)

    async def _prepare(self, audience: Audience) -> Opening:
        try:
            with audience.invocation.preparing():
                return await audience.prepare()
        except SubstrateError as error:
            if error.reason in (Reason.BAD_ARGUMENTS, Reason.PROVIDER_ERROR):
                raise
            raise NotDelivered(f"The message was not sent to {self._name}. {error.message}") from None

    async def _write(self, audience: Audience, *, ended: bool) -> None:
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

    async def _follow(self, errand: Errand, opening: Opening) -> None:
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

    def _abandon(self, errand: Errand, running: asyncio.Task[object], invocation: Invocation) -> asyncio.Task[None]:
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

    def _error(self, fault: Fault, errand: Errand) -> SubstrateError:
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


async def _attempt(errand: Errand, opening: Opening) -> Fault | SubstrateError | None:
    try:
        await errand.run(opening)
    except (Fault, SubstrateError) as fault:
        return fault
    return None
