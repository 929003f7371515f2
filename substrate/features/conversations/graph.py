"""Every way in which a conversation can pass from one state to another, and the most that it can take of them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from substrate.config.source import KeyPath
from substrate.features.conversations.protocol import Protocol, Route, State

NO_PROGRESS: KeyPath = ("no_progress", "to")


@dataclass(frozen=True, slots=True)
class Edge:
    source: str
    target: str
    label: str
    where: KeyPath
    by_move: bool
    """It cannot be taken unless a move was made in this turn, so `max_moves` bounds it."""
    after: tuple[str, ...] = ()
    """The moves to which the next state's are an answer."""


def routes_of(protocol: Protocol, name: str) -> Iterator[tuple[Edge, Route]]:
    """Each route of a state, beside an edge that has no target yet."""
    state, at = protocol.states[name], ("states", name)
    for label, move in state.moves.items():
        if move.to:
            yield Edge(name, "", label, (*at, "moves", label, "to"), True, (label,)), move.to
    if state.then:
        yield Edge(name, "", "then", (*at, "then"), _awaits_someone(protocol, state), (*state.required,)), state.then
    if state.judge:
        yield Edge(name, "", "judge", (*at, "judge", "to"), False), state.judge.to
    if state.escalate:
        yield Edge(name, "", "approved", (*at, "escalate", "approved"), False), state.escalate.approved
        yield Edge(name, "", "denied", (*at, "escalate", "denied"), False), state.escalate.denied
    if state.deadline:
        yield Edge(name, "", "deadline", (*at, "deadline", "to"), False), state.deadline.to


def written_edges(protocol: Protocol) -> Iterator[Edge]:
    """Those that the file spells out."""
    for name, state in protocol.states.items():
        for edge, route in routes_of(protocol, name):
            yield from (replace(edge, target=branch.to) for branch in route)
        if (to := protocol.no_progress.to) and not all(move.repeatable for move in state.moves.values()):
            yield Edge(name, to, "no progress", NO_PROGRESS, True)


def overflow(protocol: Protocol, name: str) -> list[str]:
    """A state, and those that stand in for it in turn as their limits are reached. A loop ends in its first repeat."""
    chain = [name]
    while (limit := protocol.states[chain[-1]].limit) and len(set(chain)) == len(chain):
        chain.append(limit.to)
    return chain


def edges_of(protocol: Protocol) -> list[Edge]:
    """The written ones, and for each that leads to a state with a limit, those that lead past it."""
    return [
        edge if target == edge.target else replace(edge, target=target, label=f"{edge.label}, past a limit", after=())
        for edge in written_edges(protocol)
        for target in overflow(protocol, edge.target)
    ]


def ways_from(start: str, edges: Iterable[Edge]) -> dict[str, list[Edge]]:
    """A shortest way of one edge or more to each state that has one. `start` is among them only if it is on a cycle."""
    leaving: dict[str, list[Edge]] = {}
    for edge in edges:
        leaving.setdefault(edge.source, []).append(edge)
    ways: dict[str, list[Edge]] = {}
    waiting = deque([(start, list[Edge]())])
    while waiting:
        state, way = waiting.popleft()
        for edge in leaving.get(state, ()):
            if edge.target not in ways:
                ways[edge.target] = [*way, edge]
                waiting.append((edge.target, ways[edge.target]))
    return ways


def spell(start: str, way: Sequence[Edge]) -> str:
    return start + "".join(f" -({edge.label})-> {edge.target}" for edge in way)


def _awaits_someone(protocol: Protocol, state: State) -> bool:
    return any(
        not move.among and any(role in protocol.roles and protocol.roles[role].least for role in move.by)
        for move in state.required.values()
    )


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
