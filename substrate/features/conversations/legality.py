"""Which moves an agent may make now. A refusal says so too, since that is what a model needs in order to recover."""

from collections.abc import Mapping
from typing import Any

from substrate.base.errors import Reason, SubstrateError
from substrate.base.expressions import Undecided
from substrate.base.names import suggestion
from substrate.base.schema import Schema
from substrate.features.conversations.position import Evidence, Moved, Opened, Position
from substrate.features.conversations.protocol import Move, Protocol

_MOST_NAMED = 8


def legal_moves(protocol: Protocol, position: Position, agent: str) -> dict[str, Move]:
    if position.outcome:
        return {}
    state = protocol.states[position.state]
    own = [made["move"] for made in position.made if made["by"] == agent]
    has_moved = any(name in state.required for name in own)
    return {
        name: move
        for name, move in state.moves.items()
        if agent in position.eligible[name] and (own.count(name) < move.times if move.optional else not has_moved)
    }


def check_move(protocol: Protocol, position: Position, event: Moved) -> Move:
    move = legal_moves(protocol, position, event.by).get(event.move)
    if position.outcome:
        raise refusal(protocol, position, event.by, Reason.OUT_OF_TURN, "The conversation has ended.")
    if position.due_ms is not None and event.at_ms >= position.due_ms:
        raise SubstrateError(Reason.OUT_OF_TURN, "This turn's deadline has passed. Wait for your next.", {"moves": []})
    if not _is_in_time(position, move, event.turn):
        fault = Reason.OUT_OF_TURN, f"That was meant for turn {event.turn}, and this is turn {position.turn}."
    elif move is None:
        fault = _why_not(protocol, position, event)
    elif wrong := move.body.fault_in(event.body):
        fault = Reason.BAD_MOVE, f"The body of {event.move} is wrong{wrong}."
    elif move.evidence and (lack := _lack_of_evidence(move.evidence, position, event.by, event.evidence)):
        fault = Reason.NO_EVIDENCE, f"{lack} Call {move.evidence} now, and then make the move again."
    elif objection := _objection(protocol, position, move, event):
        fault = Reason.BAD_MOVE, objection
    else:
        return move
    raise refusal(protocol, position, event.by, *fault)


def check_informed(protocol: Protocol, position: Position, event: Moved, told_turn: int | None) -> None:
    """A move that names no turn answers the last one that its mover was told of, and must not count in another."""
    move = legal_moves(protocol, position, event.by).get(event.move)
    if move and event.turn is None and not _is_in_time(position, move, told_turn):
        fault = f"You were last told of turn {told_turn}, which is over, and this is turn {position.turn}."
        details = {"state": position.state, "turn": position.turn, "moves": []}
        raise SubstrateError(Reason.OUT_OF_TURN, f"{fault} Wait for a new brief, and answer that.", details)


def refusal(protocol: Protocol, position: Position, agent: str, reason: Reason, fault: str) -> SubstrateError:
    legal, awaited = legal_moves(protocol, position, agent), position.awaited(protocol)
    if legal:
        advice = f"In {position.state} you may now make: {', '.join(legal)}."
    elif position.outcome:
        advice = "There is nothing more to do."
    else:
        named = ", ".join(awaited[:_MOST_NAMED]) + ", and others" * (len(awaited) > _MOST_NAMED)
        advice = f"You have no move in {position.state}{named and ', which awaits ' + named}. Wait for your turn."
    details = {"state": position.state, "turn": position.turn, "moves": [describe(*one) for one in legal.items()]}
    return SubstrateError(reason, f"{fault} {advice}", details)


def describe(name: str, move: Move) -> dict[str, Any]:
    facts = {
        "description": move.description,
        "schema": move.shape,
        "condition": move.when and (move.hint or move.when),
        "evidence": move.evidence,
        "optional": move.optional,
    }
    return {"move": name} | {key: value for key, value in facts.items() if value}


