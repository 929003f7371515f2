"""Tasks that are each the view of one call, as those of every provider but a wrapped agent are."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from a2a.types import CancelTaskRequest, SendMessageRequest, Task
from a2a.utils.errors import UnsupportedOperationError

from substrate.adapter import Draft, Event, Host, State
from substrate.base import strictjson
from substrate.kernel.calls import lookup as call_lookup
from substrate_adapters.a2a.door import answers, keys, messages, shapes
from substrate_adapters.a2a.door.shapes import Update
from substrate_adapters.a2a.door.visit import Visit
from substrate_adapters.a2a.door.window import Found, Window, mark_of

_NOT_PROGRESS = ("log", "held", "input_required")
_BACKLOG = 1024


class CallTasks:
    def __init__(self, host: Host, visit: Visit, window: Window, *, exact: bool) -> None:
        self._gateway = host.gateway
        self._store = host.store
        self._visit = visit
        self._window = window
        self._exact = exact

    async def show(self, found: Found, *, artifacts: bool = True) -> Task:
        return shapes.task_of(found.call, found.facts, exact=self._exact, artifacts=artifacts)

    async def get(self, found: Found) -> Task:
        return await self.show(found)

    async def go_on(self, found: Found, request: SendMessageRequest) -> Found:
        """Give the answer that a message holds to the tool's questions."""
        caller, key = self._visit.caller, keys.key_of(self._visit.provider, request.message)
        if await call_lookup.key_is_taken(self._store, caller.name, key):
            return await self._window.find(found.facts.id)  # sent again, and must not answer a later question
        if (asked := found.call.questions) is None:
            raise UnsupportedOperationError(
                f"The task is not waiting for input: its call is {found.call.state}. Leave taskId out to start another."
            )
        action = messages.metadata_of(request).get("action")
        responses = answers.responses_to(asked, messages.Said.read(request.message.parts), action)
        body = strictjson.dump({"id": found.call.id, "round": asked.round, "responses": responses})
        if error := (await self._gateway.call(caller, Draft("substrate.call_answer", body, key))).error:
            raise error
        return replace(found, call=replace(found.call, state=State.RUNNING, questions=None), answered=asked.round)

    async def reply(self, found: Found, *, at_once: bool) -> Task:
        if found.unrecorded or (found.call.state is State.RUNNING and not at_once):
            found = await self._window.next_stop(found)
        return await self.show(found)

    async def stream(self, found: Found) -> AsyncGenerator[Update]:
        yield await self.show(found)
        if found.call.state in (State.RUNNING, State.HELD):
            async for update in self._until_next_stop(found):
                yield update

    async def subscribe(self, found: Found) -> AsyncGenerator[Update]:
        if found.call.state.final:
            raise UnsupportedOperationError(shapes.HAS_ENDED)
        yield await self.show(found)
        async for update in self._until_next_stop(found):
            yield update

    async def follow(self, found: Found, mark: str) -> AsyncGenerator[tuple[Update, str]]:
        """From the start, whatever the mark. Questions that have been answered by now are left out."""
        if found.call.state is State.REFUSED and not mark:  # it never was at work
            yield await self.show(found), mark_of(0, None)
            return
        state = State.HELD if found.call.state is State.HELD else State.RUNNING
        begun = replace(found.call, state=state, result_bytes=None, error=None, receipt=None, questions=None)
        found, seq = Found(begun, found.facts if state is State.HELD else replace(found.facts, latest=None)), 0
        yield await self.show(found), mark_of(0, 0, 0)
        while not found.call.state.final:
            async with aclosing(self._window.moves(found, seq)) as moves:
                async for move in moves:
                    if isinstance(move, Found):
                        found = move
                        for place, update in enumerate(shapes.updates_to(await self.show(found)), 1):
                            yield update, mark_of(0, None if found.call.state.final else seq, place)
                        break
                    seq = move.seq
                    if move.kind not in _NOT_PROGRESS:
                        yield shapes.update_of(move, found.facts), mark_of(0, seq, 0)

    async def cancel(self, found: Found, request: CancelTaskRequest) -> Task:
        return await self.show(await self._window.cancel(found))

    async def _until_next_stop(self, found: Found) -> AsyncGenerator[Update]:
        latest = found.facts.latest
        async with aclosing(self._window.moves(found, latest.seq if latest else 0, _BACKLOG)) as moves:
            async for move in moves:
                if not isinstance(move, Event):
                    for update in shapes.updates_to(await self.show(move)):
                        yield update
                elif move.kind not in _NOT_PROGRESS:
                    yield shapes.update_of(move, found.facts)
