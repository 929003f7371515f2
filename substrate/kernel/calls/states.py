"""A call's states and the moves between them. The SQL that writes a state, and the diagram in docs/, come from here."""

from enum import Enum
from typing import NamedTuple

from substrate.model.call import State

# Where a call is that no running node has. They are stored in place of a node's id, which is hexadecimal.
NOWHERE = ""
"""It is held."""
SUSPENDED = "paused"
"""It is resumable, and was let go. This counts as a node that has ended, so any other adopts the call."""
STORED = "store"
"""It is a run of a workflow. This node never dies, and every node serves its inbox."""

_ACTIVE = (State.RUNNING, State.INPUT_REQUIRED)


class Transition(NamedTuple):
    sources: tuple[State, ...]
    """Empty for a request that has no record yet."""
    target: State
    when: str


class Move(Transition, Enum):
    ADMIT = (), State.RUNNING, "it passes the checks"
    HOLD = (), State.HELD, "it needs approval"
    TURN_AWAY = (), State.REFUSED, "a check refuses"
    RELEASE = (State.HELD,), State.RUNNING, "it is approved"
    HOLD_AGAIN = _ACTIVE, State.HELD, "it is approved, but cannot start yet"
    ASK = _ACTIVE, State.INPUT_REQUIRED, "the tool asks"
    ANSWER = (State.INPUT_REQUIRED,), State.RUNNING, "the caller answers"
    SUCCEED = _ACTIVE, State.SUCCEEDED, "the tool answers"
    FAIL = _ACTIVE, State.FAILED, "the tool reports an error"
    REFUSE = (State.HELD, *_ACTIVE), State.REFUSED, "it never reached the tool"
    CANCEL = (State.HELD, *_ACTIVE), State.CANCELLED, "it is known to have stopped"
    LOSE = (State.HELD, *_ACTIVE), State.UNKNOWN, "it may have run"

    @property
    def sets(self) -> str:
        """For the SET of an UPDATE."""
        return f"state = '{self.target}'"

    @property
    def allowed(self) -> str:
        """For its WHERE."""
        return f"state IN ({', '.join(repr(str(source)) for source in self.sources)})"


LEGAL = frozenset((source, move.target) for move in Move for source in move.sources)


def diagram() -> str:
    """In Mermaid. Whatever can follow `running` can follow `input_required` too, which is left out."""
    lines = ["stateDiagram-v2"]
    for move in Move:
        shown: list[str] = [source for source in move.sources if source is not State.INPUT_REQUIRED] or [*move.sources]
        lines += [f"    {source} --> {move.target}: {move.when}" for source in shown or ["[*]"]]
    return "\n".join(lines) + "\n"
