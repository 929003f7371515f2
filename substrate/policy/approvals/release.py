"""What becomes of a held call: it is checked again and let go, or it expires."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.agents.registry import Registry
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.gate import check_again
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.placement import Placement
from substrate.kernel.calls.recall import Recall
from substrate.kernel.calls.record import CallRecord
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.request import Hold, Request
from substrate.kernel.calls.runner import Runner
from substrate.kernel.calls.states import NOWHERE
from substrate.kernel.gate.commission import CLAIM
from substrate.model.call import Call, State
from substrate.policy.approvals import rows
from substrate.policy.approvals.quorum import missing
from substrate.policy.approvals.rows import Held
from substrate.policy.approvals.standing import Approvers, Lapse
from substrate.policy.approvals.webhook import Webhook
from substrate.store import Store, Transaction
from substrate.store.cluster.queue import Item, Queue
from substrate.store.cluster.replicas import Replicas
from substrate.store.vault import Label, Vault

_QUEUE = "held-secrets"
_KEPT_MS = 3600 * 1000


class HeldSecrets:
    def __init__(self, store: Store, queue: Queue, runner: Runner, vault: Vault) -> None:
        self._store = store
        self._queue = queue
        self._runner = runner
        self._vault = vault

    async def keep(self, tx: Transaction, call: Call, claims: JsonObject) -> None:
        """In the transaction that ends a held call. A run's step has nobody to show a secret to."""
        if CLAIM in claims or call.state is not State.SUCCEEDED:
            return
        if (live := self._runner.live(call.id)) and live.secrets:
            await self._vault.put_within(tx, _label(call.id, call.agent), strictjson.dump(live.secrets))
            whose = {"call": call.id, "agent": call.agent}
            await self._queue.put(tx, _QUEUE, whose, due_ms=self._store.now_ms() + _KEPT_MS)

    async def put_back(self, call: Call) -> Call:
        """For the agent that made the call."""
        if call.state is not State.SUCCEEDED or not (call.receipt and "held_by" in call.receipt.claims):
            return call
        kept = await self._vault.get(_label(call.id, call.agent))
        return replace(call, secrets=strictjson.load(kept.value)) if kept else call

    async def run(self) -> None:
        await self._queue.serve(_QUEUE, self._forget)

    async def _forget(self, item: Item) -> None:
        await self._vault.delete(_label(item.data["call"], item.data["agent"]))


def _label(call_id: str, agent: str) -> Label:
    return Label("approvals.result", call_id, agent, "")


_AGAIN_MS = 2000
# For so long, the same request is shown to its sender and its approvers as one that was made before.
_REMEMBERED_MS = 24 * 3600 * 1000


