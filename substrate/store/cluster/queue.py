"""The one queue. An item is taken under a lease, and comes round again unless its taker finishes it in time."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.value import plain_value
from substrate.store import Reader, Row, Store, Transaction

log = logging.getLogger("substrate.queue")

_BATCH = 64
_WORK_LEASE_MS = 5000
_RETRY_SECONDS = 1.0
# An item may be due and yet be skipped, because another taker has locked it and will soon commit.
SOONEST_SECONDS = 0.005

_ITEMS = "SELECT id, name, call_id, data, attempts, lease FROM queue"
_DUE = f"{_ITEMS} WHERE name = $1 AND due_ms BETWEEN $2 AND $3 ORDER BY due_ms, id LIMIT $4 FOR UPDATE SKIP LOCKED"
_HELD = "id = $1 AND lease = $2"


@plain_value
class Item:
    id: int
    name: str
    call_id: str | None
    data: JsonObject
    attempts: int
    """How often it has been taken, this time included."""
    lease: str
    """Empty while nobody has taken it."""

    @classmethod
    def of(cls, row: Row) -> Item:
        return cls(row[0], row[1], row[2], strictjson.load(row[3]), row[4], row[5] or "")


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
        return await self.hold(tx, await self.due(tx, name, most), lease_ms)

    async def due(self, tx: Transaction, name: str, most: int) -> list[Item]:
        """The first half of `take`, for a taker that chooses. No other sees these until `tx` ends."""
        items: list[Item] = []
        for earliest, latest in ((1, self._store.now_ms()), (0, 0)):
            if len(items) < most:
                items += map(Item.of, await tx.fetch(_DUE, name, earliest, latest, most - len(items)))
        return items

    async def hold(self, tx: Transaction, items: Sequence[Item], lease_ms: int, prefix: str = "") -> list[Item]:
        """The second half. The new lease begins with `prefix`."""
        lease, until = prefix + os.urandom(8).hex(), self._store.now_ms() + max(lease_ms, 1)
        await _each(tx, items, "UPDATE queue SET due_ms = $1, lease = $2, attempts = attempts + 1", until, lease)
        return [Item(item.id, item.name, item.call_id, item.data, item.attempts + 1, lease) for item in items]

    async def held(self, tx: Transaction, ids: Sequence[int], lease: str) -> list[Item]:
        """Those that are still under this lease, locked."""
        among, values = one_of(ids, after=1)
        rows = await tx.fetch(f"{_ITEMS} WHERE lease = $1 AND id {among} ORDER BY id FOR UPDATE", lease, *values)
        return list(map(Item.of, rows))

    async def idle(self, tx: Transaction, name: str, call_ids: Sequence[str]) -> list[Item]:
        """Those that concern these calls and are under no running lease, locked."""
        among, values = one_of(call_ids, after=2)
        # The name is compared as an expression so that its index, which holds the whole backlog, is not chosen.
        free = f"call_id {among} AND name || '' = $1 AND (lease IS NULL OR due_ms <= $2)"
        rows = await tx.fetch(f"{_ITEMS} WHERE {free} ORDER BY id FOR UPDATE", name, self._store.now_ms(), *values)
        return list(map(Item.of, rows))

    async def about(self, tx: Transaction, name: str, call_ids: Sequence[str]) -> list[Item]:
        """The same, whether or not anybody holds them."""
        among, values = one_of(call_ids, after=1)
        sql = f"{_ITEMS} WHERE call_id {among} AND name || '' = $1 ORDER BY id FOR UPDATE"
        return list(map(Item.of, await tx.fetch(sql, name, *values)))

    async def arrived(self, db: Reader, name: str, most: int) -> list[Item]:
        """The oldest of those that are due or held. It takes nothing."""
        sql = f"{_ITEMS} WHERE name = $1 AND (due_ms <= $2 OR lease IS NOT NULL) ORDER BY id LIMIT $3"
        return list(map(Item.of, await db.fetch(sql, name, self._store.now_ms(), most)))

    async def next_arrival_ms(self, db: Reader, name: str) -> int | None:
        """When the first of those that are held back will be due."""
        sql = "SELECT due_ms FROM queue WHERE name = $1 AND due_ms > $2 AND lease IS NULL ORDER BY due_ms LIMIT 1"
        row = await db.fetch_one(sql, name, self._store.now_ms())
        return row[0] if row else None

    async def waiting(self, db: Reader, name: str, after: int, most: int) -> list[Item]:
        """A page of those that are simply waiting their turn. It takes nothing."""
        sql = f"{_ITEMS} WHERE name = $1 AND due_ms = 0 AND id > $2 ORDER BY due_ms, id LIMIT $3"
        return list(map(Item.of, await db.fetch(sql, name, after, most)))

    # These four are for items that `tx` has locked.

    async def remove(self, tx: Transaction, items: Sequence[Item]) -> None:
        await _each(tx, items, "DELETE FROM queue")

    async def put_back(self, tx: Transaction, items: Sequence[Item]) -> None:
        """As if they had not been taken."""
        await _each(tx, items, "UPDATE queue SET due_ms = 0, lease = NULL, attempts = attempts - 1")
        _wake(tx, items)

    async def prolong(self, tx: Transaction, items: Sequence[Item], lease_ms: int) -> None:
        await _each(tx, items, "UPDATE queue SET due_ms = $1", self._store.now_ms() + max(lease_ms, 1))
        _wake(tx, items)

    async def move(self, tx: Transaction, item: Item, name: str, data: JsonObject) -> None:
        """To wait its turn, never yet taken, under another name."""
        sql = "UPDATE queue SET name = $2, data = $3, due_ms = 0, lease = NULL, attempts = 0 WHERE id = $1"
        await tx.execute(sql, item.id, name, strictjson.dump(data))
        tx.signal(topic_of(name))

    async def clear(self, tx: Transaction, name: str, other: str) -> None:
        """In one statement, so that no item escapes by moving between the two."""
        await tx.execute("DELETE FROM queue WHERE name IN ($1, $2)", name, other)

    async def drop(self, tx: Transaction, name: str, call_id: str) -> None:
        """All that concern one call, taken or not. The name is an expression for the reason that `idle` gives."""
        await tx.execute("DELETE FROM queue WHERE call_id = $1 AND name || '' = $2", call_id, name)

    async def finish(self, tx: Transaction, id: int, lease: str) -> bool:
        return bool(await tx.execute(f"DELETE FROM queue WHERE {_HELD}", id, lease))

    async def extend(self, tx: Transaction, id: int, lease: str, lease_ms: int) -> bool:
        return await self._reschedule(tx, id, lease, lease, lease_ms)

    async def give_back(self, tx: Transaction, id: int, lease: str, delay_ms: int) -> bool:
        return await self._reschedule(tx, id, lease, None, delay_ms)

    async def until_due(self, *names: str, or_signal: str | None = None) -> None:
        """Return once there may be something to take. It sleeps until a signal or a due time, and never polls."""
        signals, extra = self._store.signals, [or_signal] if or_signal else []
        with signals.watch(*map(topic_of, names), *extra) as changed, signals.watch(*extra) as called_off:
            while not called_off.is_set():
                changed.clear()
                times = [due for name in names if (due := await self._next_due(name)) is not None]
                left = (min(times) - self._store.now_ms()) / 1000 if times else None
                if left is not None and left <= 0:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(left and max(left, SOONEST_SECONDS)):
                        await changed.wait()

    async def serve(self, name: str, handle: Callable[[Item], Awaitable[None]]) -> None:
        """Hand each item to `handle`, in order and at least once, until cancelled.

        An item that it cannot cope with comes round again, and the others do not wait for it.
        """
        while True:
            try:
                await self.until_due(name)
                items = await self._store.write(lambda tx: self.take(tx, name, _BATCH, _WORK_LEASE_MS))
                await (self._work_off(items, handle) if items else asyncio.sleep(SOONEST_SECONDS))
            except Exception as error:
                if not _may_pass(error):
                    log.exception("Serving the queue %s failed", name)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _work_off(self, items: list[Item], handle: Callable[[Item], Awaitable[None]]) -> None:
        done: list[tuple[int, str]] = []
        try:
            for item in items:
                try:
                    await handle(item)
                except Exception as error:
                    if _may_pass(error):
                        raise
                    log.exception("An item of the queue %s could not be handled", item.name)
                else:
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


def one_of(values: Sequence[Any], after: int = 0) -> tuple[str, list[Any]]:
    """`IN (...)` and its parameters, which follow `after` others. It is padded so that few statements get prepared."""
    count = 1 << (len(values) - 1).bit_length()
    marks = ", ".join(f"${after + number}" for number in range(1, count + 1))
    return f"IN ({marks})", [*values, *[None] * (count - len(values))]


async def _each(tx: Transaction, items: Sequence[Item], statement: str, *args: Any) -> None:
    if items:
        among, ids = one_of([item.id for item in items], after=len(args))
        await tx.execute(f"{statement} WHERE id {among}", *args, *ids)


def _may_pass(error: Exception) -> bool:
    return isinstance(error, SubstrateError) and error.retryable


def _wake(tx: Transaction, items: Sequence[Item]) -> None:
    for name in {item.name for item in items}:
        tx.signal(topic_of(name))
