"""What a peer puts in its HTTP response. It will not send that again, so after a passing fault it waits here."""

from substrate.adapter import Host
from substrate.model.pending import despite_outages
from substrate.store.cluster.queue import Item
from substrate_adapters.didcomm.dispatch import Dispatcher
from substrate_adapters.didcomm.post import pause_after

_QUEUE = "didcomm-returns"
# By then the door would turn the message down as too old.
_KEPT_MS = 7 * 86400 * 1000


class Returns:
    def __init__(self, host: Host, dispatcher: Dispatcher) -> None:
        self._host = host
        self._dispatcher = dispatcher

    async def take(self, sealed: bytes) -> None:
        await self._attempt(sealed, 0, self._host.store.now_ms() + _KEPT_MS)

    async def run(self) -> None:
        await self._host.queue.serve(_QUEUE, self._again)

    async def _again(self, item: Item) -> None:
        await self._attempt(item.data["sealed"].encode("latin-1"), item.data["failures"], item.data["until_ms"])

    async def _attempt(self, sealed: bytes, failures: int, until_ms: int) -> None:
        problem, store = (await self._dispatcher.receive_one_way(sealed)).problem, self._host.store
        if problem and problem.passing and store.now_ms() < until_ms:
            waiting = {"sealed": sealed.decode("latin-1"), "failures": failures + 1, "until_ms": until_ms}
            due_ms = store.now_ms() + round(1000 * pause_after(failures + 1, self._host))
            await despite_outages(
                lambda: store.write(lambda tx: self._host.queue.put(tx, _QUEUE, waiting, due_ms=due_ms))
            )
