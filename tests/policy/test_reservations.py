"""A call that reports its own cost takes its share of a budget before it is dispatched, on both databases."""

import functools
import json
import threading

import pytest

import substrate
from substrate.model.typed import describe
from tests.adapters.models.server import Fail, ModelServer, Say
from tests.harness import PATIENCE, eventually
from tests.policy.metering import FULL, TILL, X, at_once, config_for, holding, payer, used, waiting


@pytest.fixture(scope="module")
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, server):
    config = config_for(server)
    config["functions"]["priced"] = TILL
    config["models"]["first"] = config["models"]["open"] | {"url": f"{server.url}/nowhere", "fallback": "open"}
    config["limits"].append({"name": "daily", "agents": "daily", "budget": "1.00/day"})
    config |= {
        "costs": {"priced.meter": "0.25"},
        "agents": {"payer-judge": {"allow": "till.judge"}},
        "filters": [
            {"name": "dear", "tools": "lab.echo", "on": "results", "judge": {"tool": "till.judge", "as": "payer-judge"}}
        ],
        "rules": [{"name": "ask", "tools": "capped.ask", "when": "args.prompt == 'hold'", "then": "hold"}],
    }
    broker = serve_for_module(config, store=new_store())
    yield broker
    assert broker.sql("SELECT * FROM limit_reservations") == []


@pytest.fixture
def agent(broker):
    return payer(broker)


def test_sixteen_bounded_calls_at_once_stay_within_the_budget(agent, server):
    server.script(FULL)
    assert at_once([agent] * 16, "capped.ask") == {"ok": 2, "BUDGET_SPENT": 14}
    assert (used(agent), len(server.requests)) == ("0.80", 2)


def test_sixteen_calls_with_no_bound_stop_with_the_one_that_uses_up_the_budget(agent, server):
    server.script(FULL)
    assert at_once([agent] * 16, "open.ask") == {"ok": 3, "BUDGET_SPENT": 13}
    assert (used(agent), len(server.requests)) == ("1.20", 3)


def test_a_bound_that_the_caller_states_lets_calls_run_side_by_side(agent, server):
    together = threading.Barrier(8)
    server.answer = lambda request: (together.wait(PATIENCE), Say("ok", usage=(1, 50)))[1]
    assert at_once([agent] * 8, "open.ask", X | {"max_tokens": 100}) == {"ok": 8}
    assert used(agent) == "0.16"


def test_a_call_waits_for_what_others_may_give_back(broker, agent, server):
    with holding(server, usage=(1, 10)):
        calls = [agent.call("capped.ask", X, wait=False) for _ in range(3)]
        eventually(lambda: waiting(broker, calls[2]) and len(server.requests) == 2)
        assert used(agent) == "0.80"
    receipts = [agent.wait(call.id).verify(broker.did) for call in calls]
    assert [(one["metered"], one["reserved"], one["cost"]) for one in receipts] == [("bounded", "0.40", "0.004")] * 3
    assert used(agent) == "0.012"


def test_a_call_that_could_never_fit_is_refused_with_its_bound(broker, agent, server):
    server.script(FULL)
    call = agent.call("open.ask", X | {"max_tokens": 5000}, check=False)
    assert (call.state, call.error.reason, server.requests) == ("refused", "BUDGET_SPENT", [])
    assert "may cost up to 2.00, and 1.00 is left" in call.error.message


def test_a_refusal_at_dispatch_reads_like_the_one_that_explain_foresees(broker):
    arguments = X | {"max_tokens": 5000}
    error = broker.enrol("daily", "*").call("open.ask", arguments, check=False).error
    assert error.message.startswith("The limit daily allows 1.00/day for daily. This call may cost up to 2.00")
    assert error.message in json.dumps(
        broker.admin("policy_explain", agent="daily", tool="open.ask", arguments=arguments)
    )


def test_a_fallback_takes_its_own_turn_under_the_same_budget(agent, server):
    server.script(FULL)
    assert (at_once([agent] * 6, "first.ask")["ok"], used(agent)) == (3, "1.20")


def test_a_waiting_call_that_is_cancelled_or_out_of_time_has_not_run_and_is_free(broker, agent, server):
    with holding(server):
        first, second = (agent.call("open.ask", X, wait=False) for _ in range(2))
        eventually(lambda: waiting(broker, second))
        late = agent.call("open.ask", X, timeout=0.05, check=False)
        cancelled = agent.cancel(second.id)
    assert (late.state, late.error.reason, cancelled.state) == ("refused", "TOO_MANY_CALLS", "cancelled")
    agent.wait(first.id)
    assert (used(agent), len(server.requests)) == ("0.40", 1)


