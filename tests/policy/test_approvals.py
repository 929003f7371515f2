"""A held call runs once, as it was reviewed, or never."""

import json
import threading
import uuid
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from substrate_identity import PublicKey, Signed
from tests.harness import ROOT, eventually
from tests.policy.holding import enrol, over_mcp, runs

RULES = [
    {"name": "one", "tools": "lab.mark", "when": "args.text == 'one'", "then": "hold", "message": "Carol checks."},
    {
        "name": "two",
        "tools": "lab.mark",
        "when": "args.text == 'two'",
        "then": "hold",
        "approvers": "finance",
        "approvals": 2,
    },
    {"name": "hasty", "tools": "lab.mark", "when": "args.text == 'hasty'", "then": "hold", "expires": "0.3s"},
    {"name": "enrolment", "tools": "admin.group_allow", "then": "hold"},
    {"name": "tokens", "tools": "admin.token_create", "when": "agent.name != 'operator'", "then": "hold"},
]
CONFIG = {"functions": {"lab": ROOT / "tests" / "lab.py"}, "rules": RULES, "approvals": {"wait": "0.1s"}}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


def hold(broker, folder, text="one", client=None):
    client, path = client or enrol(broker, "lab.*"), folder / uuid.uuid4().hex
    arguments = {"path": str(path), "text": text}
    call = client.call("lab.mark", arguments, wait=False)
    assert call.state == "held"
    return SimpleNamespace(
        id=call.id,
        client=client,
        arguments=arguments,
        outcome=lambda: client.wait(call.id, check=False),
        runs=lambda: runs(path),
    )


def decide(client, verb, held, **arguments):
    call = client.call(f"admin.{verb}", {"id": held.id, **arguments}, check=False)
    return call.error.reason if call.error else call.value["missing"]


def test_an_approver_sees_the_arguments_and_the_receipts_name_each_other(broker, tmp_path):
    held = hold(broker, tmp_path)
    listed = next(one for one in broker.json("approvals") if one["id"] == held.id)
    assert (listed["agent"], listed["tool"], listed["arguments"]) == (
        held.client.info().agent,
        "lab.mark",
        held.arguments,
    )
    assert held.arguments["path"] in broker.run("approvals").stdout
    assert held.runs() == 0
    broker.run("approve", held.id)
    (approval,) = held.outcome().verify(broker.did)["approvals"]
    decision = broker.client().wait(approval["call"]).verify(broker.did)
    assert (decision["agent"], decision["assurance"], decision["decides"]) == ("operator", "signed", held.id)
    assert held.runs() == 1


def test_a_denied_call_never_runs_and_its_caller_learns_why(broker, tmp_path):
    held = hold(broker, tmp_path)
    broker.run("deny", held.id, "--reason", "Paid last week")
    call = held.outcome()
    assert (call.state, call.error.reason) == ("refused", "APPROVAL_DENIED")
    assert "Paid last week" in call.error.message
    assert decide(broker.client(), "approve", held) == "NOT_FOUND"
    assert held.runs() == 0


def test_an_expired_or_cancelled_call_never_runs(broker, tmp_path):
    expired, cancelled = hold(broker, tmp_path, "hasty"), hold(broker, tmp_path)
    assert expired.outcome().error.reason == "APPROVAL_EXPIRED"
    assert cancelled.client.cancel(cancelled.id).state == "cancelled"
    assert [(decide(broker.client(), "approve", held), held.runs()) for held in (expired, cancelled)] == [
        ("NOT_FOUND", 0)
    ] * 2


def test_two_of_a_group_must_agree_and_nobody_counts_twice(broker, tmp_path):
    held = hold(broker, tmp_path, "two")
    first, second = (enrol(broker, "admin.approve:lab.*", groups=["finance"]) for _ in range(2))
    elsewhere = enrol(broker, "admin.approve:billing.*", groups=["finance"])
    assert [decide(outsider, "approve", held) for outsider in (broker.client(), elsewhere)] == ["NOT_FOUND"] * 2
    assert elsewhere.call("admin.approvals").value["approvals"] == []
    assert decide(enrol(broker, "*", groups=["finance"]), "approve", held) == "NOT_ALLOWED"
    assert decide(first, "approve", held) == {"two": 1}
    assert decide(first, "approve", held) == "CONFLICT"
    assert held.runs() == 0
    assert decide(second, "approve", held) == {}
    assert (held.outcome().state, held.runs()) == ("succeeded", 1)


def test_nobody_approves_their_own_call(broker, tmp_path):
    held = hold(broker, tmp_path, client=broker.client())
    assert decide(broker.client(), "approve", held) == "NOT_ALLOWED"


def test_a_call_that_has_lost_its_right_does_not_run_on_approval(broker, tmp_path):
    held = hold(broker, tmp_path)
    broker.admin("agent_disallow", name=held.client.info().agent, allow=["lab.*"])
    decide(broker.client(), "approve", held)
    assert eventually(lambda: broker.admin("call_get", id=held.id)["error"])["reason"] == "NOT_ALLOWED"
    assert held.runs() == 0


