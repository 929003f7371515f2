"""The one queue. An item is taken under a lease, and comes round again unless its taker finishes it in time."""

from __future__ import annotations

import asyncio
import logging
import math
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import anyio
from anyio.abc import TaskGroup

from substrate.base import strictjson
from substrate.base.background import background
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.store import Reader, Row, Store, Transaction

log = logging.getLogger("substrate.queue")

_BATCH = 64
_LEASE_MS = 5000
_RETRY_SECONDS = 1.0
# An item may be due and yet be skipped, because another taker has locked it and will soon commit.
SOONEST_SECONDS = 0.005

_ITEMS = "SELECT id, name, call_id, data, attempts, lease FROM queue"
_DUE = f"{_ITEMS} WHERE name = $1 AND due_ms BETWEEN $2 AND $3 ORDER BY due_ms, id LIMIT $4 FOR UPDATE SKIP LOCKED"
_EARLIER = """
SELECT 1 WHERE EXISTS (SELECT 1 FROM queue WHERE name = $1 AND due_ms = 0 AND id < $2)
OR EXISTS (SELECT 1 FROM queue WHERE name = $1 AND due_ms BETWEEN 1 AND $3 AND lease IS NOT NULL AND id + 0 < $2)
"""
_HELD = "id = $1 AND lease = $2"


@dataclass(slots=True)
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


Handler: TypeAlias = Callable[[Item], Awaitable[float | None]]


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

    async def first(self, db: Reader, name: str, most: int) -> list[Item]:
        """The next to come, whether or not they are due or held. It takes nothing."""
        return list(map(Item.of, await db.fetch(f"{_ITEMS} WHERE name = $1 ORDER BY due_ms, id LIMIT $2", name, most)))

    async def find(self, db: Reader, name: str, call_id: str) -> Item | None:
        """Like `about`, but it locks nothing."""
        row = await db.fetch_one(f"{_ITEMS} WHERE call_id = $1 AND name || '' = $2", call_id, name)
        return Item.of(row) if row else None

    async def has_earlier(self, db: Reader, name: str, id: int, longest_lease_ms: int) -> bool:
        """Whether one that was put before this is waiting its turn, or is held."""
        return bool(await db.fetch_one(_EARLIER, name, id, self._store.now_ms() + longest_lease_ms))

    async def maybe_taken(self, db: Reader, prefix: str, most: int) -> list[Item]:
        """Of all the queues whose names begin so: those that have been taken, or are due and so could have been."""
        sql = f"{_ITEMS} WHERE name LIKE $1 AND (attempts > 0 OR due_ms <= $2) ORDER BY id LIMIT $3"
        return list(map(Item.of, await db.fetch(sql, f"{prefix}%", self._store.now_ms(), most)))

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

    async def drop_each(self, tx: Transaction, items: Sequence[tuple[str | None, JsonObject]]) -> None:
        """By the call that each concerns, and its data."""
        if rows := [(call_id, strictjson.dump(data)) for call_id, data in items]:
            await tx.execute_many("DELETE FROM queue WHERE call_id = $1 AND data = $2", rows)

    async def finish(self, tx: Transaction, id: int, lease: str) -> bool:
        return bool(await tx.execute(f"DELETE FROM queue WHERE {_HELD}", id, lease))

    async def extend(self, tx: Transaction, id: int, lease: str, lease_ms: int) -> bool:
        return await self._reschedule(tx, id, lease, lease, lease_ms)

    async def give_back(self, tx: Transaction, id: int, lease: str, delay_ms: int) -> bool:
        return await self._reschedule(tx, id, lease, None, delay_ms)

    async def until_due(self, *names: str, or_signal: str | None = None) -> None:
        """Return once there may be something to take. It sleeps until a signal or a due time, and never polls."""
        signals, extra = self._store.signals, [or_signal] if or_signal else []
        with signals.watch(*map(topic_of, names), *extra) as watch, signals.watch(*extra) as called_off:
            while not called_off.is_set():
                times = [due for name in names if (due := await self._next_due(name)) is not None]
                left_ms = min(times, default=math.inf) - self._store.now_ms()
                if left_ms <= 0:
                    return
                await watch.again(max(left_ms, 1000 * SOONEST_SECONDS))

    async def serve(self, name: str, handle: Handler, *, at_once: int = 1) -> None:
        """Hand each item to `handle` at least once, until cancelled. `Consumer` says in what order, and for how long.

        The item is finished when `handle` returns None, and is due again after the seconds that it returns otherwise.
        If it raises, the item comes round when its lease has run out. It may also settle the item in its own write.
        """
        await Consumer(self, self._store, name, handle, at_once).run()

    async def _next_due(self, name: str) -> int | None:
        row = await self._store.fetch_one("SELECT due_ms FROM queue WHERE name = $1 ORDER BY due_ms LIMIT 1", name)
        return row[0] if row else None

    async def _reschedule(self, tx: Transaction, id: int, lease: str, new_lease: str | None, in_ms: int) -> bool:
        sql = f"UPDATE queue SET due_ms = $3, lease = $4 WHERE {_HELD} RETURNING name"
        row = await tx.fetch_one(sql, id, lease, self._store.now_ms() + in_ms, new_lease)
        if row:
            tx.signal(topic_of(row[0]))
        return row is not None


