"""The parts of workflows, put together."""

import asyncio
from collections.abc import Collection

from substrate.config.model import Config
from substrate.daemon.governance import Governance
from substrate.features.conversations.service import Hall
from substrate.features.documents.store import Shelf
from substrate.features.workflows import rows
from substrate.features.workflows.catalogue import Listed
from substrate.features.workflows.checker import parse_workflow
from substrate.features.workflows.engine import Engine, Starters
from substrate.features.workflows.intake import Intake
from substrate.features.workflows.presence import Presence
from substrate.features.workflows.tools import RunTools, ViewingTools
from substrate.kernel.agents import rows as agents
from substrate.kernel.calls.placement import inbox_of
from substrate.kernel.calls.rows import STORED
from substrate.kernel.commissions.agency import Commissions
from substrate.kernel.feature import Host
from substrate.store import Transaction


class Workflows:
    def __init__(self, host: Host, governance: Governance, commissions: Commissions, hall: Hall) -> None:
        config, store, retention, grants = host.config, host.store, host.retention, governance.grants
        self._queue = host.queue
        self._shelf = shelf = Shelf("workflow", host.replicas, parse_workflow)
        listed = Listed(config, shelf, host.catalogue)
        starters = Starters(store, host.replicas, host.registry, grants)
        self._engine = engine = Engine(
            config, store, host.queue, shelf, commissions, hall, governance.webhook, listed, starters
        )
        self._intake = Intake(
            config, host.replicas, host.registry, grants, host.recorder, host.runner, shelf, listed, engine
        )
        self.toolsets = [RunTools(governance.gateway, grants, listed, engine), ViewingTools(config, store, shelf)]
        self._presence = Presence(store)
        host.runner.stages.append(self._presence)
        retention.add("runs", lambda tx: rows.prune(tx, retention.before(retention.settings.content)))

    async def run(self) -> None:
        try:
            await asyncio.gather(self._engine.run(), self._queue.serve(inbox_of(STORED), self._intake.handle))
        finally:
            await self._presence.close()

    async def publish(self, tx: Transaction, config: Config, providers: Collection[str]) -> None:
        """Agents, providers and workflows share one namespace."""
        roster, taken = (
            await agents.load(tx) if config.documents["workflows"] else None,
            {name.lower() for name in providers},
        )
        for name in (document.name for document in config.documents["workflows"]):
            if name.lower() in taken or (roster and roster.namesake(name)):
                raise config.source.error(
                    ("workflows",), f"an agent or a provider is called {name} too. Rename the workflow."
                )
        await self._shelf.publish(tx, config.documents["workflows"])
