"""Random workflows, and the rules of undoing and repeating as a plain interpreter that shares nothing with the broker's.

Each step needs the one before it, so the model can say exactly which calls are made, and in what order. A call's
`script` says how it goes each time: `good`, `bad` (it has its effect, and `success` rejects it) or `fail`.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import count

NESTED = "admin.workflow_run"
IDEMPOTENT = "stage.again"


def outcome_of(script, earlier):
    return script[min(earlier, len(script) - 1)]


class Author:
    def __init__(self, dice, tools, **arguments):
        self.dice, self.tools, self.arguments, self.names = dice, tools, arguments, (f"s{n}" for n in count())

    def workflow(self, depth=0):
        return {"workflow": "random"} | self.block(depth)

    def block(self, depth):
        return {"steps": self.steps(depth), "output": {"good": self.dice.random() < 0.7}}

    def steps(self, depth):
        steps = {}
        for _ in range(self.dice.randint(1, 3)):
            name = next(self.names)
            steps[name] = self.step(name, depth) | {"needs": [*steps][-1:]}
        return steps

    def step(self, name, depth):
        dice = self.dice
        kind = dice.choice(["call"] * 4 + ["steps", "steps", "nested", "nested", "route"] * (depth < 2))
        retry = {"retry": {"times": dice.randint(0, 1), "backoff": "1ms"}}
        if kind == "call":
            step = self.call(name, dice.choice(self.tools), good=6, bad=2, fail=2) | retry
        elif kind == "nested":
            step = {"call": NESTED, "with": {"workflow": self.workflow(depth + 1)}} | retry
        elif kind == "steps":
            step = self.block(depth + 1)
        else:
            step = {"route": [{"when": "false", "value": 1}, self.step(name, depth + 1)]}
        if dice.random() < (0.7 if kind == "call" else 0.3):
            step["undo"] = self.call(f"undo {name}", self.tools[0], good=9, fail=1)
        if kind != "route" and dice.random() < 0.4:
            step["success"] = {"that": "value.good", "retries": dice.randint(0, 2)}
        if dice.random() < 0.15:
            step |= {"for_each": [1, 2], "concurrency": 1}
        return step | ({"on_error": "continue"} if dice.random() < 0.3 else {})

    def call(self, what, tool, **odds):
        script = self.dice.choices([*odds], [*odds.values()], k=3)
        return {"call": tool, "with": {"what": what, "script": script, **self.arguments}}


class Failure(Exception):
    pass


@dataclass(eq=False)
class Effect:
    name: str
    undo: dict | None = None
    is_harmless: bool = False
    is_stuck: bool = False
    """Its undo has failed."""


class Model:
    def __init__(self, workflow):
        self.calls, self.effects, self.rules = [], [], Counter()
        try:
            self.run(workflow)
            self.succeeds = True
        except Failure:
            self.succeeds = False

    @property
    def left(self):
        return {effect.name for effect in self.effects}

    def run(self, workflow):
        mark = len(self.effects)
        try:
            return self.block(workflow)
        except Failure:
            self.undo_since(mark)
            raise

    def block(self, block):
        for name, step in block["steps"].items():
            self.step(name, step)
        return block["output"]["good"]

    def step(self, name, step):
        for _ in step.get("for_each", [None]):
            mark = len(self.effects)
            try:
                self.tries(name, step)
            except Failure:
                if "on_error" not in step:
                    raise
                self.rules["undone to go on"] += any(one.undo for one in self.effects[mark:])
                if not self.undo_since(mark):
                    self.rules["stopped by a failed undo"] += 1
                    raise

    def tries(self, name, step):
        for left in range(step.get("success", {}).get("retries", 0), -1, -1):
            mark = len(self.effects)
            is_good = self.action(name, step)
            if "undo" in step:
                self.rules["replaced"] += any(one.undo for one in self.effects[mark:])
                self.effects[mark:] = [Effect(name, step["undo"])]
            if is_good or "success" not in step:
                return
            if not left:
                raise Failure
            if any(not (one.undo or one.is_harmless) for one in self.effects[mark:]):
                self.rules["not tried again"] += 1
                raise Failure
            self.rules["undone to try again"] += any(one.undo for one in self.effects[mark:])
            if not self.undo_since(mark):
                raise Failure

    def action(self, name, step):
        if "steps" in step:
            return self.block(step)
        if "route" in step:
            return self.step(name, step["route"][1])
        mark = len(self.effects)
        for _ in range(step["retry"]["times"] + 1):
            try:
                return self.run(step["with"]["workflow"]) if step["call"] == NESTED else self.effect(name, step)
            except Failure:
                if any(one.is_stuck or not one.is_harmless for one in self.effects[mark:]):
                    self.rules["a workflow not called again"] += 1
                    raise
        raise Failure

    def effect(self, name, step):
        if (outcome := self.call(step)) == "fail":
            raise Failure
        self.effects.append(Effect(name, is_harmless=step["call"] == IDEMPOTENT))
        return outcome == "good"

    def call(self, terms):
        outcome = outcome_of(terms["with"]["script"], self.calls.count(terms["with"]["what"]))
        self.calls.append(terms["with"]["what"])
        return outcome

    def undo_since(self, mark):
        for effect in reversed(self.effects[mark:]):
            if effect.undo and not effect.is_stuck:
                effect.is_stuck = self.call(effect.undo) == "fail"
                if not effect.is_stuck:
                    self.effects.remove(effect)
        return not any(effect.is_stuck for effect in self.effects[mark:])