class Consumer:
    """Takes the items of one queue as they fall due, and owns their leases until each is settled.

    With `at_once` of 1, a batch is handled in order under one lease, which suits handlers that only write. With more,
    each item has a task, whose lease is renewed for as long as it needs. A task that loses its lease is cancelled,
    so two nodes never work on one item.
    """

    def __init__(self, queue: Queue, store: Store, name: str, handle: Handler, at_once: int) -> None:
        self._queue = queue
        self._store = store
        self._name = name
        self._handle = handle
        self._at_once = at_once
        self._running: dict[anyio.CancelScope, Item] = {}
        self._ended = asyncio.Event()

    async def run(self) -> None:
        try:
            async with background() as tasks:
                if self._at_once > 1:
                    tasks.start_soon(self._keep_leases)
                while True:
                    try:
                        await self._turn(tasks)
                    except Exception as error:
                        self._report(error)
                        await asyncio.sleep(_RETRY_SECONDS)
        finally:
            # Whoever goes on with what is unfinished need not wait for its lease to run out.
            with suppress(SubstrateError):
                await self._settle([(item, 0) for item in self._running.values()])

    async def _turn(self, tasks: TaskGroup) -> None:
        while len(self._running) >= self._at_once:
            self._ended.clear()
            await self._ended.wait()
        await self._queue.until_due(self._name)
        most = _BATCH if self._at_once == 1 else min(_BATCH, self._at_once - len(self._running))
        lease_ends = anyio.current_time() + _LEASE_MS / 1000
        items = await self._store.write(lambda tx: self._queue.take(tx, self._name, most, _LEASE_MS))
        if not items:
            await asyncio.sleep(SOONEST_SECONDS)
        elif self._at_once == 1:
            await self._work_off(items)
        else:
            for item in items:
                self._running[scope := anyio.CancelScope(deadline=lease_ends)] = item
                tasks.start_soon(self._work_alone, item, scope)

    async def _work_off(self, items: list[Item]) -> None:
        """An error that will pass ends the batch, so that its order is kept. Any other costs only its own item."""
        handled: list[tuple[Item, float | None]] = []
        try:
            for item in items:
                try:
                    handled.append((item, await self._handle(item)))
                except Exception as error:
                    if _may_pass(error):
                        raise
                    self._report(error)
        finally:
            await self._settle(handled)

    async def _work_alone(self, item: Item, lease: anyio.CancelScope) -> None:
        try:
            with lease:
                await self._work_off([item])
        except Exception as error:
            self._report(error)
        del self._running[lease]  # not when the whole consumer is cancelled, which then gives the item back
        self._ended.set()

    async def _settle(self, handled: Sequence[tuple[Item, float | None]]) -> None:
        async def write(tx: Transaction) -> None:
            done = [(item.id, item.lease) for item, again in handled if again is None]
            await tx.execute_many(f"DELETE FROM queue WHERE {_HELD}", done)
            for item, again in sorted(handled, key=lambda pair: pair[0].id):
                if again is not None:
                    await self._queue.give_back(tx, item.id, item.lease, round(1000 * again))

        if handled:
            with anyio.move_on_after(_LEASE_MS / 1000, shield=True):
                await self._store.write(write)

    async def _keep_leases(self) -> None:
        while True:
            await asyncio.sleep(_LEASE_MS / 3000)
            running, lease_ends = dict(self._running), anyio.current_time() + _LEASE_MS / 1000
            with suppress(SubstrateError):  # the store is away, and the leases run out
                kept = await self._store.write(partial(self._renew, [*running.values()])) if running else set()
                for scope, item in running.items():
                    scope.deadline = lease_ends if (item.id, item.lease) in kept else 0

    async def _renew(self, items: list[Item], tx: Transaction) -> set[tuple[int, str]]:
        leases = sorted((item.id, item.lease) for item in items)
        return {lease for lease in leases if await self._queue.extend(tx, *lease, _LEASE_MS)}

    def _report(self, error: Exception) -> None:
        if not _may_pass(error):
            log.error("An item of the queue %s could not be handled", self._name, exc_info=error)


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
