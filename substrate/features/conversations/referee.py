"""The rules of the game: from a position and an event to the next position. No I/O, and no clock but the event's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.expressions import Undecided
from substrate.base.strictjson import JsonObject
from substrate.features.conversations import progress
from substrate.features.conversations.legality import check_move, check_opening, refusal
from substrate.features.conversations.position import (
    Cancelled,
    Elapsed,
    Event,
    Judged,
    Moved,
    Opened,
    Outcome,
    Position,
)
from substrate.features.conversations.protocol import Move, Protocol, Route, State
from substrate.policy.approvals.checks import TOOL as APPROVAL

_LARGEST_VARS = 2**22


@dataclass(frozen=True, slots=True)
class Ruling:
    position: Position
    audience: list[str] | None = None
    """Who may see the event. None is all participants, and the opener."""
    sealed: bool = False
    awaited: tuple[str, ...] = ()
    """Who let a deadline pass."""


def begin(protocol: Protocol, event: Opened) -> Ruling:
    """Raises BAD_ARGUMENTS."""
    check_opening(protocol, event)
    roles = {role: event.roles.get(role, []) for role in protocol.roles}
    values = {name: variable.initial for name, variable in protocol.vars.items()} | event.input
    play = _Play(protocol, Position(event.by, roles, event.goal, event.deadlines, values, event.edition), event.at_ms)
    play.go(protocol.start, "all_moved")
    if play.position.outcome and play.position.outcome["cause"] == "error":
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"It cannot begin like this. {play.position.outcome['note']}")
    is_private = any(protocol.vars[name].seen_by is not None for name in event.input)
    return Ruling(play.position, [event.by] if is_private else None)


def step(protocol: Protocol, position: Position, event: Event) -> Ruling:
    """Raises for an event that cannot happen now. A deadline or a verdict that is due is never refused."""
    play = _Play(protocol, position.copy(), event.at_ms)
    match event:
        case Moved():
            return play.move(check_move(protocol, position, event), event)
        case _ if position.outcome:
            raise SubstrateError(Reason.CONFLICT, "The conversation has ended already.")
        case Elapsed() if position.due_ms is not None and event.at_ms >= position.due_ms:
            return play.elapse(event)
        case Judged() if position.question:
            return play.take_verdict(event)
        case Cancelled():
            play.end("cancelled", note=f"{event.by} cancelled it.")
            return Ruling(play.position)
    raise SubstrateError(Reason.CONFLICT, f"The conversation is not waiting to be {event.kind}.")


class _Play:
    """One event's consequences, worked out on a copy."""

    def __init__(self, protocol: Protocol, position: Position, now_ms: int) -> None:
        self.position = position
        self._protocol = protocol
        self._now_ms = now_ms
        self._awaited: list[str] = []

    @property
    def _state(self) -> State:
        return self._protocol.states[self.position.state]

    def move(self, move: Move, event: Moved) -> Ruling:
        position, names = self.position, {"agent": event.by, "body": event.body}
        try:
            audience, values = self._audience(move, names), self._assigned(move.set, names)
        except Undecided as why:
            fault = f"That {event.move} cannot be taken in, as {why}."
            raise refusal(self._protocol, position, event.by, Reason.BAD_MOVE, fault) from None
        if position.is_first_edition:
            progress.note_move_in_first_edition(self._protocol, position, move, event, audience)
        else:
            progress.note_move(position, move, event)
        position.made.append({"by": event.by, "move": event.move, "body": event.body})
        position.last[event.move], position.vars = position.made[-1], values
        position.moves += 1

        before = position.copy()
        self._after_move(move, event, names)
        self._break_any_loop(before, event)
        return Ruling(self.position, audience, move.sealed)

    def elapse(self, event: Elapsed) -> Ruling:
        assert self._state.deadline
        self._awaited = self.position.awaited(self._protocol)
        for agent in self._awaited:
            self.position.missed[agent] = self.position.missed.get(agent, 0) + 1
        progress.note_silence(self.position, self._awaited)
        before = self.position.copy()
        self._follow(self._state.deadline.to, "deadline")
        self._break_any_loop(before, event)
        return Ruling(self.position, awaited=tuple(self._awaited))

    def take_verdict(self, event: Judged) -> Ruling:
        judge, escalation, deadline = self._state.judge, self._state.escalate, self._state.deadline
        assert deadline
        progress.note_verdict(self.position, event)
        if judge and not event.fault:
            self._follow(judge.to, "judge", {"verdict": event.verdict})
        elif escalation and not event.fault:
            self._follow(escalation.approved, "approved")
        elif escalation and event.fault == Reason.APPROVAL_DENIED:
            self._follow(escalation.denied, "denied")
        else:
            self._follow(deadline.to, "deadline" if event.fault == Reason.APPROVAL_EXPIRED else "judge_failed")
        if judge is None or (judge.seen_by is None and not self._protocol.keeps_secrets):
            return Ruling(self.position)
        return Ruling(self.position, self.position.holders(judge.seen_by or ()))

    def go(self, name: str, cause: str) -> None:
        """Enter a state, and pass through as many more as wait for nothing."""
        try:
            while way := self._enter(name, cause):
                name, cause = self._choose(way[0], {}), way[1]
        except Undecided as why:
            self._fail(why)

    def end(self, cause: str, *, note: str | None = None, result: Any = None) -> None:
        position = self.position
        position.due_ms = position.question = None
        position.outcome = Outcome(
            end=self._state.end if self._state.end and cause != "error" else "failure",
            state=position.state,
            cause=cause,
            awaited=self._awaited,
            missed=dict(position.missed),
            note=note,
            result=result,
        )

    def _after_move(self, move: Move, event: Moved, names: JsonObject) -> None:
        movers = {made["by"] for made in self.position.made if made["move"] == event.move}
        if move.to and len(movers) >= move.needs(len(self.position.eligible[event.move])):
            self._follow(move.to, "move", names)
        elif way := self._way_on():
            self._follow(*way)
        elif self._is_out_of_moves():
            self.end("max_moves")

    def _break_any_loop(self, before: Position, event: Event) -> None:
        """Takes back the step from `before`, unless it reached an end: an old answer may still settle the matter."""
        if before.is_first_edition:
            note = progress.loop_in_first_edition(self._protocol, before, self.position, event)
        else:
            note = progress.loop_in(self._protocol, before, self.position)
        if note is None or (self.position.outcome and self._state.end):
            return
        self.position = before
        progress.forget_loop(before)
        if self._protocol.no_progress.to:
            self.go(self._protocol.no_progress.to, "no_progress")
        else:
            self.end("no_progress")
        if outcome := self.position.outcome:
            outcome["note"] = outcome["note"] or note

    def _follow(self, route: Route, cause: str, extra: JsonObject | None = None) -> None:
        try:
            self.go(self._choose(route, extra or {}), cause)
        except Undecided as why:
            self._fail(why)

    def _choose(self, route: Route, extra: JsonObject) -> str:
        context = self.position.facts(self._protocol) | extra
        branch = next(one for one in route if one.when is None or self.position.holds(one.when, context))
        self.position.vars = self._assigned(branch.set, extra)
        return branch.to

    def _enter(self, name: str, cause: str) -> tuple[Route, str] | None:
        """Returns the way on, if the state is to be left at once."""
        position = self.position
        while (limit := self._protocol.states[name].limit) and position.visits.get(name, 0) >= limit.visits:
            name, cause = limit.to, "limit"
        position.state, position.turn, position.entered_ms = name, position.turn + 1, self._now_ms
        position.visits[name] = position.visits.get(name, 0) + 1
        position.made, position.eligible, position.due_ms, position.question = [], {}, None, None
        position.looping = None
        state = self._state
        if state.end:
            self.end(cause, result=state.result and self._value(state.result, {}))
            return None
        position.eligible = {label: self._narrowed(move.by, move.among, {}) for label, move in state.moves.items()}
        if way := self._way_on():
            return way[0], way[1] if state.moves else cause
        if state.moves and self._is_out_of_moves():
            self.end("max_moves")
            return None
        assert state.deadline
        seconds = position.deadlines.get(name, state.deadline.after)
        position.due_ms, position.question = self._now_ms + round(seconds * 1000), self._question(seconds)
        return None

    def _way_on(self) -> tuple[Route, str] | None:
        state = self._state
        if self.position.awaited(self._protocol):
            return None
        if state.then:
            return state.then, "all_moved"
        return (state.deadline.to, "no_quorum") if state.required and state.deadline else None

    def _question(self, seconds: float) -> JsonObject | None:
        if judge := self._state.judge:
            return {"tool": judge.call, "arguments": self._values(judge.arguments, {})}
        if escalation := self._state.escalate:
            arguments = {
                "question": escalation.ask,
                "details": {"goal": self.position.goal} | self._values(escalation.arguments, {}),
                "approvers": list(escalation.approvers),
                "excluded": self.position.participants,
                "expires": min(seconds, 365 * 86400),
            }
            return {"tool": APPROVAL, "arguments": arguments}
        return None

    def _is_out_of_moves(self) -> bool:
        return self._protocol.max_moves is not None and self.position.moves >= self._protocol.max_moves

    def _fail(self, why: Undecided) -> None:
        self.end("error", note=f"An expression of the state {self.position.state} failed, as {why}.")

    def _audience(self, move: Move, names: JsonObject) -> list[str] | None:
        if move.seen_by is None and move.seen_among is None:
            return None
        roles = tuple(self._protocol.roles) if move.seen_by is None else move.seen_by
        return [*dict.fromkeys([names["agent"], *self._narrowed(roles, move.seen_among, names)])]

    def _narrowed(self, roles: tuple[str, ...], among: str | None, extra: JsonObject) -> list[str]:
        if among is None:
            return self.position.holders(roles)
        names = self._value(among, extra)
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise Undecided("it gives no list of agents")
        chosen = set(names)
        return [agent for agent in self.position.holders(roles) if agent in chosen]

    def _assigned(self, sources: Mapping[str, str], extra: JsonObject) -> JsonObject:
        """The variables afterwards. Each expression reads them as they were before."""
        values = self.position.vars | self._values(sources, extra)
        if sources and len(strictjson.dump(values)) > _LARGEST_VARS:
            raise Undecided("the variables would be over 4 MiB")
        return values

    def _values(self, sources: Mapping[str, str], extra: JsonObject) -> JsonObject:
        return {name: self._value(source, extra) for name, source in sources.items()}

    def _value(self, source: str, extra: JsonObject) -> Any:
        return self.position.value(source, self.position.facts(self._protocol) | extra)
