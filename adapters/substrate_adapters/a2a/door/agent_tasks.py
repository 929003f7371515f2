"""The tasks of a wrapped agent. Each is a series of calls, its turns, and is shown as the agent gave it."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing, suppress
from dataclasses import replace

from a2a.types import CancelTaskRequest, Message, SendMessageRequest, StreamResponse, Task
from a2a.utils.errors import TaskNotFoundError, UnsupportedOperationError

from substrate.adapter import Call, Draft, Event, Host, JsonObject, Reason, State
from substrate.base import strictjson
from substrate.kernel.calls.following import Follow
from substrate.model.pending import despite_outages
from substrate_adapters.a2a import parts, passthrough
from substrate_adapters.a2a.door import index, messages, views
from substrate_adapters.a2a.door.reader import CallReader, TaskRef, mark_of, turn_at
from substrate_adapters.a2a.door.request import DoorRequest
from substrate_adapters.a2a.door.views import TurnView, Update, is_ended, needs_authorisation, needs_input, refusal

_SHORTEST_REST_MS, _LONGEST_REST_MS = 2000, 60_000


class AgentTasks:
    def __init__(
        self,
        host: Host,
        visit: DoorRequest,
        window: CallReader,
        extensions: Collection[str],
        *,
        exact: bool,
        streams: bool,
    ) -> None:
        self._host = host
        self._gateway = host.gateway
        self._store = host.store
        self._visit = visit
        self._window = window
        self._extensions = sorted(uri for uri in extensions if uri != views.EXACT)
        self._exact = exact
        self._streams = streams

    def draft_of(self, request: SendMessageRequest, context_id: str) -> Draft:
        view, visit = self._gateway.view(self._visit.caller, messages.grants_in(request)), self._visit
        return messages.turn_of(
            request, view, visit.provider, context_id, visit.traceparent, self._extensions, streams=self._streams
        )

    async def show(self, found: TaskRef, *, artifacts: bool = True) -> Task:
        task = (await self._look(found, exact=self._exact and artifacts)).task
        if not artifacts:
            task.ClearField("artifacts")
        return task

    async def get(self, found: TaskRef) -> Task:
        """A task that waits can go on without a word from its caller, so its agent is asked."""
        is_due = needs_authorisation(found.call) or (needs_input(found.call) and await self._has_rested(found))
        if is_due and (watch := await self._watch(found)):
            await self._until_heard(watch)
            found = await self._window.find(found.facts.id)
        return await self.show(found)

    async def go_on(self, found: TaskRef, request: SendMessageRequest) -> TaskRef:
        draft = self.draft_of(request, found.facts.context_id)
        call = await self._gateway.call(self._visit.caller, draft, Follow(wait=False, on_id=self._visit.made.append))
        if call.state is State.REFUSED and call.error:
            raise refusal(call.id, call.error)
        return await self._indexed(found, call)

    async def reply(self, found: TaskRef, *, at_once: bool) -> Task | Message:
        if found.call.state is State.RUNNING and at_once:
            found, showing = await self._until_heard(found)
        else:
            if found.call.state is State.RUNNING:
                found = await self._window.next_stop(found)
            showing = await self._look(found, exact=self._exact)
        await self._check(found)
        self._visit.activated.extend(showing.activated)
        if showing.reply is None and await self._is_outdated(found):
            return await self.show(await self._window.find(found.facts.id))
        return showing.reply or showing.task

    async def stream(self, found: TaskRef) -> AsyncGenerator[Update]:
        if await self._is_outdated(found) and _has_answer(found):
            yield await self.show(await self._window.find(found.facts.id))
            return
        showing = await self._begin(found, begun=False)
        async with aclosing(self._turn(found, showing, sent=True)) as updates:
            async for update, _ in updates:
                self._visit.activated[:] = showing.activated
                yield views.payload(update)
        if showing.goes_on:
            async for update in self._until_next_stop(found):
                yield views.payload(update)

    async def subscribe(self, found: TaskRef) -> AsyncGenerator[Update]:
        found = await self._now(found, events := list[Event]())
        showing = await self._show(found, events, exact=self._exact)
        if is_ended(showing.task):
            raise UnsupportedOperationError(views.HAS_ENDED)
        yield views.payload(StreamResponse(task=showing.task))
        if not found.call.state.final:
            showing.begun = True
            async with aclosing(self._turn(found, showing)) as updates:
                async for update, _ in updates:
                    yield views.payload(update)
        if found.call.state.final or showing.goes_on or not showing.counted:
            async for update in self._until_next_stop(found):
                yield views.payload(update)

    async def follow(self, found: TaskRef, mark: str) -> AsyncGenerator[tuple[Update, str]]:
        """From the start of the turn that the mark is in."""
        number = max(turn_at(mark), 1) - 1
        while turn := await self._next_turn(found.facts.id, number, connected=False):
            showing, number = await self._begin(turn, begun=turn.turn > 1), turn.turn
            async with aclosing(self._turn(turn, showing)) as updates:
                async for update, at in updates:
                    if showing.reply is None or not update.HasField("message"):
                        yield views.payload(update), at
            if is_ended(showing.task):
                return

    async def cancel(self, found: TaskRef, request: CancelTaskRequest) -> Task:
        """The agent is asked, and may decline. Only where it cannot be is the call itself cancelled."""
        while found.call.state is State.HELD and found.turn > 1:
            await self._gateway.cancel(self._visit.caller, found.call.id)
            found = await self._window.find(found.facts.id)
        showing, has_ended = await self._look(found), found.call.state.final
        has_task = _has_answer(found) if has_ended else showing.heard or found.turn > 1
        if has_task and showing.reply is None:
            given = parts.to_json(request.metadata)
            asked = {"cancel": True, "metadata": {key: one for key, one in given.items() if key not in messages.OURS}}
            draft = replace(self._about(found, asked), grants=given.get(messages.GRANTS))
            call = await self._gateway.call(self._visit.caller, draft, Follow(wait=False))
            if call.state is not State.REFUSED:
                turn, showing = await self._until_heard(await self._indexed(found, call))
                if (call := turn.call).error is None:
                    return showing.task
            if call.error and (has_ended or call.error.reason == Reason.DENIED or passthrough.error_in(call.error)):
                raise refusal(call.id, call.error)
        return await self.show(await self._window.cancel(found))

    async def _indexed(self, task: TaskRef, call: Call) -> TaskRef:
        host, facts = self._host, task.facts
        is_new = await despite_outages(lambda: index.add(host, call, self._visit.provider, facts.context_id, facts.id))
        turns = await despite_outages(lambda: index.turns(host.store, facts.id))
        number = next(turn.number for turn in turns if turn.call_id == call.id)
        return replace(await despite_outages(lambda: self._window.found(call, number)), repeated=not is_new)

    def _about(self, found: TaskRef, asked: JsonObject, key: str | None = None) -> Draft:
        arguments = {"id": found.facts.id, "extensions": self._extensions} | asked
        return Draft(
            f"{self._visit.provider}.{passthrough.TASK}",
            strictjson.dump({name: value for name, value in arguments.items() if value}),
            idempotency_key=key,
            detach=True,
            traceparent=self._visit.traceparent,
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
        call = await self._gateway.call(self._visit.caller, draft, Follow(wait=False))
        return None if call.state is State.REFUSED else await self._indexed(found, call)

    async def _next_turn(self, task_id: str, after: int, *, connected: bool) -> TaskRef | None:
        """For a reader that is `connected` this waits for one, and has the agent watched for as long as it takes.

        For a webhook, which may have been abandoned, the watch is kept up for `timeouts.longest_call`.
        """
        with self._store.signals.watch(index.topic_of(task_id)) as turned:
            while True:
                turned.clear()
                turns = await despite_outages(lambda: index.turns(self._store, task_id))
                if later := next((turn for turn in turns if turn.number > after), None):
                    return await self._turn_of(later)
                current = await self._window.find(task_id)
                last = (await self._turn_of(turns[-1])).call
                was_watched = last.id != current.call.id and last.tool.endswith(f".{passthrough.TASK}")
                longest_ms = 1000 * self._host.config().settings.timeouts.longest_call
                is_awaited = connected or self._store.now_ms() - current.facts.changed_ms < longest_ms
                is_due = not was_watched or (is_awaited and last.state is State.SUCCEEDED)
                if is_due and needs_authorisation(current.call) and await self._watch(current):
                    continue
                if not connected:
                    return None
                await turned.wait()

    async def _until_next_stop(self, found: TaskRef) -> AsyncGenerator[StreamResponse]:
        """What the turns after this one bring."""
        while turn := await self._next_turn(found.facts.id, found.turn, connected=True):
            found, showing = turn, await self._begin(turn, begun=True)
            async with aclosing(self._turn(turn, showing)) as updates:
                async for update, _ in updates:
                    yield update
            if showing.counted and not showing.goes_on:
                return

    async def _turn(
        self, found: TaskRef, showing: TurnView, *, sent: bool = False
    ) -> AsyncGenerator[tuple[StreamResponse, str]]:
        """The rest of its updates, with their marks. `sent` says that the reader made it, and is told of its error."""
        async with aclosing(self._window.moves(found, showing.seq)) as moves:
            async for move in moves:
                if isinstance(move, Event):
                    seq, updates = move.seq, showing.hear(move)
                else:
                    if sent:
                        await self._check(move)
                    showing.counted = await self._counts(move)
                    seq, updates = (
                        None,
                        showing.end(move.call, move.facts) if sent or showing.counted else showing.undo(),
                    )
                for place, update in enumerate(updates):
                    yield update, mark_of(found.turn, seq, place)

    async def _until_heard(self, found: TaskRef) -> tuple[TaskRef, TurnView]:
        """As the turn stands when the agent first says anything."""
        showing = await self._begin(found, begun=False)
        if found.call.state is not State.HELD:
            async with aclosing(self._window.moves(found, 0)) as moves:
                async for move in moves:
                    if isinstance(move, TaskRef):
                        showing.end(move.call, move.facts)
                        return move, showing
                    showing.hear(move)
                    if showing.heard:
                        break
        showing.stands_at(found.call)
        return found, showing

    async def _check(self, found: TaskRef) -> None:
        """Raise the error that the sender of a turn gets in place of a task."""
        if (error := found.call.error) and (passthrough.error_in(error) or not await self._counts(found)):
            raise refusal(found.call.id, error)

    async def _counts(self, found: TaskRef) -> bool:
        if found.turn <= 1:
            return True
        turns = await despite_outages(lambda: index.turns(self._store, found.facts.id))
        return any(turn.counts and turn.call_id == found.call.id for turn in turns)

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
        showing = TurnView(found.call, found.facts, before, begun=False, exact=exact)
        for event in () if _has_answer(found) else events:
            showing.hear(event)
        if found.call.state.final:
            showing.end(found.call, found.facts)
        else:
            showing.stands_at(found.call)
        return showing

    async def _begin(self, found: TaskRef, *, begun: bool) -> TurnView:
        return TurnView(found.call, found.facts, await self._before(found), begun=begun, exact=self._exact)

    async def _before(self, found: TaskRef) -> Task | None:
        if found.turn > 1:
            turns = await despite_outages(lambda: index.turns(self._store, found.facts.id))
            if earlier := [turn for turn in turns if turn.counts and turn.number < found.turn]:
                with suppress(TaskNotFoundError):  # it was made under a grant that has ended
                    return (await self._look(await self._turn_of(earlier[-1]))).task
        return None

    async def _turn_of(self, turn: index.Turn) -> TaskRef:
        return await despite_outages(lambda: self._window.call(turn.call_id, turn.number))

    async def _now(self, found: TaskRef, events: list[Event]) -> TaskRef:
        async def load() -> TaskRef:
            events.clear()
            return await self._window.call(found.call.id, found.turn, events.append)

        return replace(await despite_outages(load), repeated=found.repeated)


def _has_answer(found: TaskRef) -> bool:
    return passthrough.Answer.is_in(found.call.result_bytes)
