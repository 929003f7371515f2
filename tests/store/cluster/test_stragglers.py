"""A node that falls silent in mid-transaction cannot keep its locks from the others."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from substrate.store import open_store
from tests.harness import PATIENCE

WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
IN_LINE = 8


@pytest.mark.anyio
async def test_a_node_that_stops_in_the_middle_of_a_statement_loses_its_lock_and_its_places_in_line(postgres):
    url, holds, resumed = postgres.new_store(), asyncio.Event(), asyncio.Event()

    async def fall_silent(tx):
        await tx.lock("contested")
        # The driver does this before a statement's first use. The session is then not idle, and has no time limit.
        await tx._connection.prepare("SELECT 1")
        holds.set()
        await resumed.wait()
        return await tx.fetch("SELECT 2")

    async with AsyncExitStack() as stack:
        stack.push_async_callback((silent := await open_store(url)).close)
        stack.push_async_callback((other := await open_store(url)).close)
        stack.callback(resumed.set)
        async with asyncio.timeout(2 * PATIENCE):
            writes = asyncio.gather(*(silent.write(fall_silent) for _ in range(1 + IN_LINE)))
            await holds.wait()
            while len(await other.fetch(WAITING)) < IN_LINE:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            # A pause would keep the silent node from trying again. Here, what it tries again queues behind this.
            await other.write(lambda tx: tx.lock("contested"))
            resumed.set()
            assert await writes == [[(2,)]] * (1 + IN_LINE)
