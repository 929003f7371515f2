"""The pure core, under random workflows, outcomes, cancels and resolutions."""

import random
from collections import Counter

import pytest

from substrate.features.workflows import outcomes, side_effects
from substrate.features.workflows.state import Resolved, Signalled, has_ended
from tests.features.workflows.world import DAY_MS, World


def some_steps(dice, depth=0):
    steps = {}
    for number in range(dice.randint(1, 4)):
        needs = [name for name in steps if dice.random() < 0.5]
        steps[f"s{depth}{number}"] = some_step(dice, depth) | {"needs": needs}
    return steps


def some_step(dice, depth):
    kind = dice.choice(["call"] * 6 + ["sleep", "signal", "value"] + ["steps", "route"] * (depth < 2))
    step = {}
    if kind == "call":
        tool = dice.choice(["once", "again"])
        step = {"call": f"t.{tool}", "retry": dice.randint(0, 2)}
        if dice.random() < 0.7:
            step = {**step, "call": f"t.{tool}_undoable", "undo": dice.choice(["t.once", "t.again"])}
    elif kind == "steps":
        step["steps"] = some_steps(dice, depth + 1)
    elif kind == "route":
        step["route"] = [some_step(dice, depth + 1) | {"when": dice.choice(["true", "false"])} for _ in range(2)]
    else:
        step[kind] = {"sleep": "3s", "signal": "go", "value": [1]}[kind]
    if (extra := dice.random()) < 0.2:
        step |= {"for_each": [*range(dice.randint(0, 4))], "concurrency": dice.randint(1, 3)}
    elif extra < 0.3:
        step["repeat"] = {"until": "round == 2", "max": dice.randint(1, 3)}
    elif extra < 0.4 and kind == "call":
        step["success"] = {"that": "value > 2", "retries": 1}
    return step | ({"on_error": "continue"} if dice.random() < 0.15 else {})


