"""The most that any conversation under a sound protocol can take. Guards are ignored, so it may well take less.

Between two visits to a state lies a cycle. Each cycle passes a state with a `limit`, or else takes moves, of which
there are `max_moves` in all. That bounds the visits to each state, and the rest is a longest path among the groups of
states that can reach each other.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from substrate.features.conversations.graph import Edge, edges_of, ways_from
from substrate.features.conversations.protocol import Protocol, State


@dataclass(frozen=True, slots=True)
class Bounds:
    moves: int
    seconds: float


def bounds_of(protocol: Protocol) -> Bounds:
    states, edges = protocol.states, edges_of(protocol)
    reach = {name: ways_from(name, edges).keys() for name in states}
    groups = {name: frozenset({name, *(other for other in reach[name] if name in reach[other])}) for name in states}
    visits = {name: _visits(protocol, name, groups[name], edges) if name in reach[name] else 1 for name in states}

    def longest(cost: Callable[[State], int]) -> int:
        return _longest({name: visits[name] * cost(states[name]) for name in states}, groups, edges, protocol.start)

    moves = longest(lambda state: _moves_in_a_turn(protocol, state))
    milliseconds = longest(lambda state: round(state.deadline.after * 1000) if state.deadline else 0)
    return Bounds(min(moves, protocol.max_moves or moves), milliseconds / 1000)


def _visits(protocol: Protocol, name: str, group: Collection[str], edges: Sequence[Edge]) -> int:
    limits = {other: limit.visits for other in group if (limit := protocol.states[other].limit)}
    others = {other: visits for other, visits in limits.items() if other != name}
    moves = _fewest_moves_round(name, [edge for edge in edges if edge.target not in others])
    if moves is None:
        returns = sum(others.values())
    elif moves and protocol.max_moves:
        returns = sum(others.values()) + protocol.max_moves // moves
    else:
        return limits[name]
    return min(1 + returns, limits.get(name, 1 + returns))


def _fewest_moves_round(name: str, edges: Sequence[Edge]) -> int | None:
    """On any cycle through a state. None if there is none."""
    best: dict[str, int] = {}
    improved = True
    while improved:
        improved = False
        for edge in edges:
            before = 0 if edge.source == name else best.get(edge.source)
            if before is not None and before + edge.by_move < best.get(edge.target, len(edges) + 1):
                best[edge.target], improved = before + edge.by_move, True
    return best.get(name)


def _moves_in_a_turn(protocol: Protocol, state: State) -> int:
    awaited = {role for move in state.required.values() for role in move.by}
    extra = sum(
        move.times * protocol.roles[role].most for move in state.moves.values() if move.optional for role in move.by
    )
    return sum(protocol.roles[role].most for role in awaited) + extra


def _longest(costs: Mapping[str, int], groups: Mapping[str, frozenset[str]], edges: Sequence[Edge], start: str) -> int:
    @cache
    def onward(group: frozenset[str]) -> int:
        following = {groups[edge.target] for edge in edges if edge.source in group} - {group}
        return sum(costs[name] for name in group) + max(map(onward, following), default=0)

    return onward(groups[start])
