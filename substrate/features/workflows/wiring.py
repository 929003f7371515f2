"""The parts of workflows, put together."""

import asyncio
from collections.abc import Collection

from substrate.config.model import Config
from substrate.daemon.core import Core
from substrate.daemon.governance import Governance
from substrate.features.conversations.hall import Hall
from substrate.features.documents.shelf import Shelf
from substrate.features.workflows import rows
from substrate.features.workflows.catalogue import Listed
from substrate.features.workflows.engine import Engine
from substrate.features.workflows.intake import Intake
from substrate.features.workflows.loading import parse_workflow
from substrate.features.workflows.presence import Presence
from substrate.features.workflows.starters import Starters
from substrate.features.workflows.tools import RunTools
from substrate.features.workflows.viewing import ViewingTools
from substrate.kernel.agents import rows as agents
from substrate.kernel.calls.placement import inbox_of
from substrate.kernel.calls.rows import STORED
from substrate.kernel.commissions.agency import Commissions
from substrate.store import Transaction


class Workflows:
    def __init__(self, core: Core, governance: Governance, commissions: Commissions, hall: Hall) -> None:
        config, store, retention, grants = core.config, core.store, core.retention, governance.grants
        self._queue = core.queue
        self._shelf = shelf = Shelf("workflow", core.replicas, parse_workflow)
        listed = Listed(config, shelf, core.catalogue)
        starters = Starters(store, core.replicas, core.registry, grants)
        self._engine = engine = Engine(
            config, store, core.queue, shelf, commissions, hall, governance.webhook, listed, starters
        )
        self._intake = Intake(
            config, core.replicas, core.registry, grants, core.recorder, core.runner, shelf, listed, engine
        )
        self.toolsets = [RunTools(governance.gateway, grants, listed, engine), ViewingTools(config, store, shelf)]
        self._presence = Presence(store)
        core.runner.stages.append(self._presence)
        retention.add("runs", lambda tx: rows.prune(tx, retention.before(retention.settings.content)))

    async def run(self) -> None:
        try:
            await asyncio.gather(self._engine.run(), self._queue.serve(inbox_of(STORED), self._intake.handle))
        finally:
            await self._presence.close()

    async def publish(self, tx: Transaction, config: Config, providers: Collection[str]) -> None:
        """Agents, providers and workflows share one namespace."""
        roster, taken = await agents.load(tx) if config.workflows else None, {name.lower() for name in providers}
        for name in (document.name for document in config.workflows):
            if name.lower() in taken or (roster and roster.namesake(name)):
                raise config.source.error(
                    ("workflows",), f"an agent or a provider is called {name} too. Rename the workflow."
                )
        await self._shelf.publish(tx, config.workflows)
