"""Refereed conversations for code that does not use asyncio: `client.conversations`."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from substrate.base.strictjson import JsonObject
from substrate.client.conversations import (
    AsyncConversation,
    AsyncConversations,
    Briefed,
    Outcome,
    Roles,
    Until,
    turn_fields,
)
from substrate.client.loop import shared_loop


@dataclass(frozen=True)
class Turn(Briefed):
    conversation: Conversation

    def move(self, move: str, body: Any = None, *, evidence: str | None = None) -> Outcome | None:
        return self.conversation.move(move, body, turn=self.number, evidence=evidence)


class Conversations:
    """`AsyncConversations` without the awaits."""

    def __init__(self, conversations: AsyncConversations) -> None:
        self._conversations = conversations

    def open(
        self,
        protocol: str,
        roles: Roles,
        *,
        goal: str = "",
        input: JsonObject | None = None,
        deadlines: Mapping[str, float | str] | None = None,
    ) -> Conversation:
        opening = self._conversations.open(protocol, roles, goal=goal, input=input, deadlines=deadlines)
        return Conversation(shared_loop().run(opening))

    def join(self, id: str) -> Conversation:
        return Conversation(self._conversations.join(id))

    def next_turn(self, wait: float | None = None) -> Turn | None:
        turn = shared_loop().run(self._conversations.next_turn(wait))
        return Turn(**turn_fields(turn.brief), conversation=Conversation(turn.conversation)) if turn else None

    def list(self, *, ended: bool = False) -> builtins.list[JsonObject]:
        return shared_loop().run(self._conversations.list(ended=ended))


class Conversation:
    """`AsyncConversation` without the awaits."""

    def __init__(self, conversation: AsyncConversation) -> None:
        self.id = conversation.id
        self._conversation = conversation

    def __repr__(self) -> str:
        return repr(self._conversation)

    def __iter__(self) -> Iterator[Turn]:
        return self.turns()

    def turns(self, *, optional: bool = False, history: int = 50) -> Iterator[Turn]:
        turns = self._conversation.turns(optional=optional, history=history)

        async def one() -> Briefed | None:
            return await anext(turns, None)

        while turn := shared_loop().run(one()):
            yield Turn(**turn_fields(turn.brief), conversation=self)

    def wait(
        self, until: Until = "your_turn", *, wait: float | None = None, from_turn: int = 0, history: int = 50
    ) -> JsonObject:
        return shared_loop().run(self._conversation.wait(until, wait=wait, from_turn=from_turn, history=history))

    def move(
        self, move: str, body: Any = None, *, turn: int | None = None, evidence: str | None = None
    ) -> Outcome | None:
        return shared_loop().run(self._conversation.move(move, body, turn=turn, evidence=evidence))

    def outcome(self, wait: float | None = None) -> Outcome | None:
        return shared_loop().run(self._conversation.outcome(wait))

    def cancel(self) -> None:
        shared_loop().run(self._conversation.cancel())

    def transcript(self, *, whole: bool = False) -> JsonObject:
        return shared_loop().run(self._conversation.transcript(whole=whole))
