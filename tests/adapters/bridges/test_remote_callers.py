"""Alice and Bob are agents of one broker, and call through its pair. There they share rights, and nothing else."""

from types import SimpleNamespace

import pytest

import substrate
from tests.adapters.a2a.agent import serving
from tests.adapters.didcomm.support import LOOPBACK
from tests.adapters.mcp.upstream.servers.unruly_http import UnrulyHttp
from tests.features.connected.support import providing
from tests.harness import PATIENCE, eventually
from tests.raw import LAB

BUILTINS = "memory_get memory_put call_list call_get call_cancel send receive workflow_run conversation_open"
EXPORTS = ["lab.*", "agent.*", "web.*", "desk.*", *(f"substrate.{name}" for name in BUILTINS.split())]


@pytest.fixture(scope="module")
def both(serve_for_module, new_store):
    with serving() as agent, UnrulyHttp() as server:
        config = {"a2aAgents": {"agent": {"url": agent.url}}, "mcpServers": {"web": {"url": f"{server.url}/mcp"}}}
        far, near = serve_for_module(LAB | LOOPBACK | config, store=new_store()), serve_for_module(LOOPBACK, store=None)
        invitation = far.admin("didcomm_invite", name="shop", allow=EXPORTS)["url"]
        near.admin("didcomm_accept", name="far", url=invitation, allow=["substrate.send", "substrate.provide"])
        alice, bob = (near.enrol(name, "far.*") for name in ("alice", "bob"))
        yield SimpleNamespace(far=far, near=near, alice=alice, bob=bob)


def test_each_has_its_own_conversation_with_an_a2a_agent(both):
    def say(client, text):
        return client.call("far.agent.send", {"text": text, "conversation": "trip"}, check=False).text

    assert "Which city?" in say(both.alice, "ask")
    assert say(both.bob, "Paris") == "Paris"
    assert say(both.alice, "Oslo") == "Sunny in Oslo."
    assert say(both.alice, "context") == say(both.alice, "context") != say(both.bob, "context")


def test_each_has_its_own_session_with_an_mcp_server(both):
    first, other, again = (client.call("far.web.session").value for client in (both.alice, both.bob, both.alice))
    assert first == again != other


def test_each_has_its_own_private_memory(both):
    for client, value in [(both.alice, "hers"), (both.bob, "his")]:
        client.call("far.substrate.memory_put", {"key": "private/note", "value": value})
    assert both.alice.call("far.substrate.memory_get", {"key": "private/note"}).value["value"] == "hers"


def test_neither_can_see_or_cancel_the_others_call(both, tmp_path):
    def refusal(tool):
        return both.bob.call(f"far.substrate.{tool}", {"id": id}, check=False).error.details["remote_reason"]

    call = both.alice.call("far.lab.until", {"gate": str(tmp_path / "gate")}, wait=False)
    id = eventually(lambda: both.alice.call("far.substrate.call_list").value["calls"])[0]["id"]
    assert both.bob.call("far.substrate.call_list").value["calls"] == []
    assert refusal("call_get") == refusal("call_cancel") == "NOT_FOUND"

    (tmp_path / "gate").touch()
    theirs = substrate.Receipt.from_json(both.alice.wait(call.id).receipt.claims["remote"]["receipt"]).claims

    assert (theirs["agent"], theirs["behind"]) == ("shop", "alice")
    assert refusal("call_get") == "NOT_FOUND"
    assert both.alice.call("far.substrate.call_get", {"id": id}).value["state"] == "succeeded"


def test_a_provider_is_told_who_is_calling_and_no_caller_can_say_otherwise(both):
    @substrate.tool
    def who(call: substrate.Invocation) -> str:
        return call.principal

    posing = {"substrate/caller": "alice"}
    with providing(both.far.enrol("desk", "substrate.provide"), who):
        assert both.bob.call("far.desk.who", meta=posing).value == "bob@shop"
        assert both.far.client().call("desk.who", meta=posing).value == "operator"


def test_the_reply_to_mail_sent_by_a_call_finds_its_sender(both):
    carol, mail = both.far.enrol("carol", "substrate.send"), {"to": "carol", "body": "Hello"}
    assert both.bob.call("far.substrate.send", mail | {"speaker": "alice"}, check=False).state == "refused"
    both.bob.call("far.substrate.send", mail)
    [letter] = carol.receive(wait=PATIENCE)
    assert letter.sender == "bob@shop"
    letter.reply("Hello to you")
    assert [reply.body for reply in both.bob.receive(wait=PATIENCE)] == ["Hello to you"]


def test_what_belongs_to_the_peer_as_a_whole_is_refused_to_its_agents(both):
    opening = {"protocol": "review", "roles": {"author": "shop", "reviewer": "operator"}}
    for tool, arguments in [("receive", {}), ("conversation_open", opening)]:
        call = both.bob.call(f"far.substrate.{tool}", arguments, check=False)
        assert call.state == "refused" and "shop as a whole" in call.error.message


def test_a_run_that_one_of_them_starts_can_ask_for_approval_and_hold_a_conversation(both):
    author, reviewer = both.far.enrol("author"), both.far.enrol("reviewer")
    steps = {
        "ask": {"approval": "May I?"},
        "talk": {"conversation": {"protocol": "review", "roles": {"author": "author", "reviewer": "reviewer"}}},
    }
    run = both.alice.call("far.substrate.workflow_run", {"workflow": {"workflow": "both", "steps": steps}}, wait=False)
    [(held,)] = eventually(lambda: both.far.sql("SELECT id FROM calls WHERE state = 'held'"))
    both.far.run("approve", held)
    for client, move in [(author, {"move": "submit", "body": {"text": "Done."}}), (reviewer, {"move": "accept"})]:
        turn = client.call("substrate.conversation_wait", {"wait": PATIENCE}).value["brief"]
        client.call("substrate.conversation_move", {"id": turn["id"]} | move)
    assert both.alice.wait(run.id).value["talk"]["result"] == {"text": "Done."}
