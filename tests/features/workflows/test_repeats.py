"""A call that has had its effect is not made again by a try, a plan, an agent loop or a fork."""

from functools import partial

import pytest

from tests.features.workflows.casting import act, begin, echo, nested, outcome, plan, planning
from tests.features.workflows.support import finish, reaches, steps_of
from tests.harness import eventually

pytestmark = pytest.mark.slow

NEVER = {"success": {"that": "false", "retries": 2}}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, scripts):
    return serve_for_module(scripts.config, store=new_store())


@pytest.fixture(scope="module")
def agent(broker):
    return broker.enrol("starter", "substrate.workflow_*", "shop.*", "staff.*")


@pytest.fixture
def do(log):
    return partial(act, log)


def decide(broker, decision):
    [held] = eventually(lambda: broker.admin("approvals")["approvals"])
    broker.admin(decision, id=held["id"])
    return held["arguments"]["question"]


def fork(agent, id, step, **more):
    return finish(agent, agent.call("substrate.workflow_fork", {"id": id, "step": step, **more}, wait=False).id)


@pytest.mark.parametrize("shape", [lambda pay: pay, lambda pay: {"steps": {"pay": pay}}, lambda pay: nested(pay=pay)])
def test_success_does_not_try_again_what_has_no_undo(agent, log, do, shape):
    error = outcome(agent, shape(do("pay")) | NEVER).error
    assert (error.details["cause"], log.lines, len(error.details["not_undone"])) == ("REJECTED", ["pay"], 1)
    assert "It was not tried again" in error.message


def test_an_idempotent_tool_is_tried_as_often_as_the_step_says(agent, log, do):
    outcome(agent, do("set") | {"call": "shop.redo"} | NEVER)
    assert log.lines == ["set"] * 3


def test_a_person_may_agree_to_another_try_or_accept_the_last(broker, agent, log, do):
    id = begin(agent, do("pay") | {"success": NEVER["success"] | {"otherwise": "escalate"}})
    assert "AGAIN" in decide(broker, "approve") and "AGAIN" in decide(broker, "deny")
    assert "good enough" in decide(broker, "approve")
    assert finish(agent, id).value["count"] == 2 and log.lines == ["pay", "pay"]


def test_retry_does_not_call_a_workflow_again_that_has_left_an_effect(agent, log, do):
    inner = nested(pay=do("pay"), tell=do("tell", fails=1) | {"needs": "pay"})
    details = outcome(agent, inner | {"retry": {"times": 2, "backoff": "1ms"}}).error.details
    assert (log.lines, details["not_undone"]) == (["pay", "tell"], ["job/pay"])


def test_retry_does_not_repeat_a_function_that_ran_and_gave_the_wrong_type(agent, log):
    step = {"call": "staff.misfit", "with": {"log": log.path}, "retry": {"times": 2, "backoff": "1ms"}}
    assert outcome(agent, step).error.details["not_undone"] == ["job"] and log.lines == ["misfit"]


@pytest.mark.parametrize("rewriting", ["not at all", "its name", "its arguments", "both", "from a block", "as rounds"])
def test_a_plan_that_misjudges_a_payment_pays_once(agent, scripts, log, do, rewriting):
    pay = do("pay", seconds=0) | NEVER
    plans = {
        "not at all": [plan(pay=pay)],
        "its name": [plan(pay=pay), plan(settle=do("pay", seconds=0.0) | NEVER)],
        "its arguments": [plan(pay=pay), plan(pay=do("pay again") | NEVER)],
        "both": [plan(pay=pay), plan(settle=do("pay again") | NEVER)],
        "from a block": [plan(all={"steps": {"pay": pay | {"success": "true"}}} | NEVER), plan(a=do("again") | NEVER)],
        "as rounds": [plan(pay=pay | {"success": "true", "repeat": {"until": "false", "max": 3}})],
    }
    scripts.give(planner=plans[rewriting])
    error = outcome(agent, planning(escalate=False)).error
    assert (log.lines, len(error.details["not_undone"])) == (["pay"], 1)
    assert "has had its effect already" in scripts.asked("planner")[2]["feedback"][1]


@pytest.mark.parametrize(("decision", "state", "paid"), [("approve", "succeeded", 2), ("deny", "failed", 1)])
def test_a_person_decides_whether_a_new_plan_may_repeat_a_call(broker, agent, scripts, log, do, decision, state, paid):
    scripts.give(planner=[plan(pay=do("pay") | {"success": "value.count == 2"})])
    id = begin(agent, planning())
    reaches(agent, id, "job/plan-2/pay/try-1/may-repeat")
    assert log.lines == ["pay"] and "shop.do has had its effect" in decide(broker, decision)
    assert (finish(agent, id).state, log.lines) == (state, ["pay"] * paid)


