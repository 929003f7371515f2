"""The last step of an approved call, on the node that it was given to."""

from collections.abc import Callable
from functools import partial

from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.agents.registry import Registry
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.inbox import Inbox, restore
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.placement import Placement
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.rows import Opening
from substrate.kernel.calls.runner import Runner
from substrate.kernel.gate.capacity import HasCapacity
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.envelope import Envelope
from substrate.model.provider import NotDelivered
from substrate.policy.approvals import rows
from substrate.policy.approvals.release import check_same_tool, try_later
from substrate.policy.grants.keeper import Grants
from substrate.store import Transaction
from substrate.store.cluster.queue import Item, Queue
from substrate.store.cluster.replicas import Replicas


class PatientInbox(Inbox):
    """A call that cannot start just now is held again if it was approved, as a refusal would waste the approval."""

    def __init__(
        self,
        config: Callable[[], Config],
        replicas: Replicas,
        registry: Registry,
        catalogue: Catalogue,
        recorder: Recorder,
        runner: Runner,
        placement: Placement,
        grants: Grants,
        queue: Queue,
    ) -> None:
        super().__init__(config, replicas, registry, catalogue, recorder, runner, placement)
        self._grants = grants
        self._queue = queue
        self._store = recorder.store

    async def handle(self, item: Item) -> None:
        call_id = item.call_id or ""
        if item.data["do"] == "cancel" and not self._runner.live(call_id):
            waiting = await calls.unfinished(self._store, call_id)
            if waiting and "held_by" in waiting[0].claims:  # it was held again while the cancel was on its way
                await self._runner.cancel(call_id, SubstrateError.from_json(item.data["why"]))
                return
        await super().handle(item)

    async def _run(self, opening: Opening, envelope: Envelope, caller: JsonObject) -> None:
        if "held_by" not in opening.claims:
            await super()._run(opening, envelope, caller)
        elif await calls.node_of(self._store, opening.id) == self._placement.here:  # the item may have come before
            await self._run_approved(opening, envelope, caller)

    async def _run_approved(self, opening: Opening, envelope: Envelope, caller: JsonObject) -> None:
        events = await calls.count_events(self._store, opening.id)
        try:
            request = restore(opening, envelope, caller, self._registry, self._config())
            self._grants.maker_of(request.caller, opening.claims)
            self._find_tool(request)
            check_same_tool(request, opening.claims)
            await HasCapacity(self._runner)(request)
        except SubstrateError as error:
            if isinstance(error, NotDelivered):
                await self._placement.unpin(opening.tool.partition(".")[0], opening.agent)
            if error.retryable:
                await self._store.write(partial(self._hold_again, opening.id))
            else:
                await self._store.write(self._recorder.closing(opening, Outcome.refused(error)))
        else:
            self._runner.start(request, opening).events.count = events

    async def _hold_again(self, call_id: str, tx: Transaction) -> None:
        await tx.lock(f"approval:{call_id}")
        if await rows.hold_again(tx, call_id, self._placement.here):
            await try_later(self._queue, call_id, self._store.now_ms(), tx)
