"""Runs through what happens around them: limits, pauses, stops, and the operator's work on the store."""

import pytest

from tests.features.workflows.support import SHOP, finish, reaches, run, start
from tests.harness import eventually

SAGA = """
steps:
  a: {call: shop.do, with: {log: "${{ input.log }}", what: a}, undo: {call: shop.do, with: {log: "${{ input.log }}", what: una}}}
  wait: {needs: a, signal: go}
  b: {needs: wait, call: shop.do, with: {log: "${{ input.log }}", what: b}}
"""
GATED = """
steps:
  a: {call: shop.do, with: {log: "${{ input.log }}", what: a}, undo: {call: shop.do, with: {log: "${{ input.log }}", what: una}}}
  b: {needs: a, call: shop.do, with: {log: "${{ input.log }}", what: b, gate: "${{ input.gate }}"}}
  c: {needs: b, call: shop.do, with: {log: "${{ input.log }}", what: c}}
"""


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(SHOP | {"caps": {"calls_in_flight": 2}}, store=new_store())


@pytest.fixture(scope="module")
def operator(broker):
    return broker.client()


def go(client, id):
    client.call("substrate.workflow_signal", {"id": id, "name": "go"})


def test_items_beyond_the_cap_on_calls_in_flight_take_their_turns_without_pause(operator):
    flow = "steps: {each: {for_each: input.items, concurrency: 80, call: shop.echo, with: {value: '${{ item }}'}}}"
    id = start(operator, flow, items=[*range(80)])
    # Two at each of the queue's reminders would take two minutes.
    eventually(lambda: operator.call("admin.call_get", {"id": id}).value["state"] != "running")
    assert finish(operator, id).value == {"each": [*range(80)]}


def test_a_paused_starters_run_goes_on_when_it_is_resumed(broker, operator, log):
    agent = broker.enrol("paused", "substrate.workflow_run", "shop.do")
    id = start(agent, SAGA, "substrate.workflow_run", log=log.path)
    reaches(agent, id, "wait")
    broker.admin("agent_pause", name="paused")
    go(operator, id)
    assert run(operator, "steps: {a: {call: shop.echo}}").state == "succeeded" and log.lines == ["a"]
    broker.admin("agent_resume", name="paused")
    assert finish(broker.client("paused"), id).state == "succeeded" and log.lines == ["a", "b"]


def test_a_fork_does_not_repeat_a_step_that_could_not_be_undone(operator, log):
    flow = """
    steps:
      pay:
        call: shop.do
        with: {log: "${{ input.log }}", what: pay}
        undo: {call: shop.do, with: {log: "${{ input.log }}", what: unpay, fails: 1}}
      tell: {needs: pay, call: shop.do, with: {log: "${{ input.log }}", what: tell, fails: 1}}
    """
    call = run(operator, flow, log=log.path)
    assert call.error.details["not_undone"] == ["pay"]
    operator.call("substrate.workflow_fork", {"id": call.id, "step": "tell"})
    assert log.lines == ["pay", "tell", "unpay", "tell"]


def test_a_cancel_that_races_the_start_leaves_nothing_done(operator, log):
    for _ in range(10):
        assert operator.cancel(start(operator, SAGA, log=log.path)).state == "cancelled"
    assert log.lines == ["a", "una"] * (len(log.lines) // 2)


def test_an_item_that_cannot_be_handled_does_not_hold_up_those_behind_it(broker, operator):
    items = "('node:store', 0, 0, 'broken', $1), ('node:store', 0, 0, 'behind', $2)"
    broker.sql(f"INSERT INTO queue (name, due_ms, attempts, call_id, data) VALUES {items}", b"{}", b'{"do": "end"}')
    start(operator, "steps: {a: {value: 1}}")
    eventually(lambda: broker.sql("SELECT call_id FROM queue WHERE name = 'node:store'") == [("broken",)])
    broker.sql("DELETE FROM queue WHERE call_id = 'broken'")


def test_a_replay_reports_a_history_or_a_state_that_was_altered_in_the_store(broker, operator):
    id = run(operator, "steps: {a: {call: shop.echo, with: {value: true-word}}}").id
    for table, column, row in (("run_events", "entry", "run = $1 AND seq = 2"), ("runs", "state", "id = $1")):
        [(kept,)], write = broker.sql(f"SELECT {column} FROM {table} WHERE {row}", id), f"UPDATE {table} SET {column}"
        broker.sql(f"{write} = $2 WHERE {row}", id, kept.replace(b"true-word", b"forged"))
        assert "The stored state differs" in broker.admin("workflow_replay", id=id)["divergence"]
        broker.sql(f"{write} = $2 WHERE {row}", id, kept)


def test_an_undo_that_a_crash_sets_going_waits_for_the_providers_to_start(serve, log):
    broker = serve(SHOP)
    operator = broker.client()
    id = start(operator, GATED + "  bad: {signal: go, success: 'false'}", log=log.path, gate=log.gate)
    eventually(lambda: log.lines == ["a", "b"])
    go(operator, id)
    broker.kill()
    call = finish(broker.start().client(), id)
    assert call.error.details["undone"] == ["a"] and log.lines == ["a", "b", "una"]


def test_a_stop_lets_the_step_end_and_the_next_broker_goes_on(serve, log):
    broker = serve(SHOP)
    id = start(broker.client(), GATED, log=log.path, gate=log.gate)
    eventually(lambda: log.lines == ["a", "b"])
    broker.process.terminate()
    eventually(lambda: "Waiting up to" in broker.log)
    log.open_gate()
    assert broker.process.wait(30) == 0 and log.lines == ["a", "b"]
    assert finish(broker.start().client(), id).state == "succeeded" and log.lines == ["a", "b", "c"]


def test_a_workflow_that_an_agent_brought_is_pruned_with_the_last_of_its_runs(serve, new_store):
    broker = serve({"retention": {"content": "1ms"}}, store=new_store())
    agent, flow = broker.enrol("bringer", "substrate.workflow_run"), "steps: {wait: {signal: go}}"
    count, ids = "SELECT COUNT(*) FROM documents", [start(agent, flow, "substrate.workflow_run") for _ in range(2)]
    for id in ids:
        reaches(agent, id, "wait")
    [(before,)] = broker.sql(count)
    for left, id in zip((1, 0), ids, strict=True):
        agent.cancel(id)
        eventually(lambda: broker.run("store", "prune") and broker.sql("SELECT COUNT(*) FROM runs") == [(left,)])  # noqa: B023
        assert broker.sql(count) == [(before - 1 + left,)]


def test_a_waiting_run_outlasts_a_prune_a_new_key_and_a_move_to_postgresql(serve, postgres, log):
    broker = serve(SHOP | {"retention": {"content": "1ms"}}, store=None)
    operator = broker.client()
    old, id = run(operator, "steps: {a: {call: shop.echo}}").id, start(operator, SAGA, log=log.path)
    reaches(operator, id, "wait")
    eventually(lambda: broker.run("store", "prune") and broker.sql("SELECT DISTINCT run FROM run_events") == [(id,)])
    assert not broker.sql("SELECT 1 FROM runs WHERE id = $1", old)
    broker.stop()
    broker.run("key", "rotate-broker")
    broker.store = postgres.new_store()
    broker.run("store", "copy", broker.store)
    broker.args += ["--store", broker.store]
    broker.configure(SHOP)
    operator = broker.start().client()
    go(operator, id)
    call = finish(operator, id)
    assert call.state == "succeeded" and log.lines == ["a", "b"]
    broker.run("audit", "verify")
