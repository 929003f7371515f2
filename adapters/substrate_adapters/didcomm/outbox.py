"""Answers that have no return route. Each waits in the queue, sealed, until the peer's endpoint takes it."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from functools import partial

from substrate.adapter import Host, Reason, SubstrateError
from substrate.base.tasks import Tasks
from substrate.features.mail.settings import MAIL
from substrate.model.pending import despite_outages
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.peers import Pairs
from substrate_adapters.didcomm.settings import settings_of
from substrate_adapters.didcomm.transport import Transport, Undelivered, pause_after

log = logging.getLogger("substrate.didcomm")

_QUEUE = "didcomm-outbox"
_KEPT_MS = 86400 * 1000
_MOST_FOR_ONE = 1000
_AT_ONCE = 32
_AT_ONCE_FOR_ONE = 8
_TURN_MS = 50
_LONGEST_TURN_MS = 5000
_SHORT_PAUSE_SECONDS = 0.005

_COUNT = """
INSERT INTO didcomm_outbox VALUES ($1, $2, $3) ON CONFLICT (peer)
DO UPDATE SET messages = didcomm_outbox.messages + $2, bytes = didcomm_outbox.bytes + $3 RETURNING messages, bytes
"""


class Outbox:
    def __init__(self, host: Host, pairs: Pairs, transport: Transport) -> None:
        self._host = host
        self._pairs = pairs
        self._transport = transport
        self._sending = Tasks()
        self._under_way = Counter[str]()

    async def put(self, peer: str, message: Message) -> None:
        """Raises `Undelivered` if it can never go, and MAILBOX_FULL."""
        to = message.to[0]
        if not (await self._transport.is_mediated_here(to) or await self._transport.is_reachable(to)):
            raise Undelivered("Its DID names no HTTP endpoint.", lasting=True)
        sealed = (await self._transport.seal(message)).decode()

        async def write(tx: Transaction) -> None:
            messages, size = await tx.fetch_one(_COUNT, peer, 1, len(sealed)) or ()
            if messages > _MOST_FOR_ONE or size > self._host.config()[MAIL].bytes:
                raise SubstrateError(
                    Reason.MAILBOX_FULL, "Too many answers are waiting for your endpoint to take them."
                )
            until_ms = self._host.store.now_ms() + _KEPT_MS
            await self._host.queue.put(tx, _QUEUE, {"peer": peer, "to": to, "sealed": sealed, "until_ms": until_ms})

        await self._host.store.write(write)

    async def run(self) -> None:
        """Items go side by side, so that one peer that hangs does not hold up the others."""
        queue, room = self._host.queue, asyncio.Semaphore(_AT_ONCE)
        try:
            while True:
                try:
                    await queue.until_due(_QUEUE)
                    async with room:
                        items = await self._host.store.write(partial(self._take, _AT_ONCE - len(self._sending)))
                except SubstrateError:
                    await asyncio.sleep(1)
                    continue
                for item in items:
                    await room.acquire()
                    self._sending.spawn(self._send(item)).add_done_callback(lambda _: room.release())
                await asyncio.sleep(0 if items else _SHORT_PAUSE_SECONDS)
        finally:
            await self._sending.close()

    async def _take(self, most: int, tx: Transaction) -> list[Item]:
        lease_ms = round(2000 * settings_of(self._host.config()).timeout)
        return await self._host.queue.take(tx, _QUEUE, most, lease_ms)

    async def _send(self, item: Item) -> None:
        if self._under_way[item.data["peer"]] >= _AT_ONCE_FOR_ONE:
            delay_ms: int | None = min(_TURN_MS * item.attempts, _LONGEST_TURN_MS)
        else:
            delay_ms = await self._attempt(item)
        settle = partial(self._finish, item) if delay_ms is None else partial(self._postpone, item, delay_ms)
        with suppress(SubstrateError):  # then the lease runs out
            await self._host.store.write(settle)

    async def _attempt(self, item: Item) -> int | None:
        """Returns the milliseconds until the next attempt, if there is to be one."""
        peer, roster = item.data["peer"], self._host.agents.roster
        self._under_way[peer] += 1
        try:
            # What waited in a backup may have been sent, and its peer revoked, since.
            if roster.agents[peer].state == "active" and item.data["until_ms"] - _KEPT_MS > roster.restored_ms:
                to_broker = bool(await despite_outages(lambda: self._pairs.get(peer)))
                await self._transport.deliver(item.data["sealed"].encode(), item.data["to"], to_broker=to_broker)
        except Undelivered as fault:
            if not fault.lasting and self._host.store.now_ms() < item.data["until_ms"]:
                return round(1000 * pause_after(item.attempts, self._host))
            log.warning("An answer to the peer %s is dropped. %s", peer, fault.why)
        finally:
            self._under_way[peer] -= 1
        return None

    async def _finish(self, item: Item, tx: Transaction) -> None:
        if await self._host.queue.finish(tx, item.id, item.lease):
            await tx.fetch_one(_COUNT, item.data["peer"], -1, -len(item.data["sealed"]))

    async def _postpone(self, item: Item, delay_ms: int, tx: Transaction) -> None:
        await self._host.queue.give_back(tx, item.id, item.lease, delay_ms)
