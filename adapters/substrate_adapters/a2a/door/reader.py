"""What one caller can see of its calls of one provider, through the gateway, which checks the right to each."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, replace

from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from anyio import TaskHandle

from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls.following import Follow
from substrate.kernel.feature import Host
from substrate.model.call import Call, Event
from substrate.model.envelope import Draft
from substrate.model.pending import despite_outages
from substrate_adapters.a2a.door import index
from substrate_adapters.a2a.door.index import TaskFacts
from substrate_adapters.a2a.door.request import DoorRequest

_CALL_ID = re.compile(r"[0-9a-f]{32}")
_LAST = 10**9 - 1


@dataclass(frozen=True, slots=True)
class TaskRef:
    """A task as it stood when it was looked at."""

    call: Call
    facts: TaskFacts
    unrecorded: Draft | None = None
    """A call that leaves no record cannot be found again, so it is made only by whoever waits for it."""
    answered: int = 0
    """The round of questions that has just been answered."""
    turn: int = 0
    """Which turn of a wrapped agent's task the call is. 0 for a task that is just this call."""
    repeated: bool = False
    """Its message had been sent before."""


def mark_of(turn: int, seq: int | None, place: int = _LAST) -> str:
    """Where an update stands among a task's. Marks sort as text. `seq` is its event's, or None at the call's end."""
    return f"{turn:09d}.{_LAST if seq is None else seq:09d}.{place:09d}"


def turn_at(mark: str) -> int:
    return int(mark.partition(".")[0] or 0)


def event_at(mark: str) -> str:
    """What the marks of one event's updates share. It sorts as they do."""
    return mark.rpartition(".")[0]


class CallReader:
    """Finds, follows and cancels the calls behind tasks, for one request. Each kind of task builds on it."""

    def __init__(self, host: Host, incoming: DoorRequest) -> None:
        self._host = host
        self._gateway = host.gateway
        self._store = host.store
        self._incoming = incoming

    async def find(self, task_id: str) -> TaskRef:
        """Another's task, or another provider's, is missing just like one that never was."""
        if not _CALL_ID.fullmatch(task_id):
            raise _missing(task_id)
        turns = [turn for turn in await index.turns(self._store, task_id) if turn.counts]
        call_id, turn = (turns[-1].call_id, turns[-1].number) if turns else (task_id, 0)
        found = await self.call(call_id, turn, task_id=task_id)
        if found.facts.id != task_id:  # it is the id of a later turn
            raise _missing(task_id)
        return found

    async def call(
        self, call_id: str, turn: int, on_event: Callable[[Event], None] | None = None, task_id: str | None = None
    ) -> TaskRef:
        """As it stands. `on_event` is given the events that it has had, and an error names `task_id`."""
        try:
            call = await self._gateway.watch(self._incoming.caller, call_id, Follow(wait=False, on_event=on_event))
            if call.tool.startswith(f"{self._incoming.provider}."):
                return await self.found(call, turn)
        except SubstrateError as error:
            if error.reason == Reason.NOT_ALLOWED:
                raise TaskNotFoundError(str(error), {"reason": error.reason}) from None
            if error.reason != Reason.NOT_FOUND:
                raise
        raise _missing(task_id or call_id)

    async def cancel_call(self, found: TaskRef) -> TaskRef:
        call = found.call
        if not call.state.final:
            call = await self._gateway.cancel(self._incoming.caller, call.id)
        if not (call.error and call.error.reason == Reason.CANCELLED):
            raise TaskNotCancelableError(f"The task has ended already: its call is {call.state}.")
        return await self.found(call, found.turn)

    async def found(self, call: Call, turn: int = 0) -> TaskRef:
        return TaskRef(
            call, await index.facts(self._store, call.id) or TaskFacts(call.id, call.id, now_ms()), turn=turn
        )

    async def next_stop(
        self, found: TaskRef, on_event: Callable[[Event], None] | None = None, after: int = 0
    ) -> TaskRef:
        """Wait until the call has ended, or has questions that it did not have."""
        asked, caller = found.call.questions, self._incoming.caller
        follow = Follow(on_event=on_event, after=after, known_round=asked.round if asked else found.answered)
        if found.unrecorded:
            call = await self._gateway.call(caller, found.unrecorded, follow)
            return TaskRef(call, replace(found.facts, changed_ms=now_ms()))
        call = await despite_outages(lambda: self._gateway.watch(caller, found.call.id, follow))
        return await despite_outages(lambda: self.found(call, found.turn))

    async def moves(self, found: TaskRef, after: int, most: int | None = None) -> AsyncGenerator[Event | TaskRef]:
        """The call's events after that one, and then its next stop. A reader `most` behind misses the oldest.

        The wait belongs to the request's tasks, so it ends even if nobody closes this generator.
        """
        backlog: deque[Event] = deque(maxlen=most)
        moved = asyncio.Event()

        def keep(event: Event) -> None:
            nonlocal after
            if event.seq > after:  # or it has come again, after an outage
                after = event.seq
                backlog.append(event)
                moved.set()

        async def wait() -> TaskRef | Exception:
            try:
                return await self.next_stop(found, keep, after)
            except Exception as error:  # it is for the reader, and must not end the group
                return error
            finally:
                moved.set()

        stop = self._incoming.tasks.create_task(wait())
        try:
            while backlog or stop.status is TaskHandle.Status.PENDING:
                if backlog:
                    yield backlog.popleft()
                else:
                    moved.clear()
                    await moved.wait()
        finally:
            stop.cancel()
        if isinstance(outcome := await stop, Exception):
            raise outcome
        yield outcome


def _missing(task_id: str) -> TaskNotFoundError:
    return TaskNotFoundError(f"You have no task with the id {task_id[:64]!r} here.")
