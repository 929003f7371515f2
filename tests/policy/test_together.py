"""Where approvals, limits, resilience and agents' own tools meet."""

import asyncio
import uuid
from pathlib import Path

import pytest

import substrate
from tests.features.connected.support import PROVIDE, providing
from tests.harness import ROOT, eventually

QUICK = {"idempotent": True, "timeout": "0.5s", "backoff": "0.01s"}
CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py", "flaky": Path(__file__).parent / "flaky.py"},
    "caps": {"calls_in_flight": 1},
    "costs": {"shop.*": "0.10"},
    "rules": [
        {"name": "one", "tools": ["lab.mark", "flaky.spare"], "then": "hold"},
        {"name": "two", "tools": "lab.order", "then": "hold", "approvals": 2},
    ],
    "resilience": [
        {"tools": "flaky.first", "fallback": "flaky.spare", **QUICK},
        {"tools": "shop.*", "retries": 3, **QUICK},
    ],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


def enrol(broker, *allow):
    return broker.enrol(f"agent-{uuid.uuid4().hex[:8]}", *allow or ["*"])


def test_an_approved_call_that_cannot_start_yet_waits_and_can_be_cancelled(broker, tmp_path):
    busy, witness = enrol(broker), enrol(broker)
    kept, dropped, passing = (
        client.call("lab.mark", {"path": str(tmp_path / name)}, wait=False)
        for client, name in ((busy, "kept"), (busy, "dropped"), (witness, "passing"))
    )
    busy.call("lab.until", {"gate": str(tmp_path / "gate")}, wait=False)
    for call in (kept, dropped, passing):
        broker.admin("approve", id=call.id)
    witness.wait(passing.id)
    assert busy.cancel(dropped.id).state == "cancelled"
    (tmp_path / "gate").touch()
    assert busy.wait(kept.id).state == "succeeded"
    assert ((tmp_path / "kept").read_text(), (tmp_path / "dropped").exists()) == ("x\n", False)


def test_an_approved_call_does_not_run_after_its_time_even_if_its_timer_is_late(broker, tmp_path):
    client = enrol(broker)
    name, held = client.info().agent, client.call("lab.mark", {"path": str(tmp_path / "late")}, wait=False)
    broker.admin("agent_pause", name=name)
    assert [agent["name"] for agent in broker.admin("agent_list")["agents"] if agent["paused"]] == [name]
    broker.admin("approve", id=held.id)
    broker.sql("UPDATE approvals SET expires_ms = 1 WHERE call_id = $1", held.id)
    broker.admin("agent_resume", name=name)
    assert eventually(lambda: broker.admin("call_get", id=held.id)["error"])["reason"] == "APPROVAL_EXPIRED"
    assert not (tmp_path / "late").exists()


def test_nobody_approves_through_a_tool_what_they_asked_for_or_counts_twice_by_it(broker):
    deputy = broker.enrol("deputy", PROVIDE, "admin.approve")
    asker, chief = enrol(broker, "*", "admin.approve"), enrol(broker, "*", "admin.approve")

    @substrate.tool
    def approve(id: str) -> str:
        call = deputy.call("admin.approve", {"id": id}, check=False)
        return call.error.reason if call.error else "approved"

    held = {"id": asker.call("lab.order", {"lines": []}, wait=False).id}
    with providing(deputy, approve):
        assert [client.call("deputy.approve", held).value for client in (asker, chief)] == ["NOT_ALLOWED", "approved"]
    assert chief.call("admin.approve", held, check=False).error.reason == "CONFLICT"
    assert broker.admin("approve", **held)["missing"] == {}


def test_a_fallback_that_would_be_held_is_refused_and_leaves_the_callers_own_held_call_alone(serve, tmp_path):
    broker = serve(CONFIG | {"caps": {}})
    client, arguments = enrol(broker), {"path": str(tmp_path / "runs"), "hangs": 1}
    own = client.call("flaky.spare", arguments, wait=False)
    call = client.call("flaky.first", arguments, check=False)
    assert call.error.reason == "TIMEOUT"
    assert broker.admin("call_get", id=call.receipt.claims["fallback"])["error"]["reason"] == "NOT_ALLOWED"
    assert [held["id"] for held in broker.admin("approvals")["approvals"]] == [own.id]


def test_an_agents_tool_is_retried_as_one_call_at_one_price(broker):
    runs = []

    @substrate.tool
    async def stock() -> int:
        runs.append(None)
        if len(runs) == 1:
            await asyncio.Future()
        return len(runs)

    with providing(broker.enrol("shop", PROVIDE), stock):
        call = enrol(broker).call("shop.stock")
    assert (call.value, call.receipt.claims["attempts"], call.receipt.claims["cost"]) == (2, 2, "0.10")