def test_a_new_plan_may_use_a_tool_whose_earlier_call_was_accepted(agent, scripts, log, do):
    ann, bob = (do(f"pay {name}") | {"success": "true"} for name in ("ann", "bob"))
    scripts.give(planner=[plan(a=ann, b=echo(needs="a", success="'replan'")), plan(a=bob)])
    assert outcome(agent, planning(escalate=False)).state == "succeeded" and log.lines == ["pay ann", "pay bob"]


@pytest.mark.parametrize("spelled", [{"fails": 0}, {"gate": None}])
def test_a_default_that_is_spelled_out_does_not_make_another_call(agent, scripts, log, do, spelled):
    pay, again = (do("pay", **more) | {"success": "true"} for more in ({}, spelled))
    scripts.give(planner=[plan(a=pay, b=echo(needs="a", success="'replan'")), plan(a=again)])
    assert "has had its effect already" in outcome(agent, planning(escalate=False)).error.message
    turns = [{"tool_calls": [{"name": "shop__do", "arguments": do("tell", **more)["with"]}]} for more in ({}, spelled)]
    scripts.give(model=[*turns, {"content": "Done."}])
    assert outcome(agent, {"agent": {"model": "staff.chat", "prompt": "Go.", "tools": "shop.*"}}).value == "Done."
    assert log.lines == ["pay", "tell"]


def test_nor_does_a_near_miss(agent, scripts, log, do):
    spellings = [{}, {"fails": "0", "wait_for_previous": True}]
    turns = [{"tool_calls": [{"name": "shop__do", "arguments": do("tell")["with"] | more}]} for more in spellings]
    scripts.give(model=[*turns, {"content": "Done."}])
    assert outcome(agent, {"agent": {"model": "staff.chat", "prompt": "Go.", "tools": "shop.*"}}).value == "Done."
    assert log.lines == ["tell"] and "ALREADY_DONE" in scripts.asked("model")[2]["messages"][-1]["content"]


def test_a_plans_rejected_step_is_undone_before_the_next_plan(agent, scripts, log, do):
    scripts.give(planner=[plan(pay=do("pay", undo=True) | {"success": "value.count == 2"})])
    assert outcome(agent, planning(retries=0)).state == "succeeded" and log.lines == ["pay", "unpay", "pay"]
    assert scripts.asked("planner")[1]["done"] == []


def test_a_model_that_repeats_a_call_is_given_the_earlier_result(agent, scripts, log, do):
    wanted = [{"name": name, "arguments": do(name)["with"]} for name in ("shop__do", "shop__redo")]
    scripts.give(model=[{"tool_calls": wanted}, {"tool_calls": wanted}, {"content": "Done."}])
    call = outcome(agent, {"agent": {"model": "staff.chat", "prompt": "Go.", "tools": "shop.*"}})
    told = scripts.asked("model")[2]["messages"][-2]["content"]
    assert call.value == "Done." and log.lines == ["shop__do", "shop__redo", "shop__redo"]
    assert told.startswith("Error: ALREADY_DONE") and '"count": 1' in told


@pytest.mark.parametrize(("finding", "paid"), [("succeeded", 1), ("failed", 2)])
@pytest.mark.parametrize("inside", [False, True], ids=["step", "workflow"])
def test_a_fork_waits_until_an_unknown_step_is_resolved(broker, agent, log, do, finding, paid, inside):
    pay = do("pay", gate=log.gate) | {"timeout": "2s"}
    id, step = begin(agent, nested(pay=pay) if inside else pay), "job/pay" if inside else "job"
    eventually(lambda: any(run["status"] == "unknown" for run in broker.admin("workflow_list")["runs"]))
    error = agent.cancel(id).error
    log.open_gate()
    assert error.details["unknown"] == [step] and f"MAY HAVE HAD AN EFFECT: {step}." in error.message
    refusal = fork(agent, id, "job").error
    assert (refusal.reason, refusal.details["unknown"], log.lines) == ("CONFLICT", [step], ["pay"])
    assert f"workflow resolve {id} {step}" in broker.run("workflow", "show", id).stdout
    broker.admin("workflow_resolve", id=id, step=step, outcome=finding, value="by hand")
    forked = fork(agent, id, "job")
    assert log.lines == ["pay"] * paid and finish(agent, id).state == "cancelled"
    if finding == "succeeded":
        assert forked.error.details["cause"] == "ALREADY_DONE" if inside else forked.value == "by hand"


