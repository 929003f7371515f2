"""Providing outlasts a broker's restart, and works across the nodes of one."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import pytest

import substrate
from tests.features.connected.support import PROVIDE, Gate, agent, offered_by, providing
from tests.harness import PATIENCE, eventually

FORM = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {"type": "object"}}}
GIVE_UP = """
WITH streams AS (DELETE FROM online WHERE node = $1), instances AS (DELETE FROM offers WHERE node = $1)
DELETE FROM nodes WHERE id = $1
"""


def worker(who, gate=None):
    async def work() -> str:
        if gate:
            await gate.pass_through()
        return who

    return work


def entry_of(client, name):
    return client.call("substrate.directory", {"name": name}).value["agents"][0]


@pytest.fixture(scope="module")
def nodes(serve_for_module, postgres):
    first = serve_for_module(store=postgres.new_store())
    return first, serve_for_module(beside=first)


def test_a_shutdown_drains_and_the_agent_offers_again_after_a_stop_or_a_crash(serve, new_store):
    broker, gate = serve(store=new_store()), Gate()
    caller = broker.client()
    with providing(broker.enrol("shop", PROVIDE), worker("shop", gate)) as served:
        call = caller.call("shop.work", wait=False)
        eventually(lambda: gate.entered)
        broker.process.send_signal(signal.SIGTERM)
        eventually(lambda: "running calls" in broker.log)
        gate.open = True
        assert broker.process.wait(PATIENCE) == 0
        broker.start()
        assert caller.wait(call.id).verify(broker.did)["result_assurance"] == "signed"
        eventually(lambda: len(served.offers) == 2)

        broker.kill()
        broker.start()
        eventually(lambda: len(served.offers) == 3)
        assert caller.call("shop.work").value == "shop"
        assert entry_of(caller, "shop")["instances"] == 1


def test_progress_input_cancels_and_signatures_cross_nodes(nodes):
    here, there = nodes
    name, gate, caller, events = agent(here, PROVIDE), Gate(), here.client(), []

    async def confirm(call: substrate.Invocation) -> str:
        call.progress(1)
        return (await call.ask({"sure": FORM}))["sure"]["action"]

    with providing(there.client(name), confirm, worker("there", gate)):
        assert offered_by(caller, name) == ["confirm", "work"]
        call = caller.call(
            f"{name}.confirm", on_event=events.append, inputs={"elicitation": lambda _: {"action": "accept"}}
        )
        waiting = caller.call(f"{name}.work", wait=False)
        eventually(lambda: gate.entered)
        assert caller.cancel(waiting.id).state == "cancelled"

    assert (call.value, events[0].data) == ("accept", {"progress": 1})
    assert call.verify(here.did)["result_assurance"] == "signed"
    assert caller.call(f"{name}.work", check=False).error.reason == "PROVIDER_UNAVAILABLE"


def test_instances_on_two_nodes_share_the_load(nodes):
    here, there = nodes
    name, caller = agent(here, PROVIDE), here.client()
    with (
        providing(here.client(name), worker("here"), concurrency=1),
        providing(there.client(name), worker("there"), concurrency=2),
        ThreadPoolExecutor(4) as threads,
    ):
        served = list(threads.map(lambda _: caller.call(f"{name}.work").value, range(80)))
    assert set(served) == {"here", "there"}


def test_a_right_withdrawn_on_one_node_ends_the_offer_on_the_other(nodes):
    here, there = nodes
    name, gate = agent(here, PROVIDE), Gate()
    with providing(there.client(name), worker("there", gate)) as ended:
        here.admin("agent_disallow", name=name, allow=[PROVIDE])
        assert here.client().call(f"{name}.work", check=False).state == "refused"
        assert ended.exception(PATIENCE).reason == "NOT_ALLOWED"
    assert not gate.entered


def test_an_idle_stream_on_one_node_shows_as_online_on_the_other(nodes):
    here, there = nodes
    name, asker = agent(here), here.client()
    assert not entry_of(asker, name)["online"]
    with there.client(name) as idle:
        idle.info()
        eventually(lambda: entry_of(asker, name)["online"])
    eventually(lambda: not entry_of(asker, name)["online"])


def test_a_silent_nodes_instances_are_swept_and_restored_when_it_returns(serve, postgres):
    here = serve({"timeouts": {"node": "2s"}}, store=postgres.new_store())
    there = serve(beside=here)
    name, idler, caller = agent(here, PROVIDE), agent(here), here.client()
    there.client(idler).info()
    with providing(there.client(name), worker("there")) as served:
        eventually(lambda: entry_of(caller, idler)["online"])
        there.process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: not entry_of(caller, name)["online"] and not entry_of(caller, idler)["online"])
            assert caller.call(f"{name}.work", check=False).error.reason == "PROVIDER_UNAVAILABLE"
        finally:
            there.process.send_signal(signal.SIGCONT)
        eventually(lambda: entry_of(caller, name)["instances"] and entry_of(caller, idler)["online"])
        assert caller.call(f"{name}.work").value == "there"
        assert len(served.offers) == 1

        with providing(here.client(name), worker("here")):
            there.process.send_signal(signal.SIGTERM)
            eventually(lambda: entry_of(caller, name)["instances"] == 1)
            assert {caller.call(f"{name}.work").value for _ in range(4)} == {"here"}


@pytest.mark.anyio
async def test_a_node_that_returns_while_it_tells_of_a_new_stream_restores_the_older_ones(serve, postgres):
    here = serve({"timeouts": {"node": "2s"}}, store=postgres.new_store())
    there = serve(beside=here)
    name, newcomer, caller = agent(here, PROVIDE), agent(here), here.client()
    database = await asyncpg.connect(here.store)

    async def until(statement):
        await asyncio.to_thread(eventually, lambda: here.sql(statement))

    with providing(there.client(name), worker("there")):
        await until(f"SELECT 1 FROM online WHERE agent = '{name}'")
        node = await database.fetchval("SELECT node FROM offers")
        await database.execute("BEGIN")
        try:
            await database.execute("INSERT INTO online VALUES ($1, $2)", node, newcomer)  # holds up the node's own
            there.client(newcomer).info()
            await until("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'transactionid' AND query LIKE '%online%'")
            await asyncio.to_thread(here.sql, GIVE_UP, node)
            await until("SELECT 1 FROM offers")
        finally:
            await database.close()
        eventually(lambda: entry_of(caller, newcomer)["online"])
        await until(f"SELECT 1 FROM online WHERE agent = '{name}'")
