"""Whether a conversation is going round in a circle: every side only repeats itself, exactly.

The sides are all who have had a turn since the repeated words were first said, and whoever is to move next. A judge is
one too. Anything new, from anyone, starts the count again, and silence is no repeat.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

from substrate.base import strictjson
from substrate.features.conversations.events import Judged, Moved
from substrate.features.conversations.position import Position
from substrate.features.conversations.protocol import Move, Protocol

_JUDGE = ""
_NOTHING: tuple[Any, ...] = (None, "", [], {})


def note_move(position: Position, move: Move, event: Moved) -> None:
    cited = event.evidence and [event.evidence.args, event.evidence.value]
    if move.repeatable or event.body in _NOTHING:
        _note_routine(position, event.by, event.move, [event.body, cited])
        return
    digest = _digest([event.by, position.state, event.move, event.body, cited])
    if is_repeat := digest in position.said:
        first = position.said[digest]
        position.loop = [min(first, position.loop[0]) if position.loop else first, position.turn]
    position.said.setdefault(digest, position.turn)
    _count(position, event.by, is_repeat)


def note_verdict(position: Position, event: Judged) -> None:
    _note_routine(position, _JUDGE, "", [event.verdict, event.fault])


def note_silence(position: Position, agents: Iterable[str]) -> None:
    if position.said:
        position.active |= dict.fromkeys(agents, position.turn)


def loop_in(protocol: Protocol, before: Position, after: Position) -> str | None:
    """What to say of the loop, if the step between these two closes one."""
    # Only a turn with a repeat in it can, which is what the checker's graph assumes.
    if not before.loop or before.loop[1] != before.turn:
        return None
    awaited = after.awaited(protocol)
    if awaited and after.turn == before.turn:
        return None
    following = [_JUDGE] if after.question else awaited or [one for some in after.eligible.values() for one in some]
    sides = {side for side, turn in before.active.items() if turn >= before.loop[0]}.union(following)
    if any(before.repeats.get(side, 0) < protocol.no_progress.after for side in sides):
        return None
    return f"Every side said nothing new in {protocol.no_progress.after} moves in a row."


def forget_loop(position: Position) -> None:
    position.repeats, position.loop = {}, None


def _note_routine(position: Position, side: str, name: str, content: Any) -> None:
    """What may be said again, such as a vote, begins no loop. So only the latest is kept, and only once one can."""
    if position.said:
        slot, digest = f"{side}/{position.state}/{name}", _digest(content)
        _count(position, side, position.routine.get(slot) == digest)
        position.routine[slot] = digest


def _count(position: Position, side: str, is_repeat: bool) -> None:
    position.active[side] = position.turn
    if is_repeat:
        position.repeats[side] = position.repeats.get(side, 0) + 1
    else:
        forget_loop(position)


def _digest(value: Any) -> str:
    return hashlib.sha256(strictjson.canonical(value)).hexdigest()[:24]
