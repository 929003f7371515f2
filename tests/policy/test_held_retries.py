"""Which requests are the same held call, and which are another."""

import json
from types import SimpleNamespace

import grpc
import pytest

from substrate.model import wire
from substrate.v1 import broker_pb2 as pb
from substrate.v1.broker_pb2_grpc import BrokerServiceStub
from tests.adapters.didcomm.support import LOOPBACK
from tests.harness import ROOT, eventually
from tests.policy.holding import enrol, over_mcp, runs

CONFIG = LOOPBACK | {
    "functions": {"lab": ROOT / "tests" / "lab.py"},
    "rules": [{"name": "review", "tools": "lab.mark", "when": "!('trusted' in agent.groups)", "then": "hold"}],
    "limits": [{"groups": "frugal", "tools": "lab.mark", "rate": "1/1h"}],
    "approvals": {"wait": "0.05s"},
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


@pytest.fixture
def payer(broker, tmp_path):
    client, path = enrol(broker, "lab.*"), tmp_path / "payments"
    name, arguments = client.info().agent, {"path": str(path), "text": "paid"}
    token = broker.admin("token_create", name=name)["token"]

    def ask(key=None):
        result = over_mcp(broker, token, "lab__mark", arguments, key)
        return result["_meta"]["substrate/call"]["id"], [block["text"] for block in result["content"]]

    return SimpleNamespace(client=client, name=name, token=token, arguments=arguments, ask=ask, paid=lambda: runs(path))


def through_sdk(broker, payer, key):
    return payer.client.call("lab.mark", payer.arguments, idempotency_key=key, wait=False).id


def through_cli(broker, payer, key):
    keyed = ["--idempotency-key", key] if key else []
    return broker.json("call", "lab.mark", json.dumps(payer.arguments), "--no-wait", "--as", payer.name, *keyed)["id"]


def through_mcp(broker, payer, key):
    return payer.ask(key)[0]


def approve(broker, call_id):
    """Returns when the call ended."""
    broker.admin("approve", id=call_id)
    eventually(lambda: broker.admin("call_get", id=call_id)["state"] == "succeeded")
    return broker.admin("trace", id=call_id)["spans"][0]["claims"]["time"]


@pytest.mark.parametrize("ask", [through_sdk, through_cli, through_mcp])
def test_different_keys_are_different_calls(broker, payer, ask):
    first, second = ask(broker, payer, "invoice-1"), ask(broker, payer, "invoice-2")
    assert first != second
    approve(broker, first)
    assert (payer.paid(), broker.admin("call_get", id=second)["state"]) == (1, "held")
    approve(broker, second)
    assert ask(broker, payer, "invoice-1") == first
    assert broker.admin("call_get", id=ask(broker, payer, "invoice-3"))["state"] == "held"
    assert payer.paid() == 2


@pytest.mark.parametrize("ask", [through_sdk, through_cli])
def test_each_call_of_a_program_or_a_person_is_its_own_as_it_is_when_nothing_is_held(broker, payer, ask):
    assert len({ask(broker, payer, None), ask(broker, payer, None)}) == 2


def test_a_request_with_a_key_and_one_without_never_join(broker, payer):
    assert len({payer.ask("invoice-1")[0], payer.ask()[0], payer.ask("invoice-2")[0]}) == 3


def test_a_keyless_retry_joins_for_a_few_minutes_and_is_told_when_the_call_ran(broker, payer):
    call_id, _ = payer.ask()
    assert payer.ask()[0] == call_id
    ended = approve(broker, call_id)
    for _ in range(2):
        joined, (result, notice) = payer.ask()
        assert (joined, result) == (call_id, "paid")
        assert f"ran at {ended}" in notice and "not run again" in notice

    broker.sql("UPDATE calls SET ended_ms = ended_ms - 301000 WHERE id = $1", call_id)
    second, (told,) = payer.ask()
    assert second != call_id and told.startswith("HELD") and f"earlier one with the same arguments ({call_id})" in told
    assert f"repeats    the call {call_id}, succeeded at" in broker.run("approvals").stdout
    assert payer.ask()[0] == second
    approve(broker, second)
    assert payer.paid() == 2


def test_a_keyless_retry_over_grpc_is_told_too(broker, payer):
    request = pb.CallRequest(draft=pb.Draft(tool="lab.mark", body=json.dumps(payer.arguments).encode()), no_wait=True)
    with grpc.insecure_channel(broker.address) as channel:

        def ask():
            answer = BrokerServiceStub(channel).Call(request, metadata=[("authorization", f"Bearer {payer.token}")])
            return wire.call_from_wire(answer.call)

        held = ask()
        ended, again = approve(broker, held.id), ask()
    assert (held.notice, again.id, again.verify(broker.did)["time"]) == (None, held.id, ended)
    assert ended in again.notice


def test_a_retry_gets_its_outcome_though_the_first_request_used_up_the_limit(broker, payer):
    broker.admin("agent_allow", name=payer.name, groups=["frugal"])
    call_id, _ = payer.ask()
    approve(broker, call_id)
    assert payer.ask()[0] == call_id


def test_a_retry_that_the_rule_would_no_longer_hold_does_not_run_beside_the_held_call(broker, payer):
    call_id, _ = payer.ask()
    broker.admin("agent_allow", name=payer.name, groups=["trusted"])
    assert (payer.ask()[0], payer.paid()) == (call_id, 0)


def test_a_denial_answers_retries_but_a_cancelled_call_can_be_asked_anew(broker, payer):
    cancelled, _ = payer.ask()
    payer.client.cancel(cancelled)
    denied, _ = payer.ask()
    assert denied != cancelled
    broker.admin("deny", id=denied)
    for _ in range(2):
        joined, (told,) = payer.ask()
        assert joined == denied and told.startswith("APPROVAL_DENIED")


def test_two_agents_behind_one_peer_never_share_a_held_call(broker, serve, tmp_path):
    near, path = serve(LOOPBACK), tmp_path / "payments"
    invitation = broker.admin("didcomm_invite", name="near", allow=["lab.*"])["url"]
    near.admin("didcomm_accept", name="far", url=invitation, allow=["substrate.provide"])

    def held():
        return [one["id"] for one in broker.admin("approvals")["approvals"] if one["agent"] == "near"]

    first = near.enrol("ann", "far.*").call("far.lab.mark", {"path": str(path)}, wait=False)
    (anns,) = eventually(held)
    second = near.enrol("bob", "far.*").call("far.lab.mark", {"path": str(path)}, wait=False)
    eventually(lambda: len(held()) == 2)
    approve(broker, anns)
    assert near.client("ann").wait(first.id).state == "succeeded"
    assert (near.admin("call_get", id=second.id)["state"], len(held()), runs(path)) == ("running", 1, 1)
    near.client("bob").cancel(second.id)
    eventually(lambda: not held())
