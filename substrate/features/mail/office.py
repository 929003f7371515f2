"""Mail's parts, put together."""

import asyncio
from collections.abc import Callable

from substrate.config.model import Config
from substrate.features.mail.boxes import EXPIRIES, Boxes
from substrate.features.mail.peek import PeekingTools
from substrate.features.mail.peers import PartedPeers
from substrate.features.mail.receive import ReceivingTools, SettlingTools
from substrate.features.mail.send import SendingTools
from substrate.features.mail.settings import MAIL
from substrate.features.mail.subscriptions import Subscriptions, TopicTools
from substrate.features.mail.upkeep import UpkeepTools
from substrate.kernel.agents.registry import Registry
from substrate.store import Store
from substrate.store.cluster.queue import Queue
from substrate.store.cluster.replicas import Replicas


class PostOffice:
    def __init__(
        self, config: Callable[[], Config], store: Store, queue: Queue, registry: Registry, replicas: Replicas
    ) -> None:
        def is_peer(mailbox: str) -> bool:
            return mailbox in registry.roster.agents and registry.roster.agents[mailbox].outside

        self._boxes = boxes = Boxes(store, queue, lambda: config()[MAIL], is_peer)
        self._parted = PartedPeers(registry, boxes)
        subscriptions = Subscriptions(store, registry, replicas)
        self._receiving = ReceivingTools(config, replicas, boxes, subscriptions)
        self.toolsets = [
            SendingTools(config, registry, boxes, subscriptions),
            self._receiving,
            SettlingTools(boxes),
            PeekingTools(config, boxes, subscriptions),
            TopicTools(registry, boxes, subscriptions),
            UpkeepTools(config, registry, boxes, subscriptions),
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._parted.run())
            group.create_task(self._boxes.queue.serve(EXPIRIES, self._boxes.expire))

    async def close(self) -> None:
        await self._receiving.close()
