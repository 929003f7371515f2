"""Whoever judges a call sees its arguments as the tool will read them, and compares only like with like."""

import copy
from pathlib import Path

import pytest

from substrate import Grant, load_key
from substrate.model.provider import Tool
from substrate.policy.facts import filled_in, with_defaults

RECURSIVE = "has(args.recursive) && args.recursive"
CONFIG = {
    "functions": dict.fromkeys(["drive", "loose"], Path(__file__).with_name("drive.py")),
    "unchecked": ["loose.*"],
    "agents": {name: {"allow": ["drive.*", "loose.*"]} for name in ("ann", "bea")} | {"intern": {}},
    "rules": [
        {"name": "trees", "tools": "*.delete", "when": f"agent.name == 'ann' && {RECURSIVE}", "then": "deny"},
        {"name": "notes", "tools": "*.delete", "when": "has(args.note) && args.note.contains('!')", "then": "deny"},
        {"name": "overwrites", "tools": "*.copy", "when": "args.files.exists(file, file.overwrite)", "then": "hold"},
        {"name": "five", "tools": "drive.share", "when": "args.account == 5", "then": "deny"},
        {"name": "listed", "tools": "loose.share", "when": "args.account in [4, 5]", "then": "deny"},
    ],
}


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(CONFIG)


def fate(client, tool, grants=None, **arguments):
    call = client.call(tool, arguments, check=False, grants=grants)
    return call.error.details.get("rule", call.error.reason) if call.error else call.state


def grant(broker, when):
    key, holder = load_key(broker.home / "keys" / "bea.pem"), load_key(broker.home / "keys" / "intern.pem")
    return Grant.issue(key, holder.did, ["drive.*"], broker=broker.did, when=when)


def test_a_rule_sees_the_default_of_what_is_left_out(broker):
    ann = broker.client("ann")
    assert fate(ann, "drive.delete", path="a") == "trees"
    assert fate(ann, "drive.delete", path="a", recursive=False) == "succeeded"
    assert fate(ann, "drive.delete", path="a", recursive=False, note="now!") == "notes"
    explained = broker.admin("policy_explain", agent="ann", tool="drive.delete", arguments={"path": "a"})
    assert explained["error"]["details"] == {"rule": "trees"}


def test_a_null_that_the_schema_forbids_counts_as_left_out(broker):
    assert fate(broker.client("ann"), "drive.delete", path="a", recursive=None) == "trees"
    refusal = broker.client("ann").call("loose.delete", {"path": "a", "recursive": None}, check=False).error
    assert refusal.message.startswith("The rule trees denies this call.")


def test_a_grants_condition_sees_defaults(broker):
    intern, shallow = broker.client("intern"), grant(broker, f"!({RECURSIVE})")
    assert fate(intern, "drive.delete", shallow, path="a") == "NOT_ALLOWED"
    assert fate(intern, "drive.delete", shallow, path="a", recursive=False) == "succeeded"


def test_a_proposed_rule_is_tested_with_defaults(broker):
    call = broker.client("bea").call("drive.delete", {"path": "a"})
    rules = [{"name": "deep", "tools": "drive.delete", "when": RECURSIVE, "then": "deny"}]
    changes = broker.admin("policy_test", config={"rules": rules, "agents": CONFIG["agents"]})["changes"]
    assert {one["id"]: one["proposed"] for one in changes}[call.id] == {"verdict": "deny", "rules": ["deep"]}


def test_approvers_see_the_defaults_beside_what_was_sent(broker):
    ann, sent = broker.client("ann"), {"files": [{"path": "a", "overwrite": False}, {"path": "b"}]}
    held = ann.call("drive.copy", sent, wait=False)
    [listed] = broker.admin("approvals")["approvals"]
    assert (listed["arguments"], listed["defaults"]) == (sent, {"files[1].overwrite": True, "mode": "fast"})
    assert '"files[1].overwrite": true' in broker.run("approvals").stdout
    broker.admin("approve", id=held.id)
    assert ann.wait(held.id).value == 2


@pytest.mark.parametrize(("tool", "rule"), [("drive.share", "five"), ("loose.share", "listed")])
def test_a_rule_refuses_what_it_cannot_compare(broker, tool, rule):
    ann = broker.client("ann")
    fates = [fate(ann, tool, account=account) for account in (5, 5.0, "5", True, [5], 6, 6.5, None)]
    assert fates == [rule] * 5 + ["succeeded"] * 3
    assert "as it compares a string with a number" in ann.call(tool, {"account": "5"}, check=False).error.message


