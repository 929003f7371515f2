"""Conversations as a feature of the broker."""

from collections.abc import Collection, Mapping

from substrate.config.model import Config
from substrate.config.types import Paths, Setting
from substrate.features.conversations import rows
from substrate.features.conversations.checker import read_configured_protocol
from substrate.features.conversations.service import CONVERSATIONS, ConversationService, EndListener
from substrate.features.conversations.tools import PlayTools
from substrate.features.conversations.views import ViewTools
from substrate.kernel.calls.route import Route
from substrate.kernel.feature import CallListener, Feature, Gauge, Host
from substrate.kernel.retention.schedule import Pruner
from substrate.kernel.scheduler.feature import Scheduler
from substrate.store import Reader, Transaction

_FILES = "Files that define protocols for conversations, or folders of them."


class Conversations(Feature):
    settings = (CONVERSATIONS, Setting[Paths]("protocols", Paths, (), _FILES, read=read_configured_protocol))
    tables = "substrate.conversations"

    def __init__(self, host: Host, scheduler: Scheduler, *listeners: EndListener) -> None:
        super().__init__(host)
        self._service = ConversationService(host, scheduler, listeners)

    def toolsets(self) -> list[object]:
        return [PlayTools(self._service), ViewTools(self._service)]

    def serves_behind_peer(self, route: Route) -> bool | None:
        if route.name in ("substrate.conversation_open", "substrate.conversation_cancel"):
            return route.within  # a run's conversation is the run's own, and it alone is told the outcome
        return True if route.name in ("substrate.protocol_list", "substrate.protocol_get") else None

    def pruners(self) -> dict[str, Pruner]:
        retention = self.host.retention
        return {
            "conversations": lambda tx: rows.prune(tx, retention.before(retention.settings.content)),
            "evidence": lambda tx: rows.prune_evidence(tx, retention.before(retention.settings.calls)),
        }

    async def gauges(self, db: Reader) -> list[Gauge]:
        ((count,),) = await db.fetch("SELECT COUNT(*) FROM conversations WHERE ended_ms IS NULL")
        return [Gauge("conversations_open", "Conversations that have not ended", count)]

    async def publish(self, tx: Transaction, config: Config, providers: Collection[str]) -> None:
        await self._service.protocols.publish(tx, config.documents["protocols"])

    def call_listeners(self) -> Mapping[str, CallListener]:
        return self._service.call_listeners

    async def run(self) -> None:
        await self._service.run()
