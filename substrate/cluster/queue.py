"""The one queue. An item is taken under a lease, and comes round again unless its taker finishes it in time."""

from __future__ import annotations

import asyncio
import json
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from substrate import strictjson
from substrate.errors import SubstrateError
from substrate.store import Row, Store, Transaction
from substrate.strictjson import JsonObject

log = logging.getLogger("substrate.queue")

_BATCH = 64
_WORK_LEASE_MS = 5000
_RETRY_SECONDS = 1.0
# An item may be due and yet be skipped, because another taker has locked it and will soon commit.
_SOONEST_SECONDS = 0.005

# Materialised, or PostgreSQL may run the selection more than once and take more than was asked for.
_TAKE = """
WITH next AS MATERIALIZED (
    SELECT id FROM queue WHERE name = $3 AND due_ms BETWEEN $4 AND $5 ORDER BY due_ms, id LIMIT $6
    FOR UPDATE SKIP LOCKED
)
UPDATE queue SET due_ms = $1, lease = $2, attempts = attempts + 1 WHERE id IN (SELECT id FROM next)
RETURNING id, name, call_id, data, attempts, lease
"""
_HELD = "id = $1 AND lease = $2"


@dataclass(frozen=True, slots=True)
class Item:
    id: int
    name: str
    call_id: str | None
    data: JsonObject
    attempts: int
    """How often it has been taken, this time included."""
    lease: str

    @classmethod
    def of(cls, row: Row) -> Item:
        return cls(row[0], row[1], row[2], json.loads(row[3]), row[4], row[5])


class Queue:
    """Items are grouped by `name`. Those whose time has come go first, and then the rest in the order of their puts.

    What takes an `id` and a `lease` returns False, and does nothing, once the item has passed to another taker.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    async def put(
        self, tx: Transaction, name: str, data: JsonObject, *, call_id: str | None = None, due_ms: int = 0
    ) -> None:
        await tx.execute(
            "INSERT INTO queue (name, due_ms, attempts, call_id, data) VALUES ($1, $2, 0, $3, $4)",
            name,
            due_ms,
            call_id,
            strictjson.dump(data),
        )
        tx.signal(topic_of(name))

    async def take(self, tx: Transaction, name: str, most: int, lease_ms: int) -> list[Item]:
        now, lease = self._store.now_ms(), os.urandom(8).hex()
        items: list[Item] = []
        for earliest, latest in ((1, now), (0, 0)):
            if len(items) < most:
                rows = await tx.fetch(_TAKE, now + max(lease_ms, 1), lease, name, earliest, latest, most - len(items))
                items += map(Item.of, sorted(rows))
        return items

    async def finish(self, tx: Transaction, id: int, lease: str) -> bool:
        return bool(await tx.execute(f"DELETE FROM queue WHERE {_HELD}", id, lease))

    async def extend(self, tx: Transaction, id: int, lease: str, lease_ms: int) -> bool:
        return await self._reschedule(tx, id, lease, lease, lease_ms)

    async def give_back(self, tx: Transaction, id: int, lease: str, delay_ms: int) -> bool:
        return await self._reschedule(tx, id, lease, None, delay_ms)

    async def until_due(self, *names: str) -> None:
        """Return once there may be something to take. It sleeps until a signal or a due time, and never polls."""
        with self._store.signals.watch(*map(topic_of, names)) as changed:
            while True:
                changed.clear()
                times = [due for name in names if (due := await self._next_due(name)) is not None]
                left = (min(times) - self._store.now_ms()) / 1000 if times else None
                if left is not None and left <= 0:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), left and max(left, _SOONEST_SECONDS))

    async def serve(self, name: str, handle: Callable[[Item], Awaitable[None]]) -> None:
        """Hand each item to `handle`, in order and at least once, until cancelled."""
        while True:
            try:
                await self.until_due(name)
                items = await self._store.write(lambda tx: self.take(tx, name, _BATCH, _WORK_LEASE_MS))
                await (self._work_off(items, handle) if items else asyncio.sleep(_SOONEST_SECONDS))
            except Exception as error:
                if not (isinstance(error, SubstrateError) and error.retryable):
                    log.exception("Serving the queue %s failed", name)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _work_off(self, items: list[Item], handle: Callable[[Item], Awaitable[None]]) -> None:
        done: list[tuple[int, str]] = []
        try:
            for item in items:
                await handle(item)
                done.append((item.id, item.lease))
        finally:
            await self._store.write(lambda tx: tx.execute_many(f"DELETE FROM queue WHERE {_HELD}", done))

    async def _next_due(self, name: str) -> int | None:
        row = await self._store.fetch_one("SELECT due_ms FROM queue WHERE name = $1 ORDER BY due_ms LIMIT 1", name)
        return row[0] if row else None

    async def _reschedule(self, tx: Transaction, id: int, lease: str, new_lease: str | None, in_ms: int) -> bool:
        sql = f"UPDATE queue SET due_ms = $3, lease = $4 WHERE {_HELD} RETURNING name"
        row = await tx.fetch_one(sql, id, lease, self._store.now_ms() + in_ms, new_lease)
        if row:
            tx.signal(topic_of(row[0]))
        return row is not None


def topic_of(name: str) -> str:
    """The signal that wakes those who wait for a queue."""
    return f"queue:{name}"
