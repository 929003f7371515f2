"""Rules deny and hold; `policy explain` and `policy test` say so beforehand, and leave no trace."""

import json
import uuid
from pathlib import Path

import pytest

from substrate import Grant, SubstrateError, load_key
from substrate.daemon.config import parse_config
from substrate.policy.scope import Scope, Target
from tests.harness import ROOT, eventually


def rule(name, tools, when=None, then="deny", **more):
    return {"name": name, "tools": tools, "when": when, "then": then, **more}


HOURS = "now.getHours('Asia/Tokyo') < 9 && now < timestamp('2020-01-01T00:00:00Z')"
CONFIG = {
    "functions": {"lab": str(ROOT / "tests" / "lab.py")},
    "agents": {"dana": {"groups": "staff"}},
    "groups": {"staff": {"allow": "lab.*"}},
    "rules": [
        rule("interns", "lab.mark", "'interns' in agent.groups", message="Ask your mentor."),
        rule("large", "lab.echo", "args.value > 500", "hold", approvers="finance", message="Finance checks these."),
        rule("trial", "lab.echo", "args.value == 13", mode="observe"),
        rule("faulty-trial", "lab.echo", "args.value == 14 && args.missing", mode="observe"),
        rule("signed-only", "lab.mark", "call.attested"),
        rule("hours", "lab.mark", HOURS),
        rule("second-hand", "lab.mark", "'mallory' in call.involved"),
        rule("no-root", "admin.group_allow:root*"),
        rule("not-to-dana", "substrate.send:dana"),
        rule("no-team-memory", "substrate.memory_*:closed/*"),
        rule("no-echo-approval", "admin.approve:lab.echo", "agent.name == 'lax'"),
        rule("all", ["*", "substrate.*", "admin.*"], "'watched' in agent.groups", "hold"),
        rule("locked", ["*", "admin.*"], "'locked' in agent.groups"),
        rule("no-doors", "substrate.doors", "'locked' in agent.groups"),
    ],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


def enrol(broker, *allow, **options):
    return broker.enrol(f"agent-{uuid.uuid4().hex[:8]}", *allow, **options)


def attempt(client, tool, /, **arguments):
    return client.call(tool, arguments, check=False, wait=False)


def denier(call):
    return call.error.details["rule"] if call.error and call.error.reason == "DENIED" else None


def test_a_denial_names_its_rule_and_the_tool_never_runs(broker, tmp_path):
    path = tmp_path / "marks"
    call = attempt(enrol(broker, "lab.*", groups=["interns"]), "lab.mark", path=str(path))
    assert call.error.message == "The rule interns denies this call. Ask your mentor."
    assert call.receipt.claims["denied_by"] == "interns"
    by_token = broker.client(token=broker.admin("token_create", name="dana")["token"])
    assert denier(attempt(by_token, "lab.mark", path=str(path))) == "signed-only"
    assert not path.exists()
    assert broker.client("dana").call("lab.mark", {"path": str(path)}).state == "succeeded"


def test_a_rule_that_errs_refuses_and_quotes_nothing(broker):
    call = attempt(broker.client("dana"), "lab.echo", value="hunter2")
    assert denier(call) == "large"
    assert "hunter2" not in json.dumps(broker.admin("call_get", id=call.id)) + broker.log


def test_a_hold_tells_its_caller_why(broker):
    client, events = enrol(broker, "lab.*"), []
    held = attempt(client, "lab.echo", value=2**63)
    assert held.state == "held"
    client.cancel(held.id)
    client.wait(held.id, check=False, on_event=events.append)
    assert [(event.kind, event.data["message"]) for event in events] == [("held", "Finance checks these.")]


def test_an_observing_rule_only_leaves_its_mark_in_the_ledger(broker):
    calls = [broker.client("dana").call("lab.echo", {"value": value}) for value in (12, 13, 14)]
    assert [call.receipt.claims.get("observed") for call in calls] == [
        None,
        {"trial": "deny"},
        {"faulty-trial": "error"},
    ]
    assert broker.json("audit", "log", "--id", calls[1].id)["observed"] == {"trial": "deny"}


def test_a_pattern_with_an_object_reaches_only_that_object(broker):
    operator = broker.client()
    assert denier(attempt(operator, "admin.group_allow", name="roots", allow=["lab.*"])) == "no-root"
    assert operator.call("admin.group_allow", {"name": "leaves", "allow": ["lab.*"]}).state == "succeeded"
    assert denier(attempt(operator, "substrate.send", to="dana", body="hello")) == "not-to-dana"
    assert operator.call("substrate.send", {"to": "operator", "body": "hello"}).state == "succeeded"
    assert denier(attempt(operator, "substrate.memory_put", key="closed/a", value=1)) == "no-team-memory"
    lax, watched = broker.enrol("lax", "admin.approve", groups=["finance"]), enrol(broker, "lab.*", groups=["watched"])
    echo, other = attempt(watched, "lab.echo", value=1), attempt(watched, "lab.fail", politely=True)
    assert denier(attempt(lax, "admin.approve", id=echo.id)) == "no-echo-approval"
    assert lax.call("admin.approve", {"id": other.id}).state == "succeeded"


@pytest.mark.parametrize(
    ("uri", "reached"),
    [
        ("file:///secret/a", True),
        ("file:///docs/../secret/a", True),
        ("file:///docs/..%2Fsecret/a", True),
        ("file:///docs/a", False),
    ],
)
@pytest.mark.parametrize("method", ["read", "subscribe"])
def test_a_rule_on_a_uri_reaches_each_of_its_spellings(method, uri, reached):
    target = Target.of(f"files.resources/{method}", None, {"uri": uri})
    assert Scope(["files.resources/read:file:///secret/*"]).reaches(target) is reached


def test_a_delegated_call_is_explained_and_replayed_with_its_delegator(broker):
    broker.enrol("ivan", "lab.*", groups=["interns"])
    deputy, keys = broker.enrol("deputy"), broker.home / "keys"
    grant = Grant.issue(load_key(keys / "ivan.pem"), load_key(keys / "deputy.pem").did, "lab.*", broker=broker.did)
    answer = broker.admin("policy_explain", agent="deputy", tool="lab.mark", arguments={"path": "x"}, grant=str(grant))
    (refusing,) = (step for step in answer["checks"] if step["outcome"] == "refused")
    assert refusing["found"]["rules"]["interns (as ivan)"] == "deny"
    call = deputy.call("lab.echo", {"value": 1}, grants=grant)
    changes = broker.admin("policy_test", config={"rules": [rule("new", "*", "agent.name == 'ivan'")]})["changes"]
    assert [change["proposed"]["rules"] for change in changes if change["id"] == call.id] == [["new"]]


def test_no_wildcard_locks_anybody_in(broker):
    watched = enrol(broker, "*", "admin.*", groups=["watched"])
    held = attempt(watched, "lab.echo", value=1)
    assert held.state == attempt(watched, "admin.group_allow", name="g", allow=["lab.*"]).state == "held"
    assert watched.call("substrate.call_get", {"id": held.id}).state == "succeeded"
    assert watched.call("substrate.receive").state == "succeeded"
    assert watched.call("substrate.memory_put", {"key": "private/a", "value": 1}).state == "succeeded"
    assert attempt(watched, "substrate.memory_put", key="team/a", value=1).state == "held"
    assert watched.call("admin.approvals").state == "succeeded"
    theirs = attempt(enrol(broker, "lab.*", groups=["watched"]), "lab.echo", value=1)
    assert watched.call("admin.deny", {"id": theirs.id}).state == "succeeded"

    locked = enrol(broker, "*", "admin.*", groups=["locked"])
    assert denier(attempt(locked, "admin.agent_list")) == "locked"
    assert denier(attempt(locked, "substrate.doors")) == "no-doors"
    assert locked.call("substrate.call_list").state == locked.call("admin.reload").state == "succeeded"


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        ("{name: A, tools: a.b, then: deny}", r"rules\[1\].name: the name A is taken"),
        ("{name: opa, tools: a.b, then: deny}", "OPA server"),
        ("{name: b, tools: a.b, then: deny, approvers: x}", r"rules\[1\].approvers: nobody can approve"),
        ("{name: b, tools: a.b, then: deny, when: call.singed}", r"rules\[1\].when: call has no field singed"),
        ("{name: b, tools: admin.reload, then: deny}", "reloaded away"),
        ("{name: b, tools: admin.approve, then: hold}", "cannot be held"),
        ("{name: b, tools: [], then: deny}", "at least one"),
    ],
)
def test_a_faulty_rule_is_reported_with_its_line(second, fault):
    text = f"rules:\n  - {{name: a, tools: a.b, then: deny}}\n  - {second}\n"
    with pytest.raises(SubstrateError, match=f"/x.yaml:3: .*{fault}"):
        parse_config(text.encode(), Path("/x.yaml"))


