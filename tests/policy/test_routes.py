"""A route is worked out once, but never outlives a change of what it was worked out from."""

import json
import uuid

import pytest

from substrate import Grant, load_key
from tests.adapters.mcp.upstream.support import reaches
from tests.harness import ROOT, eventually
from tests.policy.holding import enrol
from tests.policy.test_pins import fickle, tool

BASE = {"functions": {"lab": ROOT / "tests" / "lab.py"}}
MAIL = "ann@example.com"
DENY = {"rules": [{"name": "no", "tools": "lab.echo", "then": "deny"}]}
HOLD = {"rules": [{"name": "wait", "tools": "lab.echo", "then": "hold"}]}
BLOCK = {"name": "mail", "tools": "lab.echo", "find": "email", "then": "block"}
GUARDS = {
    "rule": (DENY, "DENIED"),
    "hold": (HOLD, "held"),
    "opa": ({"opa": {"url": "${NOT_SET_ANYWHERE}"}}, "FETCH_FAILED"),
    "arguments": ({"filters": [BLOCK | {"on": "arguments"}]}, "BLOCKED"),
    "results": ({"filters": [BLOCK | {"on": "results"}]}, "BLOCKED"),
    "budget": ({"costs": {"lab.echo": 2}, "limits": [{"budget": 1}]}, "BUDGET_SPENT"),
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(BASE, store=new_store())


def load(broker, more):
    broker.configure(BASE | more)
    broker.admin("reload")


def echo(client, **options):
    """The reason of its error, or else its state."""
    call = client.call("lab.echo", {"value": MAIL}, check=False, wait=False, **options)
    call = call if call.state == "held" else client.wait(call.id, check=False)
    return call.error.reason if call.error else call.state


def newcomer(broker, *allow, **options):
    name = f"agent-{uuid.uuid4().hex[:8]}"
    return name, broker.enrol(name, *allow, **options)


@pytest.mark.parametrize("guard", GUARDS)
def test_a_guard_holds_from_the_reload_that_brings_it_until_the_one_that_takes_it_away(broker, guard):
    client, (guarded, verdict), ends = enrol(broker, "lab.*"), GUARDS[guard], []
    for config in ({}, guarded, {}):
        load(broker, config)
        ends.append(echo(client))
    assert ends == ["succeeded", verdict, "succeeded"]


def test_a_rate_that_is_lowered_holds_at_once(broker):
    client, ends = enrol(broker, "lab.*"), []
    for most in (9, 9, 2, 3):
        load(broker, {"limits": [{"tools": "lab.echo", "rate": f"{most}/hour"}]})
        ends.append(echo(client))
    assert ends == ["succeeded", "succeeded", "RATE_LIMITED", "succeeded"]


@pytest.mark.parametrize(
    ("guarded", "verdict"),
    [
        ({"rules": [DENY["rules"][0] | {"when": "'watched' in agent.groups"}]}, "DENIED"),
        ({"filters": [BLOCK | {"groups": "watched"}]}, "BLOCKED"),
        ({"costs": {"lab.echo": 2}, "limits": [{"groups": "watched", "budget": 1}]}, "BUDGET_SPENT"),
    ],
)
def test_a_groups_guard_holds_for_whoever_joins_it_and_for_what_a_member_delegates(broker, guarded, verdict):
    load(broker, guarded)
    (name, client), (holder, deputy), keys = newcomer(broker, "lab.*"), newcomer(broker), broker.home / "keys"
    grant = Grant.issue(
        load_key(keys / f"{name}.pem"), load_key(keys / f"{holder}.pem").did, "lab.*", broker=broker.did
    )
    assert (echo(client), echo(deputy, grants=grant)) == ("succeeded", "succeeded")
    broker.admin("agent_allow", name=name, groups=["watched"])
    assert (echo(client), echo(deputy, grants=grant)) == (verdict, verdict)
    broker.admin("agent_disallow", name=name, groups=["watched"])
    assert (echo(client), echo(deputy, grants=grant)) == ("succeeded", "succeeded")


def test_a_right_ends_when_it_is_taken_from_the_agent_or_from_its_group(broker):
    load(broker, {})
    broker.admin("group_allow", name="echoers", allow=["lab.echo"])
    (name, own), member = newcomer(broker, "lab.echo"), enrol(broker, groups=["echoers"])
    assert (echo(own), echo(member)) == ("succeeded", "succeeded")
    broker.admin("agent_disallow", name=name, allow=["lab.echo"])
    broker.admin("group_disallow", name="echoers", allow=["lab.echo"])
    assert (echo(own), echo(member)) == ("NOT_ALLOWED", "NOT_ALLOWED")


def test_a_deposit_counts_from_when_it_is_left_until_it_is_revoked(broker):
    load(broker, {})
    (name, issuer), (holder, deputy), keys = newcomer(broker, "lab.*"), newcomer(broker), broker.home / "keys"
    grant = Grant.issue(
        load_key(keys / f"{name}.pem"), load_key(keys / f"{holder}.pem").did, "lab.*", broker=broker.did
    )
    ends = [echo(deputy)]
    for client, change in ((deputy, "accept"), (issuer, "revoke")):
        client.call(f"substrate.grant_{change}", {"grant": str(grant)})
        ends.append(echo(deputy))
    assert ends == ["NOT_ALLOWED", "succeeded", "NOT_ALLOWED"]


@pytest.mark.parametrize("guard", ["rule", "arguments", "results"])
def test_a_held_call_meets_a_guard_that_came_in_while_it_waited(broker, guard):
    load(broker, HOLD)
    client, (guarded, verdict) = enrol(broker, "lab.*"), GUARDS[guard]
    held = client.call("lab.echo", {"value": MAIL}, wait=False)
    load(broker, HOLD | guarded)
    broker.admin("approve", id=held.id)
    assert client.wait(held.id, check=False).error.reason == verdict


def test_a_tool_is_judged_by_the_definition_and_the_pins_of_the_moment(broker, tmp_path):
    """Only its default makes a call loud. The server is replaced with no change of the config."""
    server = fickle(tool(), cwd=str(tmp_path))
    server["args"].pop()
    rule = {"name": "loud", "tools": "moody.*", "when": "has(args.loud)", "then": "deny"}
    quiet, loud = tool(), tool()
    quiet["inputSchema"]["properties"]["loud"] = {"type": "boolean"}
    loud["inputSchema"]["properties"]["loud"] = {"type": "boolean", "default": True}
    client = enrol(broker, "moody.*")

    def reason():
        reaches(broker, "moody", "ready")
        call = client.call("moody.echo", {"word": "hi", "times": 1}, check=False)
        return call.error and call.error.reason

    (tmp_path / "tools.json").write_text(json.dumps([quiet]))
    load(broker, {"mcpServers": {"moody": server}, "rules": [rule]})
    assert reason() is None
    (tmp_path / "tools.json").write_text(json.dumps([loud]))
    broker.admin("provider_restart", name="moody")
    assert reason() == "TOOL_CHANGED"
    (change,) = eventually(lambda: broker.admin("pins")["changes"])
    broker.admin("pin_accept", tool="moody.echo", hash=change["hash"])
    assert reason() == "DENIED"


CAUTIOUS = """
from decimal import Decimal

from substrate.adapter import Adapter, Check
from substrate.kernel.calls.request import Budget, Hold


class Cautious(Adapter):
    def checks(self, route):
        if route.name.startswith("lab."):
            yield Check("cautious", self.demand)

    def demand(self, request):
        request.holds += (Hold("cautious"),)
        request.budgets += (Budget("cautious", Decimal(1), "caution"),)
"""


def test_an_installed_check_gets_its_hold_and_its_budget_where_no_rule_or_limit_is_configured(serve, tmp_path):
    (tmp_path / "cautious.py").write_text(CAUTIOUS)
    (about := tmp_path / "cautious-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: cautious\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[substrate.adapters]\ncautious = cautious:Cautious\n")
    broker = serve(BASE | {"costs": {"lab.echo": 1}}, env={"PYTHONPATH": str(tmp_path)})
    client = enrol(broker, "lab.*")
    held = client.call("lab.echo", {"value": 1}, wait=False)
    broker.admin("approve", id=held.id)
    assert (held.state, client.wait(held.id).value, echo(client)) == ("held", 1, "BUDGET_SPENT")
