"""One caller's tasks at one provider, in terms of the gateway's calls."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace

from a2a.types import CancelTaskRequest, SendMessageRequest, Task
from a2a.utils.errors import InvalidParamsError, UnsupportedOperationError

from substrate.base import strictjson
from substrate.base.clock import new_id, now_ms
from substrate.kernel.calls import lookup as call_lookup
from substrate.kernel.calls.following import Follow
from substrate.model.call import Call, Event, State
from substrate.model.envelope import Draft
from substrate.model.pending import despite_outages
from substrate_adapters.a2a.door import index, messages, views
from substrate_adapters.a2a.door.agent_tasks import AgentTasks
from substrate_adapters.a2a.door.index import TaskFacts
from substrate_adapters.a2a.door.messages import context_of, key_of
from substrate_adapters.a2a.door.reader import CallReader, TaskRef, mark_of
from substrate_adapters.a2a.door.views import Update

_NOT_PROGRESS = ("log", "held", "input_required")
_BACKLOG = 1024


class CallTasks(CallReader):
    """Tasks that are each the view of one call, as those of every provider but a wrapped agent are."""

    async def show(self, found: TaskRef, *, artifacts: bool = True) -> Task:
        return views.task_of(found.call, found.facts, exact=self._incoming.exact, artifacts=artifacts)

    async def get(self, found: TaskRef) -> Task:
        return await self.show(found)

    async def go_on(self, found: TaskRef, request: SendMessageRequest) -> TaskRef:
        """Give the answer that a message holds to the tool's questions."""
        caller, key = self._incoming.caller, key_of(self._incoming.provider, request.message)
        if await call_lookup.key_is_taken(self._store, caller.name, key):
            return await self.find(found.facts.id)  # sent again, and must not answer a later question
        if (asked := found.call.questions) is None:
            raise UnsupportedOperationError(
                f"The task is not waiting for input: its call is {found.call.state}. Leave taskId out to start another."
            )
        action = messages.metadata_of(request).get("action")
        responses = messages.responses_to(asked, messages.Content.read(request.message.parts), action)
        body = strictjson.dump({"id": found.call.id, "round": asked.round, "responses": responses})
        if error := (await self._gateway.call(caller, Draft("substrate.call_answer", body, key))).error:
            raise error
        return replace(found, call=replace(found.call, state=State.RUNNING, questions=None), answered=asked.round)

    async def reply(self, found: TaskRef, *, at_once: bool) -> Task:
        if found.unrecorded or (found.call.state is State.RUNNING and not at_once):
            found = await self.next_stop(found)
        return await self.show(found)

    async def stream(self, found: TaskRef) -> AsyncGenerator[Update]:
        yield await self.show(found)
        if found.call.state in (State.RUNNING, State.HELD):
            async for update in self._until_next_stop(found):
                yield update

    async def subscribe(self, found: TaskRef) -> AsyncGenerator[Update]:
        if found.call.state.final:
            raise UnsupportedOperationError(views.HAS_ENDED)
        yield await self.show(found)
        async for update in self._until_next_stop(found):
            yield update

    async def follow(self, found: TaskRef, mark: str) -> AsyncGenerator[tuple[Update, str]]:
        """From the start, whatever the mark. Questions that have been answered by now are left out."""
        if found.call.state is State.REFUSED and not mark:  # it never was at work
            yield await self.show(found), mark_of(0, None)
            return
        state = State.HELD if found.call.state is State.HELD else State.RUNNING
        begun = replace(found.call, state=state, result_bytes=None, error=None, receipt=None, questions=None)
        found, seq = TaskRef(begun, found.facts if state is State.HELD else replace(found.facts, latest=None)), 0
        yield await self.show(found), mark_of(0, 0, 0)
        while not found.call.state.final:
            async for move in self.moves(found, seq):
                if isinstance(move, TaskRef):
                    found = move
                    for place, update in enumerate(views.updates_to(await self.show(found)), 1):
                        yield update, mark_of(0, None if found.call.state.final else seq, place)
                else:
                    seq = move.seq
                    if move.kind not in _NOT_PROGRESS:
                        yield views.update_of(move, found.facts), mark_of(0, seq, 0)

    async def cancel(self, found: TaskRef, request: CancelTaskRequest) -> Task:
        return await self.show(await self.cancel_call(found))

    async def _until_next_stop(self, found: TaskRef) -> AsyncGenerator[Update]:
        latest = found.facts.latest
        async for move in self.moves(found, latest.seq if latest else 0, _BACKLOG):
            if not isinstance(move, Event):
                for update in views.updates_to(await self.show(move)):
                    yield update
            elif move.kind not in _NOT_PROGRESS:
                yield views.update_of(move, found.facts)


class TaskService(CallReader):
    """Turns a message into a task, and gives each task to the class for its kind."""

    def of(self, found: TaskRef) -> AgentTasks | CallTasks:
        """What can be done with a task of its kind."""
        return (AgentTasks if found.turn else CallTasks)(self._host, self._incoming)

    async def accept(
        self, request: SendMessageRequest, on_task: Callable[[str], Awaitable[object]] | None = None
    ) -> TaskRef:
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
        await self.call(found.call.id, found.turn, events.append)
        return mark_of(found.turn, events[-1].seq if events else 0)

    async def follow(self, task_id: str, mark: str) -> AsyncGenerator[tuple[Update, str]]:
        """The updates after the one with this mark, or all for "", until the task has no call that is unfinished."""
        found = await self.find(task_id)
        async for update, at in self.of(found).follow(found, mark):
            if at > mark:
                yield update, at

    async def _begin(self, request: SendMessageRequest) -> TaskRef:
        caller, provider = self._incoming.caller, self._incoming.provider
        view, context_id = self._gateway.view(caller), context_of(caller.name, provider, request.message)
        granted = self._gateway.view(caller, messages.grants_in(request))
        await granted.offer(provider)  # waits for one that is starting
        if is_turn := messages.is_carried(request, granted, provider):
            draft = messages.turn_of(request, granted, self._incoming, context_id)
        else:
            draft = await messages.draft_of(request, view, self._incoming, context_id)
        passing = TaskFacts(new_id(), context_id, now_ms())
        if (tool := view.tool(draft.tool)) and not tool.recorded:
            return TaskRef(Call("", caller.name, draft.tool, State.RUNNING), passing, draft)
        call = await self._gateway.call(caller, draft, Follow(wait=False, on_id=self._incoming.made.append))
        if not call.id:
            return TaskRef(call, passing)
        turn_of = call.id if is_turn else None
        is_new = await despite_outages(lambda: index.add(self._host, call, provider, context_id, turn_of))
        found = replace(await despite_outages(lambda: self.found(call, int(is_turn))), repeated=not is_new)
        # Its sender is to hear of all its progress, also of what came while the index was written.
        return found if call.state is State.HELD else replace(found, facts=replace(found.facts, latest=None))

    async def _go_on(self, request: SendMessageRequest) -> TaskRef:
        found = await self.find(request.message.task_id)
        if request.message.context_id not in ("", found.facts.context_id):
            raise InvalidParamsError("The task is in another context. Give its own contextId, or none.")
        return await self.of(found).go_on(found, request)
