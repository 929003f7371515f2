"""Cost is reserved with the record and settled with the outcome, on both databases."""

import uuid

import pytest

from tests.harness import ROOT, eventually

TILL = ROOT / "tests/policy/till.py"
CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py", "till": TILL, "unpriced": TILL},
    "costs": {"lab.*": 0.1, "lab.order": 0, "till.*": 0.1},
    "limits": [
        {"name": "life", "agents": "life-*", "budget": "0.30"},
        {"name": "monthly", "agents": "monthly-*", "budget": "0.10/month"},
        {"name": "brief", "agents": "brief-*", "budget": "0.10/s"},
        {"name": "slow", "groups": "slow", "rate": "1/hour"},
    ],
    "rules": [{"name": "ask", "tools": "lab.echo", "when": "has(args.value) && args.value == 'hold'", "then": "hold"}],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


def enrol(broker, kind="life", **options):
    return broker.enrol(f"{kind}-{uuid.uuid4().hex[:8]}", "*", **options)


def used(client):
    (budget,) = client.call("substrate.usage").value["budgets"]
    return budget["used"]


def attempt(client, tool="lab.echo", arguments=None, **options):
    call = client.call(tool, arguments, check=False, **options)
    return call.error.reason if call.error else "ok"


def test_three_tenths_buy_exactly_three_calls_and_the_receipts_have_the_cost(broker):
    agent = enrol(broker)
    *paid, refused = [agent.call("lab.echo", check=False) for _ in range(4)]
    assert [call.verify(broker.did)["cost"] for call in paid] == ["0.10"] * 3
    assert (refused.error.reason, refused.error.retryable) == ("BUDGET_SPENT", False)
    assert refused.error.details == {"limit": "life", "maximum": "0.30", "left": "0.00"}
    assert "cost" not in refused.verify(broker.did)
    assert used(agent) == "0.30"
    assert attempt(agent, "unpriced.book", {"day": "2030-01-01"}) == "ok"
    assert attempt(agent, "unpriced.ring", {"amounts": []}) == "BUDGET_SPENT"  # it might report any cost


def test_a_budget_with_a_period_says_when_it_is_renewed_and_then_is(broker):
    monthly, brief = enrol(broker, "monthly"), enrol(broker, "brief")
    error = eventually(lambda: monthly.call("lab.echo", check=False).error)
    assert (error.reason, error.retryable, error.details["limit"]) == ("OVER_BUDGET", True, "monthly")
    assert 0 < error.details["retry_after"] <= 31 * 86400
    eventually(lambda: attempt(brief) == "OVER_BUDGET")
    eventually(lambda: attempt(brief) == "ok")


def test_a_duplicate_is_not_charged_and_a_refusal_neither_takes_nor_refunds(broker):
    agent = enrol(broker, groups=["slow"])
    assert {attempt(agent, idempotency_key="same") for _ in range(3)} == {"ok"}
    assert attempt(agent) == "RATE_LIMITED"
    assert attempt(agent, timeout=2 * 86400) == "BAD_ENVELOPE"
    assert used(agent) == "0.10"


def test_what_the_tool_saw_is_paid_for_however_it_ends(broker, tmp_path):
    agent, gate = enrol(broker), {"gate": str(tmp_path / "never")}
    running = agent.call("lab.until", gate | {"marks": str(tmp_path / "marks")}, wait=False)
    eventually((tmp_path / "marks").exists)
    ended = [
        agent.cancel(running.id),
        agent.call("lab.fail", {"politely": True}, check=False),
        agent.call("lab.until", gate, timeout=0.05, check=False),
    ]
    assert [call.state for call in ended] == ["cancelled", "failed", "unknown"]
    assert used(agent) == "0.30"


def test_a_held_call_reserves_once_and_is_refunded_unless_it_runs(broker):
    agent = enrol(broker)
    for end, cost in (("deny", "0.00"), ("call_cancel", "0.00"), ("approve", "0.10")):
        held, joined = (agent.call("lab.echo", {"value": "hold"}, wait=False, idempotency_key=end) for _ in range(2))
        assert (held.state, joined.id, used(agent)) == ("held", held.id, "0.10")
        broker.admin(end, id=held.id)
        assert agent.wait(held.id, check=False).verify(broker.did)["cost"] == used(agent) == cost


def test_a_call_that_its_provider_turns_away_before_the_tool_is_refunded(broker):
    agent = enrol(broker)
    receipt = agent.call("till.book", {"day": "some day"}, check=False).verify(broker.did)
    assert (receipt["state"], receipt["reserved"], receipt["cost"], used(agent)) == ("refused", "0.10", "0.00", "0.00")


def test_what_a_provider_reports_takes_the_place_of_the_price(broker):
    agent = enrol(broker)
    receipt = agent.call("till.ring", {"amounts": ["0.01", "0.000000002"]}).verify(broker.did)
    assert (receipt["reserved"], receipt["cost"], used(agent)) == ("0.10", "0.010000002", "0.010000002")
    lost = agent.call("till.hang", {"amount": "0.01"}, timeout=0.05, check=False)
    assert (lost.state, lost.verify(broker.did)["cost"]) == ("unknown", "0.10")
    assert attempt(agent, "till.ring", {"amounts": ["-5"]}) == "TOOL_ERROR"
    assert used(agent) == "0.210000002"


def test_an_overdrawn_budget_stops_tools_without_a_price_but_not_free_ones(broker):
    agent = enrol(broker)
    assert [attempt(agent, "unpriced.ring", {"amounts": ["0.2"]}) for _ in range(3)] == ["ok", "ok", "BUDGET_SPENT"]
    assert attempt(agent, "lab.order", {"lines": []}) == "ok"
    assert used(agent) == "0.40"


def test_usage_shows_an_operator_everyone_and_an_agent_itself(broker):
    agent, other = enrol(broker), enrol(broker)
    name = agent.info().agent
    for client in (agent, agent, other):
        client.call("lab.echo")
    agent.call("till.ring", {"amounts": ["0.05"]})
    own = broker.json("usage", "--as", name, "--since", "1d")
    assert [(one["agent"], one["tool"], one["calls"], one["cost"]) for one in own["spent"]] == [
        (name, "lab.echo", 2, "0.20"),
        (name, "till.ring", 1, "0.05"),
    ]
    assert (own["total"], [(one["owner"], one["left"]) for one in own["budgets"]]) == ("0.25", [(name, "0.05")])
    lines = [line.split() for line in broker.run("usage", "--by", "agent", "--since", "1d").stdout.splitlines()]
    assert [name, "3", "0.25"] in lines
    assert ["life", other.info().agent, "0.30", "0.10", "0.20", "never"] in lines
    (month,) = broker.admin("usage", agent=name, tool="till.*", by=["month"], since="2020-01-01")["spent"]
    assert (month["period"][-3:], month["agent"], month["cost"]) == ("-01", None, "0.05")
    assert broker.admin("usage", until="2020-01-01")["spent"] == []
    assert attempt(agent, "admin.usage") == "NOT_ALLOWED"
