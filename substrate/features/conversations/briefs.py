"""What one agent is told of a conversation: all that it needs in order to move, and nothing that it may not see."""

from collections.abc import Collection
from typing import NotRequired

from typing_extensions import TypedDict

from substrate.base.expressions import Undecided
from substrate.base.strictjson import JsonObject
from substrate.features.conversations.legality import describe, legal_moves
from substrate.features.conversations.position import Outcome, Position
from substrate.features.conversations.protocol import Protocol


class Brief(TypedDict):
    id: str
    protocol: str
    goal: str
    role: str | None
    roles: dict[str, list[str]]
    state: str
    turn: int
    your_turn: bool
    instructions: NotRequired[str]
    facts: JsonObject
    unknown: NotRequired[dict[str, str]]
    history: list[JsonObject]
    earlier: NotRequired[bool]
    moves: list[JsonObject]
    awaited: list[str]
    seconds_left: NotRequired[float]
    outcome: NotRequired[Outcome]


def brief_of(id: str, protocol: Protocol, position: Position, agent: str | None, now_ms: int) -> Brief:
    """With no history yet. `agent` is None for an operator, who sees everything."""
    state, role, awaited = protocol.states[position.state], position.role_of(agent or ""), position.awaited(protocol)
    brief = Brief(
        id=id,
        protocol=protocol.name,
        goal=position.goal,
        role=role,
        roles=position.roles,
        state=position.state,
        turn=position.turn,
        your_turn=agent in awaited,
        facts=_variables(protocol, position, agent, role),
        history=[],
        moves=[describe(*one) for one in legal_moves(protocol, position, agent or "").items()],
        awaited=awaited,
    )
    for name, source in state.tell.items() if role else ():
        try:
            brief["facts"][name] = position.value(source, position.facts(protocol) | {"agent": agent})
        except Undecided as why:
            brief["facts"][name] = None
            brief.setdefault("unknown", {})[name] = f"It cannot be worked out, as {why}."
    if state.description:
        brief["instructions"] = state.description
    if position.due_ms is not None:
        brief["seconds_left"] = max(0, position.due_ms - now_ms) / 1000
    if outcome := outcome_for(protocol, position, agent):
        brief["outcome"] = outcome
    return brief


def outcome_for(protocol: Protocol, position: Position, agent: str | None) -> Outcome | None:
    seen_by = protocol.states[position.state].seen_by
    if position.outcome is None or agent in (None, position.opener) or _sees(position.role_of(agent or ""), seen_by):
        return position.outcome
    return position.outcome | {"result": None}


def history_line(entry: JsonObject) -> JsonObject | None:
    """An entry of the transcript as a line of history. None for one that the rest of the brief says already."""
    event, turn = entry["event"], {"turn": entry["turn"]}
    match event["kind"]:
        case "moved":
            evidence = event["evidence"]
            cited = {"evidence": {name: evidence[name] for name in ("id", "tool")}} if evidence else {}
            return turn | {name: event[name] for name in ("by", "move", "body")} | cited
        case "elapsed":
            return turn | {"deadline_missed_by": entry["awaited"]}
        case "judged":
            return turn | ({"judge_failed": event["fault"]} if event["fault"] else {"verdict": event["verdict"]})
    return None


def _variables(protocol: Protocol, position: Position, agent: str | None, role: str | None) -> JsonObject:
    seen = (name for name, variable in protocol.vars.items() if agent is None or _sees(role, variable.seen_by))
    withheld = _under_seal(protocol, position, agent) if agent else set()
    return {name: position.vars[name] for name in seen if name not in withheld}


def _under_seal(protocol: Protocol, position: Position, agent: str) -> set[str]:
    """The variables that another's sealed move may have set in this turn, whichever move that was."""
    sealed = {name: move for name, move in protocol.states[position.state].moves.items() if move.sealed}
    is_touched = any(made["move"] in sealed and made["by"] != agent for made in position.made)
    return {name for move in sealed.values() for name in move.set} if is_touched else set()


def _sees(role: str | None, seen_by: Collection[str] | None) -> bool:
    return seen_by is None or role in seen_by
