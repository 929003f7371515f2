"""What SQLite's store does for speed: commits on the loop, reads on the writer's connection, checkpoints beside it."""

import asyncio
import threading
import types
from contextlib import closing

import apsw
import pytest

from substrate import SubstrateError
from substrate.store import committer, open_store
from tests.harness import PATIENCE, eventually

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["in the thread", "on the loop"])
async def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(committer, "_CALM_COMMITS", 0 if request.param == "on the loop" else 10**9)
    store = await open_store(str(tmp_path / "store.db"))
    await store.write(lambda tx: tx.execute_script("CREATE TABLE t (n INTEGER PRIMARY KEY)"))
    yield store
    await store.close()


def insert(n):
    return lambda tx: tx.execute("INSERT INTO t VALUES ($1)", n)


def eagerly(loop, coroutine, **options):
    """Like `asyncio.eager_task_factory`, which Python 3.11 lacks."""
    try:
        first = coroutine.send(None)
    except StopIteration as end:
        (done := loop.create_future()).set_result(end.value)
        return done

    @types.coroutine
    def rest():
        yield first
        return (yield from coroutine)

    async def resumed():
        return await rest()

    return asyncio.Task(resumed(), loop=loop, **options)


async def test_it_serves_an_embedding_program_whose_tasks_start_eagerly(store):
    async def write_and_look(tx):
        await insert(3)(tx)
        return await store.fetch("SELECT n FROM t WHERE n = 3")

    loop = asyncio.get_running_loop()
    loop.set_task_factory(getattr(asyncio, "eager_task_factory", eagerly))
    try:
        async with asyncio.timeout(PATIENCE):
            assert [await store.write(work) for work in (insert(1), insert(2), write_and_look)] == [1, 1, []]
    finally:
        loop.set_task_factory(None)


async def test_a_batch_that_a_cancellation_cut_short_is_not_read(store):
    batch = asyncio.get_running_loop().create_future()

    async def cut_short(tx):
        await insert(1)(tx)
        batch.set_result(asyncio.current_task())
        raise asyncio.CancelledError

    writer = asyncio.create_task(store.write(cut_short))
    await asyncio.wait([await asyncio.wait_for(batch, PATIENCE)], timeout=PATIENCE)
    assert await store.fetch("SELECT n FROM t") == []
    writer.cancel()


async def test_a_commit_that_fails_is_neither_acknowledged_nor_read(store):
    orphans = "CREATE TABLE orphans (n INTEGER REFERENCES t DEFERRABLE INITIALLY DEFERRED)"
    await store.write(lambda tx: tx.execute_script(orphans))
    batch = [insert(1), lambda tx: tx.execute("INSERT INTO orphans VALUES (9)")]
    outcomes = await asyncio.gather(*map(store.write, batch), return_exceptions=True)
    assert [outcome.reason for outcome in outcomes] == ["STORE_UNAVAILABLE"] * 2
    assert await store.fetch("SELECT n FROM t") == []
    assert await store.usable()


async def test_whatever_is_read_amid_writes_has_been_committed(store, tmp_path):
    async def write_from(first):
        for n in range(first, 600, 3):
            await store.write(insert(n))

    writes, count = asyncio.gather(*map(write_from, range(3))), "SELECT count(*) FROM t"
    with closing(apsw.Connection(str(tmp_path / "store.db"), flags=apsw.SQLITE_OPEN_READONLY)) as outsider:
        outsider.set_busy_timeout(1000 * PATIENCE)
        async with asyncio.timeout(PATIENCE):
            while not writes.done():
                assert await store.fetch(count) <= outsider.execute(count).fetchall()
                await asyncio.sleep(0)
    assert await store.fetch(count) == [(600,)]


async def test_the_log_is_copied_into_the_database_long_before_sqlite_would(store, tmp_path):
    before = (tmp_path / "store.db").stat().st_size
    for n in range(100):
        await store.write(insert(n))
    eventually(lambda: (tmp_path / "store.db").stat().st_size > before)


async def test_closing_finishes_the_writes_and_leaves_one_file_and_no_thread(tmp_path):
    threads, path = set(threading.enumerate()), tmp_path / "store.db"
    store = await open_store(str(path))
    await store.write(lambda tx: tx.execute_script("CREATE TABLE t (n INTEGER PRIMARY KEY)"))
    writes = asyncio.gather(*(store.write(insert(n)) for n in range(1000)))
    await asyncio.sleep(0)
    await store.close()
    assert await writes == [1] * 1000
    assert set(threading.enumerate()) <= threads and not path.with_name("store.db-wal").exists()
    with pytest.raises(SubstrateError, match="STORE_UNAVAILABLE"):
        await asyncio.wait_for(store.write(insert(-1)), PATIENCE)

    visited = await open_store(str(path), read_only=True)
    with pytest.raises(SubstrateError, match="STORE_UNAVAILABLE"):
        await visited.write(insert(-1))
    assert await visited.fetch("SELECT count(*) FROM t") == [(1000,)]
    await visited.close()
