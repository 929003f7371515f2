"""Two nodes on one PostgreSQL have one memory."""

import asyncio

import pytest

import substrate
from tests.features.memory.support import begun, fifty_writers
from tests.harness import PATIENCE

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def nodes(serve_for_module, postgres):
    first = serve_for_module(store=postgres.new_store())
    return first, serve_for_module(beside=first)


@pytest.fixture
async def clients(nodes):
    async with (
        substrate.AsyncClient("operator", home=nodes[0].home) as one,
        substrate.AsyncClient("operator", home=nodes[1].home) as other,
    ):
        yield one, other


async def test_fifty_writers_on_two_nodes_end_at_the_right_total(nodes, clients, ns):
    assert await fifty_writers(nodes, f"{ns}/count") >= 149
    assert [(await client.memory.get(f"{ns}/count")).value for client in clients] == [100, 100]
    assert [change.value for change in await clients[1].memory.history(f"{ns}/count")] == list(range(100, 0, -1))


async def test_a_watch_sees_every_write_of_another_node_once_and_in_order(clients, ns):
    one, other = clients

    async def collect():
        changes = one.memory.watch(prefix=ns, after=0)
        return [await anext(changes) for _ in range(40)]

    watching = await begun(one, collect())
    versions = await asyncio.gather(*(other.memory.put(f"{ns}/{number}", number) for number in range(40)))
    assert [change.version for change in await watching] == sorted(versions)


async def test_a_lease_admits_one_at_a_time_from_either_node(clients, ns):
    tokens = []

    async def increment(memory):
        # The lease is so long that a waiter can only have been woken by the release.
        async with memory.lease(f"{ns}/lock", ttl=3600) as lease:
            tokens.append(lease.token)
            entry = await memory.get(f"{ns}/count")
            await memory.put(f"{ns}/count", entry.value + 1, version=entry.version, lease=lease)

    await clients[0].memory.put(f"{ns}/count", 0)
    async with asyncio.timeout(PATIENCE):
        await asyncio.gather(*(increment(clients[number % 2].memory) for number in range(10)))
    assert (await clients[1].memory.get(f"{ns}/count")).value == 10
    assert tokens == sorted(set(tokens))
