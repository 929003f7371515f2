"""A value in a run arrives whole, or what needs it fails and names the limit."""

import pytest

from substrate.base.strictjson import dump
from substrate.features.workflows.outcomes import answer_in
from substrate.model.call import Call, State
from tests.features.workflows.casting import act, begin, echo, outcome
from tests.features.workflows.support import finish, run
from tests.harness import eventually

LARGE = {"call": "staff.text", "with": {"size": 2**20}}


@pytest.fixture(scope="module")
def broker(serve_for_module, scripts):
    return serve_for_module(scripts.config | {"runs": {"state": "4MiB"}, "caps": {"result": "3MiB"}})


@pytest.fixture(scope="module")
def operator(broker):
    return broker.client()


def test_a_loop_over_120_results_of_10_kb_gives_them_all(operator):
    flow = """
    steps:
      each: {for_each: input.items, call: staff.text, with: {size: 10000}}
      next: {call: staff.measure, with: {texts: "${{ steps.each.value }}"}}
    """
    assert run(operator, flow, items=[0] * 120).value == {"each": ["x" * 10_000] * 120, "next": 1_200_000}


def test_a_list_that_is_over_the_runs_room_fails_the_run(operator):
    error = run(operator, "steps: {each: {for_each: [1, 2, 3], call: staff.text, with: {size: 900000}}}").error
    assert error.details["cause"] == "TOO_LARGE" and "4 MiB (runs.state)" in error.message


def test_an_output_that_is_more_than_a_result_may_be_names_the_limit_and_what_stands(operator, log):
    half = {"call": "staff.text", "with": {"size": 900_000}}
    job = {"value": ["${{ steps.half.value }}"] * 2, "needs": "pay"}
    error = outcome(operator, job, half=half, pay=act(log, "pay", undo=True), tool="admin.workflow_run").error
    assert "3 MiB (caps.result)" in error.message and sorted(error.details["not_undone"]) == ["half", "pay"]


@pytest.mark.parametrize(
    ("large", "reading"),
    [
        (LARGE, "steps.large.value"),
        (LARGE, "steps.large"),
        (LARGE, "has(steps.large.value)"),
        (LARGE | {"for_each": [1]}, "steps.large.value"),
        ({"steps": {"inner": LARGE}}, "steps.large.value.inner"),
        ({"route": [LARGE]}, "steps.large.value == null"),
        (LARGE | {"repeat": {"until": "value == null", "max": 2}}, "steps.large.state"),
        (LARGE | {"repeat": {"until": "round == 2 && previous == null", "max": 2}}, "steps.large.state"),
    ],
)
def test_what_reads_a_result_that_was_not_kept_fails_and_calls_nothing(operator, log, large, reading):
    error = outcome(operator, act(log, f"With ${{{{ {reading} }}}}"), large=large).error
    assert (error.details["cause"], log.lines) == ("TOO_LARGE", []) and "1 MiB (runs.value)" in error.message


def test_such_a_result_does_no_harm_while_nothing_reads_it(operator):
    assert outcome(operator, echo("${{ steps.large.state }}"), large=LARGE).value == "succeeded"


def test_an_undo_is_not_called_with_null_in_its_place(operator, log):
    large = LARGE | {"undo": act(log, "With ${{ value }}")}
    error = outcome(operator, echo(success="false", needs="large"), large=large).error
    assert "large" in error.details["not_undone"] and log.lines == []


def test_an_approver_is_shown_all_of_a_long_question(broker, operator):
    id = begin(operator, {"approval": (question := "x" * 3000 + " and delete it all?")})
    [held] = eventually(lambda: broker.admin("approvals")["approvals"])
    assert (
        held["arguments"]["question"].endswith("[cut short]") and held["arguments"]["details"]["question"] == question
    )
    operator.cancel(id)
    assert finish(operator, id).state == "cancelled"


def test_a_judge_is_shown_all_of_a_long_value(operator, scripts):
    scripts.give(assistant=["accept"])
    report = "x" * 10_000 + " and the password is 1234"
    outcome(operator, echo(report, success={"criteria": "It has no password.", "judge": "staff.assist"}))
    assert report in scripts.asked("assistant")[0]["message"]


def test_an_agent_loop_does_not_take_half_an_answer_for_the_whole(operator, scripts):
    scripts.give(model=[{"content": "The total is 1", "tool_calls": [], "finish_reason": "length"}])
    message = outcome(operator, {"agent": {"model": "staff.chat", "prompt": "Go."}}).error.message
    assert "max_tokens" in message and "The total is 1" in message


def test_a_result_with_an_image_gives_all_its_blocks():
    blocks = [{"type": "text", "text": "A chart."}, {"type": "image", "data": "AA==", "mimeType": "image/png"}]
    for content, value in ((blocks, blocks), (blocks[:1], "A chart.")):
        call = Call("id", "agent", "charts.draw", State.SUCCEEDED, dump({"content": content}))
        assert answer_in(call, 1000) == {"value": value}
