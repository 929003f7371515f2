import asyncio
from contextlib import AsyncExitStack, contextmanager

import pytest

import substrate
from tests.harness import PATIENCE


@contextmanager
def refused(reason, saying=None):
    with pytest.raises(substrate.SubstrateError, match=saying) as raised:
        yield raised
    assert raised.value.reason == reason, raised.value


def ask(client, tool, **arguments):
    return client.call(f"substrate.memory_{tool}", arguments).value


def brief(changes):
    return [(change.kind, change.key.partition("/")[2], change.value) for change in changes]


async def begun(client, waiting):
    """A task for a wait, once the broker has read the request: an agent's stream is read in order."""
    await client.info()
    task = asyncio.ensure_future(asyncio.wait_for(waiting, PATIENCE))
    for _ in range(3):
        await client.memory.get("private/barrier")
    assert not task.done(), task.result()
    return task


async def fifty_writers(nodes, key, each=2):
    """Each has a connection, and all read the same version before any of them writes. Returns how often they tried."""
    everyone_has_read, tries = asyncio.Barrier(50), []

    async def write(number, client):
        async def increment(count):
            tries.append(number)
            if tries.count(number) == 1:
                await everyone_has_read.wait()
            return count + 1

        return [await client.memory.update(key, increment, default=0, patience=4 * PATIENCE) for _ in range(each)]

    names = [f"{key.partition('/')[0]}-{number}" for number in range(10)]
    for name in names:
        nodes[0].enrol(name, f"substrate.memory_*:{key}")
    async with AsyncExitStack() as stack, asyncio.timeout(5 * PATIENCE):
        clients = [
            await stack.enter_async_context(substrate.AsyncClient(names[n // 5], home=nodes[n % len(nodes)].home))
            for n in range(50)
        ]
        written = await asyncio.gather(*(write(number, client) for number, client in enumerate(clients)))
    assert sorted(count for counts in written for count in counts) == list(range(1, 50 * each + 1))
    return len(tries)
