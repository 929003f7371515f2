"""Finds what would keep a conversation from ending, or from making sense. No I/O.

If it finds nothing, every conversation ends: each turn is left by its deadline, each agent has so many moves in a turn,
and no cycle can be taken without end.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from substrate.base import strictjson
from substrate.base.expressions import Expression
from substrate.base.names import suggestion
from substrate.base.schema import Schema
from substrate.config.documents import Document, Fault, document_of, plain_data, read_source, refuse_faults
from substrate.config.source import KeyPath, Source
from substrate.config.validation import validate
from substrate.features.conversations.graph import Edge, edges_of, overflow, routes_of, spell, ways_from
from substrate.features.conversations.protocol import EVERYWHERE, Move, Protocol, State
from substrate.features.conversations.visibility import blind_moves, leaks_in

_OF_AN_END = {"end", "result", "seen_by", "description", "tell"}

LIBRARY = Path(__file__).with_name("library")


def faults_in(protocol: Protocol) -> list[Fault]:
    """The graph is looked at only once all its names mean something."""
    if faults := list(_Parts(protocol).faults()):
        return faults
    edges = edges_of(protocol)
    ways = ways_from(protocol.start, edges)
    ways[protocol.start] = []
    return [
        *_unreachable(protocol, ways),
        *_waiting_for_ever(protocol, ways),
        *_unbounded_cycles(protocol, edges, ways),
        *_impossible_quorums(protocol),
        *blind_moves(protocol, edges),
    ]


def _unreachable(protocol: Protocol, ways: Collection[str]) -> Iterator[Fault]:
    for name in protocol.states:
        if name not in ways:
            yield Fault(("states", name), f"no way leads here from {protocol.start}. Add one, or remove the state.")


def _waiting_for_ever(protocol: Protocol, ways: Mapping[str, list[Edge]]) -> Iterator[Fault]:
    for name, state in protocol.states.items():
        if state.waits and not state.deadline and name in ways:
            path = spell(protocol.start, ways[name])
            remedy = "Add `deadline: {after: 10m, to: STATE}`" + ("." if state.moves else ", or `end`.")
            yield Fault(("states", name), f"it waits with no deadline, so this may never end: {path}. {remedy}")


def _unbounded_cycles(protocol: Protocol, edges: list[Edge], ways: Mapping[str, list[Edge]]) -> Iterator[Fault]:
    states = protocol.states
    for name in states:
        if len(chain := overflow(protocol, name)) > 1 and chain[-1] == name:
            yield Fault(
                ("states", name, "limit"), f"limits lead in a circle: {' -> '.join(chain)}. Lead one elsewhere."
            )
    free = [edge for edge in edges if not (states[edge.target].limit or (edge.by_move and protocol.max_moves))]
    reported: set[str] = set()
    for name in states:
        if name in ways and name not in reported and (cycle := ways_from(name, free).get(name)):
            reported |= {edge.target for edge in cycle}
            lead = f"after {spell(protocol.start, ways[name])}, " if ways[name] else ""
            moved = any(edge.by_move for edge in cycle)
            remedy = "Give one of these states `limit: {visits: N, to: STATE}`"
            remedy += ", or set `max_moves`." if moved else ". It takes no move, so `max_moves` cannot bound it."
            yield Fault(cycle[-1].where, f"{lead}this can repeat without end: {spell(name, cycle)}. {remedy}")


def _impossible_quorums(protocol: Protocol) -> Iterator[Fault]:
    for name, state in protocol.states.items():
        for label, move in state.moves.items():
            seats = [protocol.roles[role] for role in set(move.by)]
            least, most = sum(one.least for one in seats), sum(one.most for one in seats)
            at, roles = ("states", name, "moves", label, "quorum"), " or ".join(move.by)
            if move.needs(most) > most:
                yield Fault(at, f"this can never be met, as {roles} has at most {most}. Lower it, or widen the role.")
            elif move.needs(least) > max(least, 1):
                yield Fault(at, f"this cannot be met if {roles} has only {least}. Lower it, or write a share.")
            elif protocol.max_moves and move.to and move.needs(most) > protocol.max_moves:
                yield Fault(at, f"this can take {move.needs(most)} moves, which is over `max_moves`. Raise that.")


class _Parts:
    """Names that mean nothing, keys that do not go together, and expressions that are not sound."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._moves = {name for state in protocol.states.values() for name in state.moves}
        self._names: dict[str, Collection[str]] = dict.fromkeys(EVERYWHERE, ())
        self._names |= {"vars": [*protocol.vars] or ["(none)"], "roles": [*protocol.roles], "last": sorted(self._moves)}

    def faults(self) -> Iterator[Fault]:
        protocol = self._protocol
        yield from self._state(("start",), protocol.start)
        yield from self._state(("no_progress", "to"), protocol.no_progress.to)
        for name, variable in protocol.vars.items():
            yield from self._roles(("vars", name, "seen_by"), variable.seen_by)
            has_default = variable.input and not variable.required
            if has_default and (fault := Schema(variable.input).fault_in(variable.initial)):
                yield Fault(("vars", name, "initial"), f"by the schema in `input`, it is wrong{fault}.")
        for name, state in protocol.states.items():
            yield from (Fault(("states", name), problem) for problem in _clashes(state))
            yield from self._in_state(("states", name), state)
            yield from self._in_routes(name)

    def _in_state(self, at: KeyPath, state: State) -> Iterator[Fault]:
        yield from self._state((*at, "limit", "to"), state.limit.to if state.limit else None)
        yield from self._roles((*at, "seen_by"), state.seen_by)
        yield from self._cel((*at, "result"), state.result)
        yield from self._each((*at, "tell"), state.tell, "agent")
        if state.judge:
            yield from _tool((*at, "judge", "call"), state.judge.call)
            yield from self._roles((*at, "judge", "seen_by"), state.judge.seen_by)
            yield from self._each((*at, "judge", "with"), state.judge.arguments)
        if state.escalate:
            yield from self._each((*at, "escalate", "with"), state.escalate.arguments)
        for name, move in state.moves.items():
            yield from self._in_move((*at, "moves", name), move)

    def _in_move(self, at: KeyPath, move: Move) -> Iterator[Fault]:
        yield from self._roles((*at, "by"), move.by)
        yield from self._roles((*at, "seen_by"), move.seen_by)
        yield from _known((*at, "about"), move.about, {*self._moves, *self._protocol.vars}, "move or variable")
        yield from _tool((*at, "evidence"), move.evidence)
        yield from self._cel((*at, "among"), move.among)
        yield from self._cel((*at, "when"), move.when, "agent", "body", *["evidence"] * bool(move.evidence))
        yield from self._cel((*at, "seen_among"), move.seen_among, "agent", "body")
        yield from self._set(at, move.set, "agent", "body")
        if move.quorum != "1" and not move.to:
            yield Fault((*at, "quorum"), "a quorum says when `to` is taken. Add `to`, or remove this.")
        if move.times != 1 and not move.optional:
            yield Fault((*at, "times"), "only an optional move can be made again in a turn. Add `optional: true`.")
        if move.late and not move.optional:
            yield Fault((*at, "late"), "a move for the turn before cannot be this turn's own. Add `optional: true`.")

    def _in_routes(self, name: str) -> Iterator[Fault]:
        for edge, route in routes_of(self._protocol, name):
            extra = {"moves": ("agent", "body"), "judge": ("verdict",)}.get(str(edge.where[2]), ())
            for index, branch in enumerate(route):
                at = (*edge.where, index) if len(route) > 1 else edge.where
                yield from self._state(at, branch.to)
                yield from self._cel((*at, "when"), branch.when, *extra)
                yield from self._set(at, branch.set, *extra)
                if branch.when and index == len(route) - 1:
                    yield Fault(
                        at, "if no condition holds, there is nowhere to go. End with a branch that has no `when`."
                    )
                elif not branch.when and index < len(route) - 1:
                    yield Fault(at, "this has no `when`, so the branches after it are never taken. Put it last.")

    def _state(self, at: KeyPath, name: str | None) -> Iterator[Fault]:
        return _known(at, None if name is None else [name], self._protocol.states, "state")

    def _roles(self, at: KeyPath, names: Iterable[str] | None) -> Iterator[Fault]:
        return _known(at, names, self._protocol.roles, "role")

    def _set(self, at: KeyPath, values: Mapping[str, str], *extra: str) -> Iterator[Fault]:
        yield from _known((*at, "set"), values, self._protocol.vars, "variable")
        yield from self._each((*at, "set"), values, *extra)

    def _each(self, at: KeyPath, sources: Mapping[str, str], *extra: str) -> Iterator[Fault]:
        for name, source in sources.items():
            yield from self._cel((*at, name), source, *extra)

    def _cel(self, at: KeyPath, source: str | None, *extra: str) -> Iterator[Fault]:
        try:
            if source is not None:
                Expression(source, self._names | dict.fromkeys(extra, ()), trusted=True)
        except ValueError as fault:
            yield Fault(at, f"{fault}.")


