"""Undo by scope, and what a failed run says that it has left."""

from functools import partial

import pytest

from tests.features.workflows.casting import act, begin, nested, outcome
from tests.features.workflows.support import SHOP, finish, reaches

FAILING = {"value": 1, "success": "false"}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(SHOP, store=new_store())


@pytest.fixture(scope="module")
def agent(broker):
    return broker.enrol("starter", "substrate.workflow_run", "shop.*")


@pytest.fixture
def do(log):
    return partial(act, log)


def after(name, step):
    return step | {"needs": name}


@pytest.mark.parametrize("shape", ["block", "item", "case", "workflow"])
def test_what_fails_under_on_error_continue_is_undone_before_the_run_goes_on(agent, log, do, shape):
    block = {"steps": {"book": do("book", undo=True), "bad": after("book", FAILING)}, "on_error": "continue"}
    first = {
        "block": block,
        "item": block | {"for_each": [1]},
        "case": {"route": [block]},
        "workflow": nested(**block["steps"]) | {"on_error": "continue"},
    }[shape]
    assert outcome(agent, after("first", do("elsewhere")), first=first).state == "succeeded"
    assert log.lines == ["book", "unbook", "elsewhere"]


@pytest.mark.parametrize(("when", "effects"), [("true", ["pay", "refund"]), ("false", [])])
def test_a_route_is_undone_only_if_it_took_a_case(agent, log, do, when, effects):
    route = {"route": [do("other") | {"when": "false"}, do("pay") | {"when": when}], "undo": do("refund")}
    assert outcome(agent, after("first", FAILING), first=route).error.details["not_undone"] == []
    assert log.lines == effects


def test_the_run_does_not_go_on_if_that_undo_fails(agent, log, do):
    first = {"steps": {"book": do("book", undo={"fails": 1}), "bad": after("book", FAILING)}, "on_error": "continue"}
    details = outcome(agent, after("first", do("elsewhere")), first=first).error.details
    assert (details["cause"], details["not_undone"], log.lines) == ("NOT_UNDONE", ["first/book"], ["book", "unbook"])


def test_an_inner_workflows_undos_run_when_the_outer_one_fails(agent, log, do):
    inner = nested(
        pay=do("pay", undo=True),
        deeper=after("pay", nested(ship=do("ship", undo=True), tell=after("ship", do("tell")))),
    )
    details = outcome(agent, after("inner", FAILING), inner=inner).error.details
    assert log.lines == ["pay", "ship", "tell", "unship", "unpay"]
    assert (details["undone"], details["not_undone"]) == (["inner/deeper/ship", "inner/pay"], ["inner/deeper/tell"])


@pytest.mark.parametrize("shape", [nested, lambda **steps: {"steps": steps}], ids=["workflow", "block"])
def test_a_steps_own_undo_takes_the_place_of_those_inside_it(agent, log, do, shape):
    whole = shape(pay=do("pay", undo=True), tell=after("pay", do("tell"))) | {"undo": do("refund")}
    details = outcome(agent, after("whole", FAILING), whole=whole).error.details
    assert (log.lines, details["undone"], details["not_undone"]) == (["pay", "tell", "refund"], ["whole"], [])


def test_in_a_half_finished_block_the_finished_steps_undos_run(agent, log, do):
    outcome(agent, {"steps": {"pay": do("pay", undo=True), "bad": after("pay", FAILING)}, "undo": do("refund")})
    assert log.lines == ["pay", "unpay"]


def test_a_rejected_try_is_undone_before_the_next(agent, log, do):
    call = outcome(agent, do("charge", undo=True) | {"success": {"that": "value.count == 3", "retries": 5}})
    assert call.state == "succeeded" and log.lines == ["charge", "uncharge", "charge", "uncharge", "charge"]


def test_an_undo_that_fails_stops_further_tries(agent, log, do):
    error = outcome(agent, do("charge", undo={"fails": 1}) | {"success": {"that": "false", "retries": 5}}).error
    assert (error.details["cause"], error.details["not_undone"]) == ("NOT_UNDONE", ["job/try-1"])
    assert log.lines == ["charge", "uncharge"]


def test_an_undo_whose_outcome_is_unknown_stops_them_until_it_is_resolved(broker, agent, log, do):
    step = do("charge", undo={"gate": f"{log.gate}-never"}) | {"success": {"that": "value.count == 2", "retries": 5}}
    step["undo"]["timeout"] = "1s"
    id = begin(agent, step)
    reaches(agent, id, "job/try-1/undo-step", "unknown")
    assert log.lines.count("charge") == 1
    broker.admin("workflow_resolve", id=id, step="job/try-1/undo-step", outcome="succeeded")
    assert finish(agent, id).value["count"] == 2


def test_the_error_lists_every_effect_that_stands_however_many(broker, agent, do):
    many = do("mail") | {"for_each": [0] * 60}
    others = {"a": many, "b": many, "pay": do("pay", undo={"fails": 1}), "look": {"call": "substrate.doors"}}
    call = outcome(agent, FAILING | {"needs": [*others]}, **others)
    error = call.error
    assert f"Left standing: {', '.join(error.details['not_undone'])}." in broker.run("workflow", "show", call.id).stdout
    assert sorted(error.details["not_undone"]) == sorted(["pay", *(f"{one}/{n}" for one in "ab" for n in range(60))])
    assert "COULD NOT BE UNDONE: pay." in error.message and "and 110 more." in error.message


def test_an_operator_calls_again_only_the_undos_that_failed(broker, agent, log, do):
    steps = {"a": do("a", undo=True), "b": after("a", do("b", undo={"fails": 2}))}
    id = outcome(agent, after("b", FAILING), **steps).id
    assert agent.call("admin.workflow_undo", {"id": id}, check=False).error.reason == "NOT_ALLOWED"
    asked = broker.run("workflow", "undo", id, status=2).stderr
    assert '"what": "unb"' in asked and "--yes" in asked and log.lines == ["a", "b", "unb", "una"]
    assert "unb failed." in broker.run("workflow", "undo", id, "--yes", status=1).stdout
    assert broker.json("workflow", "undo", id, "--yes")["undos"] == {"b": "succeeded"}
    assert "no undo left" in broker.run("workflow", "undo", id, "--yes", status=1).stderr
    assert log.lines[4:] == ["unb", "unb"] and finish(agent, id).state == "failed"