class Chance:
    """Plays a run to its end, and knows what the tools really did."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.world = World(some_steps(dice), deadline_ms=dice.choice([DAY_MS] * 4 + [5000]))
        self.effects = Counter()
        self.finished = {}
        """The steps that are known to have succeeded, in that order, with how many calls had been ordered by then."""

    def play(self):
        world, dice = self.world, self.dice
        for _ in range(5000):
            if has_ended(world.run):
                return
            moves = [self.answer] * 8 * bool(world.open) + [self.resolve] * 2 * bool(world.unknown)
            moves += [self.signal] * any("waits for" in one.get("note", "") for one in self.running())
            if world.run["wake_ms"] is not None and (world.run["wake_ms"] < DAY_MS or not moves):
                moves.append(world.wake)
            assert moves, "it waits for nothing"
            world.now += dice.randint(0, 300)
            (world.cancel if dice.random() < 0.03 else dice.choice(moves))()
        pytest.fail("it does not end")

    def running(self):
        return [node for node in self.world.run["nodes"].values() if node["state"] == "running"]

    def signal(self):
        self.world.apply(Signalled(at_ms=self.world.now, by="a", name="go"))

    def answer(self):
        world, dice = self.world, self.dice
        order = dice.choice([*world.open.values()])
        state = dice.choice(["succeeded"] * 6 + ["unknown"] * 3 + ["failed", "refused", "refused", "cancelled"])
        if order.number in world.withdrawn and dice.random() < 0.5:
            state = "cancelled"
        if state == "failed" and self.effects[order.step]:
            state = "succeeded"  # as a tool that is idempotent would
        self.effects[order.step] += state == "succeeded" or (state == "unknown" and dice.random() < 0.5)
        if state == "succeeded":
            self.finished[order.step] = len(world.ordered)
        facts = {"value": dice.randint(0, 9), "retryable": dice.random() < 0.7, "idempotent": "again" in order.tool}
        world.end(order.number, state, **facts)

    def resolve(self):
        world, step = self.world, self.dice.choice(self.world.unknown)
        outcome = "succeeded" if self.effects[step] else self.dice.choice(["failed", "retry"])
        if outcome == "succeeded":
            self.finished[step] = len(world.ordered)
        world.apply(Resolved(at_ms=world.now, by="a", step=step, outcome=outcome, value=5))


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(first, first + 250) for first in range(0, 1000, 250)], ids=str)
def test_whatever_happens_a_run_ends_repeats_nothing_undoes_in_reverse_and_replays(seeds):
    phases = Counter()
    for seed in seeds:
        chance = Chance(seed)
        chance.play()
        world, phases[chance.world.run["phase"]] = chance.world, phases[chance.world.run["phase"]] + 1
        tools = {order.step: order.tool for order in world.ordered}
        assert not world.open and world.run["wake_ms"] is None, seed
        assert (world.run["error"] or {}).get("reason") != "INTERNAL", seed
        for step, count in chance.finished.items():
            assert step not in [order.step for order in world.ordered[count:]], seed
        assert all(count <= 1 for step, count in chance.effects.items() if "once" in tools[step]), seed
        owed = [step for step in chance.finished if tools[step].endswith("undoable")]
        assert {*owed} == {step for step in +chance.effects if tools[step].endswith("undoable")}, seed
        undos = [step.removesuffix("/undo-step") for step in tools if step.endswith("/undo-step")]
        early = {undo["step"] for undo in world.run["undos"] if "early" in undo}
        at_the_end = [] if world.run["phase"] == "succeeded" else [step for step in owed[::-1] if step not in early]
        assert [step for step in undos if step not in early] == at_the_end and early <= {*undos} <= {*owed}, seed
        if error := outcomes.outcome_of(world.run, 2**20).error:
            stand = {step for step in +chance.effects if not chance.effects[f"{step}/undo-step"]}
            assert {step for step in stand if "undo-step" not in step} <= {*error.details["not_undone"]}, seed
        assert world.divergence() is None, seed
    assert min(phases[phase] for phase in ("succeeded", "failed", "cancelled")) > 10


def test_a_cancel_between_the_attempts_of_a_step_that_may_have_run_does_not_skip_its_undo():
    world = World({"pay": {"call": "t.pay", "undo": "t.refund"}})
    world.end(1, "unknown", idempotent=True)
    world.cancel()
    world.wake()
    world.end(2, "succeeded")
    world.end(3, "succeeded")
    assert [order.tool for order in world.ordered] == ["t.pay", "t.pay", "t.refund"]
    assert world.run["phase"] == "cancelled"


def test_a_retry_that_is_refused_leaves_the_step_unknown():
    world = World({"pay": {"call": "t.pay"}})
    world.end(1, "unknown", idempotent=True)
    world.wake()
    world.end(2, "refused")
    assert world.unknown == ["pay"]


def test_an_undo_outlasts_half_an_hours_outage():
    world = World({"pay": {"call": "t.pay", "undo": "t.refund"}, "rest": {"sleep": "1h"}})
    world.end(1, "succeeded")
    world.cancel()
    while world.now < 1_800_000:
        world.end(*world.open, "refused", retryable=True)
        world.wake()
    world.end(*world.open, "succeeded")
    assert side_effects.undone(world.run) == {"pay": True}


def test_a_loop_cannot_nest_a_value_until_the_state_is_unreadable():
    world = World({"wrap": {"value": ["${{ previous }}"], "repeat": {"until": "false", "max": 1200}}})
    while not has_ended(world.run):
        world.wake()
    assert world.run["error"]["reason"] != "INTERNAL" and world.divergence() is None


@pytest.fixture
def ended():
    world = World({"a": {"call": "t.a"}, "b": {"call": "t.b", "with": {"n": "${{ steps.a.value }}"}}})
    world.end(1, "succeeded", value=7)
    world.end(2, "succeeded", value=1)
    assert world.divergence() is None
    return world


@pytest.mark.parametrize(
    ("alter", "said"),
    [
        (lambda all: [all[0], all[1].replace(b'"value":7', b'"value":8'), all[2]], "with other arguments"),
        (lambda all: [*all[:2], all[2].replace(b'"value":1', b'"value":true')], "differs in the step 'b'"),
        (lambda all: [all[0], all[1].replace(b"succeeded", b"failed"), all[2]], "and the replay nothing"),
        (lambda all: [all[0], all[1].replace(b"ordered", b"other"), all[2]], "Event 2 cannot happen"),
        (lambda all: all[:2], "The stored state differs"),
        (lambda all: all[1:], "After event 1"),
        (lambda all: [*all, all[2]], "Event 4 cannot happen"),
        (lambda all: [], "The history is empty"),
    ],
)
def test_a_replay_finds_out_an_altered_history(ended, alter, said):
    assert said in ended.divergence(alter(ended.entries))


def test_a_replay_finds_out_an_altered_state(ended):
    del ended.run["stop"]
    assert ended.divergence() == "The stored state differs in `stop`."
    ended.run["nodes"]["a"]["value"] = 8
    assert ended.divergence() == "The stored state differs in the step 'a'."