def _clashes(state: State) -> Iterator[str]:
    if state.end and (others := sorted(state.model_fields_set - _OF_AN_END)):
        yield f"nothing happens after an end. Remove `{others[0]}`, or `end`."
    if not state.end and (state.result or state.seen_by is not None):
        yield "only an end has `result` and `seen_by`. Add `end`, or remove them."
    if sum(map(bool, (state.moves, state.judge, state.escalate))) > 1:
        yield "a state waits for one of `moves`, `judge` and `escalate`. Split it in two."
    if state.then and (state.judge or state.escalate or (state.moves and not state.required)):
        yield "nobody is awaited here, so `then` would be taken at once. Remove it."
    if state.deadline and not (state.waits or state.end):
        yield "`then` is taken at once here, so the deadline would never pass. Remove one of them."
    if state.required and not state.then and not any(move.to for move in state.moves.values()):
        yield "no move leads anywhere. Give one `to`, or say in `then` where to go once all have moved."


def _known(at: KeyPath, names: Iterable[str] | None, known: Collection[str], kind: str) -> Iterator[Fault]:
    for name in names or ():
        if name not in known:
            hint = suggestion(name, known) or (f" There are: {', '.join(sorted(known))}." if known else " Declare it.")
            yield Fault(at, f"there is no {kind} {name[:60]!r}.{hint}")


