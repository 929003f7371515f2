"""All that an adapter which carries mail to peers may know of mail, beside its tools.

A `letter` is as `substrate.receive` gave it, and is still held. The queue `UNDELIVERABLE` has the peers' dead letters.
"""

from substrate.base.strictjson import JsonObject
from substrate.features.mail.boxes import UNDELIVERABLE, live, stall_of
from substrate.features.mail.receive import DAY, token
from substrate.kernel.feature import Host
from substrate.store import Transaction
from substrate.store.cluster.queue import Item

__all__ = ["UNDELIVERABLE", "PeerMail", "position_of"]


def position_of(letter: JsonObject) -> int:
    """Lower for one that was sent earlier."""
    return int(letter["delivery"].partition("-")[0])


class PeerMail:
    """Puts a peer's letters off and releases them, so that its adapter can keep each recipient's order."""

    def __init__(self, host: Host) -> None:
        self._store = host.store
        self._queue = host.queue

    async def would_overtake(self, letter: JsonObject) -> bool:
        """Whether an earlier letter is with another node, or was with one that has crashed."""
        return await self._queue.has_earlier(self._store, live(letter["mailbox"]), position_of(letter), 1000 * DAY)

    async def expires_ms(self, letter: JsonObject) -> int | None:
        item = await self._queue.find(self._store, live(letter["mailbox"]), letter["id"])
        return item.data.get("expires_ms") if item else None

    async def held(self, tx: Transaction, letter: JsonObject) -> Item | None:
        """For `put_off`. None once its lease has passed to another."""
        items = await self._queue.about(tx, live(letter["mailbox"]), [letter["id"]])
        return next((item for item in items if token(item) == letter["delivery"]), None)

    async def put_off(self, tx: Transaction, held: Item, recipient: str, delay_ms: int) -> None:
        """No attempt is counted. The recipient's mail counts as backed up until `caught_up`."""
        await self._queue.put_back(tx, [held])
        await self._queue.prolong(tx, [held], delay_ms)
        if not await self._queue.arrived(tx, stall_of(recipient), 1):
            await self._queue.put(tx, stall_of(recipient), {})

    async def is_waiting(self, tx: Transaction, peer: str, id: str, *, release: bool) -> bool:
        """Whether a letter is still in the peer's mailbox. With `release`, it is then put off no longer."""
        items = await self._queue.about(tx, live(peer), [id])
        if items and release and not items[0].lease:
            await self._queue.move(tx, items[0], items[0].name, items[0].data)
        return bool(items)

    async def caught_up(self, tx: Transaction, recipient: str) -> None:
        await self._queue.clear(tx, stall_of(recipient), stall_of(recipient))
