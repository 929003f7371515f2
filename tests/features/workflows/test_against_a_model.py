"""Random workflows, failures and crashes, whose effects must be just those that a simple model of the rules gives."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from substrate.features.workflows import compensation, outcomes
from substrate.features.workflows.state import Resolved, has_ended
from tests.features.workflows.model import IDEMPOTENT, NESTED, Author, Model, outcome_of
from tests.features.workflows.world import World
from tests.harness import eventually

pytestmark = pytest.mark.slow


def names_in(paths):
    return {next(part for part in reversed(path.split("/")) if part.isidentifier()) for path in paths}


def check(model, calls, error, seed):
    assert calls == model.calls, seed
    assert (error is None) == model.succeeds, seed
    assert model.succeeds or names_in(error.details["not_undone"]) == model.left, seed


def finding(outcome):
    """What a person says of an unknown call, from the tool's records."""
    if outcome in ("good", "bad"):
        return {"outcome": "succeeded", "value": {"good": outcome == "good"}}
    return {"outcome": "retry"}


def play(workflow, dice, calls):
    """Any call may be lost in a crash, before its effect or after it."""
    world, crashes, lost = World(workflow["steps"], output=workflow["output"]), Counter(), {}
    while not has_ended(world.run):
        if world.unknown:
            [step] = world.unknown
            world.apply(Resolved(at_ms=world.now, by="a", step=step, **finding(lost.pop(step, None))))
        elif not world.open:
            world.wake()
        else:
            [order] = world.open.values()
            given, facts = order.arguments, {"idempotent": order.tool == IDEMPOTENT}
            if order.tool == NESTED:
                inner = play(given["workflow"], dice, calls)
                world.end(
                    order.number, inner["phase"], value=inner["output"], nested=compensation.handed_over("", inner)
                )
                continue
            crash = dice.choice(["before", "after", *[None] * 6]) if crashes[order.step] < 3 else None
            crashes[order.step] += bool(crash)
            if crash == "before":
                world.end(order.number, "unknown", **facts)
                continue
            if order.step not in lost:  # or it is idempotent, and gives what it gave before
                lost[order.step] = outcome_of(given["script"], calls.count(given["what"]))
                calls.append(given["what"])
            if crash and lost[order.step] != "fail":
                world.end(order.number, "unknown", **facts)
                continue
            outcome = lost.pop(order.step)
            state = "failed" if outcome == "fail" else "succeeded"
            world.end(order.number, state, value={"good": outcome == "good"}, **facts)
    assert world.divergence() is None
    return world.run


def test_the_reducer_makes_the_calls_that_the_model_does_and_lists_what_stands():
    rules = Counter()
    for seed in range(400):
        dice, calls = random.Random(seed), []
        workflow = Author(dice, ["stage.once", "stage.once", IDEMPOTENT]).workflow()
        run, model = play(workflow, dice, calls), Model(workflow)
        check(model, calls, outcomes.outcome_of(run, 2**20).error, seed)
        rules += model.rules + Counter([run["phase"]])
    assert len(rules) == 8 and min(rules.values()) >= 5, rules


class Trial:
    def __init__(self, seed, folder):
        self.seed, self.log = seed, folder / f"{seed}.log"
        self.log.touch()
        self.workflow = Author(random.Random(seed), ["stage.once"], log=str(self.log)).workflow()

    @property
    def records(self):
        return [json.loads(line) for line in self.log.read_text().splitlines(keepends=True) if line.endswith("\n")]


@pytest.mark.faults
def test_so_does_a_broker_that_is_killed_again_and_again(serve, new_store, tmp_path):
    config = {"functions": {"stage": Path(__file__).with_name("stage.py")}, "timeouts": {"node": "2s"}}
    broker, resolved = serve(config, store=new_store()), []
    trials = [Trial(seed, tmp_path) for seed in range(30)]
    models = [Model(trial.workflow) for trial in trials]
    operator = broker.client()
    ids = [operator.call(NESTED, {"workflow": trial.workflow}, wait=False).id for trial in trials]

    def progress():
        for run in operator.call("admin.workflow_list", {"limit": 500}).value["runs"]:
            steps = (
                operator.call("admin.workflow_get", {"id": run["id"]}).value["steps"]
                if run["status"] == "unknown"
                else []
            )
            for step in (step for step in steps if step["state"] == "unknown"):
                resolved.append(step["path"])
                said = finding(noted(step["attempts"][-1]["call"]))
                operator.call("admin.workflow_resolve", {"id": run["id"], "step": step["path"], **said})
        return sum(len(trial.records) for trial in trials) / sum(len(model.calls) for model in models)

    def noted(call):
        """A failure had no effect, so one that the run never heard of is struck out, and the call made again."""
        for trial in trials:
            if found := [one for one in trial.records if one["call"] == call]:
                if found[0]["outcome"] == "fail":
                    trial.log.write_text("".join(json.dumps(one) + "\n" for one in trial.records if one != found[0]))
                return found[0]["outcome"]
        return None

    for share in (0.15, 0.5):
        eventually(lambda: progress() > share, 120)  # noqa: B023
        broker.kill()
        operator = broker.start().client()
    eventually(lambda: progress() and not broker.sql("SELECT 1 FROM calls WHERE ended_ms IS NULL"), 120)
    for trial, model, id in zip(trials, models, ids, strict=True):
        check(model, [one["what"] for one in trial.records], operator.wait(id, check=False).error, trial.seed)
        assert operator.call("admin.workflow_replay", {"id": id}).value["divergence"] is None
    assert resolved, "the kills missed"
