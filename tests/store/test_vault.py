import asyncio
from dataclasses import replace

import pytest

from substrate import Key
from substrate.store import migrate, open_store
from substrate.store.vault import Label, Vault

pytestmark = pytest.mark.anyio

KEY = Key.generate()
ALICES = Label("test.token", "tickets", "alice", "https://tickets.test/mcp")


@pytest.fixture
async def store(tmp_path):
    store = await open_store(str(tmp_path / "store.db"))
    await migrate(store, ["substrate.vault"])
    await Vault(store, KEY).put(ALICES, b"open sesame")
    yield store
    await store.close()


async def test_a_secret_opens_only_under_its_own_label_and_the_brokers_key(store, tmp_path):
    vault = Vault(store, KEY)
    assert (await vault.get(ALICES)).value == b"open sesame"
    assert not any(b"open sesame" in path.read_bytes() for path in tmp_path.iterdir())
    assert await Vault(store, Key.generate()).get(ALICES) is None
    assert await vault.get(replace(ALICES, bound_to="https://elsewhere.test/mcp")) is None
    await store.write(lambda tx: tx.execute("UPDATE secrets SET agent = 'mallory'"))
    assert await vault.agents("test.token", "tickets") == ["mallory"]
    assert await vault.get(replace(ALICES, agent="mallory")) is None


async def test_of_several_nodes_one_wins_the_claim_and_a_stale_writer_changes_nothing(store):
    nodes = [Vault(store, KEY) for _ in range(5)]
    old = await nodes[0].get(ALICES)
    assert sum(await asyncio.gather(*(node.claim(ALICES, old, 60) for node in nodes))) == 1
    assert await nodes[0].replace(ALICES, old, b"new")
    assert not await nodes[1].replace(ALICES, old, b"stale")
    assert not await nodes[1].claim(ALICES, old, 60)
    assert not await nodes[1].delete(ALICES, old)
    assert (await nodes[1].get(ALICES)).value == b"new"


async def test_the_claim_of_a_node_that_died_lapses(store):
    vault = Vault(store, KEY)
    kept = await vault.get(ALICES)
    assert await vault.claim(ALICES, kept, 0)
    assert await vault.claim(ALICES, kept, 60)
