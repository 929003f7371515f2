"""Changing a value leaves its expiry as it was."""

import pytest

import substrate
from tests.features.memory.support import ask, refused


def test_an_update_keeps_the_expiry_unless_it_gives_another(alice, ns):
    memory, key = alice.memory, f"{ns}/count"
    memory.put(key, 1, ttl=3600)
    expires = memory.get(key).expires
    memory.update(key, lambda count: count + 1)
    assert expires and (memory.get(key).value, memory.get(key).expires) == (2, expires)
    memory.update(key, lambda count: count + 1, ttl=7200)
    assert memory.get(key).expires > expires
    memory.put(key, 4, version=memory.get(key).version)
    memory.update(key, lambda count: count + 1)
    assert (memory.get(key).value, memory.get(key).expires) == (5, None)


@pytest.mark.anyio
async def test_an_update_that_starts_again_keeps_the_expiry_of_the_writer_that_came_between(broker, alice, ns):
    key, seen = f"{ns}/count", []
    async with substrate.AsyncClient(f"alice-{ns}", home=broker.home) as client:

        async def increment(count):
            if not seen:
                await client.memory.put(key, 10, ttl=3600)
                seen.append((await client.memory.get(key)).expires)
            return count + 1

        assert await client.memory.update(key, increment, default=0) == 11
        assert seen[0] and (await client.memory.get(key)).expires == seen[0]


def test_the_tool_and_the_command_can_keep_the_expiry(broker, alice, ns):
    key = f"{ns}/note"
    first = ask(alice, "put", key=key, value=1, ttl=3600)
    second = ask(alice, "put", key=key, value=2, version=first["version"], keep_ttl=True)
    said = broker.run("memory", "put", key, 3, "--version", second["version"], "--keep-ttl").stdout
    assert second["expires"] == first["expires"] and f"expires {first['expires']}" in said
    with refused("BAD_ARGUMENTS", "not both"):
        ask(alice, "put", key=key, value=4, version=3, ttl=60, keep_ttl=True)
