"""Takes webhooks from the queue as they fall due, gives each a task of its own, and keeps their leases."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from substrate.adapter import Host, SubstrateError
from substrate.base.tasks import Tasks
from substrate.model.pending import despite_outages
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate_adapters.a2a.door.request import load_module
from substrate_adapters.a2a.push.webhooks import QUEUE

log = logging.getLogger("substrate.a2a")

_LEASE_MS = 6000
_RENEW_SECONDS = 2
_BATCH = 64
_PAUSE_SECONDS = 0.05


@dataclass(slots=True)
class Lease:
    """This node's sole right to notify one webhook."""

    item: Item
    renewed: float
    """When the last renewal that succeeded was begun, by `time.monotonic`."""

    @property
    def lapsed(self) -> bool:
        """Whether another node may have taken the item."""
        return time.monotonic() - self.renewed >= _LEASE_MS / 1000


class Sender:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._tasks = Tasks()
        self._held: dict[asyncio.Task[None], Lease] = {}

    async def run(self) -> None:
        queue, store = self._host.queue, self._host.store
        await despite_outages(lambda: queue.until_due(QUEUE))
        try:
            courier = (await load_module("push.delivery")).Notifier(self._host)
        except SubstrateError as error:
            log.error("Push notifications are waiting. %s", error.message)
            return
        try:
            self._tasks.spawn(self._keep_leases())
            while True:
                taken: list[Item] = []
                with suppress(SubstrateError):  # the store is away
                    await queue.until_due(QUEUE)
                    now = time.monotonic()
                    taken = await store.write(lambda tx: queue.take(tx, QUEUE, _BATCH, _LEASE_MS))
                    for item in taken:
                        self._start(courier.deliver, Lease(item, now))
                await asyncio.sleep(0 if taken else _PAUSE_SECONDS)
        finally:
            await self._stop()

    def _start(self, deliver: Callable[[Lease], Awaitable[None]], lease: Lease) -> None:
        async def work() -> None:
            with suppress(SubstrateError):  # the store is away, and the lease will run out
                await deliver(lease)

        task = self._tasks.spawn(work())
        self._held[task] = lease
        task.add_done_callback(self._held.pop)

    async def _keep_leases(self) -> None:
        """One transaction renews them all. It also ends the wait for the task of a webhook that has been deleted."""
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            held, now = dict(self._held), time.monotonic()
            with suppress(SubstrateError):
                kept = await self._host.store.write(partial(self._renew, list(held.values()))) if held else set()
                for task, lease in held.items():
                    if (lease.item.id, lease.item.lease) in kept:
                        lease.renewed = now
                    else:
                        task.cancel()

    async def _renew(self, leases: list[Lease], tx: Transaction) -> set[tuple[int, str]]:
        items = sorted((lease.item.id, lease.item.lease) for lease in leases)
        return {item for item in items if await self._host.queue.extend(tx, *item, _LEASE_MS)}

    async def _stop(self) -> None:
        """Hand back what is unfinished, so that whoever goes on with it need not wait for the leases to run out."""
        items = sorted((lease.item.id, lease.item.lease) for lease in self._held.values())
        await self._tasks.close()

        async def give_back(tx: Transaction) -> None:
            for item in items:
                await self._host.queue.give_back(tx, *item, 0)

        if items:
            with suppress(SubstrateError):
                await self._host.store.write(give_back)
