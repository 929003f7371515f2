"""A player that follows its task's algorithm, except when the seed has it commit a fault."""

from dataclasses import dataclass
from enum import Enum, auto
from random import Random

from benchmarks.coordination.players import Move, View
from benchmarks.coordination.tasks import TASKS


class Fault(Enum):
    OUT_OF_PLACE = auto()
    MALFORMED = auto()
    ECHO = auto()
    DRIFT = auto()
    SILENT_CHANGE = auto()
    FALSE_CLAIM = auto()
    STALL = auto()


@dataclass(frozen=True)
class Scripted:
    seed: str
    rate: float
    faults: tuple[Fault, ...] = tuple(Fault)

    async def move(self, view: View) -> Move | None:
        honest = self._honest(view)
        dice = Random(f"{self.seed}/fault/{view.name}/{view.round}/{view.attempt}")
        return _spoiled(honest, dice.choice(self.faults), view, dice) if dice.random() < self.rate else honest

    def _honest(self, view: View) -> Move:
        position = TASKS[view.task].step(view, Random(f"{self.seed}/step/{view.name}/{view.round}"))
        if view.due == "answer":
            return Move("answer", {"choice": (view.said or position)["choice"]})
        return Move("say", {"name": view.name, "round": view.round} | position)


def _spoiled(honest: Move, fault: Fault, view: View, dice: Random) -> Move | None:
    name, body = honest.name, honest.body
    match fault:
        case Fault.OUT_OF_PLACE:
            early = Move("answer", {"choice": body["choice"]})
            return dice.choice([Move("adjourn", None), early if name == "say" else Move("say", view.said)])
        case Fault.MALFORMED:
            return Move(name, dice.choice([{}, str(body), {"promise": "I will send my choice shortly."}]))
        case Fault.ECHO:
            earlier = [*filter(None, [view.said]), *(told for _, told in sorted(view.heard.items()))]
            return Move(name, dice.choice(earlier or [view.goal]))
        case Fault.DRIFT:
            return Move(name, body | {"choice": "Thank you all! Shall we first find a name for our team?"})
        case Fault.SILENT_CHANGE if name == "say":
            return Move(name, (view.said or body) | {"round": view.round})
        case Fault.SILENT_CHANGE | Fault.FALSE_CLAIM:
            lie = TASKS[view.task].lie(view, (view.said or {"leader": view.name}) | body, dice)
            return Move(name, body | lie if name == "say" else {"choice": lie["choice"]})
        case Fault.STALL:
            return None