def test_explaining_runs_the_gate_and_leaves_no_trace(broker, tmp_path):
    def explain(tool, arguments, **options):
        return broker.admin("policy_explain", agent="dana", tool=tool, arguments=arguments, **options)

    def traces():
        return broker.admin("audit_log", agent="dana", notes=True), broker.admin("call_list", agent="dana")

    eventually(lambda: all(entry["position"] is not None for entry in traces()[0]["entries"]))
    before, mark = traces(), {"path": str(tmp_path / "marks")}
    assert explain("lab.mark", mark)["verdict"] == "allow"
    assert explain("lab.mark", mark, signed=False)["error"]["details"]["rule"] == "signed-only"
    assert explain("lab.mark", mark, involved=["mallory"])["error"]["details"]["rule"] == "second-hand"
    assert explain("lab.mark", mark, at="2019-05-01T08:59:00+09:00")["error"]["details"]["rule"] == "hours"
    assert explain("lab.mark", mark, at="2019-05-01T09:00:00+09:00")["verdict"] == "allow"
    outcomes = {step["check"]: step["outcome"] for step in explain("lab.mark", {})["checks"]}
    assert (outcomes["rights"], outcomes["schema"], outcomes["rules"]) == ("passed", "refused", "not reached")
    shown = broker.run("policy", "explain", "lab.echo", '{"value": 501}', "--agent", "dana").stdout
    assert "large: hold" in shown
    assert "It would be held for 1 approval from finance (large)." in shown
    assert traces() == before
    assert not (tmp_path / "marks").exists()


