"""A plan is untrusted. What is wrong with it goes back to the planner, and nothing that it may not do is done."""

import pytest

from tests.features.workflows.casting import do, echo, outcome, plan, planning
from tests.features.workflows.support import steps_of

pytestmark = pytest.mark.slow

CHILD = "{workflow: child, steps: {a: {value: 1}}}"
GOOD = plan(good={"value": 1})


def calling(tool, **arguments):
    return {"call": tool, "with": arguments, "success": "true"}


def nested(depth, wrap, inner):
    return nested(depth - 1, wrap, wrap(depth, inner)) if depth else inner


BAD = {
    "beyond the caller": (plan(a=calling("private.echo")), "no tool private.echo"),
    "not listed": (plan(a=calling("staff.judge")), "no tool staff.judge"),
    "misspelled": (plan(a=calling("shop.eco")), "Did you mean shop.echo?"),
    "the executor itself": (plan(a=calling("staff.assist", message="")), "no tool staff.assist"),
    "by undo": (plan(a=echo(undo={"call": "staff.judge"})), "steps.a.undo.call: there is no tool"),
    "inside a route": (plan(a={"route": [calling("staff.judge")]}), "steps.a.route[0].call: there is no tool"),
    "an unlisted object": (plan(a=calling("substrate.send", to="eve", body="x")), "with these arguments"),
    "an object beyond the caller": (plan(a=calling("substrate.send", to="ann", body="x")), "with these arguments"),
    "a personal tool": (plan(a=calling("substrate.memory_list")), "no tool substrate.memory_list"),
    "another workflow": (plan(a=calling("child.run")), "no tool child.run"),
    "a workflow of its own": (plan(a=calling("substrate.workflow_run", workflow={})), "no tool substrate.workflow_run"),
    "a plan": (plan(a=planning(tools="*")), "steps.a.plan: a plan may not"),
    "an agent loop": (plan(a={"agent": {"model": "shop.echo", "prompt": "x"}}), "steps.a.agent: a plan may not"),
    "an approval": (plan(a={"approval": "Yes?"}), "steps.a.approval: a plan may not"),
    "its own judge": (plan(a=echo(success={"that": "true", "judge": "shop.echo"})), "not for a plan to choose"),
    "ignoring failure": (plan(a=echo(on_error="continue")), "may not go on after a failure"),
    "no criteria": (plan(a=echo(success=None)), 'give it "success"'),
    "words and no judge": (plan(a=echo(success={"criteria": "Good."})), 'give it "success" with "that".'),
    "a missing argument": (plan(a=calling("shop.do")), "needs the argument log"),
    "a cycle": (plan(a=echo(needs="b"), b=echo(needs="a")), "cycle"),
    "too many steps": (plan(**{f"s{n}": echo() for n in range(21)}), "21 steps are too many"),
    "too deep": (plan(a=nested(4, lambda n, step: {"steps": {f"s{n}": step}}, echo())), "levels of steps"),
    "too wide": (plan(a=echo(for_each=[0] * 101)), "101 items are too many"),
    "too wide at once": (plan(a=echo(for_each=[0], concurrency=17)), "17 items at once"),
    "too many rounds": (plan(a=echo(repeat={"until": "false", "max": 21})), "21 rounds"),
    "too many expressions": (plan(a=echo(["${{ 1 }}"] * 301)), "expressions are too many"),
    "a looping expression": (plan(a=echo("${{ [1].map(x, x) }}")), "may not use all, exists, map or filter"),
    "a long expression": (plan(a=echo("${{ " + "1+" * 600 + "1 }}")), "1024 characters"),
    "huge": (plan(a=echo("x" * 2**17)), "over 65536 bytes"),
    "too huge to keep": (plan(a=echo("x" * 2**21)), "over 65536 bytes"),
    "deep data": (plan(a=echo(nested(40, lambda _, inner: [inner], 1))), "nested more than 32"),
    "deep text": ('{"steps": ' + "[" * 20000 + "]" * 20000 + "}", "nested more than 32"),
    "words": ("I would rather not.", "Answer with one JSON object"),
    "broken JSON": ('{"steps": {"a": }', "not valid JSON"),
    "a key twice": ('{"steps": {}, "steps": {}}', "appears twice"),
    "a list": ([echo()], "Answer with one JSON object"),
    "nothing": (None, "Answer with one JSON object"),
    "an outer step": (plan(a=echo("${{ steps.outer.value }}")), "there is no step 'outer'"),
    "the outer input": (plan(a=echo("${{ input.secret }}")), "input has no field secret"),
    "a path for a name": (plan(**{"a/try-1": echo()}), "use letters, digits and underscores"),
}
BAD_ONCE_RUNNING = {
    "items": (plan(a={"value": [0] * 101}, b={"for_each": "steps.a.value", "value": 1}), "101 items are too many"),
    "items of items": (
        plan(a={"for_each": [0] * 100, "steps": {"b": {"for_each": [0] * 100, "value": 1}}}),
        "1000 steps",
    ),
    "doubling": (
        plan(a={"value": "${{ previous }}" * 9, "repeat": {"until": "false", "max": 20}}),
        "makes this over 1 MiB (runs.value)",
    ),
    "deepening": (
        plan(
            a={
                "value": nested(25, lambda _, inner: [inner], "${{ previous }}"),
                "repeat": {"until": "false", "max": 20},
            }
        ),
        "nested more than 128 deep",
    ),
    "hoarding": (
        plan(
            a={"value": "x" * 50_000},
            b={"value": "${{ steps.a.value }}" * 19},
            c={
                "for_each": [0] * 100,
                "value": 1,
                "undo": {"call": "shop.echo", "with": {"value": "${{ steps.b.value }}"}},
            },
        ),
        "runs.state",
    ),
    "reading": (
        plan(a={"value": [0] * 9000}, b={"value": ["${{ sum(steps.a.value) }}"] * 290}),
        "this reads too much",
    ),
    "a computed object": (plan(a=calling("substrate.send", to="${{ 'e' + 've' }}", body="x")), "not among the listed"),
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, scripts, tmp_path_factory):
    (child := tmp_path_factory.mktemp("workflows") / "child.yaml").write_text(CHILD)
    functions = scripts.config["functions"] | {"private": scripts.config["functions"]["shop"]}
    broker = serve_for_module(scripts.config | {"workflows": child, "functions": functions}, store=new_store())
    for name in ("ann", "bob", "eve"):
        broker.enrol(name)
    return broker


