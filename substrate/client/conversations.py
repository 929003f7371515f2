"""Refereed conversations for asyncio: `client.conversations`."""

from __future__ import annotations

import builtins
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

from substrate.base.strictjson import JsonObject
from substrate.model.call import Call

Caller: TypeAlias = Callable[[str, Mapping[str, Any]], Awaitable[Call]]
Roles: TypeAlias = Mapping[str, str | Sequence[str]]
Until: TypeAlias = Literal["your_turn", "any_move", "end"]

_ONE_WAIT_SECONDS = 300.0
_PAGE = 200


@dataclass(frozen=True, slots=True)
class Outcome:
    end: Literal["success", "failure"]
    state: str
    cause: str
    awaited: list[str]
    """Who still owed a move when a deadline ended it."""
    missed: dict[str, int]
    note: str | None
    result: Any


def _outcome_in(answer: JsonObject) -> Outcome | None:
    outcome = answer.get("outcome")
    return Outcome(**{one.name: outcome[one.name] for one in fields(Outcome)}) if outcome else None


@dataclass(frozen=True)
class TurnFacts:
    """What an agent is told when it may move."""

    brief: JsonObject = field(repr=False)
    """All of it as JSON, to give to a model."""
    number: int
    state: str
    role: str
    goal: str
    facts: JsonObject
    history: list[JsonObject]
    moves: dict[str, JsonObject]
    """The legal ones by name, each with any `schema`, `description`, `condition` and `evidence`."""
    seconds_left: float

    def last(self, move: str) -> Any:
        """The body of the latest such move in the history, or None."""
        return next((line["body"] for line in reversed(self.history) if line.get("move") == move), None)


def turn_fields(brief: JsonObject) -> JsonObject:
    same = {name: brief[name] for name in ("state", "role", "goal", "facts", "history", "seconds_left")}
    return same | {"brief": brief, "number": brief["turn"], "moves": {one["move"]: one for one in brief["moves"]}}


@dataclass(frozen=True)
class AsyncTurn(TurnFacts):
    conversation: AsyncConversation

    async def move(self, move: str, body: Any = None, *, evidence: str | None = None) -> Outcome | None:
        """Like the conversation's `move`, but refused once this turn is over."""
        return await self.conversation.move(move, body, turn=self.number, evidence=evidence)


class AsyncConversations:
    """Times are in seconds, and a `wait` of None is for ever."""

    def __init__(self, call: Caller) -> None:
        self._call = call

    async def open(
        self,
        protocol: str,
        roles: Roles,
        *,
        goal: str = "",
        input: JsonObject | None = None,
        deadlines: Mapping[str, float | str] | None = None,
    ) -> AsyncConversation:
        """`deadlines` shortens those of the states that it names, or with `*` of all."""
        terms = {"roles": dict(roles), "goal": goal, "input": input, "deadlines": dict(deadlines or {})}
        return self.join((await _ask(self._call, "open", protocol=protocol, **terms))["id"])

    def join(self, id: str) -> AsyncConversation:
        """One in which this agent has a role, or that it opened."""
        return AsyncConversation(self._call, id)

    async def next_turn(self, wait: float | None = None) -> AsyncTurn | None:
        """In whichever conversation needs this agent soonest."""
        brief = await _waited(self._call, wait, lambda brief: True)
        return AsyncTurn(**turn_fields(brief), conversation=self.join(brief["id"])) if brief else None

    async def list(self, *, ended: bool = False) -> builtins.list[JsonObject]:
        """This agent's, newest first. `ended` adds those that are over."""
        found: builtins.list[JsonObject] = []
        cursor = None
        while True:
            page = await _ask(self._call, "list", ended=ended, limit=_PAGE, cursor=cursor)
            found += page["conversations"]
            if (cursor := page["next"]) is None:
                return found


class AsyncConversation:
    """`async for turn in conversation` gives each turn that awaits this agent, once, until the end."""

    def __init__(self, call: Caller, id: str) -> None:
        self.id = id
        self._call = call

    def __repr__(self) -> str:
        return f"<conversation {self.id}>"

    def __aiter__(self) -> AsyncIterator[AsyncTurn]:
        return self.turns()

    async def turns(self, *, optional: bool = False, history: int = 50) -> AsyncIterator[AsyncTurn]:
        """`optional` adds the turns in which this agent may move but need not."""
        until: Until = "any_move" if optional else "your_turn"
        earliest = 0
        while "outcome" not in (brief := await self.wait(until, from_turn=earliest, history=history)):
            earliest = brief["turn"] + 1
            yield AsyncTurn(**turn_fields(brief), conversation=self)

    async def wait(
        self, until: Until = "your_turn", *, wait: float | None = None, from_turn: int = 0, history: int = 50
    ) -> JsonObject:
        """The brief: when it is due, when the conversation ends, or else when `wait` is over."""

        def is_due(brief: JsonObject) -> bool:
            reached = {"your_turn": brief["your_turn"], "any_move": brief["moves"], "end": False}[until]
            return "outcome" in brief or bool(reached and brief["turn"] >= from_turn)

        brief = await _waited(self._call, wait, is_due, id=self.id, until=until, from_turn=from_turn, history=history)
        assert brief
        return brief

    async def move(
        self, move: str, body: Any = None, *, turn: int | None = None, evidence: str | None = None
    ) -> Outcome | None:
        """Returns the outcome if this ended it. A refusal raises `CallError`, whose details have the legal `moves`.

        evidence: the id of the call that proves it. Default: this agent's latest of the tool that the move needs.
        """
        return _outcome_in(
            await _ask(self._call, "move", id=self.id, move=move, body=body, turn=turn, evidence=evidence)
        )

    async def outcome(self, wait: float | None = None) -> Outcome | None:
        """None if it has not ended in time."""
        return _outcome_in(await self.wait("end", wait=wait, history=0))

    async def cancel(self) -> None:
        """Only its opener may."""
        await _ask(self._call, "cancel", id=self.id)

    async def transcript(self, *, whole: bool = False) -> JsonObject:
        """For `substrate.verify_transcript`. `whole` has the private moves too, and needs an operator's right."""
        tool, entries = f"{'admin' if whole else 'substrate'}.conversation_transcript", list[JsonObject]()
        cursor = None
        while True:
            page: JsonObject = (await self._call(tool, {"id": self.id, "cursor": cursor})).value
            entries += page["entries"]
            if (cursor := page.pop("next")) is None:
                return page | {"entries": entries}  # the last statement is the one that covers them all


async def _ask(call: Caller, tool: str, **arguments: Any) -> Any:
    given = {name: value for name, value in arguments.items() if value is not None}
    return (await call(f"substrate.conversation_{tool}", given)).value


async def _waited(
    call: Caller, wait: float | None, is_due: Callable[[JsonObject], bool], **arguments: Any
) -> JsonObject | None:
    deadline = time.monotonic() + (math.inf if wait is None else wait)
    while True:
        left = max(deadline - time.monotonic(), 0)
        brief: JsonObject | None = (await _ask(call, "wait", wait=min(left, _ONE_WAIT_SECONDS), **arguments))["brief"]
        if (brief and is_due(brief)) or left <= _ONE_WAIT_SECONDS:
            return brief
