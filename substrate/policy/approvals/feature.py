"""What becomes of a held call: it is checked again and let go, or it expires."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from substrate.base import strictjson
from substrate.base.background import background
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.gate import check_again
from substrate.kernel.calls.hooks import OutcomeHook
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import HELD_BY, ORDERED_AS, Hold, Request
from substrate.kernel.calls.route import Check, Route
from substrate.kernel.calls.states import NOWHERE
from substrate.kernel.feature import Feature, Host
from substrate.kernel.record import CallRecord
from substrate.model.call import Call, State
from substrate.policy.approvals import rows
from substrate.policy.approvals.checks import TOOL, TOOL_TERMS, Holder, asks_for_approval, join_if_retry
from substrate.policy.approvals.quorum import note_lapses, review
from substrate.policy.approvals.settings import APPROVALS
from substrate.policy.approvals.tools import DENIAL, ApprovalTools
from substrate.policy.approvals.webhook import Webhook
from substrate.policy.facts import ANSWER
from substrate.policy.rules.settings import OPA_SERVER, RULES
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate.store.vault import Label

_AGAIN_MS = 2000
# For so long, the same request is shown to its sender and its approvers as one that was made before.
_REMEMBERED_MS = 24 * 3600 * 1000
_SECRETS, _SECRETS_MS = "held-secrets", 3600 * 1000


class Approvals(Feature):
    """Adds the holding of calls to the routes on which something may hold one, and owns them until they start.

    A secret in a held call's result, such as a new token, waits encrypted for its caller. It would otherwise go to the
    request that ran the call, and a held call runs under none.
    """

    settings = (APPROVALS,)
    tables = "substrate.approvals"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.webhook = Webhook(host)
        self._holder = Holder(host, self.webhook)

    def toolsets(self) -> list[object]:
        return [ApprovalTools(self.host)]

    def checks(self, route: Route) -> Iterator[Check]:
        holding = [rule for rule in route.config[RULES] if rule.then == "hold"]
        scopes = [one.scope for one in (*holding, route.config[OPA_SERVER]) if one]
        scopes = [scope for scope in scopes if route.name == ANSWER or scope.may_reach(route.name, route.tool)]
        if scopes or route.name == TOOL:
            yield Check("retry", partial(join_if_retry, self.host.store, scopes))
        if route.name == TOOL:
            yield Check("asking", asks_for_approval)
        if scopes or route.name == TOOL or route.foreign:
            yield Check("hold", self._holder.check)

    def outcome_hooks(self) -> list[OutcomeHook]:
        return [OutcomeHook(self._ended, [HELD_BY])]

    def before_start(self, request: Request) -> None:
        if HELD_BY.on(request):
            _check_same_tool(request)

    async def not_started(self, record: CallRecord, error: SubstrateError) -> bool:
        """A call that cannot start just now is held again if it was approved, as a refusal would waste the approval."""

        async def write(tx: Transaction) -> None:
            await calls.lock(tx, record.id)
            if await calls.hold_again(tx, record.id, self.host.placement.here):
                await self._try_later(record.id, tx)

        if not (HELD_BY.on(record) and error.retryable):
            return False
        await self.host.store.write(write)
        return True

    def held_wait(self) -> float:
        return self.host.config()[APPROVALS].wait

    async def fetched(self, call: Call) -> Call:
        claims = call.receipt.claims if call.receipt else {}
        if HELD_BY.name not in claims:
            return call
        # Whoever has learned that its call never ran may ask anew at once, unless a person said no.
        if call.state in (State.REFUSED, State.CANCELLED) and DENIAL.name not in claims:
            await self.host.store.write(partial(rows.forget, call_id=call.id))
        kept = await self.host.vault.get(_label(call.id, call.agent)) if call.state is State.SUCCEEDED else None
        return replace(call, secrets=strictjson.load(kept.value)) if kept else call

    async def restored(self, tx: Transaction) -> None:
        await self.webhook.drop_all(tx)  # its notices may have been posted since the backup

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start_soon(self.webhook.run)
            tasks.start_soon(self.host.queue.serve, _SECRETS, self._forget_secrets)
            await self.host.queue.serve(rows.QUEUE, self._handle)

    async def _handle(self, item: Item) -> None:
        """An item may come twice, also to two nodes at once."""
        host, call_id = self.host, item.call_id or item.data["call"]
        if item.data["do"] == "forget":
            await host.store.write(partial(rows.forget, call_id=call_id))
            return
        held, waiting = await rows.held(host.store, call_id), await calls.unfinished(host.store, call_id)
        if held is None or waiting is None:
            return
        try:
            # After an outage, an item that says to run can come before the one that says that it is too late.
            if item.data["do"] == "expire" or held.expires_ms <= host.store.now_ms():
                why = "It was not approved" if held.missing else "It was approved, but could not be run"
                raise SubstrateError(Reason.APPROVAL_EXPIRED, f"{why} in time. You may ask again.")
            if host.runner.draining:
                raise SubstrateError(Reason.SHUTTING_DOWN, "The broker is stopping.")
            await host.replicas.fresh()
            request = host.recall.to_run(held.decided(), waiting[1], held.caller)
            await check_again(request)
            _check_same_tool(request)
            if new := set(map(_demand, request.holds)) - set(map(_demand, held.holds)):
                message = f"The rule {min(new)[0]} changed while the call was held. Ask again."
                raise SubstrateError(Reason.CONFLICT, message)
        except SubstrateError as error:
            if error.retryable:
                await host.store.write(partial(self._try_later, call_id))
            else:
                outcome = Outcome.refused(error)
                await host.store.write(lambda tx: host.recorder.finish(tx, held.decided(), outcome, NOWHERE))
        else:
            await host.store.write(partial(self._let_go, request))

    async def _let_go(self, request: Request, tx: Transaction) -> None:
        host = self.host
        await calls.lock(tx, request.id)
        if (stored := await rows.held(tx, request.id)) is None:
            return
        held, lapses = await review(host, tx, stored)
        if held.given != stored.given:
            await rows.set_given(tx, request.id, held.given)
            await note_lapses(host, tx, held, lapses)
        if not held.missing:
            node = await host.placement.node_for(tx, request)
            if await calls.release(tx, held.decided(), node):
                await host.placement.run_on(tx, node, request.id, request.caller)
        elif held.given != stored.given:
            whose = "".join(f" That of {approver} has lapsed ({reason})." for approver, reason in lapses)
            text = f"{held.record.agent}'s call of {held.record.tool} needs another approval. To give it"
            await self._holder.announce(tx, held, f"It needs another approval.{whose}", text)

    async def _try_later(self, call_id: str, tx: Transaction) -> None:
        due_ms = self.host.store.now_ms() + _AGAIN_MS
        await self.host.queue.put(tx, rows.QUEUE, {"do": "run"}, call_id=call_id, due_ms=due_ms)

    async def _ended(self, tx: Transaction, call: Call, record: CallRecord) -> None:
        queue, now_ms, live = self.host.queue, self.host.store.now_ms(), self.host.runner.live(call.id)
        await queue.remove(tx, await queue.about(tx, rows.QUEUE, [call.id]))
        # A run's step has nobody to show a secret to.
        if live and live.secrets and call.state is State.SUCCEEDED and not ORDERED_AS.on(record):
            await self.host.vault.put_within(tx, _label(call.id, call.agent), strictjson.dump(live.secrets))
            await queue.put(tx, _SECRETS, {"call": call.id, "agent": call.agent}, due_ms=now_ms + _SECRETS_MS)
        if not await rows.give_way(tx, call.id):  # it has no key, and so its retries must still find it
            # Not under the call's id, which would keep its content from being pruned.
            await queue.put(tx, rows.QUEUE, {"do": "forget", "call": call.id}, due_ms=now_ms + _REMEMBERED_MS)

    async def _forget_secrets(self, item: Item) -> None:
        await self.host.vault.delete(_label(item.data["call"], item.data["agent"]))


def _check_same_tool(request: Request) -> None:
    if request.tool.hash != request.record.tool_hash and request.tool.terms != TOOL_TERMS.get(request):
        raise SubstrateError(Reason.CONFLICT, "The tool's definition changed while the call was held. Ask again.")


def _demand(hold: Hold) -> tuple[str, int, tuple[str, ...]]:
    return hold.rule, hold.needed, tuple(sorted(hold.approvers))


def _label(call_id: str, agent: str) -> Label:
    return Label("approvals.result", call_id, agent, "")