class Releaser:
    def __init__(
        self,
        config: Callable[[], Config],
        replicas: Replicas,
        registry: Registry,
        recall: Recall,
        recorder: Recorder,
        placement: Placement,
        queue: Queue,
        draining: Callable[[], bool],
        webhook: Webhook,
        secrets: HeldSecrets,
    ) -> None:
        self._config = config
        self._replicas = replicas
        self._registry = registry
        self._recall = recall
        self._recorder = recorder
        self._placement = placement
        self._queue = queue
        self._draining = draining
        self._webhook = webhook
        self._secrets = secrets
        self._store = recorder.store
        self._approvers = Approvers(registry, recorder.ledger)

    async def handle(self, item: Item) -> None:
        """An item may come twice, also to two nodes at once."""
        call_id = item.call_id or item.data["call"]
        if item.data["do"] == "forget":
            await self._store.write(lambda tx: rows.forget(tx, call_id))
            return
        held, waiting = await rows.held(self._store, call_id), await calls.unfinished(self._store, call_id)
        if held is None or waiting is None:
            return
        opening, envelope = waiting
        opening = _decided(opening, held)
        # After an outage, an item that says to run can come before the one that says that it is too late.
        if item.data["do"] == "expire" or held.expires_ms <= self._store.now_ms():
            why = "It was not approved" if missing(held.holds, held.given) else "It was approved, but could not be run"
            await self._refuse(opening, SubstrateError(Reason.APPROVAL_EXPIRED, f"{why} in time. You may ask again."))
            return
        if self._draining():
            await self._try_later(call_id)
            return
        try:
            await self._replicas.fresh()
            request = self._recall.to_run(opening.copy(), envelope, held.caller)
            await check_again(request)
            _check_same(request, held)
        except SubstrateError as error:
            await (self._try_later(call_id) if error.retryable else self._refuse(opening, error))
        else:
            await self._store.write(partial(self._let_go, opening, request))

    async def closed(self, tx: Transaction, call: Call, claims: JsonObject) -> None:
        if "held_by" in claims:
            await rows.stop_timers(tx, call.id)
            await self._secrets.keep(tx, call, claims)
            if not await rows.forget_if_keyed(tx, call.id):
                # Not under the call's id, which would keep its content from being pruned.
                due_ms = self._store.now_ms() + _REMEMBERED_MS
                await self._queue.put(tx, rows.QUEUE, {"do": "forget", "call": call.id}, due_ms=due_ms)

    async def fetched(self, call: Call) -> Call:
        """Whoever has learned that its call never ran may ask anew at once, unless a person said no."""
        claims = call.receipt.claims if call.receipt and call.state in (State.REFUSED, State.CANCELLED) else {}
        if "held_by" in claims and "denial" not in claims:
            await self._store.write(lambda tx: rows.forget(tx, call.id))
        return await self._secrets.put_back(call)

    async def hold_again(self, record: CallRecord, error: SubstrateError) -> bool:
        """A call that cannot start just now is held again if it was approved, as a refusal would waste the approval."""

        async def write(tx: Transaction) -> None:
            await tx.lock(f"approval:{record.id}")
            if await rows.hold_again(tx, record.id, self._placement.here):
                await try_later(self._queue, record.id, self._store.now_ms(), tx)

        if "held_by" not in record.notes or not error.retryable:
            return False
        await self._store.write(write)
        return True

    async def _let_go(self, opening: CallRecord, request: Request, tx: Transaction) -> None:
        await tx.lock(f"approval:{opening.id}")
        if (stored := await rows.held(tx, opening.id)) is None:
            return
        held, lapses = await self._approvers.review(tx, stored)
        if held.given != stored.given:
            await rows.set_given(tx, held.id, held.given)
            await self._approvers.note(tx, held, lapses)
        if not missing(held.holds, held.given):
            node = await self._placement.node_for(tx, request)
            if await calls.release(tx, _decided(opening, held), node):
                await self._placement.run_on(tx, node, opening.id, request.caller)
        elif held.given != stored.given:
            await self._ask_again(tx, held, lapses)

    async def _ask_again(self, tx: Transaction, held: Held, lapses: list[Lapse]) -> None:
        whose = "".join(f" That of {lapse.approval.agent} has lapsed ({lapse.why})." for lapse in lapses)
        waits = {"rules": held.claims["held_by"], "expires": rfc3339(held.expires_ms)}
        await rows.announce(tx, held.id, waits | {"message": f"It needs another approval.{whose}"})
        text = f"{held.agent}'s call of {held.tool} needs another approval. To give it: substrate approve {held.id}"
        await self._webhook.tell(
            tx, "call_held", text, {"call": held.id, "agent": held.agent, "tool": held.tool} | waits
        )

    async def _refuse(self, opening: CallRecord, error: SubstrateError) -> None:
        await self._store.write(self._recorder.closing(opening, Outcome.refused(error), NOWHERE))

    async def _try_later(self, call_id: str) -> None:
        await self._store.write(partial(try_later, self._queue, call_id, self._store.now_ms()))


async def try_later(queue: Queue, call_id: str, now_ms: int, tx: Transaction) -> None:
    await queue.put(tx, rows.QUEUE, {"do": "run"}, call_id=call_id, due_ms=now_ms + _AGAIN_MS)


def decisions(held: Held) -> JsonObject:
    """For the receipt."""
    given = [{"agent": one.agent, "call": one.call, "rules": one.rules, "involved": one.involved} for one in held.given]
    return {"approvals": given} if given else {}


def _decided(opening: CallRecord, held: Held) -> CallRecord:
    """One that was released and then held again still claims the approvals that it had then."""
    claims = {name: value for name, value in opening.notes.items() if name != "approvals"}
    return replace(opening, notes=claims | decisions(held))


def check_same_tool(request: Request, claims: JsonObject) -> None:
    if request.tool.hash != claims["tool_hash"] and request.tool.terms != claims.get("tool_terms"):
        raise SubstrateError(Reason.CONFLICT, "The tool's definition changed while the call was held. Ask again.")


def _check_same(request: Request, held: Held) -> None:
    check_same_tool(request, held.claims)
    if new := {_demand(hold) for hold in request.holds} - {_demand(hold) for hold in held.holds}:
        raise SubstrateError(Reason.CONFLICT, f"The rule {min(new)[0]} changed while the call was held. Ask again.")


def _demand(hold: Hold) -> tuple[str, int, tuple[str, ...]]:
    return hold.rule, hold.needed, tuple(sorted(hold.approvers))
