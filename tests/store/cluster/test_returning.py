"""A node that was given up restores what was its only once it is a member again. Sooner, that may be swept again."""

import asyncio
from contextlib import AsyncExitStack

import asyncpg
import pytest

from substrate.base.background import background
from substrate.store import migrate, open_store
from substrate.store.cluster.membership import Membership
from tests.harness import PATIENCE

SLOW_RETURN = """
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
CREATE TRIGGER stall BEFORE INSERT ON nodes FOR EACH ROW EXECUTE FUNCTION stall();
SELECT pg_advisory_lock(1);
"""
STALLED = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"


async def until(condition):
    while not await condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


@pytest.mark.anyio
async def test_a_node_whose_sweep_ends_while_it_returns_waits_for_that_to_commit(postgres, tmp_path):
    url, sweeps, was_member = postgres.new_store(), asyncio.Queue(), asyncio.Queue()

    async def sweep():
        sweeps.put_nowait(may_end := asyncio.Event())
        await may_end.wait()

    async def restore():
        was_member.put_nowait(bool(await store.fetch("SELECT 1 FROM nodes")))

    async def beat():
        before = await other.fetchval("SELECT expires_ms FROM nodes")
        await until(lambda: other.fetch("SELECT 1 FROM nodes WHERE expires_ms > $1", before))

    async with asyncio.timeout(PATIENCE), AsyncExitStack() as stack:
        stack.push_async_callback((store := await open_store(url)).close)
        stack.push_async_callback((other := await asyncpg.connect(url)).close)
        await migrate(store, ["substrate.daemon", "substrate.cluster"])
        tasks, stalls = await stack.enter_async_context(background()), []
        membership = Membership(
            store, tmp_path, lambda: 2, tasks, lambda: sweep() if stalls else asyncio.sleep(0), restore
        )
        await membership.join()
        stack.push_async_callback(membership.leave)
        stack.callback(stalls.clear)
        stalls.append(True)

        long_sweep = await sweeps.get()
        await beat()  # which calls for another
        await other.execute(SLOW_RETURN)
        await other.execute("DELETE FROM nodes")
        await until(lambda: other.fetch(STALLED))
        long_sweep.set()
        (await sweeps.get()).set()
        await other.execute("SELECT pg_advisory_unlock(1)")
        assert await was_member.get()
