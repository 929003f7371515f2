"""One call: a message, and the task that it starts, followed until it ends or waits for what the caller cannot give."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from a2a.types import CancelTaskRequest, SendMessageRequest, StreamResponse, Task, TaskState

from substrate.base.strictjson import JsonObject
from substrate_adapters.a2a import passthrough
from substrate_adapters.a2a.agents.client import AgentClient, Fault, Kind
from substrate_adapters.a2a.agents.observer import KeptStreams, Observer, Stream
from substrate_adapters.a2a.agents.requester import FirstRequest, Requester

_LOOK_SECONDS = 10


class RemoteCall:
    """Drives one call at the agent, and stores what is needed to resume it or to cancel its task."""

    def __init__(
        self,
        client: Callable[[], AgentClient | None],
        requester: Requester,
        kept: KeptStreams,
        note: Callable[[], Awaitable[None]],
    ) -> None:
        """`note` is awaited when there is a task that would need a cancel, and before any update of it is passed on."""
        self.noted = ""
        """The id of that task."""
        self.handle: JsonObject | None = None
        """What the call can be resumed from, once it can."""
        self._note = note
        self._kept = kept
        self.requester = requester
        self.task = requester.task
        self.delivered = False
        """Whether the agent has shown that it has the call's first message."""
        self._current_client = client
        self._identified = asyncio.Event()
        self._has_gone_on = False
        reconnect = requester.remote.entry.reconnect
        self._observer = Observer(lambda: self._client, self.task, reconnect, self._report)

    @property
    def _client(self) -> AgentClient:
        """By the latest card, since a task may outlast its agent's address. A resumed call may begin with none."""
        if (client := self._current_client()) is None:
            raise Fault(Kind.UNSENT, "Its card cannot be read.")
        return replace(client, extensions=self.requester.extensions)

    async def run(self, first: FirstRequest) -> None:
        """Raises `Fault` or `Unanswered`."""
        try:
            known, self._observer.open_stream = self._kept.take(self.requester.task_name) or (None, None)
            if first is not None or self.handle is not None:
                await self._close_stream()
            if self.handle is not None:
                await self.requester.recall()
                await self._report([])
            elif isinstance(first, SendMessageRequest):
                await self._send(first)
            elif isinstance(first, CancelTaskRequest):
                await self._report(self.task.see(await self._client.cancel(first.id, first.metadata or None)))
            elif known is not None:
                await self._report(self.task.see(known))
            else:
                await self._observer.look()
            while not self.task.ended and await self._go_on():
                pass
            streamed = self.task.known
            # Some agents stream only the states of a task, and a subscription may overlap with its beginning.
            may_lack = self.requester.is_a2a or self._observer.subscribed or self.task.is_bare
            if may_lack and not (self.task.is_whole or self.task.reply):
                with suppress(Fault):
                    self.task.complete_from(await self._client.get(self.task.id, _LOOK_SECONDS))
            self._keep_stream(streamed)
        finally:
            self._identified.set()
            await self._close_stream()

    async def until_identified(self) -> None:
        """Wait until the task has its id, or will never have one."""
        if not self.task.id:
            await self._identified.wait()

    async def stop(self, conclude: Callable[[bool], Awaitable[None]]) -> None:
        """Ask the agent to cancel the task, and wait until it has ended. The caller bounds the time.

        `conclude` is told, as soon as that is known, whether the cancel is still owed.
        """
        try:
            if self.task.id and not self.task.ended:
                self.task.see(await self._client.cancel(self.task.id))
        except Fault as fault:  # perhaps because it has just ended
            with suppress(Fault):
                self.task.see(await self._client.get(self.task.id, _LOOK_SECONDS))
            await conclude(not (fault.final or self.task.ended))
            return
        await conclude(False)
        with suppress(Fault):
            while self.task.id and not self.task.ended:
                await asyncio.sleep(0.25)
                self.task.see(await self._client.get(self.task.id))

    def _keep_stream(self, streamed: Task) -> None:
        """For a client that streams, whose door has the task watched as soon as this turn has ended."""
        stream, requester = self._observer.open_stream, self.requester
        if stream is not None and requester.is_a2a and not passthrough.is_unstreamed(requester.invocation.meta):
            known, self._observer.open_stream = Task(), None
            known.CopyFrom(streamed)
            self._kept.keep(requester.task_name, known, stream)

    async def _close_stream(self) -> None:
        stream, self._observer.open_stream = self._observer.open_stream, None
        if stream is not None:
            await stream.close()

    async def _go_on(self) -> bool:
        """Take the task to its next state. False if that is beyond this call."""
        state = self.task.status.state
        if self.task.working:
            await self._observer.follow_while(lambda: self.task.working)
        elif state == TaskState.TASK_STATE_AUTH_REQUIRED:
            return await self._wait_for_authorisation()
        elif reply := await self.requester.answer():
            self.task.answer()
            await self._send(reply)
        else:
            return False
        return True

    async def _wait_for_authorisation(self) -> bool:
        """Whether the task has gone on, if only to wait again."""
        if self.requester.is_a2a and self.requester.has_touched_task:
            return False  # the next turn watches it
        self._has_gone_on = False

        def waits() -> bool:
            return not self._has_gone_on

        polling = asyncio.create_task(self._observer.follow_while(waits))
        auth_timeout = asyncio.create_task(self.requester.auth_timeout())
        try:
            await asyncio.wait([polling, auth_timeout], return_when=asyncio.FIRST_COMPLETED)
            if polling.done() or not waits():
                await polling
        finally:
            polling.cancel()
            auth_timeout.cancel()
        return not waits()

    async def _send(self, request: SendMessageRequest) -> None:
        """Once only. Whatever becomes of the stream, the rest is learned by asking for the task."""
        requester, observer, before = self.requester, self._observer, self._observer.events
        self.task.may_be_replaced = True
        try:
            client = self._client if requester.wants_stream else replace(self._client, streams=False)
            await observer.listen(Stream(client.send(request, requester.invocation.traceparent, requester.activated)))
        except Fault as fault:
            if not self.task.id or not (observer.events > before or fault.kind is Kind.LOST):
                raise
            if fault.kind is Kind.ANSWERED:  # the agent broke down, and its task may never say so
                await self._look_once(fault)
        finally:
            self.task.may_be_replaced = False
            self.delivered |= observer.events > before
        if not self.task.id and self.task.working:
            raise Fault(Kind.LOST, "Its answer ended without a task or a message.")
        self.delivered, observer.is_in_doubt = True, observer.events == before
        await self._report([])

    async def _report(self, updates: list[StreamResponse]) -> None:
        self._has_gone_on |= self.task.status.state != TaskState.TASK_STATE_AUTH_REQUIRED
        if self.task.id:
            self._identified.set()
            if not self.task.ended:
                await self._store()
        for update in updates:
            self.requester.report(update)

    async def _store(self) -> None:
        """Whatever has changed. The writes share a commit, and either is of use without the other."""
        writes = []
        if self.requester.has_touched_task and self.noted != self.task.id:
            self.noted = self.task.id
            writes.append(self._note())
        is_unconfirmed = self._observer.is_in_doubt and self.task.answered is not None
        if not is_unconfirmed and (handle := self.requester.handle()) != self.handle:
            self.handle = handle
            writes.append(self.requester.invocation.resumable(handle))
        if writes:
            await asyncio.gather(*writes)

    async def _look_once(self, fault: Fault) -> None:
        with suppress(Fault):
            await self._observer.look()
        has_words = self.task.status.state != TaskState.TASK_STATE_FAILED or self.task.status.message.parts
        if self.task.working or not has_words:
            raise fault
