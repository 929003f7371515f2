"""What is asked of this node through the store: to run or resume a recorded call, to answer it, or to cancel it."""

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls import rows
from substrate.kernel.calls.checks.capacity import has_capacity
from substrate.kernel.calls.checks.lookup import tool_changed
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.placement import Placement
from substrate.kernel.calls.recall import Recall
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.request import HELD_BY, Request
from substrate.kernel.calls.runner import Runner
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.record import CallRecord
from substrate.model.envelope import Envelope
from substrate.model.provider import NotDelivered
from substrate.store.cluster.queue import Item
from substrate.store.cluster.replicas import Replicas


class Inbox:
    """Carries out the orders in this node's queue."""

    def __init__(
        self,
        replicas: Replicas,
        catalogue: Catalogue,
        recorder: Recorder,
        runner: Runner,
        placement: Placement,
        recall: Recall,
    ) -> None:
        self._replicas = replicas
        self._catalogue = catalogue
        self._recorder = recorder
        self._runner = runner
        self._placement = placement
        self._recall = recall

    async def handle(self, item: Item) -> None:
        """An item may come twice."""
        call_id = item.call_id or ""
        if item.data["do"] == "resume":
            await self._resume(call_id)
        elif item.data["do"] == "cancel" and not self._runner.live(call_id):
            # It has moved meanwhile. Or it was held again, and has perhaps been let go since.
            found = await rows.record_of(self._recorder.store, call_id)
            moved = await rows.node_of(self._recorder.store, call_id) != self._placement.here
            if moved or (found and HELD_BY.on(found[0])):
                await self._runner.cancel(call_id, SubstrateError.from_json(item.data["why"]))
        elif item.data["do"] != "run":
            self._runner.obey(call_id, item.data)
        elif not self._runner.live(call_id) and (waiting := await rows.unfinished(self._recorder.store, call_id)):
            await self._replicas.fresh()
            if (
                await rows.node_of(self._recorder.store, call_id) == self._placement.here
            ):  # the item may have come before
                await self._run(*waiting, item.data["caller"])

    async def _run(self, record: CallRecord, envelope: Envelope, caller: JsonObject) -> None:
        events = await rows.count_events(self._recorder.store, record.id)
        try:
            request = self._recall.to_run(record, envelope, caller)
            self._find_tool(request)
            for feature in self._recorder.hooks.features:
                feature.before_start(request)
            has_capacity(self._runner, request)
        except SubstrateError as error:
            if isinstance(error, NotDelivered):
                await self._placement.drop_affinity(record.tool.partition(".")[0], record.agent)
            for feature in self._recorder.hooks.features:
                if await feature.not_started(record, error):
                    return
            await self._finish(record, Outcome.refused(error))
        else:
            self._runner.start(request).events.count = events

    async def _resume(self, call_id: str) -> None:
        """It passed the gate when it began, so only what would have ended it while it ran ends it now."""
        if earlier := self._runner.live(call_id):
            if not earlier.suspended:
                return
            await earlier.until_ended()
        store = self._recorder.store
        await self._replicas.fresh()
        resumed = await rows.resumed(store, call_id, self._placement.here)
        if resumed is None or (waiting := await rows.unfinished(store, call_id)) is None:
            return
        (record, envelope), stored = waiting, resumed.resumption
        provider, _, name = record.tool.partition(".")
        if (handle := self._catalogue.handle(provider)) is None:
            why = SubstrateError(Reason.INTERRUPTED, f"{provider} was removed while this call was running.")
            await self._finish(record, Outcome.interrupted(why, dispatched=True))
            return
        request = self._recall.to_finish(record, envelope, stored.caller, stored.stand_in(name), handle)
        live = self._runner.start(request, resumed)
        if (agent := request.agent).state != "active" or agent.paused:
            became = agent.state if agent.state != "active" else "paused"
            live.interrupt(SubstrateError(Reason.CANCELLED, f"The agent was {became}."))

    async def _finish(self, record: CallRecord, outcome: Outcome) -> None:
        await self._recorder.store.write(lambda tx: self._recorder.finish(tx, record, outcome))

    def _find_tool(self, request: Request) -> None:
        provider, _, name = request.header.tool.partition(".")
        handle = self._catalogue.open(provider, request.caller)
        tool = handle.tools(request.agent.name).get(name) if handle else None
        if handle is None or tool is None:
            raise NotDelivered(f"The node that was to run {request.header.tool} does not have it. Try again.")
        # This node may have another definition than the one that was checked.
        if not self._catalogue.shows(handle, request.agent.name, request.header.tool, tool):
            raise tool_changed(request.header.tool)
        self._recall.routes.lead(request, handle, tool)
