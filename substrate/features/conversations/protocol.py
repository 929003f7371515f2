"""The format of a protocol. `checker` has the faults that concern more than one key."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from substrate.base.expressions import Expression
from substrate.base.schema import JsonSchema, Schema
from substrate.config.types import Duration, Name, Section, Text, one_or_many

MOST_SEATS = 1000
MOST_VISITS = 10_000

EVERYWHERE = ("vars", "roles", "goal", "last", "moves", "visit", "awaited")
"""What every expression may read. Some may also read one of the following."""
_SOMEWHERE = ("agent", "body", "evidence", "verdict")

_WORD = re.compile(r"[a-z][a-z0-9_]{0,39}")
_SEATS = re.compile(r"([0-9]{1,6})(?:\s*\.\.\s*([0-9]{1,6}))?")
_SHARE = re.compile(r"[1-9][0-9]{0,2}/[1-9][0-9]{0,2}")


class Seats(NamedTuple):
    least: int
    most: int


def _word(text: str) -> str:
    if not _WORD.fullmatch(text):
        raise ValueError("use up to 40 small letters, digits and underscores, beginning with a letter")
    return text


def _seats(value: Any) -> Seats:
    found = _SEATS.fullmatch(str(value).strip())
    least, most = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not (least <= most and 0 < most <= MOST_SEATS):
        raise ValueError(f"write how many agents have the role, like 1 or 2..5, and {MOST_SEATS} at most")
    return Seats(least, most)


def _quorum(text: str) -> str:
    is_count = text.isascii() and text.isdigit() and len(text) < 7 and int(text) > 0
    if not (is_count or text in ("all", "majority") or (_SHARE.fullmatch(text) and Fraction(text) <= 1)):
        raise ValueError("write a number of agents, a share such as 2/3, majority or all")
    return text


def _branches(value: Any) -> Any:
    if isinstance(value, str | dict):
        value = [value]
    return [{"to": one} if isinstance(one, str) else one for one in value] if isinstance(value, list) else value


Word: TypeAlias = Annotated[str, AfterValidator(_word)]
Words: TypeAlias = Annotated[tuple[str, ...], BeforeValidator(one_or_many, json_schema_input_type=list[str] | str)]
Cel: TypeAlias = Text


@lru_cache(maxsize=4096)
def expression(source: str) -> Expression:
    return Expression(source, (*EVERYWHERE, *_SOMEWHERE), trusted=True)


class Branch(Section):
    when: Cel | None = None
    """The first branch whose condition holds is taken. The last must have none."""
    set: dict[str, Cel] = Field(default_factory=dict)
    to: str


Route: TypeAlias = Annotated[
    tuple[Branch, ...],
    Field(min_length=1),
    BeforeValidator(_branches, json_schema_input_type=str | Branch | list[Branch | str]),
]


class Variable(Section):
    description: Text | None = None
    initial: Any = None
    input: JsonSchema | None = None
    """The opener may give a value that fits this, and must if there is no `initial`."""
    seen_by: Words | None = None
    """The roles whose briefs show it. Default: all."""

    @property
    def required(self) -> bool:
        return self.input is not None and self.initial is None


class Move(Section):
    description: Text | None = None
    by: Annotated[Words, Field(min_length=1)]
    """The roles that may make it."""
    among: Cel | None = None
    """Narrows those to a list of agents, once, as the turn begins."""
    shape: JsonSchema | None = Field(None, alias="schema")
    """Of its body."""
    when: Cel | None = None
    """A guard. The move is refused unless it holds."""
    hint: Text | None = None
    """What a mover is told when the guard does not hold."""
    evidence: Text | None = None
    """A tool that the mover must have called with success during this turn."""
    about: Words | None = None
    """The moves and variables that a mover must be able to see. Default: the moves that lead to this state."""
    seen_by: Words | None = None
    """The roles that see it, beside its mover. Default: all."""
    seen_among: Cel | None = None
    """Narrows those to a list of agents."""
    sealed: bool = False
    """Nobody else sees it until the turn is over."""
    optional: bool = False
    """Nobody is awaited for it, and it does not use up the mover's turn."""
    times: int = Field(1, ge=1, le=100)
    """How often each agent may make an optional move in one turn."""
    late: bool = False
    """An optional move that is also taken if it was meant for the turn before."""
    repeatable: bool = False
    """To say the same again is no sign of a loop, as with a vote."""
    set: dict[str, Cel] = Field(default_factory=dict)
    quorum: Annotated[Text, AfterValidator(_quorum)] = "1"
    """How many must make it before `to` is taken."""
    to: Route | None = None

    @cached_property
    def body(self) -> Schema:
        return Schema(self.shape)

    def needs(self, eligible: int) -> int:
        if self.quorum == "majority":
            return eligible // 2 + 1
        if self.quorum.isdigit():
            return int(self.quorum)
        return max(1, math.ceil(eligible * Fraction(1 if self.quorum == "all" else self.quorum)))


