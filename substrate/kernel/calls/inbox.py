"""What is asked of this node through the store: to run or resume a recorded call, to answer it, or to cancel it."""

from collections.abc import Callable
from dataclasses import replace

from substrate.base import strictjson
from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.agents.registry import Registry
from substrate.kernel.calls import rows
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.placement import Placement
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.rows import Opening
from substrate.kernel.calls.runner import Runner
from substrate.kernel.calls.stored import ended_request
from substrate.kernel.gate.capacity import HasCapacity
from substrate.kernel.gate.request import Request
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.clientsession import open_session
from substrate.model.envelope import Envelope, Header
from substrate.model.provider import NotDelivered
from substrate.policy.pins.check import tool_changed
from substrate.store.cluster.queue import Item
from substrate.store.cluster.replicas import Replicas


class Inbox:
    def __init__(
        self,
        config: Callable[[], Config],
        replicas: Replicas,
        registry: Registry,
        catalogue: Catalogue,
        recorder: Recorder,
        runner: Runner,
        placement: Placement,
    ) -> None:
        self._config = config
        self._replicas = replicas
        self._registry = registry
        self._catalogue = catalogue
        self._recorder = recorder
        self._runner = runner
        self._placement = placement

    async def handle(self, item: Item) -> None:
        """An item may come twice."""
        call_id = item.call_id or ""
        if item.data["do"] == "resume":
            await self._resume(call_id)
        elif item.data["do"] == "cancel" and not self._runner.live(call_id):
            if await rows.node_of(self._recorder.store, call_id) != self._placement.here:  # it has moved meanwhile
                await self._runner.cancel(call_id, SubstrateError.from_json(item.data["why"]))
        elif item.data["do"] != "run":
            self._runner.obey(call_id, item.data)
        elif not self._runner.live(call_id) and (waiting := await rows.unfinished(self._recorder.store, call_id)):
            await self._replicas.fresh()
            await self._run(*waiting, item.data["caller"])

    async def _run(self, opening: Opening, envelope: Envelope, caller: JsonObject) -> None:
        events = await rows.count_events(self._recorder.store, opening.id)
        try:
            request = restore(opening, envelope, caller, self._registry, self._config())
            self._find_tool(request)
            await HasCapacity(self._runner)(request)
        except SubstrateError as error:
            if isinstance(error, NotDelivered):
                await self._placement.unpin(opening.tool.partition(".")[0], opening.agent)
            await self._recorder.store.write(self._recorder.closing(opening, Outcome.refused(error)))
        else:
            self._runner.start(request, opening).events.count = events

    async def _resume(self, call_id: str) -> None:
        """It passed the gate when it began, so only what would have ended it while it ran ends it now."""
        if earlier := self._runner.live(call_id):
            if not earlier.suspended:
                return
            await earlier.ended()
        store = self._recorder.store
        await self._replicas.fresh()
        resumed = await rows.resumed(store, call_id, self._placement.here)
        if resumed is None or (waiting := await rows.unfinished(store, call_id)) is None:
            return
        (opening, envelope), stored = waiting, resumed.resumption
        provider, _, name = opening.tool.partition(".")
        if (handle := self._catalogue.handle(provider)) is None:
            why = SubstrateError(Reason.INTERRUPTED, f"{provider} was removed while this call was running.")
            await store.write(self._recorder.closing(opening, Outcome.interrupted(why, dispatched=True)))
            return
        unlisted = stored.stand_in(name)
        request = ended_request(opening, envelope, stored.caller, unlisted, self._registry.roster, self._config())
        request.handle = handle
        live = self._runner.start(request, opening, resumed)
        if (agent := request.agent).state != "active" or agent.paused:
            became = agent.state if agent.state != "active" else "paused"
            live.interrupt(SubstrateError(Reason.CANCELLED, f"The agent was {became}."))

    def _find_tool(self, request: Request) -> None:
        provider, _, name = request.header.tool.partition(".")
        handle = self._catalogue.open(provider, request.caller)
        tool = handle.tools(request.agent.name).get(name) if handle else None
        if handle is None or tool is None:
            raise NotDelivered(f"The node that was to run {request.header.tool} does not have it. Try again.")
        if not self._catalogue.shows(
            handle, request.agent.name, request.header.tool, tool
        ):  # this node may have another
            raise tool_changed(request.header.tool)
        request.handle, request.tool = handle, tool


def restore(opening: Opening, envelope: Envelope, stored: JsonObject, registry: Registry, config: Config) -> Request:
    """A recorded call's request, with its body parsed. Raises if its caller is revoked, or the record was edited."""
    caller = registry.recall(stored)
    if made_in := opening.claims.get("session"):
        caller = replace(caller, session=open_session(made_in["id"]))
        if caller.session is None and made_in["required"]:
            message = "The client's session that made the call has ended, and its server with it. Call it again."
            raise SubstrateError(Reason.CONFLICT, message)
    request = Request(caller, registry.current(caller), envelope, opening.claims["assurance"], config, now_ms())
    request.header = Header(**strictjson.load(envelope.header))
    if request.hash != opening.claims["request_hash"] or not envelope.holds_body_of(request.header):
        message = "The stored request is not the one that was made, so it does not run. Tell an operator."
        raise SubstrateError(Reason.BODY_ALTERED, message)
    request.arguments = strictjson.parse(envelope.body, max_depth=strictjson.DEEPEST)
    request.claims = dict(opening.claims)
    return request
