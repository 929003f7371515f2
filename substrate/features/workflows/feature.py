"""Workflows as a feature of the broker."""

import asyncio
from collections.abc import Awaitable, Collection, Iterator, Mapping
from functools import partial

from substrate.base.background import background, spawn
from substrate.base.backoff import retry
from substrate.config.model import Config
from substrate.config.types import Paths, Setting
from substrate.features.workflows import rows
from substrate.features.workflows.checker import read_workflow
from substrate.features.workflows.engine import RIGHTS_CHANGED, Engine
from substrate.features.workflows.intake import RUNS, Intake
from substrate.features.workflows.side_effects import CHECK, DESCRIBE
from substrate.features.workflows.tools import RunTools
from substrate.kernel.agents import rows as agents
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.placement import inbox_of
from substrate.kernel.calls.route import Dispatch, Route, Stage
from substrate.kernel.calls.states import STORED
from substrate.kernel.feature import CallListener, Feature, Gauge, Host
from substrate.kernel.retention.schedule import Pruner
from substrate.kernel.scheduler.feature import Scheduler
from substrate.model.clientsession import ClientSession
from substrate.policy.approvals.feature import Approvals
from substrate.policy.grants.feature import Grants
from substrate.store import Reader, Transaction

_FILES = "Files that define workflows, or folders of them."


class Workflows(Feature):
    """Owns the `Engine` that drives runs, and declares its config keys, tables and tools."""

    settings = (RUNS, Setting[Paths]("workflows", Paths, (), _FILES, read=read_workflow))
    tables = "substrate.workflows"

    def __init__(self, host: Host, scheduler: Scheduler, grants: Grants, approvals: Approvals) -> None:
        super().__init__(host)
        self._engine = Engine(host, scheduler, grants.registry, approvals.webhook)
        self.conversation_ended = self._engine.conversation_ended
        self._sessions: dict[str, ClientSession] = {}
        self._new_sessions: asyncio.Queue[tuple[str, str]] = asyncio.Queue()

    def toolsets(self) -> list[object]:
        return [RunTools(self._engine)]

    def stages(self, route: Route) -> Iterator[Stage]:
        if (route.within or route.recalled) and route.handle.kind != "builtin":
            yield Stage("session", self._with_session)

    def serves_behind_peer(self, route: Route) -> bool | None:
        """A fork takes a right, but what it reuses is the calling agent's own."""
        return {CHECK: True, DESCRIBE: True, "substrate.workflow_fork": False}.get(route.name)

    def pruners(self) -> dict[str, Pruner]:
        retention, documents = self.host.retention, self._engine.documents
        return {"runs": lambda tx: rows.prune(tx, retention.before(retention.settings.content), documents)}

    def roster_changed(self, before: Roster, after: Roster) -> None:
        self.host.store.signals.hear(RIGHTS_CHANGED)

    async def gauges(self, db: Reader) -> list[Gauge]:
        ((count,),) = await db.fetch("SELECT COUNT(*) FROM runs WHERE ended_ms IS NULL")
        return [Gauge("runs_open", "Runs of workflows that have not ended", count)]

    async def publish(self, tx: Transaction, config: Config, providers: Collection[str]) -> None:
        """Agents, providers and workflows share one namespace."""
        documents, taken = config.documents["workflows"], {name.lower() for name in providers}
        roster = await agents.load(tx) if documents else None
        for name in (document.name for document in documents):
            if name.lower() in taken or (roster and roster.namesake(name)):
                clash = f"an agent or a provider is called {name} too. Rename the workflow."
                raise config.source.error(("workflows",), clash)
        await self._engine.documents.publish(tx, documents)

    def call_listeners(self) -> Mapping[str, CallListener]:
        return self._engine.call_listeners

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start_soon(self._engine.run)
            tasks.start_soon(self.host.queue.serve, inbox_of(STORED), Intake(self._engine).handle)
            while True:
                spawn(tasks, self._keep_session(*await self._new_sessions.get()))

    def _with_session(self, live: LiveCall, dispatch: Dispatch) -> Awaitable[Outcome]:
        """A run is a client too: what a server keeps for it must last while it waits between two steps."""
        if live.caller.lasting and (run := live.record.cause):
            if run not in self._sessions:
                self._sessions[run] = ClientSession()
                self._new_sessions.put_nowait((run, live.record.root or run))
            live.session = self._sessions[run]
        return dispatch()

    async def _keep_session(self, run: str, root: str) -> None:
        """Until the call at the head of its chain has ended too: a run that began it may go on with what it left."""
        store = self.host.store
        try:
            with self._sessions[run].connected():
                for id in dict.fromkeys((run, root)):
                    with store.signals.watch(calls.topic_of(id)) as watch:
                        while await retry(partial(calls.node_of, store, id)) is not None:
                            await watch.again()
        finally:
            self._sessions.pop(run).end()
