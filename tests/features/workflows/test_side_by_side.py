"""Random workflows whose steps run side by side, end in any order, crash, are cancelled or stopped, and are forked.

No model can say which calls are then made. So a book of the effects is kept as they happen, and is held to the rules.
"""

import random
from collections import Counter

from substrate.features.workflows import compensation, outcomes, repeats
from substrate.features.workflows.side_effects import is_within, unsettled
from substrate.features.workflows.state import Barred, Reopened, Resolved, has_ended
from tests.features.workflows.model import NESTED, Author
from tests.features.workflows.world import World

UNDO = "/undo-step"


class LooseAuthor(Author):
    nesting = -1

    def workflow(self, depth=0):
        self.nesting += 1
        workflow = super().workflow(depth)
        self.nesting -= 1
        return workflow

    def steps(self, depth):
        steps = super().steps(depth)
        for step in steps.values():
            step |= {"needs": []} if self.dice.random() < 0.6 else {}
        return steps

    def step(self, name, depth):
        """A fork knows an item by its arguments, wherever it stands in the list. So no two have the same."""
        step = super().step(name, depth)
        if "for_each" in step and step.get("call") in self.tools:
            return step | {"concurrency": 2, "with": step["with"] | {"item": "$" * self.nesting + "${{ item }}"}}
        return step | ({"for_each": [1]} if "for_each" in step else {})


def place(path):
    """The same for every try, since a fork may take an earlier run's second try for its first."""
    return "/".join(part for part in path.split("/") if not part.startswith("try-"))


class Book:
    def __init__(self):
        self.standing, self.undone, self.lost = set(), set(), {}

    def enter(self, path):
        if path.endswith(UNDO):
            step = path.removesuffix(UNDO)
            assert not any(is_within(step, earlier) for earlier in self.undone), f"{step} was undone twice"
            self.standing = {one for one in self.standing if not is_within(place(one), place(step))}
            self.undone.add(step)
        else:
            assert place(path) not in map(place, self.standing), f"{path} had its effect twice"
            self.standing.add(path)


class Play:
    def __init__(self, workflow, dice, book, prefix="", **inherited):
        self.world = World(workflow["steps"], output=workflow["output"], **inherited)
        self.workflow, self.dice, self.book, self.prefix = workflow, dice, book, prefix
        self.trouble = dice.choice([None, None, None, "cancel", None if prefix else "stop"])

    def finish(self):
        world = self.world
        while not has_ended(world.run):
            if self.trouble and self.dice.random() < 0.15:
                stop = Barred(at_ms=world.now, reason="REVOKED", message="Revoked.")
                world.cancel() if self.trouble == "cancel" else world.apply(stop)
                self.trouble = None
            elif waiting := [*world.open.values(), *world.unknown]:
                one = self.dice.choice(waiting)
                self.resolve(one) if isinstance(one, str) else self.answer(one)
            else:
                world.wake()
        assert not world.open and world.divergence() is None
        return world.run

    def fork(self):
        """From a step that did not succeed, so that no repeat is asked for. None if there is no such step."""
        for step in unsettled(self.world.run):
            self.resolve(step)
        nodes = self.world.run["nodes"]
        if not (steps := [one for one in self.workflow["steps"] if nodes.get(one, {}).get("state") != "succeeded"]):
            return None
        taken = repeats.inheritance(self.world.workflow, self.world.run, self.dice.choice(steps), again=False)
        self.book.undone.clear()
        return Play(self.workflow, self.dice, self.book, kept=taken.kept, earlier=taken.made)

    def resolve(self, step):
        choices = ["failed"] if has_ended(self.world.run) else ["failed", "retry"]
        outcome = "succeeded" if self.book.lost.pop(self.prefix + step) else self.dice.choice(choices)
        self.world.apply(Resolved(at_ms=self.world.now, by="a", step=step, outcome=outcome, value={"good": True}))

    def answer(self, order):
        path = self.prefix + order.step
        if order.tool == NESTED:
            self.book.undone = {step for step in self.book.undone if not is_within(step, path)}  # by an earlier attempt
            inner = Play(order.arguments["workflow"], self.dice, self.book, f"{path}/").finish()
            return self.world.end(
                order.number, inner["phase"], value=inner["output"], nested=compensation.handed_over("", inner)
            )
        outcome = self.dice.choice(order.arguments["script"])
        if outcome != "fail":
            self.book.enter(path)
        if self.dice.random() < 0.1:
            self.book.lost[path] = outcome != "fail"
            return self.world.end(order.number, "unknown")
        state = "failed" if outcome == "fail" else "succeeded"
        return self.world.end(order.number, state, value={"good": outcome == "good"})


def check_error(run, book):
    details = outcomes.outcome_of(run, 2**20).error.details
    for path in book.standing:
        assert any(is_within(path, step) for step in details["not_undone"]), f"{path} stands, and is not listed"
    for step in set(details["not_undone"]) - set(details["unknown"]):
        assert step not in book.undone, f"{step} is listed, and was undone"


def test_no_effect_comes_twice_none_is_undone_twice_and_all_that_stand_are_listed():
    ends = Counter()
    for seed in range(150):
        dice, book = random.Random(seed), Book()
        play = Play(LooseAuthor(dice, ["stage.once"]).workflow(), dice, book)
        try:
            run = play.finish()
            ends[run["phase"], "barred" in run] += 1
            if run["error"]:
                check_error(run, book)
            if compensation.owed(run):
                play.trouble = None
                play.world.apply(Reopened(at_ms=play.world.now, by="operator"))
                check_error(play.finish(), book)
                ends["reopened"] += 1
            for _ in range(2):
                if play and play.world.run["error"] and (play := play.fork()):
                    ends["fork", play.finish()["phase"]] += 1
        except AssertionError as error:
            error.add_note(f"Seed {seed}")
            raise
    kinds = [("succeeded", False), ("failed", False), ("failed", True), ("cancelled", False), ("fork", "succeeded")]
    assert all(ends[kind] >= 3 for kind in [*kinds, "reopened"]), ends
