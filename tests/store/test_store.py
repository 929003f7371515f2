import asyncio
from contextlib import suppress

import anyio
import pytest

from substrate import SubstrateError
from substrate.store import migrate, open_store
from tests.harness import PATIENCE

pytestmark = pytest.mark.anyio


@pytest.fixture
async def store(tmp_path, new_store):
    store = await open_store(new_store() or str(tmp_path / "store.db"))
    await store.write(lambda tx: tx.execute_script("CREATE TABLE t (n INTEGER PRIMARY KEY, filler BLOB)"))
    yield store
    await store.close()


def insert(n, filler=b""):
    return lambda tx: tx.execute("INSERT INTO t VALUES ($1, $2)", n, filler)


async def test_a_transaction_that_fails_leaves_the_rest_of_its_batch_alone(store):
    committed = []

    async def failing(tx):
        await insert(2)(tx)
        tx.after_commit(lambda: committed.append(2))
        raise KeyError

    outcomes = await asyncio.gather(*map(store.write, [insert(1), failing, insert(3)]), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [int, KeyError, int]
    assert await store.fetch("SELECT n FROM t ORDER BY n") == [(1,), (3,)]
    assert committed == []


async def test_readers_see_nothing_before_the_commit(store):
    async def write_and_look(tx):
        await insert(1)(tx)
        return await store.fetch("SELECT n FROM t")

    assert await store.write(write_and_look) == []
    assert await store.fetch("SELECT n FROM t") == [(1,)]


async def test_a_write_commits_though_its_caller_was_cancelled(store):
    caller = asyncio.create_task(store.write(insert(1)))
    await asyncio.sleep(0)
    caller.cancel()
    with anyio.fail_after(PATIENCE):
        while await store.fetch("SELECT n FROM t") != [(1,)]:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_text_with_a_nul_is_kept_compared_and_sorted_like_any_other(store):
    texts = sorted(a + b + c for a in "\0\1\2é" for b in "\0\1\2" for c in ("", "\1", "\2"))
    await store.write(lambda tx: tx.execute_script("CREATE TABLE words (word TEXT PRIMARY KEY)"))
    await store.write(lambda tx: tx.execute_many("INSERT INTO words VALUES ($1)", zip(reversed(texts))))
    assert await store.fetch("SELECT word FROM words WHERE word > $1 ORDER BY word", texts[0]) == list(zip(texts[1:]))


async def test_work_that_swallows_a_failed_statement_is_never_acknowledged_and_lost(store):
    async def careless(tx):
        await insert(1)(tx)
        with suppress(Exception):
            await insert(1)(tx)

    (outcome,) = await asyncio.gather(store.write(careless), return_exceptions=True)
    assert await store.fetch("SELECT n FROM t") == ([(1,)] if outcome is None else [])


async def test_no_write_is_acknowledged_that_a_full_disk_lost(tmp_path):
    store = await open_store(str(tmp_path / "store.db"))
    await store.write(lambda tx: tx.execute_script("CREATE TABLE t (n INTEGER PRIMARY KEY, filler BLOB)"))
    await store.write(lambda tx: tx.fetch("PRAGMA max_page_count = 20"))
    outcomes = await asyncio.gather(
        *map(store.write, [insert(1), insert(2, bytes(2**20)), insert(3)]), return_exceptions=True
    )
    assert outcomes[1].reason == "STORE_UNAVAILABLE"
    acknowledged = [(n,) for n, outcome in enumerate(outcomes, 1) if outcome == 1]
    assert await store.fetch("SELECT n FROM t") == acknowledged
    assert await store.write(insert(4)) == 1
    await store.close()


async def test_a_store_from_a_newer_version_is_refused_by_name(store):
    await migrate(store, ["substrate.agents"])
    await store.write(lambda tx: tx.execute("INSERT INTO migrations VALUES ('substrate.agents', 99, '9.1.0', 0)"))
    with pytest.raises(SubstrateError, match=r"written by Substrate 9\.1\.0"):
        await migrate(store, ["substrate.agents"])