def _tool(at: KeyPath, name: str | None) -> Iterator[Fault]:
    if name is not None and ("." not in name.strip(".") or "*" in name or not name.isprintable() or len(name) > 256):
        yield Fault(at, "name one tool, like provider.tool.")


def read_protocol(source: Source) -> Document:
    """Raises BAD_CONFIG, with a line for each fault."""
    document, protocol = _checked(source)
    refuse_faults(source, leaks_in(protocol))
    return document


def read_configured_protocol(source: Source) -> Document:
    """One that would give away a secret is only withheld: release 0.1.0 took it, and its homes must still open."""
    document, protocol = _checked(source)
    until = f"Until then, no conversation can be opened under {protocol.name}."
    warnings = (source.describe(leak.where, f"{leak.problem} {until}") for leak in leaks_in(protocol))
    return replace(document, warnings=tuple(dict.fromkeys(warnings)))


def _checked(source: Source) -> tuple[Document, Protocol]:
    data = plain_data(source)
    protocol = validate(Protocol, data, source)
    refuse_faults(source, faults_in(protocol))
    return document_of(protocol.name, data), protocol


def parse_protocol(content: bytes) -> Protocol:
    """Of a document that has been checked."""
    return Protocol.model_validate(strictjson.load(content))


def library_names() -> list[str]:
    return sorted(path.stem for path in LIBRARY.glob("*.yaml"))


def library_file(name: str) -> Path:
    return LIBRARY / f"{name}.yaml"


@cache
def from_library(name: str) -> Document:
    return read_protocol(read_source(library_file(name)))
