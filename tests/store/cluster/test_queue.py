import asyncio

import pytest

from substrate.base.background import background
from substrate.store import migrate, open_store
from substrate.store.cluster import queue as queues
from substrate.store.cluster.queue import Queue
from tests.harness import PATIENCE

pytestmark = pytest.mark.anyio


@pytest.fixture
async def store(tmp_path, new_store):
    store = await open_store(new_store() or str(tmp_path / "store.db"))
    await migrate(store, ["substrate.cluster"])
    yield store
    await store.close()


@pytest.fixture
async def queue(store):
    """With the items 0, 1 and 2 under the name q."""
    queue = Queue(store)
    for n in range(3):
        await store.write(lambda tx, n=n: queue.put(tx, "q", {"n": n}, call_id=str(n)))
    return queue


async def take(seen, count):
    async with asyncio.timeout(PATIENCE):
        return [await seen.get() for _ in range(count)]


async def test_items_are_handled_in_order_and_one_may_ask_to_come_again(store, queue):
    seen = asyncio.Queue()

    async def handle(item):
        seen.put_nowait((item.data["n"], item.attempts))
        return 0.01 if (item.data["n"], item.attempts) == (1, 1) else None

    async with background() as tasks:
        tasks.create_task(queue.serve("q", handle))
        assert await take(seen, 4) == [(0, 1), (1, 1), (2, 1), (1, 2)]
    assert await store.fetch("SELECT id FROM queue") == []


async def test_no_more_than_so_many_run_at_once_and_a_stop_gives_them_back(store, queue):
    seen = asyncio.Queue()

    async def hang(item):
        seen.put_nowait(item.data["n"])
        await asyncio.Future()

    async with background() as tasks:
        tasks.create_task(queue.serve("q", hang, at_once=2))
        assert await take(seen, 2) == [0, 1]
    assert await store.fetch("SELECT attempts, lease FROM queue ORDER BY id") == [(1, None), (1, None), (0, None)]


async def test_a_lease_is_renewed_while_its_task_runs_and_a_task_that_loses_it_is_cancelled(store, queue, monkeypatch):
    monkeypatch.setattr(queues, "_LEASE_MS", 1500)
    seen = asyncio.Queue()

    async def hang(item):
        seen.put_nowait(("begun", item.data["n"]))
        try:
            await asyncio.Future()
        finally:
            seen.put_nowait(("ended", item.data["n"]))

    async with background() as tasks:
        tasks.create_task(queue.serve("q", hang, at_once=8))
        await take(seen, 3)
        [(first_lease_ends,)] = await store.fetch("SELECT MAX(due_ms) FROM queue")
        await store.write(lambda tx: queue.drop(tx, "q", "1"))
        assert await take(seen, 1) == [("ended", 1)]
        leases = await store.fetch("SELECT due_ms, attempts FROM queue")
        assert [(ends > first_lease_ends, attempts) for ends, attempts in leases] == [(True, 1), (True, 1)]
        assert seen.empty()
