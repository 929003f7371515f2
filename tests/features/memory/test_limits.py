"""What memory refuses to keep, what it forgets, and how its waits meet timeouts and shutdowns."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from tests.features.memory.support import ask, begun, brief, refused
from tests.harness import eventually

LIMITS = {"value": 100, "size_per_agent": 150, "keys_per_agent": 3, "leases_per_agent": 2, "longest_lease": "1m"}
CONFIG = {
    "memory": LIMITS | {"history": 3, "history_age": "1ms"},
    "timeouts": {"call": "1s", "drain": "1h"},
    "retention": {"every": "1d"},
}


def test_a_write_over_a_limit_is_refused_by_name_and_changes_nothing(alice, bob, ns):
    memory = alice.memory
    with refused("TOO_LARGE", "memory.value"):
        memory.put(f"{ns}/a", "é" * 50)
    memory.put(f"{ns}/a", "x" * 98)
    with refused("TOO_LARGE", "memory.size_per_agent"):
        memory.put("private/b", "x" * 49)
    memory.put("private/b", 1)
    version = memory.put("private/c", 1)
    with refused("TOO_LARGE", "memory.keys_per_agent"):
        memory.put("private/d", 1)
    assert memory.get("private/d") is None

    memory.update(f"{ns}/a", str.upper)
    memory.delete("private/c", version)
    memory.put("private/d", 1)
    bob.memory.update(f"{ns}/a", str.lower)
    memory.put("private/e", "x" * 98)


def test_writes_to_different_namespaces_at_once_do_not_slip_past_a_limit(broker, ns):
    client = broker.enrol(ns, "substrate.memory_*")

    def put(number):
        return client.call("substrate.memory_put", {"key": f"{ns}-{number}/k", "value": 1}, check=False).state

    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(put, range(12))).count("succeeded") == 3


def test_leases_are_bounded_in_number_and_length(alice, ns):
    with refused("BAD_ARGUMENTS", "memory.longest_lease"):
        alice.memory.acquire(f"{ns}/a", ttl=61)
    leases = [alice.memory.acquire(f"{ns}/{name}") for name in "ab"]
    with refused("TOO_LARGE", "memory.leases_per_agent"):
        alice.memory.acquire(f"{ns}/c")
    alice.memory.release(leases[0])
    alice.memory.acquire(f"{ns}/c")


def test_history_is_bounded_and_only_a_watch_that_lost_something_is_told_so(broker, alice, ns):
    alice.memory.put(f"{ns}/calm", 0)
    versions = [None]
    for number in range(5):
        versions.append(alice.memory.put(f"{ns}/busy", number, version=versions[-1]))

    assert [change.value for change in alice.memory.history(f"{ns}/busy")] == [4, 3, 2]
    seen = list(alice.memory.watch(f"{ns}/busy", after=versions[1], idle=0))
    assert [(change.kind, change.value) for change in seen] == [("missed", None), ("put", 2), ("put", 3), ("put", 4)]
    assert not ask(alice, "watch", prefix=ns, after=versions[2])["missed"]
    assert not ask(broker.enrol(ns, f"substrate.memory_watch:{ns}/calm"), "watch", prefix=ns, after=0)["missed"]


def test_retention_clears_what_has_ended_and_keeps_values_and_counters(broker, alice, bob, ns):
    memory = alice.memory
    memory.put(f"{ns}/kept", 1)
    held = memory.acquire(f"{ns}/held")
    ended = memory.acquire(f"{ns}/lock", ttl=0.001)
    gone = memory.put(f"{ns}/gone", 1, ttl=0.001)
    bob.memory.put("private/k", 1)
    broker.admin("agent_revoke", name=f"bob-{ns}")

    done = broker.admin("store_prune")
    assert done["faults"] == []
    assert [done["pruned"][name] for name in ("expired_values", "private_values", "ended_leases")] == [1, 1, 1]
    eventually(lambda: broker.admin("store_prune") and memory.history(f"{ns}/gone") == [])
    assert ask(alice, "watch", key=f"{ns}/gone", after=gone)["missed"]
    assert memory.get(f"{ns}/kept").value == 1
    assert memory.release(held)
    assert memory.put(f"{ns}/gone", 2) > gone
    assert memory.acquire(f"{ns}/lock").token > ended.token


@pytest.mark.anyio
async def test_waits_outlast_the_call_timeout_and_a_restart_which_they_do_not_hold_up(broker, alice, ns):
    lease = alice.memory.acquire(f"{ns}/lock", ttl=60)
    async with substrate.AsyncClient("operator", home=broker.home) as client:
        watching = await begun(client, anext(client.memory.watch(prefix=ns, after=0)))
        acquiring = await begun(client, client.memory.acquire(f"{ns}/lock", wait=None))
        assert ask(alice, "watch", prefix=ns, wait=1.2)["changes"] == []

        assert await asyncio.to_thread(broker.stop) == 0
        await asyncio.to_thread(broker.start)
        alice.memory.put(f"{ns}/k", "after", lease=lease)
        alice.memory.release(lease)
        assert brief([await watching]) == [("put", "k", "after")]
        assert (await acquiring).token > lease.token
