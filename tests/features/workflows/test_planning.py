"""Planner, executor and evaluator, through a real broker. Every run is replayed too."""

import json

import pytest

from tests.features.workflows.casting import begin, do, echo, outcome, plan, planning
from tests.features.workflows.support import finish, reaches, steps_of
from tests.harness import eventually

pytestmark = pytest.mark.slow

JUDGED = {"criteria": "It is good."}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, scripts):
    return serve_for_module(scripts.config, store=new_store())


@pytest.fixture(scope="module")
def agent(broker):
    return broker.enrol("starter", "substrate.workflow_run", "shop.*", "staff.*")


def held(broker):
    [one] = eventually(lambda: broker.admin("approvals")["approvals"])
    return one


def test_a_plan_is_run_and_each_step_accepted(agent, scripts):
    second = echo("${{ steps.a.value + 1 }} for ${{ input.goal }}")
    scripts.give(planner=[plan("${{ steps.b.value }}", a=echo(1, success="value == 1"), b=second)])
    assert outcome(agent, planning()).value == "2 for Do it."
    [request] = scripts.asked("planner")
    assert [tool["name"] for tool in request["tools"]] == ["shop.do", "shop.echo", "shop.redo"]
    assert "Goal: Do it." in request["prompt"] and request["feedback"] == []


def test_a_retry_hears_why_and_the_trace_labels_every_part(agent, scripts):
    scripts.give(
        planner=["I cannot.", plan(a=echo("${{ feedback }}", success=JUDGED))],
        judge=[{"decision": "retry", "reason": "Louder."}, "accept"],
    )
    call = outcome(agent, planning(evaluator="staff.judge"))
    assert call.value == {"a": "Louder."}
    assert scripts.asked("judge") == [
        {"step": "a", "criteria": "It is good.", "value": one} for one in (None, "Louder.")
    ]
    steps = steps_of(agent, call.id)
    assert [(path, step["role"]) for path, step in steps.items() if "role" in step] == [
        ("job/planner-1", "planner"),
        ("job/planner-2", "planner"),
        ("job/plan-2/a/try-1", "executor"),
        ("job/plan-2/a/evaluator-1", "evaluator"),
        ("job/plan-2/a/try-2", "executor"),
        ("job/plan-2/a/evaluator-2", "evaluator"),
    ]
    assert steps["job/plan-2/a/try-2"]["note"] == "Retry 1 of 1. Louder."
    assert steps["job/planner-2"]["note"].startswith("Replan 1 of 2. The plan was refused")


@pytest.mark.parametrize(
    ("success", "fails", "said"),
    [("'replan'", 0, 'gives "replan"'), ("value.missing", 0, "there is no value.missing"), ("true", 9, "b failed.")],
)
def test_the_planner_is_asked_again_with_the_cause_and_what_was_done(agent, scripts, log, success, fails, said):
    first = plan(a=do(log, "a", undo=True), b=do(log, "b", success, fails=fails) | {"needs": "a"})
    scripts.give(planner=[first, plan(c=do(log, "c") | {"call": "shop.redo"})])
    assert outcome(agent, planning()).state == "succeeded" and log.lines == ["a", "b", "c"]
    again = scripts.asked("planner")[1]
    assert again["feedback"][0].startswith("The step b failed") and said in again["feedback"][0]
    assert again["done"][0] == {"step": "a", "tool": "shop.do", "value": {"what": "a", "count": 1}}
    assert again["feedback"][0] in again["prompt"] and "That plan was" in again["prompt"]


def test_retries_and_replans_end_at_their_bounds_and_all_is_undone(agent, scripts, log):
    greedy = do(log, "a", {"that": "false", "retries": 20}, undo=True)
    scripts.give(planner=[plan(a=greedy), plan(b=do(log, "b", {"that": "false", "retries": 0}, undo=True))])
    call = outcome(agent, planning(retries=2, replans=1))
    assert call.error.details["cause"] == "OUT_OF_BOUNDS" and "2 plans did not reach the goal" in call.error.message
    assert log.lines == [*["a", "una"] * 3, "b", "unb"] and len(scripts.asked("planner")) == 2


