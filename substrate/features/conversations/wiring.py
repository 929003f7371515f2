"""The parts of conversations, put together."""

from collections.abc import Collection

from substrate.config.model import Config
from substrate.daemon.core import Core
from substrate.features.conversations import evidence, rows
from substrate.features.conversations.catalogue import Protocols
from substrate.features.conversations.hall import Hall
from substrate.features.conversations.loading import parse_protocol
from substrate.features.conversations.tools import PlayingTools
from substrate.features.conversations.viewing import ViewingTools
from substrate.features.documents.shelf import Shelf
from substrate.kernel.commissions.agency import Commissions
from substrate.store import Transaction


class Conversations:
    def __init__(self, core: Core, commissions: Commissions) -> None:
        self._shelf = shelf = Shelf("protocol", core.replicas, parse_protocol)
        self.hall = hall = Hall(core.config, core.store, core.queue, core.ledger, shelf, commissions)
        protocols, retention = Protocols(shelf), core.retention
        self.toolsets = [
            protocols,
            PlayingTools(core.config, core.registry, protocols, hall),
            ViewingTools(hall, shelf, core.registry, core.ledger, core.key),
        ]
        retention.add("conversations", lambda tx: rows.prune(tx, retention.before(retention.settings.content)))
        retention.add("evidence", lambda tx: evidence.prune(tx, retention.before(retention.settings.calls)))

    async def publish(self, tx: Transaction, config: Config, providers: Collection[str]) -> None:
        await self._shelf.publish(tx, config.protocols)