def test_a_fork_of_a_half_finished_loop_makes_only_the_calls_that_are_missing(agent, log, do):
    each = do("${{ item }}", fails="${{ item == 'c' ? 2 : 0 }}") | {"for_each": [*"abcd"], "concurrency": 1}
    failed = outcome(agent, each)
    again = fork(agent, failed.id, "job")
    last = fork(agent, again.id, "job")
    assert [one["what"] for one in last.value] == [*"abcd"] and log.lines == [*"abcccd"]
    assert steps_of(agent, last.id)["job/0"]["kept"]
    assert fork(agent, failed.id, "job", again=True).state == "succeeded" and log.lines[6:] == [*"abcd"]


def test_a_run_is_not_forked_again_once_a_fork_has_had_an_effect(agent, log, do):
    first = outcome(agent, do("pay", gate=log.gate) | {"needs": "check"}, check=do("check", fails=2))
    second = fork(agent, first.id, "check")
    third = agent.call("substrate.workflow_fork", {"id": first.id, "step": "check"}, wait=False)
    eventually(lambda: "pay" in log.lines)
    assert fork(agent, first.id, "check").error.details == {"fork": third.id}
    log.open_gate()
    assert finish(agent, third.id).state == "succeeded"
    for overtaken in (first, second):
        refusal = fork(agent, overtaken.id, "check").error
        assert (refusal.reason, refusal.details) == ("CONFLICT", {"fork": third.id}) and "--again" in refusal.message
    assert log.lines == ["check", "check", "check", "pay"]
    assert fork(agent, first.id, "check", again=True).state == "succeeded" and log.lines[4:] == ["check", "pay"]


def paid_and_failed(agent, do, fails):
    """A run whose payment stands, since its undo has failed once."""
    return outcome(agent, do("ship", fails=fails) | {"needs": "pay"}, pay=do("pay", undo={"fails": 1}))


def test_a_fork_does_not_count_on_a_step_that_an_operator_has_undone_since(broker, agent, log, do):
    first = paid_and_failed(agent, do, fails=2)
    second = fork(agent, first.id, "job")
    broker.admin("workflow_undo", id=first.id)
    eventually(lambda: broker.admin("workflow_get", id=first.id)["status"] == "failed")
    refusal = fork(agent, second.id, "job").error
    assert (refusal.reason, refusal.details) == ("CONFLICT", {"run": first.id})
    assert fork(agent, first.id, "job").state == "succeeded"
    assert log.lines == ["pay", "ship", "unpay", "ship", "unpay", "pay", "ship"]


def test_what_a_fork_has_built_on_is_not_undone(broker, agent, log, do):
    first = paid_and_failed(agent, do, fails=1)
    second = fork(agent, first.id, "job")
    refusal = broker.client().call("admin.workflow_undo", {"id": first.id}, check=False).error
    assert (second.state, refusal.reason, refusal.details) == ("succeeded", "CONFLICT", {"fork": second.id})
    assert log.lines == ["pay", "ship", "unpay", "ship"]


def test_a_fork_does_not_repeat_a_rejected_call_or_one_whose_arguments_have_changed(agent, log, do):
    assert fork(agent, outcome(agent, do("once") | NEVER).id, "job").error.details["cause"] == "REJECTED"
    steps = {"book": do("book", undo=True), "pay": do("pay ${{ steps.book.value.count }}")}
    error = fork(agent, outcome(agent, do("tell", fails=1) | {"needs": "pay"}, **steps).id, "job").error
    assert (error.details["cause"], error.details["step"]) == ("ALREADY_DONE", "pay") and "--again" in error.message
    assert log.lines == ["once", "book", "pay 1", "tell", "unbook", "book", "unbook"]


def test_a_fork_keeps_a_step_whose_first_try_was_undone_and_a_failure_that_was_made_up_for(agent, log, do):
    steps = {
        "pay": do("pay", undo=True) | {"success": {"that": "value.count > 1", "retries": 1}},
        "book": do("book", fails=1) | {"needs": "pay", "on_error": "continue"},
        "other": do("other") | {"when": "steps.book.state == 'failed'"},
    }
    assert fork(agent, outcome(agent, do("tell") | {"needs": "other"}, **steps).id, "job").state == "succeeded"
    assert log.lines == ["pay", "unpay", "pay", "book", "other", "tell", "tell"]


def test_a_plan_in_a_fork_knows_what_the_earlier_run_did(agent, scripts, log, do):
    scripts.give(planner=[plan(pay=do("pay") | NEVER), plan(settle=do("pay again") | NEVER)])
    fork(agent, outcome(agent, planning(escalate=False, replans=0)).id, "job")
    assert log.lines == ["pay"] and scripts.asked("planner")[1]["done"][0]["value"] == {"what": "pay", "count": 1}
