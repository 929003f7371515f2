"""A run's history: each event, with a digest of what was done about it. From this alone a run can be rebuilt."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.features.workflows import reducer
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.events import Effect, Event, Order, Started
from substrate.features.workflows.state import Run

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)


def entry_of(event: Event, effects: Sequence[Effect]) -> bytes:
    return strictjson.dump({"event": vars(event), "ordered": _ordered(effects)})


@dataclass
class Replay:
    """Is fed a history entry by entry. It makes no call."""

    workflow: Workflow
    run: Run | None = None
    events: int = 0
    divergence: str | None = None

    def feed(self, entry: bytes) -> None:
        if self.divergence:
            return
        self.events += 1
        try:
            recorded = strictjson.load(entry)
            expected = [[step, tool, digest] for step, tool, digest in recorded["ordered"]]
            event = _EVENT.validate_python(recorded["event"])
            self.run = reducer.blank(event) if isinstance(event, Started) else self.run
            ordered = _ordered(reducer.advance(self.workflow, self.run, event)) if self.run else None
        except (SubstrateError, ValueError, LookupError, TypeError):
            self.divergence = f"Event {self.events} cannot happen at that point."
            return
        if ordered != expected:
            then, now = _spelled(expected), _spelled(ordered or [])
            differing = (
                f"{then} was called with other arguments"
                if then == now
                else f"the run called {then}, and the replay {now}"
            )
            self.divergence = f"After event {self.events} ({event.kind}), {differing}."

    def compare(self, stored: Run) -> None:
        rebuilt = strictjson.load(strictjson.dump(self.run))
        if self.divergence or _same(rebuilt, stored):
            return
        if rebuilt is None:
            self.divergence = "The history is empty."
            return
        paths = [
            path
            for path in stored["nodes"] | rebuilt["nodes"]
            if not _same(stored["nodes"].get(path), rebuilt["nodes"].get(path))
        ]
        fields = [name for name in {**stored, **rebuilt} if not _same(stored.get(name, ()), rebuilt.get(name, ()))]
        self.divergence = f"The stored state differs in {f'the step {paths[0]!r}' if paths else f'`{fields[0]}`'}."


def _same(one: object, other: object) -> bool:
    """As JSON, where true is not 1."""
    return strictjson.canonical(one) == strictjson.canonical(other)


def _ordered(effects: Iterable[Effect]) -> list[list[str]]:
    return [
        [order.step, order.tool, hashlib.sha256(strictjson.canonical(order.arguments)).hexdigest()[:16]]
        for order in effects
        if isinstance(order, Order)
    ]


def _spelled(ordered: Sequence[Sequence[str]]) -> str:
    return ", ".join(f"{tool} for {step}" for step, tool, _ in ordered[:5]) or "nothing"
