"""Finds secrets that would reach every role because a `seen_by` was left out, and roles that must act on something
that they cannot see. No I/O.

A variable or a result that names its audience, like a `tell`, is the author's own decision to disclose. All goes by
roles: what `among` and `seen_among` make of them is known only as a conversation runs.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from substrate.config.documents import Fault
from substrate.config.source import KeyPath
from substrate.features.conversations.graph import Edge, routes_of, ways_from
from substrate.features.conversations.protocol import Move, Protocol, State, expression


def leaks_in(protocol: Protocol) -> Iterator[Fault]:
    """Of a protocol that has passed the checker."""
    for name, state in protocol.states.items():
        at, secrets = ("states", name), _secrets(protocol, state)
        if state.result and state.seen_by is None and (secret := _read(state.result, secrets)):
            yield _fault((*at, "result"), secret, "this end")
        for label, move in state.moves.items():
            known = secrets | _own_body(protocol, label, move) | ({} if move.sealed else _sealed(state))
            yield from _in_set(protocol, (*at, "moves", label), move.set, known)
        for edge, route in routes_of(protocol, name):
            known = secrets
            if edge.where[2] == "moves":
                known = secrets | _own_body(protocol, edge.label, state.moves[edge.label])
            for index, branch in enumerate(route):
                yield from _in_set(protocol, (*edge.where, index) if len(route) > 1 else edge.where, branch.set, known)


_Secrets = dict[tuple[str, ...], str]
"""Paths that some role may not read, each with the words for it."""


def _secrets(protocol: Protocol, here: State) -> _Secrets:
    found: _Secrets = {}
    for name, variable in protocol.vars.items():
        if _leaves_out(protocol, variable.seen_by):
            found["vars", name] = f"the hidden variable {name}"
    for state in protocol.states.values():
        for name, move in state.moves.items():
            if _is_private(protocol, move):
                found["last", name] = f"the private move {name}"
                if state is here:
                    found["moves",] = found["last", name]
    judge = here.judge
    if judge and (protocol.keeps_secrets if judge.seen_by is None else _leaves_out(protocol, judge.seen_by)):
        found["verdict",] = "a private verdict"
    return found


def _own_body(protocol: Protocol, name: str, move: Move) -> _Secrets:
    return {("body",): f"the private move {name}"} if _is_private(protocol, move) else {}


def _sealed(state: State) -> _Secrets:
    """They are secrets only while their turn lasts, and so to what another move sets in it."""
    names = [name for name, move in state.moves.items() if move.sealed]
    return {path: f"the sealed move {name}" for name in names for path in (("last", name), ("moves",))}


def _is_private(protocol: Protocol, move: Move) -> bool:
    if move.seen_among:
        return True
    sole_mover = move.by if len(move.by) == 1 and protocol.roles[move.by[0]].most == 1 else ()
    return move.seen_by is not None and _leaves_out(protocol, (*move.seen_by, *sole_mover))


def _leaves_out(protocol: Protocol, seen_by: Collection[str] | None) -> bool:
    return seen_by is not None and any(role not in seen_by for role in protocol.roles)


def _in_set(protocol: Protocol, at: KeyPath, values: Mapping[str, str], secrets: _Secrets) -> Iterator[Fault]:
    for name, source in values.items():
        if protocol.vars[name].seen_by is None and (secret := _read(source, secrets)):
            yield _fault((*at, "set", name), secret, f"the variable {name}")


def _read(source: str, secrets: _Secrets) -> str | None:
    """A path reads a secret if it leads into it, or stops above it."""
    for path in expression(source).paths:
        for hidden, words in secrets.items():
            if path[: len(hidden)] == hidden[: len(path)]:
                return words
    return None


def _fault(at: KeyPath, secret: str, holder: str) -> Fault:
    remedy = f"Give {holder} a `seen_by` with the roles that may see it, even if that is all of them."
    return Fault(at, f"this reads {secret}, and every role would see the value. {remedy}")


def blind_moves(protocol: Protocol, edges: Sequence[Edge]) -> Iterator[Fault]:
    reach = {name: ways_from(name, edges).keys() for name in protocol.states}
    for name, state in protocol.states.items():
        earlier = [other for other in protocol.states if name in reach[other]]
        visibility, incoming = _Visibility(protocol, name, earlier), _leading_to(protocol, name, edges)
        for label, move in state.moves.items():
            for role in move.by:
                for key, problem in visibility.lacks(role, move, incoming):
                    yield Fault(("states", name, "moves", label, key), problem)


def _leading_to(protocol: Protocol, name: str, edges: Sequence[Edge]) -> list[Edge]:
    """Also by way of states without moves: what a judge has let through is still what the next mover must answer."""
    backward = [replace(edge, source=edge.target, target=edge.source) for edge in edges]
    between = ways_from(name, (edge for edge in backward if not protocol.states[edge.target].moves))
    return [edge for edge in edges if edge.target == name or edge.target in between]


class _Visibility:
    def __init__(self, protocol: Protocol, name: str, earlier: Sequence[str]) -> None:
        self._protocol = protocol
        self._state = protocol.states[name]
        self._earlier = earlier
        self._told = {path[:2] for source in self._state.tell.values() for path in expression(source).paths}

    def lacks(self, role: str, move: Move, incoming: Sequence[Edge]) -> Iterator[tuple[str, str]]:
        if move.about is None and not move.optional:
            for edge in incoming:
                for name in edge.after:
                    if not self._sees(role, name, self._protocol.states[edge.source].moves[name]):
                        advice = "Add the role to its `seen_by`, or say in `about` what this move does depend on."
                        yield "by", f"{role} must answer {name}, made in {edge.source}, and cannot see it. {advice}"
        for name in move.about or ():
            if fault := self._hidden(role, "vars" if name in self._protocol.vars else "last", name):
                yield "about", f"{role} must act on {name}, {fault}"
        for path in expression(move.when).paths if move.when else ():
            for kind, name in self._read_by(path):
                if fault := self._hidden(role, kind, name):
                    yield "when", f"{role} must satisfy a guard that reads {name}, {fault}"

    def _read_by(self, path: tuple[str, ...]) -> list[tuple[str, str]]:
        everything = {
            "vars": [*self._protocol.vars],
            "last": [name for state in self._protocol.states.values() for name in state.moves],
            "moves": [*self._state.moves],
        }.get(path[0], [])
        named = path[1:2] if path[0] in ("vars", "last") else ()
        return [(path[0], name) for name in named or everything if name in everything]

    def _hidden(self, role: str, kind: str, name: str) -> str | None:
        remedy = "Add the role to its `seen_by`, or `tell` it in this state."
        if kind == "vars":
            seen_by = self._protocol.vars[name].seen_by
            is_seen = seen_by is None or role in seen_by or ("vars", name) in self._told
            return None if is_seen else f"which it cannot see. {remedy}"
        here = self._state.moves.get(name)
        before = [move for state in self._earlier if (move := self._protocol.states[state].moves.get(name))]
        if here and here.sealed and (kind == "moves" or not before):
            return "which is sealed until this turn is over. Act on it in a later state."
        if not (here or before):
            return "which is never made before this state."
        made = [here] if here and kind == "moves" else [*before, *filter(None, [here])]
        return None if all(self._sees(role, name, move) for move in made) else f"which it cannot see. {remedy}"

    def _sees(self, role: str, name: str, move: Move) -> bool:
        is_its_own = move.by == (role,) and self._protocol.roles[role].most == 1
        return move.seen_by is None or role in move.seen_by or is_its_own or ("last", name) in self._told
