"""One caller's tasks at one provider, in terms of the gateway's calls."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from dataclasses import replace

from a2a.types import SendMessageRequest
from a2a.utils.errors import InvalidParamsError

from substrate.adapter import Call, Event, Host, State
from substrate.base.clock import new_id, now_ms
from substrate.kernel.calls.following import Follow
from substrate.model.pending import despite_outages
from substrate_adapters.a2a.door import index, keys, messages, relaying
from substrate_adapters.a2a.door.agent_tasks import AgentTasks
from substrate_adapters.a2a.door.call_tasks import CallTasks
from substrate_adapters.a2a.door.index import Facts
from substrate_adapters.a2a.door.shapes import Update
from substrate_adapters.a2a.door.visit import Visit
from substrate_adapters.a2a.door.window import Found, Window, mark_of


class Desk:
    def __init__(
        self, host: Host, visit: Visit, *, exact: bool, extensions: Collection[str] = (), streams: bool = False
    ) -> None:
        """`extensions` are those that the request's header asks for. `streams` says that a message gets a stream."""
        self._gateway = host.gateway
        self._host = host
        self._visit = visit
        self._window = Window(host, visit)
        self._calls = CallTasks(host, visit, self._window, exact=exact)
        self._agent = AgentTasks(host, visit, self._window, extensions, exact=exact, streams=streams)

    def of(self, found: Found) -> AgentTasks | CallTasks:
        """What can be done with a task of its kind."""
        return self._agent if found.turn else self._calls

    async def find(self, task_id: str) -> Found:
        return await self._window.find(task_id)

    async def accept(
        self, request: SendMessageRequest, on_task: Callable[[str], Awaitable[object]] | None = None
    ) -> Found:
        """Make the call that a message asks for, or give the answer that it holds. This does not wait for a tool.

        `on_task` is given the task's id, if it is one that can be found again.
        """
        found = await (self._go_on(request) if request.message.task_id else self._begin(request))
        if on_task and found.call.id:
            await on_task(found.facts.id)
        return found

    async def mark(self, task_id: str) -> str:
        """That of the task's latest update."""
        found, events = await self.find(task_id), list[Event]()
        if found.call.state.final:
            return mark_of(found.turn, None)
        await self._window.call(found.call.id, found.turn, events.append)
        return mark_of(found.turn, events[-1].seq if events else 0)

    async def follow(self, task_id: str, mark: str) -> AsyncGenerator[tuple[Update, str]]:
        """The updates after the one with this mark, or all for "", until the task has no call that is unfinished."""
        found = await self.find(task_id)
        async with aclosing(self.of(found).follow(found, mark)) as updates:
            async for update, at in updates:
                if at > mark:
                    yield update, at

    async def _begin(self, request: SendMessageRequest) -> Found:
        caller, provider = self._visit.caller, self._visit.provider
        view, context_id = self._gateway.view(caller), keys.context_of(caller.name, provider, request.message)
        granted = self._gateway.view(caller, relaying.grants_in(request))
        await granted.offer(provider)  # waits for one that is starting
        if is_turn := relaying.is_carried(request, granted, provider):
            draft = self._agent.draft_of(request, context_id)
        else:
            draft = await messages.draft_of(request, view, provider, context_id, self._visit.traceparent)
        passing = Facts(new_id(), context_id, now_ms())
        if (tool := view.tool(draft.tool)) and not tool.recorded:
            return Found(Call("", caller.name, draft.tool, State.RUNNING), passing, draft)
        call = await self._gateway.call(caller, draft, Follow(wait=False, on_id=self._visit.made.append))
        if not call.id:
            return Found(call, passing)
        turn_of = call.id if is_turn else None
        is_new = await despite_outages(lambda: index.add(self._host, call, provider, context_id, turn_of))
        found = replace(await despite_outages(lambda: self._window.found(call, int(is_turn))), repeated=not is_new)
        # Its sender is to hear of all its progress, also of what came while the index was written.
        return found if call.state is State.HELD else replace(found, facts=replace(found.facts, latest=None))

    async def _go_on(self, request: SendMessageRequest) -> Found:
        found = await self.find(request.message.task_id)
        if request.message.context_id not in ("", found.facts.context_id):
            raise InvalidParamsError("The task is in another context. Give its own contextId, or none.")
        return await self.of(found).go_on(found, request)