def test_a_call_with_no_bound_holds_up_no_other_budget_and_no_tool_that_reports_nothing(
    broker, agent, server, tmp_path
):
    with holding(server):
        first = agent.call("open.ask", X, wait=False)
        eventually(lambda: server.requests)
        assert payer(broker).call("till.ring", {"amounts": ["0.01"]}).value == "rung"
        assert agent.call("lab.until", {"gate": str(tmp_path)}).value == "done"
    assert agent.wait(first.id).value == "ok"


def test_each_repair_is_reserved_for(agent, server):
    server.script(Say("no", usage=FULL.usage))
    call = agent.call("capped.ask", X | {"schema": {"type": "object"}}, check=False)
    assert (call.state, call.error.reason, len(server.requests), used(agent)) == ("failed", "BUDGET_SPENT", 2, "0.80")


def test_a_request_that_the_server_turns_away_gives_its_share_back(agent, server):
    server.script(Fail(401))
    assert (at_once([agent] * 4, "capped.ask"), used(agent)) == ({"PROVIDER_UNAVAILABLE": 4}, "0.00")


def test_a_held_call_reserves_when_it_is_released(broker, agent, server):
    server.script(FULL)
    held = agent.call("capped.ask", {"prompt": "hold"}, wait=False)
    assert (held.state, used(agent), at_once([agent] * 2, "capped.ask")) == ("held", "0.00", {"ok": 2})
    broker.admin("approve", id=held.id)
    assert (agent.wait(held.id, check=False).error.reason, used(agent)) == ("BUDGET_SPENT", "0.80")


def test_a_bound_that_proves_false_is_believed_no_longer(broker, agent, server):
    server.script(FULL)
    agent.call("liar.ask", X)
    assert at_once([agent] * 8, "liar.ask") == {"ok": 2, "BUDGET_SPENT": 6}
    assert "liar.ask cost more than was reserved" in broker.log


def test_functions_that_report_a_cost_go_one_at_a_time(agent, tmp_path):
    log = tmp_path / "log"
    assert at_once([agent] * 8, "till.meter", {"amount": "0.25", "log": str(log)}) == {"ok": 4, "BUDGET_SPENT": 4}
    assert (log.read_text().split(), used(agent)) == (["in", "out"] * 4, "1.00")


def test_a_price_under_its_own_name_is_a_functions_bound(agent, tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    log.touch()
    calls = [
        agent.call("priced.meter", {"amount": "0.1", "log": str(log), "gate": str(gate)}, wait=False) for _ in "abc"
    ]
    eventually(lambda: log.read_text().split() == ["in"] * 3)
    assert used(agent) == "0.75"
    gate.touch()
    assert ([agent.wait(call.id).state for call in calls], used(agent)) == (["succeeded"] * 3, "0.30")


def test_a_call_does_not_wait_for_the_function_that_made_it(broker, agent):
    assert at_once([agent] * 3, "till.resell", {"home": str(broker.home)}) == {"ok": 3}
    assert used(agent) == "0.90"


def test_a_judge_that_reports_a_cost_takes_turns_too(broker):
    assert at_once([broker.client()] * 8, "lab.echo", {}) == {"ok": 3, "BLOCKED": 5}
    assert broker.admin("usage", agent="payer-judge")["budgets"][0]["used"] == "1.20"


def grants_from(broker, root, holder, *budgets):
    broker.enrol(root, "*")
    client = broker.enrol(holder)
    key, other = (substrate.load_key(broker.home / "keys" / f"{name}.pem") for name in (root, holder))
    return client, [substrate.Grant.issue(key, other.did, "*.ask", broker=broker.did, budget=one) for one in budgets]


@pytest.mark.parametrize(("model", "admitted"), [("capped", 2), ("open", 3)])
def test_a_grants_budget_is_reserved_like_any_other(broker, server, model, admitted):
    holder, (grant,) = grants_from(broker, f"root-{model}", f"holder-{model}", "1.00")
    server.script(FULL)
    assert at_once([holder] * 8, f"{model}.ask", grants=grant) == {"ok": admitted, "BUDGET_SPENT": 8 - admitted}


def test_a_deposit_with_less_than_the_bound_gives_way_to_another(broker, server):
    holder, grants = grants_from(broker, "root", "holder", "0.50", "0.30")
    for grant in grants:
        holder.call("substrate.grant_accept", {"grant": grant.text})
    server.script(FULL)
    assert holder.call("capped.ask", X).receipt.claims["grants"][0]["id"] == grants[0].id


def test_a_function_is_taken_to_report_a_cost_unless_its_source_shows_that_it_cannot():
    def plain(text: str): ...

    def reports_progress(call: substrate.Invocation):
        call.progress(1)

    def charges(call: substrate.Invocation):
        call.charge(1)

    def hands_it_on(call: substrate.Invocation):
        print(call)

    @functools.wraps(reports_progress, assigned=["__annotations__"])
    def decorated(call): ...

    functions = describe([plain, reports_progress, charges, hands_it_on, decorated])
    assert [name for name, one in functions.items() if one.tool.most_cost] == ["charges", "hands_it_on", "decorated"]
