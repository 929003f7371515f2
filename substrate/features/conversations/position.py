"""Where a conversation stands, and the events that can happen to it.

A position is plain JSON, since it is stored after every event. The events alone, with the protocol, decide it.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from substrate.base import strictjson
from substrate.base.expressions import EDITION
from substrate.base.strictjson import JsonObject
from substrate.features.conversations.protocol import Protocol, expression

FIRST_EDITION = 1
"""That of release 0.1.0, which wrote none. A conversation keeps the edition of the rules and expressions that it was
opened under, so that its transcript replays."""


class Made(TypedDict):
    by: str
    move: str
    body: Any


class Outcome(TypedDict):
    end: Literal["success", "failure"]
    state: str
    cause: str
    """move, all_moved, no_quorum, deadline, limit, judge, judge_failed, approved, denied; or, with no end state
    reached, max_moves, no_progress, cancelled or error."""
    awaited: list[str]
    """Who still owed a move when a deadline ended it."""
    missed: dict[str, int]
    """How many deadlines each agent let pass, in the whole conversation."""
    note: str | None
    result: Any


@dataclass
class Position:
    """All that the referee knows of one conversation."""

    opener: str
    roles: dict[str, list[str]]
    goal: str
    deadlines: dict[str, float]
    vars: JsonObject
    edition: int
    state: str = ""
    turn: int = 0
    entered_ms: int = 0
    due_ms: int | None = None
    visits: dict[str, int] = field(default_factory=dict)
    eligible: dict[str, list[str]] = field(default_factory=dict)
    """Who may make each move in this turn."""
    made: list[Made] = field(default_factory=list)
    """This turn's moves."""
    last: dict[str, Made] = field(default_factory=dict)
    """The latest move of each name."""
    moves: int = 0
    missed: dict[str, int] = field(default_factory=dict)
    said: dict[str, int] = field(default_factory=dict)
    """For the digest of each move, the turn in which it was first made. `progress` keeps this and the next four."""
    routine: dict[str, str] = field(default_factory=dict)
    """The digest of each side's latest repeatable move of each name, and of each judge's latest verdict."""
    active: dict[str, int] = field(default_factory=dict)
    """The last turn in which each side moved, or let the deadline pass."""
    repeats: dict[str, int] = field(default_factory=dict)
    """How often each side has repeated itself since anything new was said."""
    loop: list[int] | None = None
    """The turn in which the oldest of those words were first said, and the turn of the latest repeat."""
    heard: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each gist, the turn in which each agent first said or heard it. * is everyone. This and the next two
    are the first edition's."""
    stale: dict[str, int] = field(default_factory=dict)
    """How many of each agent's moves in a row have said nothing new."""
    looping: str | None = None
    """The first agent to have had too many of those in this turn."""
    question: JsonObject | None = None
    """The `tool` and `arguments` of the call that this turn waits for."""
    outcome: Outcome | None = None

    @classmethod
    def parse(cls, data: bytes) -> Position:
        return cls(**{"edition": FIRST_EDITION} | strictjson.load(data))

    def to_bytes(self) -> bytes:
        return strictjson.dump(vars(self))

    def copy(self) -> Position:
        """Its lists and maps can be changed, but not what they hold."""
        return Position(**{name: copy(value) for name, value in vars(self).items()})

    @property
    def is_first_edition(self) -> bool:
        return self.edition == FIRST_EDITION

    @property
    def participants(self) -> list[str]:
        return [agent for agents in self.roles.values() for agent in agents]

    def role_of(self, agent: str) -> str | None:
        return next((role for role, agents in self.roles.items() if agent in agents), None)

    def holders(self, roles: tuple[str, ...]) -> list[str]:
        return [agent for role in dict.fromkeys(roles) for agent in self.roles[role]]

    def awaited(self, protocol: Protocol) -> list[str]:
        if self.outcome:
            return []
        required = protocol.states[self.state].required
        done = {made["by"] for made in self.made if made["move"] in required}
        return [*dict.fromkeys(agent for name in required for agent in self.eligible[name] if agent not in done)]

    def turn_of(self, protocol: Protocol, agent: str) -> int | None:
        """This turn, if it awaits the agent."""
        return self.turn if agent in self.awaited(protocol) else None

    def holds(self, source: str, context: JsonObject) -> bool:
        """Like `value`, for a condition."""
        return expression(source).holds(context, self.edition)

    def value(self, source: str, context: JsonObject) -> Any:
        """What an expression gives in this conversation's edition. Raises `Undecided`."""
        return expression(source).value(context, self.edition)

    def facts(self, protocol: Protocol) -> JsonObject:
        """What every expression may read."""
        return {
            "vars": self.vars,
            "roles": self.roles,
            "goal": self.goal,
            "last": self.last,
            "moves": self.made,
            "visit": self.visits.get(self.state, 0),
            "awaited": self.awaited(protocol) if self.eligible else [],
        }


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True)

    at_ms: int


class Opened(_Event):
    kind: Literal["opened"] = "opened"
    by: str
    roles: dict[str, list[str]]
    goal: str = ""
    input: JsonObject = Field(default_factory=dict)
    deadlines: dict[str, float] = Field(default_factory=dict)
    """Seconds, for the states that are to wait less than the protocol says."""
    edition: int = EDITION


class Evidence(BaseModel):
    """A call, as the store has it."""

    id: str
    agent: str
    tool: str
    state: str
    started_ms: int
    spent: bool = False
    """A move has cited it already, or it was answered from the cache."""
    args: Any = None
    value: Any = None
    """This and `args` are there only if the move's guard reads them."""


class Moved(_Event):
    kind: Literal["moved"] = "moved"
    by: str
    move: str
    body: Any = None
    turn: int | None = None
    """The turn that the mover meant it for."""
    evidence: Evidence | None = None


class Elapsed(_Event):
    kind: Literal["elapsed"] = "elapsed"


class Judged(_Event):
    """The call of a judge, or to a person, has ended."""

    kind: Literal["judged"] = "judged"
    call: str
    verdict: Any = None
    fault: str | None = None
    """The reason of a call that did not succeed."""


class Cancelled(_Event):
    kind: Literal["cancelled"] = "cancelled"
    by: str


Event: TypeAlias = Annotated[Opened | Moved | Elapsed | Judged | Cancelled, Field(discriminator="kind")]