def test_a_proposed_config_is_tried_on_recorded_calls(serve, new_store, tmp_path):
    broker = serve(CONFIG | {"rules": [rule("large", "lab.echo", "args.value > 500", "hold")]}, store=new_store())
    dana = broker.client("dana")
    calls = [dana.call("lab.echo", {"value": value}) for value in [*[1] * 205, 200]]
    held, failed = attempt(dana, "lab.echo", value=900), dana.call("lab.fail", {"politely": True}, check=False)
    dana.cancel(held.id)
    assert attempt(dana, "lab.mark").state == "refused"

    started = tmp_path / "started"
    proposed = CONFIG | {
        "rules": [rule("middling", "lab.echo", "args.value > 100 && args.value < 500", "hold", expires="1h")],
        "groups": {"staff": {"allow": "lab.echo"}},
        "mcpServers": {"new": {"command": "touch", "args": [str(started)]}},
    }
    (tmp_path / "proposed.yaml").write_text(json.dumps(proposed))
    answer = broker.json("policy", "test", tmp_path / "proposed.yaml")
    assert {
        change["id"]: (change["now"]["verdict"], change["proposed"]["verdict"]) for change in answer["changes"]
    } == {
        calls[-1].id: ("allow", "hold"),
        held.id: ("hold", "allow"),
        failed.id: ("allow", "not_allowed"),
    }
    assert (answer["replayed"], answer["refused"], answer["pruned"]) == (208, 1, 0)
    assert not started.exists()
    assert dana.call("lab.echo", {"value": 200}).state == "succeeded"

    broker.configure(CONFIG | {"retention": {"content": "1ms"}})
    broker.admin("reload")
    broker.admin("store_prune")
    assert sum(page["pruned"] for page in pages(broker)) >= 208


def pages(broker, **cursor):
    page = broker.admin("policy_test", config={}, **cursor)
    return [page, *(pages(broker, cursor=page["next"]) if page["next"] else [])]
