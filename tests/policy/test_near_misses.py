"""Arguments that do not fit as sent, but have one reading that does. Whoever judges them judges what the tool gets."""

import json
from pathlib import Path

import pytest

from substrate import Grant, load_key
from tests.adapters.mcp.door.callers import Legacy, text
from tests.oracle.support import mirror

PAY = {
    "type": "object",
    "properties": {
        "amount": {"type": "integer"},
        "urgent": {"type": "boolean", "default": True},
        "to": {"type": "array", "items": {"type": "string"}},
    },
    "additionalProperties": False,
}
SLIPPED = {"type": "object", "properties": {"n": {"type": "integer", "required": True}, "x": {"$ref": "#/$defs/X"}}}
NAMES = ("plain", "ruled", "held", "filtered", "repeated", "spare")
TOOLS = [{"name": name, "inputSchema": PAY} for name in NAMES]
TOOLS += [{"name": "slipped", "inputSchema": SLIPPED, "outputSchema": SLIPPED}]
COUNTS = {"good": {"n": 1, "x": "anything"}, "bad": {"n": "1"}}
TOOLS += [{"name": name, "inputSchema": PAY, "outputSchema": SLIPPED} for name in COUNTS]
RESULTS = {name: {"content": [], "structuredContent": count} for name, count in COUNTS.items()}
CONFIG = {
    "mcpServers": {
        "bank": mirror(tools=TOOLS, results=RESULTS),
        "down": {"command": "/nonexistent/server"},
    },
    "functions": {"drive": Path(__file__).with_name("drive.py")},
    "agents": {"ann": {"allow": ["*"]}, "intern": {}},
    "checked_results": ["bank.good", "bank.bad"],
    "resilience": [{"tools": "down.*", "fallback": "bank.spare"}],
    "approvals": {"wait": "100ms"},
    "rules": [
        {"name": "large", "tools": "bank.ruled", "when": "args.amount > 100", "then": "deny"},
        {"name": "hasty", "tools": "bank.ruled", "when": "args.amount > 10 && args.urgent", "then": "deny"},
        {"name": "review", "tools": "bank.held", "then": "hold"},
        {"name": "short", "tools": "down.ruled", "when": "size(args.to) == 0", "then": "deny"},
    ],
    "filters": [{"name": "tidy", "tools": "bank.filtered", "on": "arguments", "find": "email", "then": "redact"}],
    "limits": [{"name": "loops", "tools": "bank.repeated", "repeats": "1/h"}],
}
SENT = {"amount": "5", "urgent": None, "to": '["a"]', "wait_for_previous": True}
MEANT = {"amount": 5, "to": ["a"]}


@pytest.fixture(scope="module")
def broker(serve_for_module):
    broker = serve_for_module(CONFIG)
    yield broker
    broker.run("audit", "verify")


@pytest.fixture(scope="module")
def ann(broker):
    return broker.client("ann")


def got(call):
    return json.loads(text(call.result))


def refusal(client, tool, arguments, **options):
    error = client.call(tool, arguments, check=False, **options).error
    return error and error.details.get("rule", error.reason)


def test_a_server_that_nothing_guards_judges_for_itself(ann):
    call = ann.call("bank.plain", SENT)
    claims = call.receipt.claims
    assert (got(call), claims["assurance"], claims["near_miss"], "original" in claims) == (SENT, "signed", True, False)
    assert "near_miss" not in ann.call("bank.plain", MEANT).receipt.claims


@pytest.mark.parametrize("tool", ["bank.plain", "bank.ruled"])
@pytest.mark.parametrize(("wrong", "field"), [({"amount": "five"}, "/amount"), ({"admin": True}, "/admin")])
def test_what_is_no_near_miss_is_refused(ann, tool, wrong, field):
    error = ann.call(tool, SENT | wrong, check=False).error
    assert (error.reason, error.details) == ("BAD_ARGUMENTS", {"field": field})


def test_a_rule_judges_the_reading_and_the_tool_gets_it(broker, ann):
    assert refusal(ann, "bank.ruled", {"amount": "500"}) == "large"
    assert refusal(ann, "bank.ruled", {"amount": "50", "urgent": None}) == "hasty"
    assert got(ann.call("bank.ruled", {"amount": "50", "urgent": "false"})) == {"amount": 50, "urgent": False}
    call = ann.call("bank.ruled", SENT)
    assert got(call) == json.loads(broker.admin("call_get", id=call.id)["body"]) == MEANT
    claims = call.verify(broker.did)
    assert (claims["assurance"], claims["original"]["assurance"]) == ("attested", "signed")
    explained = broker.admin("policy_explain", agent="ann", tool="bank.ruled", arguments={"amount": "500"})
    assert explained["error"]["details"] == {"rule": "large"}


def test_a_proposed_rule_is_tested_on_the_reading(broker, ann):
    call = ann.call("bank.plain", {"amount": "500"})
    rules = [{"name": "new", "tools": "bank.plain", "when": "args.amount > 100", "then": "hold"}]
    changes = broker.admin("policy_test", config={"rules": rules, "agents": CONFIG["agents"]})["changes"]
    assert {one["id"]: one["proposed"] for one in changes}[call.id] == {"verdict": "hold", "rules": ["new"]}


