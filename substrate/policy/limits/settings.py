"""The config's `costs` and `limits`."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from substrate.base import money, strictjson
from substrate.base.units import format_duration, parse_duration
from substrate.config.types import Name, Pattern, Section, Setting, Text, distinct_names, one_or_many
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.rights import Rights

DAY_MS = 86_400_000

_NAMED = {"s": 1000, "min": 60_000, "hour": 3_600_000, "day": DAY_MS, "week": 7 * DAY_MS, "month": 30 * DAY_MS}
_UNITS = {"second": "s", "minute": "m", "hour": "h", "hr": "h", "day": "d", "week": "w", "sec": "s", "min": "m"}
_WORD = re.compile(rf"({'|'.join(_UNITS)})s?\b")
_A_MONDAY_MS = 4 * DAY_MS
_WILDCARD = re.compile(r"[*?]|\[[^]]*]")


@dataclass(frozen=True, slots=True)
class Period:
    name: str
    """The same however it was written."""
    ms: int

    @classmethod
    def parse(cls, text: str) -> Period:
        written = text.strip().lower()
        if written in _NAMED:
            return cls(written, _NAMED[written])
        try:
            seconds = parse_duration("1" * written[:1].isalpha() + _WORD.sub(lambda word: _UNITS[word[1]], written))
        except ValueError:
            advice = "write s, min, hour, day, week, month, or a duration such as 10s"
            raise ValueError(f"{text[:40]!r} is not a period; {advice}") from None
        ms = round(seconds * 1000)
        names = (name for name, length in _NAMED.items() if length == ms and name != "month")
        return cls(next(names, format_duration(seconds)), ms)

    def around(self, now_ms: int) -> tuple[int, int]:
        """Start and end by the calendar, in UTC. Weeks begin on Monday."""
        if self.name == "month":
            now = datetime.fromtimestamp(now_ms // 1000, UTC)
            return _first_of(now.year * 12 + now.month - 1), _first_of(now.year * 12 + now.month)
        start = now_ms - (now_ms - _A_MONDAY_MS) % self.ms
        return start, start + self.ms


def _first_of(months: int) -> int:
    return int(datetime(months // 12, months % 12 + 1, 1, tzinfo=UTC).timestamp()) * 1000


@dataclass(frozen=True, slots=True)
class Allowance:
    most: int
    """Calls, or billionths."""
    period: Period | None
    text: str


def _rate(written: Any) -> Allowance:
    count, slash, period = (part.strip() for part in str(written).partition("/"))
    if not (slash and re.fullmatch(r"[0-9]{1,15}", count)):
        raise ValueError(f"{str(written)[:40]!r} is not a rate; write a whole number and a period, such as 60/min")
    if not int(count):
        raise ValueError("a rate must allow at least one call; to allow none, write a rule with `then: deny`")
    each = Period.parse(period)
    return Allowance(int(count), each, f"{int(count)}/{each.name}")


def _budget(written: Any) -> Allowance:
    amount, slash, period = str(written).partition("/")
    most, each = money.parse_amount(amount), Period.parse(period) if slash else None
    return Allowance(most, each, money.show(most) + (f"/{each.name}" if each else ""))


def _whole_tools(pattern: str) -> str:
    if ":" in pattern:
        raise ValueError(f"costs and limits go by the tool, whatever its object; write {pattern.partition(':')[0]}")
    return pattern


def _names(glob: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_*?!\[\]-]+", glob):
        raise ValueError(f"{glob[:80]!r} matches no name; write a name, a glob such as bot-*, or a list such as [a, b]")
    return glob


_NUMBER = WithJsonSchema({"type": ["string", "number"]})
_Rate = Annotated[Allowance, PlainValidator(_rate), WithJsonSchema({"type": "string"})]
_Tools = Annotated[Pattern, AfterValidator(_whole_tools)]
_Globs = Annotated[
    tuple[Annotated[Text, AfterValidator(_names)], ...], Field(min_length=1), BeforeValidator(one_or_many)
]

Costs = dict[_Tools, Annotated[int, PlainValidator(money.parse_amount), _NUMBER]]


class Limit(Section):
    name: Name | None = None
    """What refusals call it. A limit with a name keeps its counts when its agents, groups or tools change."""
    agents: _Globs = ()
    """Names or globs. With neither `agents` nor `groups`, it holds for everyone."""
    groups: _Globs = ()
    """It holds for their members too."""
    tools: Annotated[tuple[_Tools, ...], Field(min_length=1), BeforeValidator(one_or_many)] = ("*",)
    """Patterns, as in rights."""
    rate: _Rate | None = None
    """How many calls, such as 60/min."""
    budget: Annotated[Allowance, PlainValidator(_budget), _NUMBER] | None = None
    """How much they may cost, such as 5.00/day. With no period it is never renewed."""
    repeats: _Rate | None = None
    """How often one agent may call one tool with the same arguments, such as 20/min."""
    per: Literal["agent", "group", "all", "chain"] = "agent"
    """Who shares a count. A chain is one call that the limit covers, with every call that it causes."""

    @model_validator(mode="before")
    @classmethod
    def _nothing_lost_to_a_comma(cls, data: Any) -> Any:
        """Between braces, YAML reads `budget: 1,000/day` as a budget of 1 and a key with no value."""
        for key, value in data.items() if isinstance(data, dict) else ():
            if value is None and key not in cls.model_fields:
                raise ValueError(f"{key!r} has no value; write amounts without commas, and lists like [a, b]")
        return data

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.rate or self.budget or self.repeats):
            raise ValueError("this limits nothing; give it a `rate`, a `budget` or `repeats`")
        if self.per == "group" and not self.groups:
            raise ValueError("`per: group` needs `groups`")
        if self.per == "group" and self.agents:
            raise ValueError("`per: group` counts by `groups` alone; give the `agents` a limit of their own")
        return self

    @cached_property
    def id(self) -> str:
        """Leaves out the amounts and the place in the list, so that the counts outlast a change of either."""
        scope = [sorted(self.agents or (() if self.groups else ("*",))), sorted(self.groups), sorted(self.tools)]
        return self.name or "#" + hashlib.sha256(strictjson.canonical([*scope, self.per])).hexdigest()[:12]

    @cached_property
    def covers(self) -> Rights:
        return Rights(self.tools)

    def owners(self, agent: Agent) -> tuple[str, ...]:
        """Whose counts a call of this agent adds to. None, if the limit does not hold for it."""
        shared = tuple(group for group in agent.groups if _any_matches(self.groups, group))
        if (self.agents or self.groups) and not (shared or _any_matches(self.agents, agent.name)):
            return ()
        return shared if self.per == "group" else (agent.name if self.per == "agent" else "",)


def price_of(tool: str, costs: Mapping[str, int]) -> int | None:
    """The tool's own name wins, then the pattern that spells out the most, then the higher price."""
    if tool in costs:
        return costs[tool]
    matching = [(len(_WILDCARD.sub("", glob)), price) for glob, price in costs.items() if _right(glob).names(tool)]
    return max(matching)[1] if matching else None


@lru_cache(maxsize=4096)
def _right(pattern: str) -> Rights:
    return Rights([pattern])


def _any_matches(globs: Sequence[str], name: str) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


COSTS = Setting[Costs](
    "costs",
    Costs,
    {},
    "What one call costs, by tool or pattern. Where patterns overlap, the one that spells out the most wins.",
    shared=True,
)


LIMITS = Setting[tuple[Limit, ...]](
    "limits",
    Annotated[tuple[Limit, ...], distinct_names("limits")],
    (),
    "Rates and budgets. A call must fit every one that holds for it.",
    shared=True,
)