class Deadline(Section):
    after: Duration
    to: Route


class Limit(Section):
    visits: int = Field(ge=1, le=MOST_VISITS)
    to: str
    """Where the conversation goes in place of one visit more."""


class Judge(Section):
    call: Text
    """A tool. If the call fails, the deadline's route is taken at once."""
    arguments: dict[str, Cel] = Field(default_factory=dict, alias="with")
    to: Route
    """Its expressions read the tool's answer as `verdict`."""
    seen_by: Words | None = None
    """The roles that see the verdict. Default: all, or none if the protocol keeps anything private."""


class Escalation(Section):
    ask: Annotated[Text, Field(min_length=1, max_length=2000)]
    arguments: dict[str, Cel] = Field(default_factory=dict, alias="with")
    """What the person is shown."""
    approvers: Annotated[tuple[Name, ...], BeforeValidator(one_or_many)] = ()
    """Groups or agents. Default: whoever may approve `substrate.approval`."""
    approved: Route
    denied: Route


class State(Section):
    description: Text | None = None
    """What participants are to do here."""
    tell: dict[str, Cel] = Field(default_factory=dict)
    """Facts for the brief, worked out for each `agent`."""
    moves: dict[Word, Move] = Field(default_factory=dict, max_length=50)
    then: Route | None = None
    """Taken once nobody is awaited."""
    judge: Judge | None = None
    escalate: Escalation | None = None
    deadline: Deadline | None = None
    limit: Limit | None = None
    end: Literal["success", "failure"] | None = None
    result: Cel | None = None
    """Of an end: what the conversation came to."""
    seen_by: Words | None = None
    """The roles that see the result, beside the opener. Default: all."""

    @property
    def waits(self) -> bool:
        return not self.end and bool(self.moves or self.judge or self.escalate or not self.then)

    @cached_property
    def required(self) -> dict[str, Move]:
        return {name: move for name, move in self.moves.items() if not move.optional}


class NoProgress(Section):
    after: int = Field(2, ge=1, le=100)
    """So many exact repeats of its own moves by every side, with nothing new from anyone in between."""
    to: str | None = None
    """Default: the conversation ends as a failure."""


class Protocol(Section):
    name: Name = Field(alias="protocol")
    description: Text | None = None
    roles: dict[Word, Annotated[Seats, PlainValidator(_seats), WithJsonSchema({"type": ["integer", "string"]})]] = (
        Field(min_length=1, max_length=50)
    )
    vars: dict[Word, Variable] = Field(default_factory=dict, max_length=100)
    start: str
    max_moves: int | None = Field(None, ge=1, le=10**6)
    """After so many, the conversation ends as a failure rather than wait for another."""
    no_progress: NoProgress = NoProgress()
    states: dict[Word, State] = Field(min_length=1, max_length=200)

    @cached_property
    def keeps_secrets(self) -> bool:
        moves = [move for state in self.states.values() for move in state.moves.values()]
        hidden = any(variable.seen_by is not None for variable in self.vars.values())
        return hidden or any(move.seen_by is not None or move.seen_among for move in moves)

    @cached_property
    def needs_referee(self) -> bool:
        return any(state.judge or state.escalate for state in self.states.values())


def seats_of(roles: Mapping[str, str | list[str]]) -> dict[str, list[str]]:
    return {role: [agents] if isinstance(agents, str) else agents for role, agents in roles.items()}


def deadlines_by_state(protocol: Protocol, deadlines: Mapping[str, float]) -> dict[str, float]:
    states = protocol.states.items() if "*" in deadlines else ()
    everywhere = {name: min(deadlines["*"], state.deadline.after) for name, state in states if state.deadline}
    return everywhere | {name: seconds for name, seconds in deadlines.items() if name != "*"}