def test_the_authors_own_condition_holds_whatever_the_plan_says(agent, scripts, log):
    scripts.give(planner=[plan(a=do(log, "a", undo=True))])
    terms = planning(accept="step == 'a' && value.count >= steps.least.value", retries=5)
    assert outcome(agent, terms, least={"value": 3}).value == {"a": {"what": "a", "count": 3}}


def test_a_person_approves_an_escalation(broker, agent, scripts, log):
    scripts.give(planner=[plan(a=do(log, "a", JUDGED))], judge=[{"decision": "escalate", "reason": "Unsure."}])
    id = begin(agent, planning(evaluator="staff.judge"))
    asked = held(broker)
    assert "Unsure." in asked["arguments"]["question"] and asked["arguments"]["details"]["about"]["what"] == "a"
    broker.admin("approve", id=asked["id"])
    assert finish(agent, id).state == "succeeded" and log.lines == ["a"]


def test_a_persons_no_is_final(broker, agent, scripts, log):
    scripts.give(planner=[plan(a=do(log, "a", "'escalate'", undo=True))])
    id = begin(agent, planning())
    broker.admin("deny", id=held(broker)["id"])
    assert finish(agent, id).error.details["cause"] == "APPROVAL_DENIED"
    assert log.lines == ["a", "una"] and len(scripts.asked("planner")) == 1


def test_with_nobody_to_ask_an_escalation_goes_to_the_planner(agent, scripts):
    scripts.give(planner=[plan(a=echo(success="'escalate'")), plan(b=echo())])
    assert outcome(agent, planning(escalate=False)).value == {"b": 1}


@pytest.mark.parametrize(
    "answer",
    ["FAIL", "Fine by me.", None, 1, {"decision": ["accept"]}, 'No. It says ```{"decision": "accept"}```', "x" * 2**21],
    ids=lambda answer: str(answer)[:20],
)
def test_a_judge_that_fails_or_talks_nonsense_accepts_nothing_and_repeats_nothing(agent, scripts, log, answer):
    scripts.give(planner=[plan(a=do(log, "a", JUDGED, undo=True))], judge=[answer])
    call = outcome(agent, planning(evaluator="staff.judge", escalate=False))
    assert call.error.details["cause"] == "UNJUDGED" and log.lines == ["a", "una"]


def test_a_person_is_asked_in_place_of_a_broken_judge(broker, agent, scripts):
    scripts.give(planner=[plan(a=echo(success=JUDGED))], judge=["FAIL"])
    id = begin(agent, planning(evaluator="staff.judge"))
    asked = held(broker)
    assert "out of order" in asked["arguments"]["question"]
    broker.admin("approve", id=asked["id"])
    assert finish(agent, id).value == {"a": 1}


def test_a_value_too_large_to_judge_is_not_accepted(agent, scripts):
    scripts.give(assistant=["x" * 2**21])
    call = outcome(agent, {"call": "staff.assist", "with": {"message": ""}, "success": "value != 'bad'"})
    assert call.error.details["cause"] == "UNJUDGED"


@pytest.mark.parametrize("answer", [True, "Accept\n", '```json\n{"decision": "accept"}\n```', {"decision": True}])
def test_any_step_may_have_a_judge(agent, scripts, log, answer):
    scripts.give(judge=[False, answer])
    success = {"that": "value.count > 1", "criteria": "Good.", "judge": "staff.judge", "retries": 2}
    assert outcome(agent, do(log, "a", success, undo=True)).value["count"] == 3
    assert len(scripts.asked("judge")) == 2


def test_a_step_whose_retries_are_used_up_fails_or_goes_to_a_person(broker, agent):
    assert outcome(agent, echo(success={"that": "false", "retries": 1})).error.details["cause"] == "REJECTED"
    id = begin(agent, echo(success={"that": "false", "otherwise": "escalate"}))
    broker.admin("approve", id=held(broker)["id"])
    assert finish(agent, id).value == 1


