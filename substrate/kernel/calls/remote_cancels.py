"""Cancels that are owed to other parties, and which outlast an outage of theirs and a restart of this broker.

A provider notes the work that it starts elsewhere, and settles the note when it has the answer. If the call ends here
with its note still open, by a cancel, a timeout or a crash, the other party is asked to stop until it has heard.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from substrate.base.background import background
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.store import Store, Transaction
from substrate.store.cluster.queue import Item, Queue, topic_of

log = logging.getLogger("substrate.outgoing")

_SWEEP_SECONDS = 1
_SEND_SECONDS = 10
_AT_ONCE = 64
# The pause grows with each attempt, so that an outage costs a small part of its own length on top.
_PAUSE_STEP, _LONGEST_PAUSE = 0.1, 60
_MOST_ATTEMPTS = 30 * 24 * 60

# For a second after its call has ended, a note is left to the provider that made it.
_LEFT_OPEN = """
SELECT call_id FROM queue WHERE name = $1 AND NOT EXISTS (
    SELECT 1 FROM calls WHERE calls.id = queue.call_id AND (ended_ms IS NULL OR ended_ms > $2)
) LIMIT 200
"""


class RemoteCancels:
    """One adapter's notes of work at other parties, kept in the queue until each is settled or its cancel is sent."""

    def __init__(self, store: Store, queue: Queue, name: str, send: Callable[[JsonObject], Awaitable[bool]]) -> None:
        """`send` is given what was noted. It returns False, or raises `SubstrateError`, to be tried again."""
        self._store = store
        self._queue = queue
        self._owed = name
        self._open = f"{name}:open"
        self._send = send

    async def note(self, tx: Transaction, call_id: str, work: JsonObject) -> None:
        """`work` is what `send` needs. It tells this attempt of the call from any other."""
        await self._queue.put(tx, self._open, work, call_id=call_id)

    async def settle(self, tx: Transaction, call_id: str, work: JsonObject) -> None:
        """The work is not to be cancelled."""
        notes = await self._queue.about(tx, self._open, [call_id])
        await self._queue.remove(tx, [note for note in notes if note.data == work])

    async def cancel(self, call_id: str, work: JsonObject) -> None:
        """Ask at once, which needs no write, and leave any further attempts to `run`."""
        await self.conclude(call_id, work, owed=not await self._attempt(work))

    async def conclude(self, call_id: str, work: JsonObject, *, owed: bool) -> None:
        """For a provider that has made the first attempt itself."""

        async def write(tx: Transaction) -> None:
            await self.settle(tx, call_id, work)
            if owed:
                await self._queue.put(tx, self._owed, work, call_id=call_id)

        with suppress(SubstrateError):  # the sweep finds the note
            await self._store.write(write)

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start_soon(self._sweep)
            await self._queue.serve(self._owed, self._deliver, at_once=_AT_ONCE)

    async def _sweep(self) -> None:
        """Any node may end a call, so while there are notes, this looks now and then. With none it sleeps."""
        store = self._store
        with store.signals.watch(topic_of(self._open)) as noted:
            while True:
                noted.clear()
                with suppress(SubstrateError):
                    for (call_id,) in await store.fetch(_LEFT_OPEN, self._open, store.now_ms() - 1000 * _SWEEP_SECONDS):
                        await store.write(partial(self._owe_all, call_id))
                    if not await self._queue.arrived(store, self._open, 1):
                        await noted.wait()
                await asyncio.sleep(_SWEEP_SECONDS)

    async def _owe_all(self, call_id: str, tx: Transaction) -> None:
        for item in await self._queue.about(tx, self._open, [call_id]):
            await self._queue.move(tx, item, self._owed, item.data)

    async def _deliver(self, item: Item) -> float | None:
        if await self._attempt(item.data):
            return None
        if item.attempts < _MOST_ATTEMPTS:
            return min(_PAUSE_STEP * item.attempts, _LONGEST_PAUSE)
        log.warning("The cancel of the call %s could not be delivered for a month", item.call_id)
        return None

    async def _attempt(self, work: JsonObject) -> bool:
        with suppress(SubstrateError, TimeoutError):
            async with asyncio.timeout(_SEND_SECONDS):
                return await self._send(work)
        return False
