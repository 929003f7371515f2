"""Two nodes on one PostgreSQL serve calls as one broker."""

import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from tests.adapters.mcp.upstream.support import noted, unruly
from tests.harness import eventually

ASKING = """
import substrate

@substrate.tool
async def confirm(call: substrate.Invocation) -> str:
    form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    answers = await call.ask({"sure": {"method": "elicitation/create", "params": form}})
    return answers["sure"]["action"]
"""
CAN_ELICIT = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}


def start_pair(serve, postgres, folder):
    (folder / "asking.py").write_text(ASKING)
    config = {
        "mcpServers": {"own": unruly(journal=folder / "journal")},
        "functions": {"asking": folder / "asking.py"},
        "timeouts": {"node": "2s", "drain": "0.1s"},
    }
    first = serve(config, store=postgres.new_store())
    return first, serve(beside=first)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("nodes")


@pytest.fixture(scope="module")
def nodes(serve_for_module, postgres, folder):
    return start_pair(serve_for_module, postgres, folder)


def on_each(nodes):
    name = f"agent-{uuid.uuid4().hex[:8]}"
    return nodes[0].enrol(name, "*"), nodes[1].client(name)


def hanging(client, journal):
    before = len(noted(journal, "tools/call"))
    call = client.call("own.hang", wait=False)
    eventually(lambda: len(noted(journal, "tools/call")) > before)
    return call


def test_an_agents_stateful_child_is_the_same_through_either_node(nodes):
    here, there = on_each(nodes)
    counts = [client.call("own.count").value["count"] for client in (here, there, there, here)]
    assert counts == [1, 2, 3, 4]
    assert on_each(nodes)[1].call("own.count").value["count"] == 1


def test_progress_and_the_receipt_come_back_from_the_node_that_ran_the_call(nodes):
    here, there = on_each(nodes)
    here.call("own.count")
    events = []
    call = there.call("own.steps", {"count": 3}, on_event=events.append)
    assert [event.data["progress"] for event in events] == [1, 2, 3]
    assert call.verify(nodes[1].did)["state"] == "succeeded"


def test_one_key_sent_to_both_nodes_at_once_makes_one_call(nodes):
    clients = on_each(nodes)
    with ThreadPoolExecutor(16) as pool:
        calls = list(pool.map(lambda n: clients[n % 2].call("own.count", idempotency_key="once"), range(16)))
    assert len({call.id for call in calls}) == 1
    assert clients[1].call("own.count").value["count"] == 2


def test_a_call_is_listed_and_cancelled_from_the_other_node(nodes, folder):
    here, there = on_each(nodes)
    call = hanging(here, folder / "journal")
    assert [running["id"] for running in there.call("substrate.call_list").value["calls"]] == [call.id]
    assert there.cancel(call.id).error.reason == "CANCELLED"
    eventually(lambda: noted(folder / "journal", "notifications/cancelled"))


def test_a_question_is_answered_through_the_other_node(nodes):
    here, there = on_each(nodes)
    asked = there.wait(here.call("asking.confirm", meta=CAN_ELICIT).id)
    assert asked.questions.requests["sure"]["params"]["message"] == "Sure?"
    there.answer(asked, {"sure": {"action": "decline"}})
    assert there.wait(asked.id).value == "decline"


def test_what_an_operator_changes_on_one_node_holds_at_once_on_the_other(nodes, folder):
    there = on_each(nodes)[1]
    name = there.info().agent
    nodes[0].admin("agent_disallow", name=name, allow=["*"])
    assert there.call("own.count", check=False).error.reason == "NOT_ALLOWED"
    nodes[0].admin("agent_allow", name=name, allow=["own.*"])
    running = hanging(there, folder / "journal")
    nodes[0].admin("agent_revoke", name=name)
    with pytest.raises(substrate.SubstrateError, match="REVOKED"):
        there.wait(running.id)
    eventually(lambda: nodes[0].admin("call_get", id=running.id)["state"] == "unknown")


def test_a_provider_is_disabled_on_every_node(nodes):
    nodes[0].admin("provider_disable", name="asking")
    assert nodes[1].provider("asking")["state"] == "disabled"
    assert nodes[1].admin("provider_enable", name="asking")["state"] == "ready"
    eventually(lambda: nodes[0].provider("asking")["state"] == "ready")


def test_a_dead_nodes_calls_are_closed_by_the_other_and_its_agents_move(serve, postgres, tmp_path):
    nodes = start_pair(serve, postgres, tmp_path)
    here, there = on_each(nodes)
    running = hanging(here, tmp_path / "journal")
    nodes[0].kill()
    unread = there.call("own.count", wait=False)
    assert there.wait(running.id, check=False).state == "unknown"
    assert there.wait(unread.id, check=False).state == "refused"
    assert eventually(lambda: there.call("own.count", check=False).value) == {"count": 1}
    nodes[1].run("audit", "verify")


def test_restarting_one_node_closes_its_own_calls_and_leaves_the_others_alone(serve, postgres, tmp_path):
    nodes = start_pair(serve, postgres, tmp_path)
    doomed, spared = on_each(nodes)[0], on_each(nodes)[1]
    calls = hanging(doomed, tmp_path / "journal"), hanging(spared, tmp_path / "journal")
    nodes[0].kill()
    nodes[0].start()
    assert [nodes[0].admin("call_get", id=call.id)["state"] for call in calls] == ["unknown", "running"]


def test_a_node_that_was_paused_past_its_lease_cannot_change_the_outcome_and_serves_again(serve, postgres, tmp_path):
    nodes = start_pair(serve, postgres, tmp_path)
    here, there = on_each(nodes)
    asked = here.call("asking.confirm", meta=CAN_ELICIT)
    nodes[0].process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: nodes[1].admin("call_get", id=asked.id)["state"] == "unknown")
    finally:
        nodes[0].process.send_signal(signal.SIGCONT)
    eventually(lambda: here.wait(asked.id, check=False).state == "unknown")
    assert len(postgres.sql(nodes[0].store, "SELECT id FROM nodes")) == 2
    assert [client.call("own.count").value["count"] for client in (here, there)] == [1, 2]
