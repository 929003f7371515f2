"""What a filter takes out reaches neither the other side nor the store."""

import json
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import partial
from hashlib import sha256

import grpc
import pytest

import substrate
from substrate.model.envelope import ATTESTED_TYPE, Envelope
from substrate_identity import PublicKey
from tests.features.connected.support import PROVIDE, providing
from tests.harness import eventually
from tests.policy import sieving
from tests.policy.sieving import LEAKY, address, did, kept, unique
from tests.raw import Raw, grpc_reason

EMAIL = "[redacted:email]"
CONFIG = {
    "functions": {"leaky": LEAKY},
    "checked_results": "leaky.count",
    "rules": [{"name": "review", "tools": "leaky.keep", "when": f"args.value == 'hold {EMAIL}'", "then": "hold"}],
    "filters": [
        {"name": "tidy", "tools": "*", "groups": "tidy", "find": "personal", "then": "redact"},
        {"name": "strict", "tools": "*", "agents": "strict-*", "find": "personal", "then": "block"},
        {"name": "outside", "tools": "substrate.send:vendor-*", "find": "email", "then": "block"},
    ],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    broker = serve_for_module(CONFIG, store=new_store())
    yield broker
    broker.run("audit", "verify")


@pytest.fixture(scope="module")
def tidy(broker):
    return broker.enrol("tidy", "*", groups=["tidy"])


@pytest.fixture(scope="module")
def strict(broker):
    return broker.enrol("strict-1", "*")


@pytest.fixture(scope="module")
def free(broker):
    return broker.enrol("free", "*")


@pytest.fixture
def stored(request, broker):
    return partial(sieving.stored, request, broker)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kept"


def test_without_a_filter_a_secret_is_stored_where_these_tests_look(free, stored):
    secret = address()
    call = free.call("leaky.tell", {"backwards": secret[::-1]})
    assert (call.value, did(call)) == ({"said": secret}, [])
    assert stored(secret)


def test_a_changed_body_travels_attested_and_its_envelope_is_admitted_once(broker, tidy, stored, path):
    raw, secret = Raw(broker, "tidy"), address()
    sent = raw.envelope("leaky.keep", json.dumps({"path": str(path), "value": secret}).encode(), meta={"by": secret})

    call_id = raw.send(sent).id

    assert raw.send(sent).id == call_id
    assert kept(path) == [{"value": EMAIL, "meta": {"by": EMAIL}}]
    call, view = tidy.wait(call_id), tidy.call("substrate.call_get", {"id": call_id}).value
    envelope = Envelope(view["header"].encode(), b64decode(view["signature"]), view["body"].encode(), call.salt)
    header, claims = envelope.verify_header(PublicKey.from_did(broker.did), ATTESTED_TYPE), call.verify(broker.did)
    cited = {"request_hash": sha256(sent.header).hexdigest()}
    assert envelope.holds_body_of(header)
    assert (claims["assurance"], claims["body_hash"]) == ("attested", header.body_hash)
    assert claims["original"] == cited | {"assurance": "signed"}
    assert header.original == claims["original"] | {"filters": ["tidy"]}
    assert did(call) == [("tidy", "meta", "redacted"), ("tidy", "arguments", "redacted")]
    assert not stored(secret)
    assert not stored(sent.salt)


def test_the_first_body_hash_is_kept_only_where_it_cannot_help_to_guess_a_secret_in_meta(broker, tidy, strict, stored):
    def send(agent, text, by):
        raw = Raw(broker, agent)
        sent = raw.envelope("leaky.tell", json.dumps({"backwards": text}).encode(), meta={"by": by})
        with suppress(grpc.RpcError):
            raw.send(sent)
        return stored(sha256(sent.header).hexdigest()), stored(sha256(sent.salt + sent.body).hexdigest())

    assert send("tidy", address(), "me") == (True, True)
    assert send("tidy", "hello", "078-05-1120") == send("strict-1", "hello", "078-05-1120") == (True, False)


def test_an_agent_cannot_cite_an_original_itself(broker, free):
    raw = Raw(broker, "free")
    assert grpc_reason(lambda: raw.send(raw.envelope(original={"request_hash": "0" * 64}))) == "BAD_ENVELOPE"


def test_a_resend_of_the_original_is_the_same_call_and_another_secret_is_not(tidy, path):
    send = partial(tidy.call, "leaky.keep", idempotency_key=unique(), check=False)
    first = send({"path": str(path), "value": "a@example.com"})
    assert send({"value": "a@example.com", "path": str(path)}).id == first.id
    assert send({"path": str(path), "value": "b@example.com"}).error.reason == "IDEMPOTENCY_CONFLICT"
    assert len(kept(path)) == 1


def test_blocked_arguments_reach_no_tool_and_no_refusal_keeps_them(strict, stored, path):
    secret, plain = address(), {"path": str(path), "value": 1}
    refusals = [
        strict.call("leaky.keep", plain | {"value": secret}, check=False),
        strict.call("leaky.keep", plain, meta={"by": secret}, check=False),
        strict.call("leaky.keep", plain | {secret: 1}, meta={"by": secret}, check=False),
        strict.call("leaky.keep", f'{{"{secret}": 1, "{secret}": 2}}'.encode(), check=False),
        strict.call("leaky.nothing", meta={"by": secret}, check=False),
    ]
    reasons = ["BLOCKED", "BLOCKED", "BAD_ARGUMENTS", "BAD_ARGUMENTS", "NOT_ALLOWED"]
    assert [(call.state, call.error.reason, call.salt) for call in refusals] == [("refused", r, b"") for r in reasons]
    assert refusals[0].error.message == "The filter strict blocked this call: it found email. The tool did not run."
    assert not kept(path)
    assert not stored(secret)


def test_the_schema_sees_the_changed_body(tidy):
    error = tidy.call("leaky.charge", {"number": 4111111111111111}, check=False).error
    assert (error.reason, error.details["field"]) == ("BAD_ARGUMENTS", "/number")
    assert error.message.startswith("The filter tidy changed the arguments")


def test_rules_and_approvers_see_the_changed_body(broker, tidy, stored, path):
    secret = address()
    call = tidy.call("leaky.keep", {"path": str(path), "value": f"hold {secret}"}, wait=False)
    assert [held["arguments"]["value"] for held in broker.json("approvals")] == [f"hold {EMAIL}"]
    broker.admin("approve", id=call.id)
    assert did(tidy.wait(call.id)) == [("tidy", "arguments", "redacted")]
    assert kept(path)[0]["value"] == f"hold {EMAIL}"
    assert not stored(secret)


def test_a_filter_holds_for_what_its_agent_delegates(broker, tidy, path):
    deputy = broker.enrol("deputy")
    key, holder = (substrate.load_key(broker.home / "keys" / f"{name}.pem") for name in ("tidy", "deputy"))
    grant = substrate.Grant.issue(key, holder.did, "leaky.*", broker=broker.did)
    deputy.call("leaky.keep", {"path": str(path), "value": address()}, grants=grant)
    assert kept(path)[0]["value"] == EMAIL
    assert deputy.call("leaky.tell", {"backwards": address()[::-1]}, grants=grant).value == {"said": EMAIL}


def test_results_errors_events_and_the_log_are_redacted(broker, tidy, stored):
    secret, events = address(), []

    def tell(how):
        return tidy.call("leaky.tell", {"backwards": secret[::-1], "how": how}, check=False, on_event=events.append)

    call = tell("result")
    assert call.value == json.loads(call.text) == {"said": EMAIL}
    assert call.verify(broker.did)["filters"][-1] == {
        "name": "tidy",
        "on": "result",
        "did": "redacted",
        "found": ["email"],
    }
    assert [event.data.get("message") or event.data["data"] for event in events] == [f"at {EMAIL}", EMAIL]
    failed = tell("error")
    assert (failed.state, failed.text) == ("failed", f"No luck with {EMAIL}")
    assert tell("crash").state == "failed"
    assert re.search(r"KeyError at \S*leaky\.py:\d+", broker.log)
    assert not stored(secret)


def test_a_blocked_result_is_a_failed_call_that_says_the_tool_ran(strict, stored):
    secret, events = address(), []
    call = strict.call("leaky.tell", {"backwards": secret[::-1]}, check=False, on_event=events.append)
    assert (call.state, call.error.reason, call.result, events) == ("failed", "BLOCKED", None, [])
    assert "leaky.tell did run" in call.error.message
    assert not stored(secret)


def test_a_late_answer_is_redacted(tidy, stored):
    secret = address()
    call = tidy.call("leaky.tell", {"backwards": secret[::-1], "how": "late"}, timeout=0.3, check=False)
    assert EMAIL in eventually(lambda: tidy.call("substrate.call_get", {"id": call.id}).value["late_result"])
    assert not stored(secret)


def test_questions_and_their_answers_are_filtered(tidy, strict, stored):
    secret, asked = address(), []

    def fill(params):
        asked.append(params["message"])
        return {"action": "accept", "content": {"text": secret}}

    assert tidy.call("leaky.ask", {"backwards": secret[::-1]}, inputs={"elicitation": fill}).value == EMAIL[::-1]
    blocked = strict.call("leaky.ask", {"backwards": secret[::-1]}, inputs={"elicitation": fill}, check=False)
    assert "blocked the tool's request for input" in blocked.text
    assert asked == [EMAIL]
    assert not stored(secret)


def test_a_changed_result_no_longer_claims_its_providers_signature(broker, tidy):
    @substrate.tool
    def flip(text: str) -> str:
        return text[::-1]

    with providing(broker.enrol("peer", PROVIDE), flip):
        same, changed = (tidy.call("peer.flip", {"text": text}) for text in ("olleh", address()[::-1]))
    assert same.verify(broker.did)["result_assurance"] == "signed"
    assert changed.value == EMAIL
    assert not {"result_assurance", "result_signature"} & changed.verify(broker.did).keys()


def test_changed_mail_verifies_and_says_so_and_keeps_its_address(broker, tidy, free, stored):
    secret, topic = address(), "calls.415-555-2671"
    free.subscribe(topic)
    tidy.send("free", "hello")
    tidy.send("free", {"ask": secret})
    tidy.publish(topic, secret)
    seen = {json.dumps(one.body): (one.topic, one.signed, one.envelope.changed_by) for one in free.receive()}
    assert seen == {
        '"hello"': (None, True, ()),
        json.dumps({"ask": EMAIL}): (None, False, ("tidy",)),
        json.dumps(EMAIL): (topic, False, ("tidy",)),
    }
    assert not stored(secret)


def test_a_filter_can_name_an_object_and_leaves_delivered_mail_and_stored_copies_alone(broker, tidy, free):
    broker.enrol("vendor-1")
    secret = address()
    with pytest.raises(substrate.CallError, match="The filter outside"):
        free.send("vendor-1", secret)
    free.send("tidy", secret)
    assert [(message.body, message.signed) for message in tidy.receive()] == [(secret, True)]
    call = tidy.call("substrate.memory_put", {"key": "private/415-555-2671", "value": 1})
    assert tidy.call("substrate.call_get", {"id": call.id}).value["result"].encode() == call.result_bytes
    assert call.value["key"] == "private/415-555-2671"


def test_memory_is_filtered_as_it_is_written_and_as_it_is_read(tidy, free, stored):
    mine, theirs = address(), address()
    tidy.call("substrate.memory_put", {"key": "team/mine", "value": [mine]})
    free.call("substrate.memory_put", {"key": "team/theirs", "value": theirs})
    found = tidy.call("substrate.memory_get", {"key": "team/theirs"})
    assert found.value["value"] == json.loads(found.text)["value"] == EMAIL
    for tool, arguments in (("history", {"key": "team/theirs"}), ("watch", {"prefix": "team/", "after": 0})):
        assert tidy.call(f"substrate.memory_{tool}", arguments).value["changes"][-1]["value"] == EMAIL
    assert not stored(mine)


def test_a_file_of_text_is_filtered_also_when_it_comes_as_a_blob(tidy, strict, stored):
    secret = address()
    (block,) = tidy.call("leaky.attach", {"backwards": secret[::-1]}).value["contents"]
    assert b64decode(block["blob"]).decode() == EMAIL
    assert strict.call("leaky.attach", {"backwards": secret[::-1]}, check=False).error.reason == "BLOCKED"
    assert not stored(b64encode(secret.encode()))


def test_a_result_is_held_to_its_output_schema_unless_it_is_an_error(free):
    assert free.call("leaky.count", {"wrongly": False}).value == 9
    assert free.call("leaky.count", {"wrongly": True, "fail": True}, check=False).text == "Lost count."
    call = free.call("leaky.count", {"wrongly": True}, check=False)
    assert (call.state, call.error.reason) == ("failed", "PROVIDER_ERROR")
    assert call.error.details == {"field": "/result", "ran": True}


def test_a_held_call_is_refused_by_a_filter_that_came_in_meanwhile(broker, free, path):
    call = free.call("leaky.keep", {"path": str(path), "value": f"hold {EMAIL}"}, wait=False)
    late = {"name": "late", "tools": "leaky.keep", "patterns": {"word": "^hold"}, "then": "redact"}
    broker.configure(CONFIG | {"filters": [*CONFIG["filters"], late]})
    broker.admin("reload")
    broker.admin("approve", id=call.id)
    assert "The filter late came in" in free.wait(call.id, check=False).error.message
    assert not kept(path)
