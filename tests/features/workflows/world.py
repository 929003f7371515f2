"""A run with no broker around it, for the tests of the pure core."""

import json

from substrate.base import strictjson
from substrate.base.expressions import EDITION
from substrate.features.workflows import reducer
from substrate.features.workflows.checker import checked
from substrate.features.workflows.state import Cancelled, Ended, Order, Started, Withdraw, Woke

CAPS = {"steps": 10_000, "value": 2**20, "state": 2**24}
DAY_MS = 86_400_000


class World:
    """Stands where the engine does: it stores the state as JSON after each event, and keeps the history."""

    def __init__(self, steps, deadline_ms=DAY_MS, output=None, **inherited):
        self.workflow = checked({"workflow": "test", "steps": steps, "output": output})
        self.now, self.entries, self.open, self.ordered = 0, [], {}, []
        self.withdrawn = set()
        terms = {"caps": CAPS, "deadline_ms": deadline_ms, "edition": EDITION} | inherited
        started = Started(at_ms=0, id="run", agent="a", input={}, trusted=True, **terms)
        self.run = reducer.blank(started)
        self.apply(started)

    def apply(self, event):
        effects = reducer.advance(self.workflow, self.run, event)
        self.entries.append(reducer.entry_of(event, effects))
        self.run = json.loads(strictjson.dump(self.run))
        for effect in effects:
            if isinstance(effect, Order):
                self.open[effect.number] = effect
                self.ordered.append(effect)
            elif isinstance(effect, Withdraw):
                self.withdrawn.add(effect.number)

    def end(self, number, state, **facts):
        del self.open[number]
        reason = "" if state == "succeeded" else "TOOL_ERROR"
        self.apply(Ended(at_ms=self.now, number=number, state=state, reason=reason, **facts))

    def wake(self):
        self.now = max(self.now, self.run["wake_ms"])
        self.apply(Woke(at_ms=self.now))

    def cancel(self):
        self.apply(Cancelled(at_ms=self.now, message="Stop."))

    @property
    def unknown(self):
        return [path for path, node in self.run["nodes"].items() if node["state"] == "unknown"]

    def divergence(self, entries=None):
        replay = reducer.Replay(self.workflow)
        for entry in self.entries if entries is None else entries:
            replay.feed(entry)
        replay.compare(self.run)
        return replay.divergence
