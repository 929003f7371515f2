"""A run belongs to the agent that started it, and is stopped once that agent may no longer have it."""

import logging
from collections import deque
from functools import partial

from substrate.base import strictjson
from substrate.base.background import background, logged
from substrate.base.backoff import retry
from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.base.strictjson import JsonObject
from substrate.features.conversations.position import Outcome
from substrate.features.conversations.service import lock_conversation
from substrate.features.workflows import compensation, outcomes, reducer, rows, state
from substrate.features.workflows.catalogue import VERSION, WorkflowCatalogue
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.rows import StoredRun
from substrate.features.workflows.state import (
    Effect,
    Ended,
    Event,
    Order,
    Withdraw,
    has_ended,
)
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.placement import inbox_of
from substrate.kernel.calls.states import STORED
from substrate.kernel.feature import Host
from substrate.kernel.scheduler.feature import IDEMPOTENT, Scheduler
from substrate.model.call import Call, State
from substrate.model.call import Event as Report
from substrate.model.envelope import Draft
from substrate.policy.approvals.checks import TOOL as APPROVAL
from substrate.policy.approvals.webhook import Webhook
from substrate.policy.grants.registry import GRANTS_CHANGED, GrantRegistry
from substrate.store import Transaction
from substrate.store.cluster.queue import Item

_AT_ONCE = 500

log = logging.getLogger("substrate.workflows")

_TIMERS = "run-timers"
RIGHTS_CHANGED = "runs:rights"
"""The signal, on this node alone, that agents or tokens have changed."""
_OWNER = "run"
_REQUESTS = ("signalled", "resolved", "reopened")
_MAYBE_MADE = "The broker was restored from a backup, and this call may have been made since that was taken."
_NO_CONVERSATION: JsonObject = {"end": "failure", "state": "no state", "cause": "not found", "awaited": []}


