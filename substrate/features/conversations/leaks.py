"""Finds secrets that would reach every role only because a `seen_by` was left out. No I/O.

A variable or a result that names its audience, like a `tell`, is the author's own decision to disclose.
"""

from collections.abc import Collection, Iterator, Mapping

from substrate.config.documents import Fault
from substrate.config.source import KeyPath
from substrate.features.conversations.graph import routes_of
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
