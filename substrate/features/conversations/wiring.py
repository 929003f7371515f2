"""The parts of conversations, put together."""

from collections.abc import Collection

from substrate.config.model import Config
from substrate.features.conversations import rows
from substrate.features.conversations.checker import parse_protocol
from substrate.features.conversations.service import Hall
from substrate.features.conversations.tools import PlayingTools, Protocols
from substrate.features.conversations.views import ViewingTools
from substrate.features.documents.store import Shelf
from substrate.kernel.commissions.agency import Commissions
from substrate.kernel.feature import Host
from substrate.store import Transaction


class Conversations:
    def __init__(self, host: Host, commissions: Commissions) -> None:
        self._shelf = shelf = Shelf("protocol", host.replicas, parse_protocol)
        self.hall = hall = Hall(host.config, host.store, host.queue, host.ledger, shelf, commissions)
        protocols, retention = Protocols(shelf), host.retention
        self.toolsets = [
            protocols,
            PlayingTools(host.config, host.registry, protocols, hall),
            ViewingTools(hall, shelf, host.registry, host.ledger, host.key),
        ]
        retention.add("conversations", lambda tx: rows.prune(tx, retention.before(retention.settings.content)))
        retention.add("evidence", lambda tx: rows.prune_evidence(tx, retention.before(retention.settings.calls)))

    async def publish(self, tx: Transaction, config: Config, providers: Collection[str]) -> None:
        await self._shelf.publish(tx, config.documents["protocols"])