class Engine:
    """Feeds each event to a run's reducer, stores the result and carries out its effects: calls, timers and alerts.

    A run belongs to the agent that started it, and is stopped once that agent may no longer have it.
    """

    def __init__(self, host: Host, scheduler: Scheduler, grants: GrantRegistry, webhook: Webhook) -> None:
        self.host = host
        self.store = host.store
        self.grants = grants
        self.catalogue = WorkflowCatalogue(host)
        self.documents = self.catalogue.documents
        self._scheduler = scheduler
        self._webhook = webhook
        self.call_listeners = {_OWNER: self._call_ended}

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start_soon(self.host.queue.serve, _TIMERS, self._wake)
            with self.store.signals.watch(RIGHTS_CHANGED, GRANTS_CHANGED) as watch:
                while True:
                    await logged(retry(self._review_starters))
                    await watch.again()

    async def lock(self, tx: Transaction, id: str) -> StoredRun | None:
        await tx.lock(f"run:{id}")
        return await rows.load(tx, id)

    async def apply(self, tx: Transaction, stored: StoredRun, *happened: Event) -> None:
        """`tx` holds the run's lock. Raises for a signal, a resolution or a reopening that cannot be granted."""
        workflow, run = await self.documents.version(tx, stored.version), stored.run
        events, timer = deque(happened), None if happened[-1].kind == "woke" else run["wake_ms"]
        reports: list[state.Progress] = []
        had_ended = has_ended(run)
        while events and (not has_ended(run) or events[0].kind in _REQUESTS):
            effects = self._advance(workflow, stored, event := events.popleft())
            await rows.append(tx, stored, reducer.entry_of(event, effects))
            reports += [effect for effect in effects if isinstance(effect, state.Progress)]
            for effect in effects:
                events += filter(None, [await self._carry_out(tx, stored, effect)])
        if "undoer" not in stored.starter:  # or its call has ended
            await self._report(tx, stored, reports)
        if run["wake_ms"] != timer or timer is None:
            await self._set_timer(tx, stored)
        if not has_ended(run):
            stored.ended_ms = None
        elif not had_ended:
            stored.ended_ms = event.at_ms
            await self.host.queue.put(tx, inbox_of(STORED), {"do": "end"}, call_id=stored.id)
        await rows.save(tx, stored)

    def _advance(self, workflow: Workflow, stored: StoredRun, event: Event) -> list[Effect]:
        """A bug here must cost this run alone, and not the record of the call whose outcome is being written."""
        try:
            return reducer.advance(workflow, stored.run, event)
        except Exception as fault:
            if isinstance(fault, SubstrateError) and event.kind in _REQUESTS:
                raise
            log.exception("The run %s could not go on", stored.id)
            error = state.Error(reason=Reason.INTERNAL.value, message=internal_error().message, step="")
            stored.run.update({"phase": "failed", "error": error, "wake_ms": None})
            return []

    async def _carry_out(self, tx: Transaction, stored: StoredRun, effect: Effect) -> Event | None:
        """Returns what has happened at once, if anything."""
        match effect:
            case Order() if not self.catalogue.is_within(stored.run["agent"], effect):
                message = f"With these arguments, {effect.tool} is not among the listed tools."
                return self._not_made(effect, "refused", Reason.NOT_ALLOWED, message)
            case Order() if self._may_have_been_made(stored, effect):
                return self._not_made(effect, "unknown", Reason.RESTORED, _MAYBE_MADE)
            case Order():
                await self._order(tx, stored, effect)
            case Withdraw() if await self._scheduler.withdraw(tx, _key(stored.id, effect.number), running=False):
                return self._not_made(effect, "cancelled", Reason.CANCELLED, "")
            case state.Attend():
                return await self._attend(tx, stored, effect)
            case state.Alert():
                facts = {"run": stored.id, "workflow": stored.workflow, "step": effect.step, "tool": effect.tool}
                text = f"Did {effect.tool} run? Say so with: substrate workflow resolve {stored.id} {effect.step}"
                await self._webhook.tell(tx, "step_unknown", text, facts)
        return None

    def _not_made(self, call: Order | Withdraw, ending: str, reason: Reason, message: str) -> Ended:
        return Ended(at_ms=self.store.now_ms(), number=call.number, state=ending, reason=reason.value, message=message)

    def _may_have_been_made(self, stored: StoredRun, order: Order) -> bool:
        """In the time that a restore has forgotten. Once it has been put to a person, their `retry` holds."""
        restored_ms = self.host.registry.roster.restored_ms
        if stored.since_ms > restored_ms or order.tool == APPROVAL:
            return False
        attempts = stored.run["nodes"][order.step]["attempts"]
        was_asked = any(one.get("reason") == Reason.RESTORED and one["ended_ms"] >= restored_ms for one in attempts)
        return not (was_asked or self.catalogue.is_idempotent(stored.run["agent"], order.tool))

    async def _order(self, tx: Transaction, stored: StoredRun, order: Order) -> None:
        longest = self.host.config().settings.timeouts.longest_call
        undoer = stored.starter.get("undoer")
        draft = Draft(
            order.tool,
            strictjson.dump(order.arguments),
            timeout_ms=round(1000 * min(order.timeout, longest)) if order.timeout else None,
            cause=None if undoer else stored.id,
            traceparent=stored.starter["traceparent"],
            grants=None if undoer else stored.starter["grants"],
        )
        caller = _lasting(undoer or stored.starter["caller"])
        await self._scheduler.order(tx, _key(stored.id, order.number), caller, draft)

    async def _attend(self, tx: Transaction, stored: StoredRun, effect: state.Attend) -> Event | None:
        conversation = await lock_conversation(tx, effect.conversation)
        if conversation is None:  # its id came in a result, which a filter or a person may have changed
            return state.Concluded(at_ms=self.store.now_ms(), step=effect.step, outcome=_NO_CONVERSATION)
        if outcome := conversation.position.outcome:
            return state.Concluded(at_ms=self.store.now_ms(), step=effect.step, outcome=dict(outcome))
        await tx.execute("INSERT INTO run_conversations VALUES ($1, $2, $3)", conversation.id, stored.id, effect.step)
        return None

    async def _report(self, tx: Transaction, stored: StoredRun, reports: list[state.Progress]) -> None:
        events = []
        for one in reports[: max(0, self.host.config().settings.caps.events - stored.reports)]:
            stored.reports += 1
            data = {"progress": stored.reports, "message": f"{one.step} {one.state}"}
            events.append((Report(stored.reports, "progress", data), strictjson.dump(data)))
        if events:
            await calls.add_events(tx, stored.id, events)

    async def _set_timer(self, tx: Transaction, stored: StoredRun) -> None:
        await self.host.queue.drop(tx, _TIMERS, stored.id)
        if (due_ms := stored.run["wake_ms"]) is not None:
            await self.host.queue.put(tx, _TIMERS, {"due_ms": due_ms}, call_id=stored.id, due_ms=due_ms)

    async def _wake(self, timer: Item) -> None:
        async def write(tx: Transaction) -> None:
            stored, due_ms = await self.lock(tx, str(timer.call_id)), timer.data["due_ms"]
            if stored and stored.run["wake_ms"] == due_ms:
                await self.apply(tx, stored, *self._barring(stored), state.Woke(at_ms=max(self.store.now_ms(), due_ms)))

        await self.host.replicas.fresh()  # or a starter that another node has just enrolled would seem to be gone
        await self.store.write(write)

    async def _review_starters(self) -> None:
        async def review(id: str, tx: Transaction) -> None:
            if (stored := await self.lock(tx, id)) and not has_ended(stored.run) and (events := self._barring(stored)):
                await self.apply(tx, stored, *events)

        after = ""
        while page := await rows.open_starters(self.store, after, _AT_ONCE):
            await self.host.replicas.fresh()
            for id in [id for id, starter in page if self._fault_of(starter)]:
                await self.store.write(partial(review, id))
            after = page[-1][0]

    def _barring(self, stored: StoredRun) -> list[Event]:
        """The event that stops the run, if its starter may no longer have it."""
        if "barred" in stored.run or (fault := self._fault_of(stored.starter)) is None:
            return []
        return [state.Barred(at_ms=self.store.now_ms(), reason=fault.reason, message=fault.message)]

    def _fault_of(self, starter: JsonObject) -> SubstrateError | None:
        """Why its run must stop: the agent or its token was revoked, or the grant has ended. A pause is no reason."""
        if "undoer" in starter:
            return None
        try:
            caller = self.host.registry.recall(_lasting(starter["caller"]))
            self.grants.under(caller, starter.get("chain"), now_ms())
        except SubstrateError as error:
            return None if error.reason == Reason.PAUSED else error
        return None

    async def _call_ended(self, tx: Transaction, key: str, call: Call) -> None:
        _, id, number = key.split("/")
        if (stored := await self.lock(tx, id)) and not has_ended(stored.run):
            # A refusal may be the first that this run hears of a revocation, and `on_error` must not pass over that.
            error = call.error
            is_cut_off = error is not None and (error.reason == Reason.REVOKED or "grant" in error.details)
            barring = self._barring(stored) if is_cut_off and call.state is State.REFUSED else []
            await self.apply(tx, stored, *barring, await self._ended(tx, stored, int(number), call))

    async def conversation_ended(self, tx: Transaction, id: str, outcome: Outcome) -> None:
        row = await tx.fetch_one("DELETE FROM run_conversations WHERE conversation = $1 RETURNING run, step", id)
        if row and (stored := await self.lock(tx, row[0])) and not has_ended(stored.run):
            await self.apply(tx, stored, state.Concluded(at_ms=self.store.now_ms(), step=row[1], outcome=dict(outcome)))

    async def _ended(self, tx: Transaction, stored: StoredRun, number: int, call: Call) -> Ended:
        claims, agent = call.receipt.claims if call.receipt else {}, stored.run["agent"]
        # What a called run left is read from its state and not its outcome, which a filter may have changed.
        inner = await rows.load(tx, call.id) if VERSION.name in claims else None
        return Ended(
            at_ms=self.store.now_ms(),
            number=number,
            call=call.id,
            state=call.state.value,
            cost=claims.get("cost"),
            idempotent=IDEMPOTENT.name in claims or self.catalogue.is_idempotent(agent, call.tool),
            reads=self.catalogue.only_reads(agent, call.tool),
            nested=compensation.handed_over(call.id, inner.run) if inner else None,
            **outcomes.answer_in(call, stored.run["caps"]["value"]),
        )


def _lasting(caller: JsonObject) -> JsonObject:
    """The stored caller, as one that outlives its key and the expiry of its token."""
    return caller | {"lasting": True}


def _key(id: str, number: int) -> str:
    return f"{_OWNER}/{id}/{number}"
