"""Counts hold across nodes, reloads and crashes, and are pruned when they no longer matter."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from substrate.policy.limits import rows
from substrate.policy.limits.counters import NEVER, Debit
from substrate.policy.limits.counters import Counter as Kept
from substrate.policy.limits.settings import DAY_MS
from substrate.store import migrate, open_store
from tests.harness import PATIENCE, ROOT, eventually

LAB = {"functions": {"lab": ROOT / "tests" / "lab.py"}, "costs": {"lab.*": 0.01}}


@pytest.fixture(scope="module")
def nodes(serve_for_module, postgres):
    limits = [
        {"name": "fifty", "agents": "spender-*", "budget": "0.50", "per": "all"},
        {"agents": "spender-*", "budget": 100, "rate": "1000/hour"},
        {"agents": "hasty-*", "rate": "50/hour", "per": "all"},
    ]
    first = serve_for_module(LAB | {"limits": limits}, store=postgres.new_store())
    return first, serve_for_module(beside=first)


@pytest.mark.parametrize(("kind", "refusal"), [("spender", "BUDGET_SPENT"), ("hasty", "RATE_LIMITED")])
def test_two_hundred_concurrent_calls_over_two_nodes_admit_exactly_fifty(nodes, tmp_path, kind, refusal):
    names = [f"{kind}-a", f"{kind}-b"]
    for name in names:
        nodes[0].enrol(name, "lab.*")

    clients, together = [node.client(name) for name in names for node in nodes], threading.Barrier(200)

    def call(client):
        client.info()
        together.wait(PATIENCE)
        error = client.call("lab.mark", {"path": str(tmp_path / "marks")}, check=False).error
        return error.reason if error else "ok"

    with ThreadPoolExecutor(200) as pool:
        assert Counter(pool.map(call, clients * 50, timeout=2 * PATIENCE)) == {"ok": 50, refusal: 150}
    assert len((tmp_path / "marks").read_text().split()) == 50
    spent = nodes[1].admin("usage", since="2020-01-01")["spent"]
    assert sum(one["calls"] for one in spent if one["agent"] in names) == 50


def test_counts_outlast_a_crash_a_reload_and_a_change_of_amount(serve, new_store, tmp_path):
    def config(budget, rate):
        return LAB | {"limits": [{"agents": "a", "budget": budget, "rate": f"{rate}/day"}]}

    broker = serve(config("0.02", 3), store=new_store())
    agent, marks = broker.enrol("a", "lab.*"), tmp_path / "marks"
    agent.call("lab.echo")
    lost = agent.call("lab.until", {"gate": str(tmp_path / "never"), "marks": str(marks)}, wait=False)
    eventually(marks.exists)
    broker.kill()
    agent = broker.start().client("a")
    receipt = agent.wait(lost.id, check=False).verify(broker.did)
    assert (receipt["state"], receipt["cost"]) == ("unknown", "0.01")
    assert agent.call("lab.echo", check=False).error.reason == "BUDGET_SPENT"

    raised = config("1.00", 3)
    raised["limits"].insert(0, {"agents": "somebody-else", "rate": "1/s"})
    broker.configure(raised)
    broker.admin("reload")
    assert broker.admin("store_prune")["faults"] == []
    agent.call("lab.echo")
    assert agent.call("lab.echo", check=False).error.reason == "RATE_LIMITED"
    usage = agent.call("substrate.usage", {"since": "2020-01-01"}).value
    assert (usage["total"], usage["budgets"][0]["left"]) == ("0.03", "0.97")


@pytest.mark.anyio
async def test_pruning_takes_only_what_has_passed(new_store, tmp_path):
    store = await open_store(new_store() or str(tmp_path / "store.db"))

    async def fill_and_prune(tx):
        running = (
            "INSERT INTO calls (id, agent, tool, state, node, started_ms) VALUES ('run', '', '', 'running', '', 0)"
        )
        await tx.execute(running)
        kept = {"passed": (5, None), "open": (50, None), "life": (NEVER, None), "run": (5, "run"), "ran": (5, "ran")}
        for key, (keep_ms, call_id) in kept.items():
            await rows.take(tx, [[Debit(Kept(f"k/{key}", "budget", "", 1, "", NEVER, keep_ms, call_id), 1)]], 0)
        for day in (0, 1):
            await rows.spend(tx, SimpleNamespace(started_ms=day * DAY_MS, agent="a", tool="t.t"), 1)
        return await rows.prune_counters(tx, 10), await rows.prune_spending(tx, DAY_MS + 1)

    try:
        await migrate(store, ["substrate.calls", "substrate.limits"])
        assert await store.write(fill_and_prune) == (2, 1)
        assert set(await rows.used_under(store, "k/")) == {"open", "life", "run"}
        assert [day[0] for day in await rows.spending(store, 0, NEVER, None)] == [DAY_MS]
    finally:
        await store.close()
