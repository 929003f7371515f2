"""The tasks of a wrapped agent. Each is a series of calls, its turns, and is shown as the agent gave it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace

from a2a.types import CancelTaskRequest, Message, SendMessageRequest, StreamResponse, Task
from a2a.utils.errors import TaskNotFoundError, UnsupportedOperationError

from substrate.base import strictjson
from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls.following import Follow
from substrate.model.call import Call, Event, State
from substrate.model.envelope import Draft
from substrate.model.pending import despite_outages
from substrate_adapters.a2a import parts, passthrough
from substrate_adapters.a2a.door import index, messages, views
from substrate_adapters.a2a.door.reader import CallReader, TaskRef, mark_of, turn_at
from substrate_adapters.a2a.door.views import TurnView, Update, is_ended, needs_authorisation, needs_input, refusal

_SHORTEST_REST_MS, _LONGEST_REST_MS = 2000, 60_000


class AgentTasks(CallReader):
    """A2A's operations on such a task. It has the same methods as `CallTasks`."""

    async def show(self, found: TaskRef, *, artifacts: bool = True) -> Task:
        task = (await self._look(found, exact=self._incoming.exact and artifacts)).task
        if not artifacts:
            task.ClearField("artifacts")
        return task

    async def get(self, found: TaskRef) -> Task:
        """A task that waits can go on without a word from its caller, so its agent is asked."""
        is_due = needs_authorisation(found.call) or (needs_input(found.call) and await self._has_rested(found))
        if is_due and (watch := await self._watch(found)):
            await self._until_answered(watch)
            found = await self.find(found.facts.id)
        return await self.show(found)

    async def go_on(self, found: TaskRef, request: SendMessageRequest) -> TaskRef:
        catalogue = self._gateway.view(self._incoming.caller, messages.grants_in(request))
        draft = messages.turn_of(request, catalogue, self._incoming, found.facts.context_id)
        call = await self._gateway.call(
            self._incoming.caller, draft, Follow(wait=False, on_id=self._incoming.made.append)
        )
        if call.state is State.REFUSED and call.error:
            raise refusal(call.id, call.error)
        return await self._indexed(found, call)

    async def reply(self, found: TaskRef, *, at_once: bool) -> Task | Message:
        if found.call.state is State.RUNNING and at_once:
            found, view = await self._until_answered(found)
        else:
            if found.call.state is State.RUNNING:
                found = await self.next_stop(found)
            view = await self._look(found, exact=self._incoming.exact)
        await self._check(found)
        self._incoming.activated.extend(view.activated)
        if view.reply is None and await self._is_outdated(found):
            return await self.show(await self.find(found.facts.id))
        return view.reply or view.task

    async def stream(self, found: TaskRef) -> AsyncGenerator[Update]:
        if await self._is_outdated(found) and _has_answer(found):
            yield await self.show(await self.find(found.facts.id))
            return
        view = await self._begin(found, begun=False)
        async for update, _ in self._turn(found, view, sent=True):
            self._incoming.activated[:] = view.activated
            yield views.payload(update)
        if view.goes_on:
            async for update in self._until_next_stop(found):
                yield views.payload(update)

    async def subscribe(self, found: TaskRef) -> AsyncGenerator[Update]:
        found = await self._now(found, events := list[Event]())
        view = await self._show(found, events, exact=self._incoming.exact)
        if is_ended(view.task):
            raise UnsupportedOperationError(views.HAS_ENDED)
        yield views.payload(StreamResponse(task=view.task))
        if not found.call.state.final:
            view.begun = True
            async for update, _ in self._turn(found, view):
                yield views.payload(update)
        if found.call.state.final or view.goes_on or not view.counted:
            async for update in self._until_next_stop(found):
                yield views.payload(update)

    async def follow(self, found: TaskRef, mark: str) -> AsyncGenerator[tuple[Update, str]]:
        """From the start of the turn that the mark is in."""
        number = max(turn_at(mark), 1) - 1
        while turn := await self._next_turn(found.facts.id, number, connected=False):
            view, number = await self._begin(turn, begun=turn.turn > 1), turn.turn
            async for update, at in self._turn(turn, view):
                if view.reply is None or not update.HasField("message"):
                    yield views.payload(update), at
            if is_ended(view.task):
                return

    async def cancel(self, found: TaskRef, request: CancelTaskRequest) -> Task:
        """The agent is asked, and may decline. Only where it cannot be is the call itself cancelled."""
        while found.call.state is State.HELD and found.turn > 1:
            await self._gateway.cancel(self._incoming.caller, found.call.id)
            found = await self.find(found.facts.id)
        view, has_ended = await self._look(found), found.call.state.final
        has_task = _has_answer(found) if has_ended else view.has_answered or found.turn > 1
        if has_task and view.reply is None:
            given = parts.to_json(request.metadata)
            asked = {"cancel": True, "metadata": {key: one for key, one in given.items() if key not in messages.OURS}}
            draft = replace(self._about(found, asked), grants=given.get(messages.GRANTS))
            call = await self._gateway.call(self._incoming.caller, draft, Follow(wait=False))
            if call.state is not State.REFUSED:
                turn, view = await self._until_answered(await self._indexed(found, call))
                if (call := turn.call).error is None:
                    return view.task
            if call.error and (has_ended or call.error.reason == Reason.DENIED or passthrough.error_in(call.error)):
                raise refusal(call.id, call.error)
        return await self.show(await self.cancel_call(found))

    async def _indexed(self, task: TaskRef, call: Call) -> TaskRef:
        host, facts = self._host, task.facts
        is_new = await despite_outages(
            lambda: index.add(host, call, self._incoming.provider, facts.context_id, facts.id)
        )
        number = next(turn.number for turn in await self._turns(facts.id) if turn.call_id == call.id)
        return replace(await despite_outages(lambda: self.found(call, number)), repeated=not is_new)

    def _about(self, found: TaskRef, asked: JsonObject, key: str | None = None) -> Draft:
        arguments = {"id": found.facts.id, "extensions": messages.agents_extensions(self._incoming)} | asked
        return Draft(
            f"{self._incoming.provider}.{passthrough.TASK}",
            strictjson.dump({name: value for name, value in arguments.items() if value}),
            idempotency_key=key,
            detach=True,
            traceparent=self._incoming.traceparent,
            meta={passthrough.CONTEXT: found.facts.context_id},
        )

    async def _has_rested(self, found: TaskRef) -> bool:
        """Each look at the agent is a recorded call, so they become rarer as the task waits on."""
        now, last = self._store.now_ms(), await self._last_turn(found)
        pause = min(max((now - found.facts.changed_ms) // 10, _SHORTEST_REST_MS), _LONGEST_REST_MS)
        return now - last.facts.changed_ms >= pause

    async def _last_turn(self, found: TaskRef) -> TaskRef:
        return await self._turn_of((await index.turns(self._store, found.facts.id))[-1])

    async def _watch(self, found: TaskRef) -> TaskRef | None:
        """The turn that looks at a task that waits, and follows one that needs authorisation. None if it is refused."""
        last = await self._last_turn(found)
        if not last.call.state.final:
            return last
        draft = self._about(found, {}, f"a2a:after:{last.call.id}")
        call = await self._gateway.call(self._incoming.caller, draft, Follow(wait=False))
        return None if call.state is State.REFUSED else await self._indexed(found, call)

    async def _next_turn(self, task_id: str, after: int, *, connected: bool) -> TaskRef | None:
        """For a reader that is `connected` this waits for one, and has the agent watched for as long as it takes.

        For a webhook, which may have been abandoned, the watch is kept up for `timeouts.longest_call`.
        """
        with self._store.signals.watch(index.topic_of(task_id)) as turned:
            while True:
                turns = await self._turns(task_id)
                if later := next((turn for turn in turns if turn.number > after), None):
                    return await self._turn_of(later)
                current = await self.find(task_id)
                last = (await self._turn_of(turns[-1])).call
                was_watched = last.id != current.call.id and last.tool.endswith(f".{passthrough.TASK}")
                longest_ms = 1000 * self._host.config().settings.timeouts.longest_call
                is_awaited = connected or self._store.now_ms() - current.facts.changed_ms < longest_ms
                is_due = not was_watched or (is_awaited and last.state is State.SUCCEEDED)
                if is_due and needs_authorisation(current.call) and await self._watch(current):
                    continue
                if not connected:
                    return None
                await turned.again()

    async def _until_next_stop(self, found: TaskRef) -> AsyncGenerator[StreamResponse]:
        """What the turns after this one bring."""
        while turn := await self._next_turn(found.facts.id, found.turn, connected=True):
            found, view = turn, await self._begin(turn, begun=True)
            async for update, _ in self._turn(turn, view):
                yield update
            if view.counted and not view.goes_on:
                return

    async def _turn(
        self, found: TaskRef, view: TurnView, *, sent: bool = False
    ) -> AsyncGenerator[tuple[StreamResponse, str]]:
        """The rest of its updates, with their marks. `sent` says that the reader made it, and is told of its error."""
        async for move in self.moves(found, view.seq):
            if isinstance(move, Event):
                seq, updates = move.seq, view.take(move)
            else:
                if sent:
                    await self._check(move)
                view.counted = await self._counts(move)
                seq = None
                updates = view.end(move.call, move.facts) if sent or view.counted else view.undo()
            for place, update in enumerate(updates):
                yield update, mark_of(found.turn, seq, place)

    async def _until_answered(self, found: TaskRef) -> tuple[TaskRef, TurnView]:
        """As the turn stands when the agent first says anything."""
        view = await self._begin(found, begun=False)
        if found.call.state is not State.HELD:
            async with aclosing(self.moves(found, 0)) as moves:
                async for move in moves:
                    if isinstance(move, TaskRef):
                        view.end(move.call, move.facts)
                        return move, view
                    view.take(move)
                    if view.has_answered:
                        break
        view.stands_at(found.call)
        return found, view

    async def _check(self, found: TaskRef) -> None:
        """Raise the error that the sender of a turn gets in place of a task."""
        if (error := found.call.error) and (passthrough.error_in(error) or not await self._counts(found)):
            raise refusal(found.call.id, error)

    async def _counts(self, found: TaskRef) -> bool:
        is_first = found.turn <= 1
        return is_first or any(one.counts and one.call_id == found.call.id for one in await self._turns(found.facts.id))

    async def _is_outdated(self, found: TaskRef) -> bool:
        """Whether its message has been sent again, when the task has gone on."""
        if not (found.repeated and found.call.state.final):
            return False
        return any(turn.counts and turn.number > found.turn for turn in await index.turns(self._store, found.facts.id))

    async def _look(self, found: TaskRef, *, exact: bool = False) -> TurnView:
        events: list[Event] = []
        if found.call.id and not _has_answer(found):
            found = await self._now(found, events)
        return await self._show(found, events, exact=exact)

    async def _show(self, found: TaskRef, events: list[Event], *, exact: bool) -> TurnView:
        before = None if _has_answer(found) else await self._before(found)
        view = TurnView(found.call, found.facts, before, begun=False, exact=exact)
        for event in () if _has_answer(found) else events:
            view.take(event)
        if found.call.state.final:
            view.end(found.call, found.facts)
        else:
            view.stands_at(found.call)
        return view

    async def _begin(self, found: TaskRef, *, begun: bool) -> TurnView:
        return TurnView(found.call, found.facts, await self._before(found), begun=begun, exact=self._incoming.exact)

    async def _before(self, found: TaskRef) -> Task | None:
        turns = await self._turns(found.facts.id) if found.turn > 1 else []
        if earlier := [turn for turn in turns if turn.counts and turn.number < found.turn]:
            with suppress(TaskNotFoundError):  # it was made under a grant that has ended
                return (await self._look(await self._turn_of(earlier[-1]))).task
        return None

    async def _turns(self, task_id: str) -> list[index.Turn]:
        return await despite_outages(lambda: index.turns(self._store, task_id))

    async def _turn_of(self, turn: index.Turn) -> TaskRef:
        return await despite_outages(lambda: self.call(turn.call_id, turn.number))

    async def _now(self, found: TaskRef, events: list[Event]) -> TaskRef:
        async def load() -> TaskRef:
            events.clear()
            return await self.call(found.call.id, found.turn, events.append)

        return replace(await despite_outages(load), repeated=found.repeated)


def _has_answer(found: TaskRef) -> bool:
    return passthrough.Answer.is_in(found.call.result_bytes)
