"""What the two media share: the trial, the loop in which a player takes its turn, and the tally."""

import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import networkx as nx

from benchmarks.coordination.graphs import graph_of
from benchmarks.coordination.players import Move, Player, View
from benchmarks.coordination.tasks import Task, colours_for
from substrate.base.strictjson import JsonObject

CHAIR = "chair"
ATTEMPTS = 3
ASKS = 4
"""How often an agent is asked for its answer. protocol.yaml has the same limit."""


@dataclass(frozen=True)
class Trial:
    task: Task
    family: str
    size: int
    seed: int

    def __str__(self) -> str:
        return f"{self.task.name}/{self.family}/{self.size}/{self.seed}"

    @cached_property
    def graph(self) -> nx.Graph:
        return graph_of(self.family, self.size, self.seed)

    @cached_property
    def colours(self) -> int:
        return colours_for(self.graph)

    @cached_property
    def rounds(self) -> int:
        """Twice what news needs to cross the graph, or enough for the local algorithms' phases of two rounds."""
        if self.task.name in ("leader-election", "consensus"):
            return 2 * nx.diameter(self.graph) + 1
        return 2 * math.ceil(math.log(self.size)) + 2

    def view(self, name: str, round: int, known: Mapping[str, JsonObject]) -> View:
        """`known` has the last words of this agent and of its neighbours."""
        return View(
            task=self.task.name,
            goal=self.task.goal,
            name=name,
            neighbours=tuple(sorted(self.graph[name])),
            colours=self.colours,
            round=round,
            rounds=self.rounds,
            said=known.get(name),
            heard={other: told for other, told in known.items() if other != name},
            schema=self.task.schema("say" if round <= self.rounds else "answer"),
        )


class Late(Exception):
    """The round was over before the move arrived."""


@dataclass
class Run:
    trial: Trial
    players: Mapping[str, Player]
    deadline: float
    """Seconds, for each round."""
    ended: bool = False
    answers: dict[str, Any] = field(default_factory=dict)
    rounds: int = 0
    messages: int = 0
    refused: int = 0
    late: int = 0
    """Messages that missed their round although they were sent, which means that the machine was too slow."""
    stalled: set[tuple[int, str]] = field(default_factory=set)
    """Each round and agent that kept silent or used up its attempts, as seen from the agents' side."""
    blamed: set[tuple[int, str]] | None = None
    """The same as the broker tells it. Mail tells nothing."""

    @property
    def finished(self) -> bool:
        return self.answers.keys() == set(self.trial.graph)

    @property
    def correct(self) -> bool:
        return self.finished and self.trial.task.solved(self.trial.graph, self.answers)

    async def take_turn(self, view: View, submit: Callable[[Move], Awaitable[str | None]]) -> None:
        """`submit` returns the broker's refusal, if there is one."""
        while view.attempt <= ATTEMPTS and (move := await self.players[view.name].move(view)):
            try:
                refusal = await submit(move)
            except Late:
                self.late += 1
                return
            if refusal is None:
                return
            self.refused += 1
            view = replace(view, attempt=view.attempt + 1, refusal=refusal)
        self.stalled.add((view.round, view.name))