def test_a_built_in_change_is_held_like_any_call(broker):
    asker = enrol(broker, "admin.*")
    call = asker.call("admin.group_allow", {"name": "held-group", "allow": ["lab.*"]}, wait=False)
    assert "held-group" not in json.dumps(broker.admin("group_list"))
    decide(broker.client(), "approve", call)
    assert asker.wait(call.id).state == "succeeded"
    assert "held-group" in json.dumps(broker.admin("group_list"))


def test_a_token_that_had_to_be_approved_reaches_its_caller_and_nobody_else(broker):
    asker, holder = enrol(broker, "admin.*"), enrol(broker).info().agent
    call = asker.call("admin.token_create", {"name": holder}, wait=False)
    assert call.state == "held"
    decide(broker.client(), "approve", call)
    token = asker.wait(call.id).value["token"]
    assert broker.client(token=token).info().agent == holder
    seen = [broker.admin("call_get", id=call.id), broker.admin("call_cancel", id=call.id)]
    assert token not in str([seen, broker.sql("SELECT sealed FROM secrets")])

    broker.sql("UPDATE queue SET due_ms = 0 WHERE name = 'held-secrets'")
    again = asker.call("admin.token_create", {"name": holder}, wait=False)  # which wakes that queue
    decide(broker.client(), "approve", again)
    eventually(lambda: asker.wait(call.id).secrets is None)


def test_an_mcp_client_is_told_to_ask_again_and_its_retries_make_one_approval(broker, tmp_path):
    name = enrol(broker, "lab.*").info().agent
    token, arguments = (
        broker.admin("token_create", name=name)["token"],
        {"path": str(tmp_path / "marks"), "text": "one"},
    )

    def ask():
        result = over_mcp(broker, token, "lab__mark", arguments)
        return result["content"][0]["text"], result["_meta"]["substrate/call"]["id"]

    (told, call_id), (_, again) = ask(), ask()
    assert told.startswith("HELD") and told.endswith("Carol checks.") and again == call_id
    broker.admin("approve", id=call_id)
    eventually(lambda: broker.admin("call_get", id=call_id)["state"] == "succeeded")
    assert ask() == ("one", call_id)
    assert ask() == ("one", call_id)
    assert (tmp_path / "marks").read_text() == "one\n"


def test_held_killed_restarted_and_approved_twice_at_once_it_runs_once(serve, new_store, tmp_path):
    broker = serve(CONFIG, store=new_store())
    held, stale = hold(broker, tmp_path), hold(broker, tmp_path)
    approvers = [enrol(broker, "admin.approve").info().agent for _ in range(2)]
    broker.kill()
    nodes = [broker.start(), serve(beside=broker) if broker.store else broker]
    with ThreadPoolExecutor(2) as pool:
        verdicts = list(pool.map(lambda node, name: decide(node.client(name), "approve", held), nodes, approvers))
    assert verdicts.count({}) == 1
    assert (held.outcome().state, held.runs()) == ("succeeded", 1)

    # The rules that are loaded on one node hold on all.
    broker.configure(CONFIG | {"rules": [*RULES, {"name": "never", "tools": "lab.*", "then": "deny"}]})
    broker.admin("reload")
    decide(nodes[1].client(), "approve", stale)
    assert (stale.outcome().error.reason, stale.runs()) == ("DENIED", 0)
    assert nodes[1].client().call("lab.echo", check=False).error.reason == "DENIED"
    broker.run("audit", "verify")


def test_the_webhook_gets_a_signed_notice_without_arguments_even_if_it_fails_at_first(serve, tmp_path):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(503 if len(posts) == 1 else 204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{hook.server_port}/s3cret"
        broker = serve(CONFIG | {"approvals": {"webhook": {"url": "${HOOK}"}}}, env={"HOOK": url})
        held = hold(broker, tmp_path)
        eventually(lambda: len(posts) == 2)
        hook.shutdown()
    headers, body = posts[1]
    signed = Signed(body, b64decode(headers["substrate-signature"]))
    notice = json.loads(signed.verify(PublicKey.from_did(broker.did), "application/vnd.substrate.notice.v1+json"))
    assert (notice["event"], notice["call"]) == ("call_held", held.id)
    assert held.arguments["path"].encode() not in body
    assert "503" in broker.log and "s3cret" not in broker.log


def test_rules_that_were_edited_while_the_broker_was_down_hold_from_its_start(serve):
    broker = serve(CONFIG)
    broker.stop()
    broker.configure(CONFIG | {"rules": [{"name": "never", "tools": "lab.*", "then": "deny"}]})
    refused = broker.start().client().call("lab.echo", check=False)
    assert refused.error.reason == "DENIED"
    assert "policy_from" not in refused.receipt.claims