def test_a_grant_refuses_what_it_cannot_compare(broker):
    intern, others = broker.client("intern"), grant(broker, "args.account != 7")
    assert fate(intern, "drive.share", others, account=8) == "succeeded"
    refusal = intern.call("drive.share", {"account": "7"}, check=False, grants=others).error
    assert "cannot be decided, as it compares a string with a number" in refusal.message


def fields(**properties):
    return {"type": "object", "properties": properties}


FLAG = {"type": "boolean", "default": True}
ON, OFF = fields(on=FLAG), fields(on=FLAG | {"default": False})
TAGGED = [fields(kind={"const": "a"}, on=FLAG), {"$ref": "#/$defs/b"}]
B = {"$defs": {"b": fields(kind={"const": "b"}, size={"default": 3})}}


@pytest.mark.parametrize(
    ("schema", "sent", "added"),
    [
        (ON, {"on": False}, {}),
        (fields(inner=ON), {}, {}),
        (fields(inner=ON), {"inner": {}}, {"inner.on": True}),
        (fields(inner=ON | {"default": {}}), {}, {"inner": {"on": True}}),
        (fields(on={"$ref": "#/definitions/a~1b"}) | {"definitions": {"a/b": FLAG}}, {}, {"on": True}),
        (fields(on={"$ref": "#/$defs/flag", "default": False}) | {"$defs": {"flag": FLAG}}, {}, {"on": False}),
        (fields(on={"$ref": "#flag"}) | {"$defs": {"flag": FLAG | {"$anchor": "flag"}}}, {}, {"on": True}),
        (fields(a=ON, b={"$ref": "#/properties/a"}), {"b": {}}, {"b.on": True}),
        (fields(on={"anyOf": [FLAG, {"type": "null"}]}), {}, {"on": True}),
        (fields(inner={"anyOf": [{"type": "null"}, ON]}), {"inner": {}}, {"inner.on": True}),
        ({"allOf": [ON, fields(n={"default": 0})]}, {}, {"on": True, "n": 0}),
        ({"oneOf": TAGGED} | B, {"kind": "a"}, {"on": True}),
        ({"oneOf": TAGGED, "$id": "https://example.com/s"} | B, {"kind": "b"}, {"size": 3}),
        ({"if": {"required": ["x"]}, "then": ON, "else": OFF}, {"x": 1}, {"on": True}),
        ({"if": {"required": ["x"]}, "then": ON, "else": OFF}, {}, {"on": False}),
        ({"dependentSchemas": {"x": ON, "y": OFF}}, {"y": 1}, {"on": False}),
        (
            {"patternProperties": {"^x": ON}, "additionalProperties": OFF},
            {"x": {}, "y": {}},
            {"x.on": True, "y.on": False},
        ),
        (fields(t={"prefixItems": [ON], "items": OFF}), {"t": [{}, {}]}, {"t[0].on": True, "t[1].on": False}),
        (fields(t={"items": [ON], "additionalItems": OFF}), {"t": [{}, {}]}, {"t[0].on": True, "t[1].on": False}),
        (fields(on=FLAG, child={"$ref": "#"}), {"child": {}}, {"child.on": True, "on": True}),
        (fields(child={"$ref": "#", "default": {}}), {}, {"child": {"child": {}}}),
        (fields(default=FLAG), {}, {"default": True}),
        (fields(inner=ON), {"inner": {"on": None}}, {"inner.on": True}),
        (fields(on=FLAG | {"type": ["boolean", "null"]}), {"on": None}, {}),
        (fields(on=FLAG | {"nullable": True}), {"on": None}, {}),
        (fields(on=FLAG | {"required": True}, other={"$ref": "#/nowhere"}), {"on": None, "other": {}}, {"on": True}),
        (None, {"a": None}, {}),
    ],
)
def test_defaults_are_found_wherever_the_schema_has_them(schema, sent, added):
    before = copy.deepcopy([schema, sent])
    assert dict(filled_in(sent, with_defaults(Tool({"inputSchema": schema}), sent))) == added
    assert [schema, sent] == before


def test_a_field_with_no_value_is_not_there():
    schema = fields(name={"type": "string"}, note={"type": ["string", "null"], "default": None})
    read = with_defaults(Tool({"inputSchema": schema}), {"name": None})
    assert (read, read["note"]) == ({}, None)
    with pytest.raises(KeyError):
        read["name"]