def test_a_grant_judges_the_reading_and_the_tool_gets_it(broker):
    key, holder = (load_key(broker.home / "keys" / f"{name}.pem") for name in ("ann", "intern"))
    grant = Grant.issue(key, holder.did, ["bank.plain"], broker=broker.did, when="args.amount < 10")
    intern = broker.client("intern")
    assert got(intern.call("bank.plain", SENT, grants=grant)) == MEANT
    assert refusal(intern, "bank.plain", {"amount": "50"}, grants=grant) == "NOT_ALLOWED"


def test_an_approver_sees_what_will_run_and_another_spelling_does_not_ask_twice(broker):
    client = Legacy(f"{broker.http}/mcp/bank", broker.admin("token_create", name="ann")["token"])
    assert all(text(client.call("held", sent)).startswith("HELD") for sent in (SENT, MEANT))
    [listed] = broker.admin("approvals")["approvals"]
    assert (listed["arguments"], listed["defaults"]) == (MEANT, {"urgent": True})
    broker.admin("approve", id=listed["id"])
    assert got(broker.client("ann").wait(listed["id"])) == MEANT
    client.close()


def test_a_filter_sees_through_json_in_a_text(broker, ann):
    sent = {"to": '["zo\\u0065\\u0040example.com"]'}
    first, again = (ann.call("bank.filtered", sent, idempotency_key="filtered") for _ in range(2))
    assert (got(first), again.id) == ({"to": ["[redacted:email]"]}, first.id)
    assert first.receipt.claims["original"]["assurance"] == "signed"
    assert "example.com" not in str(broker.admin("call_get", id=first.id))


def test_another_spelling_is_a_repeat(ann):
    assert [refusal(ann, "bank.repeated", sent) for sent in (MEANT, SENT)] == [None, "LOOPING"]


@pytest.mark.parametrize("tool", ["bank.plain", "bank.ruled"])
@pytest.mark.parametrize("order", [(SENT, SENT, MEANT), (MEANT, SENT)], ids=["sent first", "meant first"])
def test_one_key_makes_one_call_however_it_is_spelt(ann, tool, order):
    key = f"{tool} {len(order)}"
    assert len({ann.call(tool, sent, idempotency_key=key).id for sent in order}) == 1
    assert refusal(ann, tool, {"amount": "6"}, idempotency_key=key) == "IDEMPOTENCY_CONFLICT"


def test_a_fallback_gives_no_new_meaning_to_what_a_rule_has_judged(ann):
    assert got(ann.call("down.plain", {"to": "[]"})) == {"to": "[]"}
    assert got(ann.call("down.ruled", {"to": ["a"]})) == {"to": ["a"]}
    assert refusal(ann, "down.ruled", {"to": "[]"}) == "PROVIDER_UNAVAILABLE"


def test_functions_and_built_ins_get_the_reading(broker, ann):
    files = json.dumps([{"path": "a", "overwrite": "false"}, {"path": "b", "overwrite": None}])
    assert ann.call("drive.copy", {"files": files, "mode": None, "wait_for_previous": False}).value == 2
    ann.call("substrate.send", {"to": "ann", "body": "5", "wait_for_previous": True})
    [message] = ann.call("substrate.receive", {"wait": "0", "wait_for_previous": True}).value["messages"]
    assert message["body"] == "5"


@pytest.mark.slow
def test_every_built_in_takes_a_key_that_a_client_adds(broker):
    operator = broker.client()
    names = [tool["name"] for tool in operator.tools() if tool["name"].startswith(("admin.", "substrate."))]
    assert len(names) > 50
    for name in names:
        asked = {"agent": "operator", "tool": name}
        bare, marked = (
            broker.admin("policy_explain", **asked, arguments=one) for one in ({}, {"wait_for_previous": True})
        )
        assert (bare["verdict"], bare["error"]) == (marked["verdict"], marked["error"]), name


def test_an_output_schema_with_a_slip_is_enforced_as_far_as_it_can_be_read(ann):
    assert ann.call("bank.good").value == COUNTS["good"]
    assert ann.call("bank.bad", check=False).error.details == {"field": "/n", "ran": True}


def test_call_tool_takes_its_arguments_as_text_too(broker):
    client = Legacy(f"{broker.http}/mcp?tools=search", broker.admin("token_create", name="ann")["token"])
    result = client.call("call_tool", {"name": "bank.ruled", "arguments": json.dumps(SENT), "wait_for_previous": True})
    assert json.loads(text(result)) == MEANT
    client.close()


def test_a_tool_with_a_slip_is_called_and_doctor_names_the_slip(broker, ann):
    assert got(ann.call("bank.slipped", {"n": 1, "x": []})) == {"n": 1, "x": []}
    assert refusal(ann, "bank.slipped", {"n": "one"}) == "BAD_ARGUMENTS"
    said = " ".join(broker.run("doctor", status=1).stdout.split())
    for side in ("input", "output"):
        assert f"The {side} schema of bank.slipped" in said
    assert "required: true at /properties/n" in said and "#/$defs/X" in said and "bank.plain" not in said
