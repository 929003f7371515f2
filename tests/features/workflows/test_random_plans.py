"""The pure core, fed random plans, spoiled ones, and text that is slow to read."""

import copy
import cProfile
import pstats
import random
import time
from collections import Counter

import pytest

from substrate.features.workflows import evaluation, plans
from substrate.features.workflows.state import Resolved, has_ended
from substrate.kernel.agents.rights import Rights
from tests.features.workflows.casting import echo, plan
from tests.features.workflows.world import World

TOOLS = [{"name": name} for name in ("shop.echo", "shop.do", "staff.plan", "staff.judge", "staff.assist")]
JOB = {
    "goal": "Go.",
    "planner": "staff.plan",
    "evaluator": "staff.judge",
    "executor": "staff.assist",
    "tools": "shop.*",
}
NAMES = ["a", "b", "tools", "evaluator", "open", "escalation", "job", "steps", "value", "in", "null"]
KEYS = [*NAMES, "call", "with", "task", "undo", "success", "that", "needs", "when", "for_each", "route", "output"]
KEYS += ["repeat", "retry", "retries", "timeout", "sleep", "plan", "agent", "signal", "on_error", "judge", "criteria"]
TEXTS = ["", "\0", "staff.judge", "admin.status", "substrate.workflow_run", "shop.do", "continue", "1s", "${{", "a/b"]
SOURCES = ["steps.outer.value", "steps", "input", "input.secret", "value", "item", "feedback", "request", "run", "1/0"]
SOURCES += [
    "steps.a.value",
    "steps['a']",
    "steps.a.value[9]",
    "steps.b.error.x",
    "[1].map(x, x)",
    "b'x'",
    "{1: 2}",
    "(",
]
JUNK = [None, True, False, 0, -1, 3, 1e308, 10**30, [], {}, [[]], [None], {"a": None}, *NAMES, *TEXTS, *SOURCES]
JUNK += [f"${{{{ {source} }}}}" for source in SOURCES]


def some_step(dice, depth):
    success = dice.choice(["true", "true", "value == 1", "'escalate'", "'replan'", {"criteria": "Good."}])
    inner = [lambda: {"steps": some_steps(dice, depth + 1)}, lambda: {"route": [some_step(dice, depth + 1)]}]
    plain = [lambda: echo(success=success), lambda: {"task": "Do.", "success": success}, lambda: {"value": 1}]
    extras = [{}, {}, {"undo": "shop.do"}, {"for_each": [1, 2]}, {"repeat": {"until": "round == 2", "max": 2}}]
    return dice.choice(plain + inner * (depth < 2))() | dice.choice(extras)


def some_steps(dice, depth=0):
    names = dice.sample(NAMES[depth::3], dice.randint(1, 2))
    return {name: some_step(dice, depth) for name in names}


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


def some_answer(dice):
    answer = plan(**some_steps(dice))
    for _ in range(dice.choice([0, 1, 1, 2, 4])):
        target, junk = dice.choice(list(containers(answer))), copy.deepcopy(dice.choice(JUNK))
        if isinstance(target, list):
            target.append(junk)
        else:
            target[dice.choice(dice.choice([[*target] or KEYS, KEYS]))] = junk
    return answer if dice.random() < 0.9 else dice.choice(JUNK)


def started():
    world = World({"outer": {"value": "hidden"}, "job": {"needs": "outer", "plan": JOB}})
    world.end(1, "succeeded", value={"tools": TOOLS})
    return world


