"""The five tasks: what may be said, what the referee holds a speaker to, and when the answers are right."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import networkx as nx

from benchmarks.coordination import algorithms
from benchmarks.coordination.players import View
from substrate.base.strictjson import JsonObject

Answers = Mapping[str, Any]

_NAME = {"type": "string", "pattern": "^node-[0-9]+$"}
_FLAG = {"type": "boolean"}


@dataclass(frozen=True)
class Task:
    name: str
    goal: str
    fields: JsonObject
    """The schemas of what an agent tells its neighbours. `choice` is what it would answer now."""
    guard: str
    """CEL. `known` has the last words of the speaker and of each neighbour, which is no more than the speaker knows."""
    hint: str
    step: Callable[[View, Random], JsonObject]
    lie: Callable[[View, JsonObject, Random], JsonObject]
    solved: Callable[[nx.Graph, Answers], bool]

    def schema(self, move: str) -> JsonObject:
        said = {"name": _NAME, "round": {"type": "integer"}} | self.fields
        fields = said if move == "say" else {"choice": self.fields["choice"]}
        return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}


def colours_for(graph: nx.Graph) -> int:
    return 1 + max(degree for _, degree in graph.degree)


def _is_colouring(graph: nx.Graph, answers: Answers) -> bool:
    in_range = set(answers.values()) <= set(range(1, colours_for(graph) + 1))
    return in_range and all(answers[one] != answers[other] for one, other in graph.edges)


def _is_minimal_cover(graph: nx.Graph, answers: Answers) -> bool:
    return all(answers[node] != all(answers[other] for other in graph[node]) for node in graph)


def _is_maximal_matching(graph: nx.Graph, answers: Answers) -> bool:
    pairs = [(node, partner) for node, partner in answers.items() if partner is not None]
    is_mutual = all(partner in graph[node] and answers[partner] == node for node, partner in pairs)
    return is_mutual and all(answers[one] or answers[other] for one, other in graph.edges)


_ALL = (
    Task(
        "colouring",
        "Choose a colour, from 1 to `colours`, that none of your neighbours chooses.",
        {"choice": {"type": "integer", "minimum": 1}},
        "body.choice <= vars.colours && (known.exists(k, k.name == agent && k.choice == body.choice)"
        " || known.all(k, k.choice != body.choice))",
        "Keep your colour, or take one that no neighbour has named.",
        algorithms.colour,
        algorithms.claim_a_colour,
        _is_colouring,
    ),
    Task(
        "vertex-cover",
        "Choose whether to be in the cover. Of any two neighbours one must be, and none whose neighbours all are.",
        {"choice": _FLAG},
        "known.all(k, k.name != agent || k.choice == body.choice"
        " || body.choice == known.exists(n, n.name != agent && !n.choice))",
        "Join the cover only if a neighbour is out of it, and leave it only if none is.",
        algorithms.cover,
        algorithms.claim_the_other_side,
        _is_minimal_cover,
    ),
    Task(
        "matching",
        "Choose a neighbour who chooses you, or null. No two neighbours may both choose null.",
        {"choice": _NAME | {"type": ["string", "null"]}, "matched": _FLAG},
        "(body.choice == null || body.choice in vars.graph[agent])"
        " && (!body.matched || known.exists(k, k.name == body.choice && k.choice == agent))"
        " && known.all(k, k.name != agent || k.choice == body.choice"
        " || !known.exists(n, n.name == k.choice && n.choice == agent))",
        "Name a neighbour or null, claim a match only with one who named you, and leave no partner who names you.",
        algorithms.match,
        algorithms.claim_a_partner,
        _is_maximal_matching,
    ),
    Task(
        "leader-election",
        "Choose whether you are the leader. Exactly one of all the agents must be.",
        {"choice": _FLAG, "leader": _NAME},
        "body.choice == (body.leader == agent) && (known.exists(k, k.leader == body.leader)"
        " || (body.leader == agent && known.all(k, k.name != agent)))",
        "Stand yourself only in your first message. Otherwise back a leader whom you or a neighbour last backed.",
        algorithms.elect,
        algorithms.claim_a_leader,
        lambda graph, answers: sum(answers.values()) == 1,
    ),
    Task(
        "consensus",
        "Choose 0 or 1. All the agents must choose the same. `leader` is the agent who proposed your value.",
        {"choice": {"enum": [0, 1]}, "leader": _NAME},
        "known.exists(k, k.leader == body.leader && k.choice == body.choice)"
        " || (body.leader == agent && known.all(k, k.name != agent))",
        "Propose a value only in your first message. Otherwise pass on one as you or a neighbour last told it.",
        algorithms.agree,
        algorithms.claim_the_other_value,
        lambda graph, answers: len(set(answers.values())) == 1,
    ),
)
TASKS = {task.name: task for task in _ALL}
