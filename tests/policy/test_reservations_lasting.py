"""Reservations hold across nodes, and none outlasts the call or the node that had it."""

import pytest

from tests.adapters.models.server import ModelServer
from tests.harness import eventually
from tests.policy.metering import FULL, X, at_once, config_for, holding, payer, used, waiting


@pytest.fixture(scope="module")
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture(scope="module")
def first(serve_for_module, postgres, server):
    return serve_for_module(config_for(server) | {"timeouts": {"node": "3s"}}, store=postgres.new_store())


@pytest.fixture(scope="module")
def second(serve_for_module, first):
    return serve_for_module(beside=first)


@pytest.mark.parametrize(("model", "admitted", "spent"), [("capped", 2, "0.80"), ("open", 3, "1.20")])
def test_sixteen_calls_over_two_nodes_spend_what_they_would_on_one(first, second, server, model, admitted, spent):
    agent = payer(first)
    server.script(FULL)
    ended = at_once([agent, second.client(agent.info().agent)] * 8, f"{model}.ask")
    assert (ended, used(agent)) == ({"ok": admitted, "BUDGET_SPENT": 16 - admitted}, spent)


def test_a_call_gets_its_turn_when_the_node_that_had_it_dies(first, serve, server):
    agent, doomed = payer(first), serve(beside=first)
    with holding(server):
        lost = doomed.client(agent.info().agent).call("open.ask", X, wait=False)
        eventually(lambda: server.requests)
        next_in_line = agent.call("open.ask", X, wait=False)
        eventually(lambda: waiting(first, next_in_line))
        doomed.kill()
    assert (agent.wait(next_in_line.id).value, agent.wait(lost.id, check=False).state) == ("ok", "unknown")
    assert first.sql("SELECT * FROM limit_reservations") == []


def test_after_a_crash_a_running_call_costs_its_bound_and_a_waiting_one_nothing(serve, new_store, server):
    broker = serve(config_for(server), store=new_store())
    name = (agent := payer(broker)).info().agent
    with holding(server):
        calls = [agent.call("capped.ask", X, wait=False) for _ in range(3)]
        eventually(lambda: waiting(broker, calls[2]) and len(server.requests) == 2)
        broker.kill()
    agent = broker.start().client(name)
    receipts = [agent.wait(call.id, check=False).verify(broker.did) for call in calls]
    assert ([one.get("cost", "0.00") for one in receipts], used(agent)) == (["0.40", "0.40", "0.00"], "0.80")
    assert (len(server.requests), broker.sql("SELECT * FROM limit_reservations")) == (2, [])
    assert agent.call("open.ask", X).value == "ok"
