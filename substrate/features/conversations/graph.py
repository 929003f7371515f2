"""Every way in which a conversation can pass from one state to another."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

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