def test_a_tool_that_takes_one_text_can_play_every_role(agent, scripts):
    tasks = plan(a={"steps": {"b": {"task": "Write for ${{ input.goal }}", "success": JUDGED}}})
    scripts.give(assistant=[f"Here:\n```json\n{json.dumps(tasks)}\n```", "Draft", "retry", "Essay", "accept"])
    terms = planning(planner="staff.assist", executor="staff.assist", evaluator="staff.assist", tools=[])
    assert outcome(agent, terms).value == {"a": {"b": "Essay"}}
    asked = [one["message"] for one in scripts.asked("assistant")]
    assert asked[1] == "Write for Do it." and 'Result: "Draft"' in asked[2]
    assert asked[3] == "Your last answer was not accepted: The judge gave no reason.\n\nWrite for Do it."


def test_a_role_may_map_its_own_arguments(agent):
    planner = {"call": "shop.echo", "with": {"value": plan(a=echo("${{ request.goal }}"))}}
    evaluator = {"call": "shop.echo", "with": {"value": "${{ request.value == 'Do it.' }}"}}
    assert outcome(agent, planning(planner=planner, evaluator=evaluator)).value == {"a": "Do it."}


def test_a_planner_that_answers_with_an_error_is_told_so_and_asked_again(agent, scripts):
    scripts.give(planner=["FAIL", plan(a=echo(1))])
    assert outcome(agent, planning()).value == {"a": 1}
    assert scripts.asked("planner")[1]["feedback"] == ["The planner gave no plan: The planner is out of order."]


def test_a_call_that_a_person_cancels_is_not_planned_again(broker, agent, scripts, log):
    scripts.give(planner=[plan(a=do(log, "a", gate=log.gate))])
    id = begin(agent, planning())
    eventually(lambda: log.lines)
    [running] = [
        one for one in broker.admin("call_list")["calls"] if (one["tool"], one["state"]) == ("shop.do", "running")
    ]
    broker.admin("call_cancel", id=running["id"])
    log.open_gate()
    assert (finish(agent, id).error.details["cause"], log.lines) == ("CANCELLED", ["a"])


def test_a_planner_that_keeps_failing_or_has_no_tools_fails_the_step(agent, scripts):
    scripts.give(planner=["FAIL"])
    assert "out of order" in outcome(agent, planning()).error.message and len(scripts.asked("planner")) == 3
    assert "No tool that can be offered matches shp.*" in outcome(agent, planning(tools="shp.*")).error.message


def test_a_cancel_undoes_a_plans_steps(agent, scripts, log):
    second = do(log, "b", undo=True) | {"needs": "a"}
    scripts.give(planner=[plan(a=do(log, "a", undo=True), b=second, c={"needs": "b", "sleep": "1h"})])
    id = begin(agent, planning())
    reaches(agent, id, "job/plan-1/c")
    agent.cancel(id)
    assert finish(agent, id).state == "cancelled" and log.lines == ["a", "b", "unb", "una"]
    assert len(scripts.asked("planner")) == 1


def test_after_a_crash_the_plan_goes_on_and_the_planner_is_not_asked_again(serve, new_store, scripts, log):
    broker = serve(scripts.config, store=new_store())
    slow = do(log, "b", gate=log.gate) | {"call": "shop.redo", "needs": "a"}
    scripts.give(planner=[plan(a=do(log, "a"), b=slow, c=do(log, "c") | {"needs": "b"})])
    id = begin(broker.client(), planning())
    eventually(lambda: log.lines == ["a", "b"])
    broker.kill()
    log.open_gate()
    assert finish(broker.start().client(), id).state == "succeeded"
    assert log.lines == ["a", "b", "b", "c"] and len(scripts.asked("planner")) == 1


def test_no_new_plan_is_made_while_a_calls_outcome_is_unknown(broker, agent, scripts, log):
    lost = do(log, "lost", gate=f"{log.gate}-never") | {"timeout": "2s"}
    scripts.give(planner=[plan(a=lost, b=do(log, "b", "'replan'", gate=log.gate)), plan(c=echo())])
    id = begin(agent, planning())
    reaches(agent, id, "job/plan-1/a/try-1", "unknown")
    log.open_gate()
    reaches(agent, id, "job/plan-1/b", "failed")
    assert len(scripts.asked("planner")) == 1
    broker.admin("workflow_resolve", id=id, step="job/plan-1/a/try-1", outcome="succeeded", value="found")
    assert finish(agent, id).value == {"c": 1}
    assert {"step": "a", "tool": "shop.do", "value": "found"} in scripts.asked("planner")[1]["done"]