def go_on(world, dice):
    """The broker's own check finds nothing here, so the pure core stands alone."""
    if world.unknown:
        outcome = dice.choice(["succeeded", "failed", "retry"])
        return world.apply(Resolved(at_ms=world.now, by="a", step=world.unknown[0], outcome=outcome))
    if not world.open:
        return world.wake()
    order = world.open[dice.choice([*world.open])]
    answers = {
        plans.CHECK: lambda: {"faults": []},
        "staff.plan": lambda: some_answer(dice),
        "staff.judge": lambda: dice.choice(["accept"] * 6 + ["retry", "replan", "escalate", dice.choice(JUNK)]),
    }
    state = dice.choice(["succeeded"] * 20 + ["failed", "unknown"])
    return world.end(order.number, state, value=answers.get(order.tool, lambda: 1)())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_whatever_a_planner_says_the_run_ends_within_its_terms(seed):
    dice, ends = random.Random(seed), Counter()
    allowed = Rights([*(tool["name"] for tool in TOOLS), plans.CHECK, evaluation.DESCRIBE, "substrate.approval"])
    for _ in range(40):
        world = started()
        for _ in range(2000):
            if has_ended(world.run):
                break
            go_on(world, dice)
        ends[world.run["phase"]] += 1
        assert has_ended(world.run) and world.divergence() is None
        assert "INTERNAL" not in str(world.run)
        assert world.run["undos"] or not world.run.get("held")
        assert sum(order.tool == "staff.plan" for order in world.ordered if "/plan-" in order.step) == 0
        assert len({order.step for order in world.ordered if order.tool == "staff.plan"}) <= 3
        for order in world.ordered:
            assert allowed.allows(order.tool) and "hidden" not in str(order.arguments)
            assert order.tool != "staff.judge" or order.step.rpartition("/")[2].startswith("evaluator-")
            assert not order.tool.startswith("shop.") or "shop.*" in order.within
    assert min(ends["succeeded"], ends["failed"]) >= 5


SLOW = {
    "a fence": "```" + " " * 10**6,
    "quotes": plan(a=echo("${{" + "\\'" * 20_000)),
    "openings": plan(a=echo("${{" * 20_000)),
    "a duration": plan(a=echo(timeout=" " * 60_000)),
    "needs": plan(**{f"step_number_{n}": echo(needs=[f"step_numb_{m}" for m in range(180)]) for n in range(20)}),
    "unknown keys": plan(a={f"k{n}": 1 for n in range(6000)}),
    "empty steps": plan(**{f"s{n}": {} for n in range(6000)}),
    "expressions": plan(a=echo([f"${{{{ {n}{'+1' * 100} }}}}" for n in range(290)])),
    "brackets": plan(a=echo("${{ " + "[(" * 200 + "1" + " }}")),
    "long lists": plan(
        a={"value": [0] * 3000},
        b={"value": ["${{ steps.a.value }}"] * 3},
        c={"value": ["${{ size(steps.b.value) }}"] * 290},
    ),
    "copies": plan(
        a={"value": [{}] * 10_000},
        b={"value": ["${{ steps.a.value }}"] * 30},
        c={"for_each": [0] * 100, "value": "${{ steps.b.value }}"},
    ),
    "patterns": plan(a=echo([f"${{{{ 'a'.matches('(\\\\\\\\w{{{n + 20}}}){{30}}') }}}}" for n in range(290)])),
}


def cost_of_a_million_steps():
    before = time.thread_time()
    sum(n * n for n in range(10**6))
    return time.thread_time() - before


def take_plan(world, answer):
    world.end(2, "succeeded", value=answer)
    if world.open[3].tool == plans.CHECK:
        world.end(3, "succeeded", value={"faults": []})
    assert world.open or world.run["wake_ms"] == world.now or has_ended(world.run)


@pytest.mark.parametrize("case", SLOW)
def test_no_answer_holds_up_the_broker(case):
    world, allowed, before = started(), 9 * cost_of_a_million_steps(), time.thread_time()
    take_plan(world, SLOW[case])
    assert time.thread_time() - before < allowed


def test_the_most_expressions_that_a_plan_may_have_take_bounded_work():
    world = started()
    with cProfile.Profile() as profile:
        take_plan(world, plan(a=echo([f"${{{{ {n}{'+2' * 100} }}}}" for n in range(75)])))
    assert pstats.Stats(profile).total_calls < 1_500_000