@pytest.fixture(scope="module")
def agent(broker):
    rights = ("shop.*", "staff.*", "child.run", "substrate.send:bob", "substrate.send:eve")
    return broker.enrol("starter", "substrate.workflow_run", *rights)


@pytest.fixture
def job():
    tools = [
        "shop.*",
        "private.*",
        "substrate.send:bob",
        "substrate.send:ann",
        "substrate.workflow_*",
        "substrate.mem*",
    ]
    return planning(tools=tools, executor="staff.assist")


@pytest.mark.parametrize("case", BAD)
def test_a_bad_plan_goes_back_to_the_planner_before_any_step_runs(agent, scripts, job, case):
    answer, said = BAD[case]
    scripts.give(planner=[answer, GOOD])
    call = outcome(agent, job, outer={"value": "hidden"})
    [feedback] = scripts.asked("planner")[1]["feedback"]
    assert call.value == {"good": 1} and feedback.startswith("The plan was refused") and said in feedback
    assert {path for path in steps_of(agent, call.id) if "plan-1/" in path} <= {"job/plan-1/broker-check"}


@pytest.mark.parametrize("case", BAD_ONCE_RUNNING)
def test_a_plan_that_passes_a_limit_as_it_runs_goes_back_too(broker, scripts, job, case):
    answer, said = BAD_ONCE_RUNNING[case]
    scripts.give(planner=[answer, GOOD])
    assert outcome(broker.client(), job, tool="admin.workflow_run").value == {"good": 1}
    assert said in scripts.asked("planner")[1]["feedback"][0]


def test_a_listed_object_may_be_used_and_an_undo_is_held_to_it_too(agent, scripts, job):
    undo = {"call": "substrate.send", "with": {"to": "${{ 'eve' }}", "body": "x"}}
    sending = calling("substrate.send", to="${{ 'bob' }}", body="x") | {"undo": undo}
    scripts.give(planner=[plan(a=sending, b=echo(needs="a", success="'replan'"))])
    call = outcome(agent, {"plan": job["plan"] | {"replans": 0}})
    steps = steps_of(agent, call.id)
    assert steps["job/plan-1/a"]["state"] == "succeeded"
    assert steps["job/plan-1/a/try-1/undo-step"]["error"]["reason"] == "NOT_ALLOWED"


def test_a_personal_tool_or_a_workflow_may_be_used_where_it_is_named(agent, scripts):
    scripts.give(planner=[plan(a=calling("substrate.memory_list"), b=calling("child.run"))])
    assert outcome(agent, planning(tools=["substrate.memory_list", "child.run"])).value["b"] == {"a": 1}


def test_a_steps_name_cannot_pass_for_a_part_of_the_engine(agent, scripts, log):
    names = ("tools", "evaluator", "open", "escalation", "cancel", "job")
    block = {name: {"value": {"decision": "accept", "reason": ""}} for name in names}
    scripts.give(
        planner=[plan(a={"steps": block, "success": "false"}), plan(**{name: do(log, name) for name in names})]
    )
    assert [*outcome(agent, planning()).value] == [*names] and sorted(log.lines) == sorted(names)
    assert "The step a failed" in scripts.asked("planner")[1]["feedback"][0]
