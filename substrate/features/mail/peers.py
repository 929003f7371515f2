"""Mail that waits for a peer which was unpaired or revoked. It becomes dead letters, so that its senders are told."""

import asyncio
from functools import partial

from substrate.base.errors import SubstrateError
from substrate.features.mail.boxes import Boxes, live
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.registry import Registry
from substrate.store import Transaction

_OLDEST = "SELECT call_id FROM queue WHERE name = $1 ORDER BY due_ms, id LIMIT 200"


class PartedPeers:
    def __init__(self, registry: Registry, boxes: Boxes) -> None:
        self._registry = registry
        self._boxes = boxes
        self._changed = asyncio.Event()
        registry.on_change.append(lambda before, after: self._changed.set())

    async def run(self) -> None:
        store = self._boxes.store
        while True:
            self._changed.clear()
            try:
                for name in [agent.name for agent in self._registry.roster.agents.values() if _has_parted(agent)]:
                    more = bool(await store.fetch_one(_OLDEST, live(name)))
                    while more:
                        more = await store.write(partial(self._bury, name))
            except SubstrateError:  # the store is away
                await asyncio.sleep(1)
            else:
                await self._changed.wait()

    async def _bury(self, name: str, tx: Transaction) -> bool:
        if not _has_parted(peer := self._registry.roster.agents[name]):  # it has been paired again
            return False
        ids = [row[0] for row in await tx.fetch(_OLDEST, live(name))]
        items = await self._boxes.queue.about(tx, live(name), ids) if ids else []
        note = f"The peer was {'unpaired' if peer.dismissed else 'revoked'} before it was known to have taken it."
        for item in items:
            await self._boxes.bury(tx, item, "rejected", note)
        return bool(items)


def _has_parted(agent: Agent) -> bool:
    """One that was only taken out of the config may be put back."""
    return agent.outside and (agent.dismissed or agent.state == "revoked")