def check_opening(protocol: Protocol, event: Opened) -> None:
    inputs = {name: variable.input for name, variable in protocol.vars.items() if variable.input is not None}
    for field, given, known in (("roles", event.roles, protocol.roles), ("input", event.input, inputs)):
        for name in given.keys() - known.keys():
            hint = suggestion(name, known) or f" It has: {', '.join(known) or 'none'}."
            raise _bad(field, f"{protocol.name} has no {field.rstrip('s')} {name[:60]!r}.{hint}")
    for role, (least, most) in protocol.roles.items():
        if not least <= (count := len(event.roles.get(role, ()))) <= most:
            wanted = f"{least} to {most} agents" if least < most else f"{most} agent{'s' * (most > 1)}"
            raise _bad("roles", f"The role {role} takes {wanted}, and you gave {count}.")
    seated: set[str] = set()
    for agent in (agent for agents in event.roles.values() for agent in agents):
        if agent in seated:
            raise _bad("roles", f"{agent} is named twice. An agent has one seat.")
        seated.add(agent)
    for name, schema in inputs.items():
        if name not in event.input and protocol.vars[name].required:
            raise _bad("input", f"{protocol.name} needs the input {name}.")
        if name in event.input and (wrong := Schema(schema).fault_in(event.input[name])):
            raise _bad("input", f"The input {name} is wrong{wrong}.")
    _check_deadlines(protocol, event.deadlines)


def _is_in_time(position: Position, move: Move | None, meant_for: int | None) -> bool:
    return meant_for in (None, position.turn) or bool(move and move.late and meant_for == position.turn - 1)


def _check_deadlines(protocol: Protocol, deadlines: Mapping[str, float]) -> None:
    longest = {name: state.deadline.after for name, state in protocol.states.items() if state.deadline}
    for name, seconds in deadlines.items():
        if name not in longest:
            raise _bad("deadlines", f"No state {name[:60]!r} has a deadline. These have: {', '.join(longest)}.")
        if seconds > longest[name]:
            raise _bad(
                "deadlines", f"A deadline can only be shortened, and that of {name} is {longest[name]:g} seconds."
            )


def _bad(field: str, message: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_ARGUMENTS, message, {"field": f"/{field}"})


def _why_not(protocol: Protocol, position: Position, event: Moved) -> tuple[Reason, str]:
    name, role = event.move, position.role_of(event.by)
    here = protocol.states[position.state].moves.get(name)
    anywhere = [state.moves[name] for state in protocol.states.values() if name in state.moves]
    if not anywhere:
        return Reason.BAD_MOVE, f"{protocol.name} has no move {name[:60]!r}."
    if not any(role in move.by for move in anywhere):
        roles = " or ".join(anywhere[0].by)
        return Reason.WRONG_ROLE, f"You are {role or 'no participant'}, and {name} is for {roles}."
    if here and event.by in position.eligible[name]:
        return Reason.OUT_OF_TURN, "You have made your move in this turn."
    return Reason.OUT_OF_TURN, f"It is not your turn to {name}."


def _lack_of_evidence(tool: str, position: Position, agent: str, call: Evidence | None) -> str | None:
    """It says the same of another's call as of none, so that it tells nothing of what others do."""
    if call is None or call.agent != agent:
        return f"This move needs a successful call of {tool} that you made in this turn, and there is none."
    if call.tool != tool or call.state != "succeeded":
        return f"The call {call.id} is not a successful call of {tool}."
    if call.started_ms < position.entered_ms:
        return f"The call {call.id} was made before this turn began."
    return f"The call {call.id} has been used as evidence, or only repeated an earlier result." if call.spent else None


def _objection(protocol: Protocol, position: Position, move: Move, event: Moved) -> str | None:
    if move.when is None:
        return None
    cited = event.evidence and event.evidence.model_dump()
    context = position.facts(protocol) | {"agent": event.by, "body": event.body, "evidence": cited}
    wanted = move.hint or f"It must hold that {move.when}."
    try:
        return None if position.holds(move.when, context) else f"That {event.move} is not allowed. {wanted}"
    except Undecided as why:
        return f"That {event.move} cannot be checked, as {why}. {wanted}"
