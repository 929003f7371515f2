"""Pruning, on both databases."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from tests.harness import eventually
from tests.raw import LAB, Raw, grpc_reason, refusal, start

AT_ONCE = LAB | {"retention": {"content": "1ms", "calls": "7d", "every": "1d"}}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(AT_ONCE, store=new_store())


@pytest.fixture
def name():
    return f"agent-{uuid.uuid4().hex[:8]}"


def prune(broker):
    time.sleep(0.01)  # past the one millisecond that content is kept for
    return broker.admin("store_prune")


def calls_long_ago(broker, monkeypatch, days, count=1):
    """Make calls on a broker that is not running, with the clock set back."""
    real = time.time_ns
    with monkeypatch.context() as patched:
        patched.setattr(time, "time_ns", lambda: real() - days * 86400 * 10**9)
        with substrate.Broker(LAB | {"store": broker.store}, home=broker.home) as past:
            client = past.client("operator")
            return [client.call("lab.echo", {"value": n}, idempotency_key=f"{days}-{n}").id for n in range(count)]


def test_content_goes_and_call_get_says_what_is_gone(broker, name, tmp_path):
    agent = broker.enrol(name, "lab.*")
    done = agent.call("lab.five_steps", {"gate": str(tmp_path)})
    failed = agent.call("lab.fail", {"politely": True}, check=False)
    assert "call_contents" in broker.run("store", "prune").stdout

    view = agent.call("substrate.call_get", {"id": done.id}).value
    assert (view["state"], view["body"], view["result"], view["salt"]) == ("succeeded", None, None, "")
    assert view["error"]["details"]["pruned"] == ["body", "result", "salt", "events"]
    assert view["receipt"] == done.receipt.to_json()
    assert broker.sql("SELECT 1 FROM call_events WHERE call_id = $1", done.id) == []
    error = broker.admin("call_get", id=failed.id)["error"]
    assert (error["reason"], "pruned" in error["message"]) == ("TOOL_ERROR", True)


def test_a_pruned_calls_key_and_envelope_still_never_run_twice(broker, name, tmp_path):
    agent, raw, marks = broker.enrol(name, "lab.*"), Raw(broker, name), tmp_path / "marks"
    first = agent.call("lab.mark", {"path": str(marks), "text": "a"}, idempotency_key="k")
    envelope = raw.envelope("lab.mark", json.dumps({"path": str(marks), "text": "e"}).encode())
    sent = raw.send(envelope)
    prune(broker)

    again = agent.call("lab.mark", {"text": "a", "path": str(marks)}, idempotency_key="k", check=False)
    assert (again.id, again.state, again.result, again.error.reason) == (first.id, "succeeded", None, "PRUNED")
    same = {"path": str(marks), "text": "a"}
    assert refusal(lambda: agent.call("lab.mark", same, idempotency_key="k")).reason == "PRUNED"
    assert refusal(lambda: again.verify(broker.did)).reason == "PRUNED"
    said = broker.run("call", "lab.mark", json.dumps(same), "--idempotency-key", "k", "--as", name, status=1)
    assert "PRUNED" in said.stderr
    other = agent.call("lab.mark", {"path": str(marks), "text": "b"}, idempotency_key="k", check=False)
    assert other.error.reason == "IDEMPOTENCY_CONFLICT"
    assert raw.send(envelope).id == sent.id
    assert marks.read_text() == "a\ne\n"


def test_unfinished_calls_and_those_that_the_queue_refers_to_are_spared(broker, name, tmp_path):
    agent = broker.enrol(name, "lab.*")
    running, queued = start(agent, "lab.until", gate=tmp_path / "gate"), agent.call("lab.echo").id
    broker.sql("INSERT INTO queue (name, due_ms, attempts, call_id, data) VALUES ('x', 0, 0, $1, $2)", queued, b"{}")
    prune(broker)
    assert all(broker.admin("call_get", id=call)["body"] for call in (running, queued))

    (tmp_path / "gate").touch()
    agent.wait(running, check=False)
    broker.sql("DELETE FROM queue WHERE name = 'x'")
    prune(broker)
    assert not any(broker.admin("call_get", id=call)["body"] for call in (running, queued))


@pytest.mark.parametrize("column", ["body", "result", "late_result"])
def test_an_edited_call_is_kept_as_evidence_while_the_rest_is_pruned(broker, name, tmp_path, column):
    agent = broker.enrol(name, "lab.*")
    victim, bystander = start(agent, "lab.block", gate=tmp_path / "gate"), agent.call("lab.echo").id
    if column == "late_result":
        agent.cancel(victim)
    (tmp_path / "gate").touch()
    read = f"SELECT {column} FROM calls WHERE id = $1 AND ended_ms IS NOT NULL AND {column} IS NOT NULL"
    ((genuine,),) = eventually(lambda: broker.sql(read, victim))
    broker.sql(f"UPDATE calls SET {column} = $1 WHERE id = $2", b"{}", victim)

    assert victim in prune(broker)["faults"][0]
    assert broker.admin("call_get", id=bystander)["body"] is None
    assert "is not what was signed for" in broker.run("audit", "verify", status=1).stderr
    broker.sql(f"UPDATE calls SET {column} = $1 WHERE id = $2", genuine, victim)
    assert prune(broker)["faults"] == []


def test_old_records_go_by_themselves_and_no_other_removal_passes_for_pruning(serve, new_store, monkeypatch):
    broker = serve(LAB | {"retention": {"every": "100ms"}}, store=new_store(), start=False)
    (ancient,), (old,), (recent,) = (calls_long_ago(broker, monkeypatch, days) for days in (91, 31, 29))
    broker.start()
    eventually(lambda: "Pruned: call_contents 2, call_records 1" in broker.log)
    assert sorted(broker.sql("SELECT id, body IS NULL FROM calls")) == [(old, True), (recent, False)]
    assert broker.admin("audit_inclusion", id=ancient)["id"] == ancient

    long_ago = int(time.time() - 91 * 86400) * 1000
    stale = Raw(broker, "operator").envelope(created_ms=long_ago, expires_ms=long_ago + 60_000)
    assert grpc_reason(lambda: Raw(broker, "operator").send(stale)) == "ENVELOPE_EXPIRED"
    broker.run("audit", "export", "--output", "export.jsonl")
    assert broker.json("audit", "verify")["root"] == broker.json("audit", "verify", "export.jsonl")["root"]

    broker.sql("UPDATE calls SET pruned = TRUE, body = NULL, result = NULL WHERE id = $1", recent)
    assert f"The content of the call {recent} was removed" in broker.run("audit", "verify", status=1).stderr
    broker.sql("DELETE FROM calls WHERE id = $1", recent)
    assert f"The record of the call {recent} was removed" in broker.run("audit", "verify", status=1).stderr


def test_two_nodes_that_prune_at_once_prune_each_call_once(serve, postgres, monkeypatch):
    first = serve(LAB, store=postgres.new_store(), start=False)
    calls_long_ago(first, monkeypatch, 91, count=450)
    nodes = [first.start(), serve(beside=first)]
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(prune, nodes))
    assert [sum(one["pruned"][what] for one in done) for what in ("call_contents", "call_records")] == [450, 450]
    assert [one["faults"] for one in done] == [[], []]
    first.run("audit", "verify")


def test_sqlite_gives_the_space_back(serve):
    broker = serve(AT_ONCE)
    for _ in range(8):
        broker.client().call("lab.echo", {"value": "x" * 2**19})
    assert sum(file.stat().st_size for file in broker.home.glob("substrate.db*")) > 8 * 2**20
    prune(broker)
    broker.stop()
    assert sum(file.stat().st_size for file in broker.home.glob("substrate.db*")) < 2**20


@pytest.mark.parametrize(("setting", "advice"), [("calls: 1d", "7d or more"), ("content: 30", "such as 30d")])
def test_a_period_that_would_lose_too_much_is_refused(serve, setting, advice):
    broker = serve(f"retention: {{{setting}}}", start=False)
    assert advice in broker.run("config", "check", broker.config, status=2).stderr
