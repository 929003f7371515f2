"""What other nodes ask of this one: to run a call that they have admitted, to answer it, or to cancel it."""

import json
from collections.abc import Callable

from substrate import strictjson
from substrate.agents.agent import Caller
from substrate.agents.registry import Registry
from substrate.calls import rows
from substrate.calls.outcome import Outcome
from substrate.calls.placement import Placement
from substrate.calls.recorder import Recorder
from substrate.calls.rows import Opening
from substrate.calls.runner import Runner
from substrate.cluster.queue import Item
from substrate.cluster.replicas import Replicas
from substrate.config.model import Config
from substrate.envelope import Envelope, Header
from substrate.errors import Reason, SubstrateError
from substrate.gate.capacity import HasCapacity
from substrate.gate.request import Request
from substrate.providers.base import NotDelivered
from substrate.providers.catalogue import Catalogue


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
        if item.data["do"] != "run":
            self._runner.obey(call_id, item.data)
        elif not self._runner.live(call_id) and (waiting := await rows.unfinished(self._recorder.store, call_id)):
            await self._replicas.fresh()
            await self._run(*waiting)

    async def _run(self, opening: Opening, envelope: Envelope) -> None:
        try:
            request = self._request(opening, envelope)
            await HasCapacity(self._runner)(request)
        except SubstrateError as error:
            if isinstance(error, NotDelivered):
                await self._placement.unpin(opening.tool.partition(".")[0], opening.agent)
            await self._recorder.store.write(self._recorder.closing(opening, Outcome.refused(error)))
        else:
            self._runner.start(request, opening)

    def _request(self, opening: Opening, envelope: Envelope) -> Request:
        """As the other node's gate left it."""
        agent = self._registry.roster.agents[opening.agent]
        if agent.state != "active":
            raise SubstrateError(Reason.REVOKED, f"The agent was {agent.state}.")
        caller = Caller(agent.name, opening.claims["door"], did=agent.did)
        request = Request(caller, agent, envelope, opening.claims["assurance"], self._config(), opening.started_ms)
        request.header = Header(**json.loads(envelope.header))
        request.arguments = strictjson.parse(envelope.body, max_depth=strictjson.DEEPEST)
        provider, _, name = opening.tool.partition(".")
        slot = self._catalogue.slot(provider)
        tool = slot.tools(agent.name).get(name) if slot else None
        if slot is None or tool is None:
            raise NotDelivered(f"The node that was to run {opening.tool} does not have it. Try again.")
        request.slot, request.tool = slot, tool
        return request
