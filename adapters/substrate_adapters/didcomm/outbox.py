"""Answers that have no return route. Each waits in the queue, sealed, until the peer's endpoint takes it."""

import logging
from collections import Counter

from substrate.adapter import Reason, SubstrateError
from substrate.features.mail.settings import MAIL
from substrate.model.pending import despite_outages
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.transport import Component, Transport, Undelivered

log = logging.getLogger("substrate.didcomm")

_QUEUE = "didcomm-outbox"
_KEPT_MS = 86400 * 1000
_MOST_FOR_ONE = 1000
_AT_ONCE = 32
_AT_ONCE_FOR_ONE = 8
_TURN_SECONDS, _LONGEST_TURN_SECONDS = 0.05, 5

_COUNT = """
INSERT INTO didcomm_outbox VALUES ($1, $2, $3) ON CONFLICT (peer)
DO UPDATE SET messages = didcomm_outbox.messages + $2, bytes = didcomm_outbox.bytes + $3 RETURNING messages, bytes
"""


class Outbox(Component):
    """Owns the queue of such answers, and bounds what may wait for each peer."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self._under_way = Counter[str]()

    async def put(self, peer: str, message: Message) -> None:
        """Raises `Undelivered` if it can never go, and MAILBOX_FULL."""
        to = message.to[0]
        if not await self._transport.has_endpoint(to):
            raise Undelivered("Its DID names no HTTP endpoint.", lasting=True)
        sealed = (await self._transport.seal(message)).decode()

        async def write(tx: Transaction) -> None:
            messages, size = await tx.fetch_one(_COUNT, peer, 1, len(sealed)) or ()
            if messages > _MOST_FOR_ONE or size > self._host.config()[MAIL].bytes:
                advice = "Too many answers are waiting for your endpoint to take them."
                raise SubstrateError(Reason.MAILBOX_FULL, advice)
            until_ms = self._store.now_ms() + _KEPT_MS
            await self._host.queue.put(tx, _QUEUE, {"peer": peer, "to": to, "sealed": sealed, "until_ms": until_ms})

        await self._store.write(write)

    async def run(self) -> None:
        """Items go side by side, so that one peer that hangs does not hold up the others."""
        await self._host.queue.serve(_QUEUE, self._send, at_once=_AT_ONCE)

    async def _send(self, item: Item) -> float | None:
        peer, sealed, until_ms = item.data["peer"], item.data["sealed"], item.data["until_ms"]
        if self._under_way[peer] >= _AT_ONCE_FOR_ONE:
            return min(_TURN_SECONDS * item.attempts, _LONGEST_TURN_SECONDS)
        self._under_way[peer] += 1
        try:
            # What waited in a backup may have been sent, and its peer revoked, since.
            if self._roster.agents[peer].state == "active" and until_ms - _KEPT_MS > self._roster.restored_ms:
                to_broker = await despite_outages(lambda: self._peers.is_broker(peer))
                await self._transport.deliver(sealed.encode(), item.data["to"], to_broker=to_broker)
        except Undelivered as fault:
            if not fault.lasting and self._store.now_ms() < until_ms:
                return self._pause_after(item.attempts)
            log.warning("An answer to the peer %s is dropped. %s", peer, fault.why)
        finally:
            self._under_way[peer] -= 1

        async def finish(tx: Transaction) -> None:
            if await self._host.queue.finish(tx, item.id, item.lease):
                await tx.fetch_one(_COUNT, peer, -1, -len(sealed))

        await self._store.write(finish)
        return None
