"""What a player is shown and what it returns. Scripted players and model-backed ones meet the same interface."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from substrate.base.strictjson import JsonObject


@dataclass(frozen=True)
class View:
    task: str
    goal: str
    name: str
    neighbours: tuple[str, ...]
    colours: int
    round: int
    rounds: int
    """Of talk. In those that follow, the player is asked for its answer."""
    said: JsonObject | None
    """The last thing that it told its neighbours."""
    heard: Mapping[str, JsonObject]
    """The last thing that each neighbour told it."""
    schema: JsonObject
    """Of the body that is due."""
    attempt: int = 1
    refusal: str | None = None
    """Why the broker refused the attempt before."""

    @property
    def due(self) -> Literal["say", "answer"]:
        return "say" if self.round <= self.rounds else "answer"


@dataclass(frozen=True)
class Move:
    name: str
    body: Any


class Player(Protocol):
    async def move(self, view: View) -> Move | None:
        """None is silence for the rest of the round."""
