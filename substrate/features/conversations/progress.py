"""Whether a conversation is going round in a circle: every side only repeats itself, exactly.

The sides are all who have had a turn since the repeated words were first said, and whoever is to move next. A judge is
one too. Anything new, from anyone, starts the count again, and silence is no repeat.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from substrate.base import strictjson
from substrate.features.conversations.position import Event, Judged, Moved, Position
from substrate.features.conversations.protocol import Move, Protocol

_JUDGE = ""
_NOTHING: tuple[Any, ...] = (None, "", [], {})

_EVERYONE = "*"
_NOISE = re.compile(r"[\s.,;:!?'\"`*_~()\u2018-\u201f\u2026\u3001\u3002]+")


# The first edition finds a loop where one agent says what it has said or been told, give or take case and
# punctuation. Conversations that were opened under it replay by it, so what follows must not change.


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
    position.repeats, position.loop, position.stale, position.looping = {}, None, {}, None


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


def note_move_in_first_edition(
    protocol: Protocol, position: Position, move: Move, event: Moved, audience: Sequence[str] | None
) -> None:
    if not move.repeatable and _stale_moves(position, event.by, event.body, audience) >= protocol.no_progress.after:
        position.looping = position.looping or event.by


def loop_in_first_edition(protocol: Protocol, before: Position, after: Position, event: Event) -> str | None:
    """Whoever else is awaited has their say first, unless the loop is one of optional moves."""
    if not before.looping:
        return None
    if isinstance(event, Moved) and after.turn == before.turn:
        is_optional = protocol.states[before.state].moves[event.move].optional
        if not is_optional or before.looping != event.by:
            return None
    return f"{before.looping} said nothing new in {protocol.no_progress.after} moves in a row."


def _stale_moves(position: Position, agent: str, body: Any, audience: Sequence[str] | None) -> int:
    """How many of the agent's moves in a row are now stale. A body that says nothing leaves that as it was."""
    if not (gist := _gist_of(body)):
        return 0
    heard = position.heard.get(gist, {})
    since = min(heard.get(who, position.turn) for who in (agent, _EVERYONE))
    # Within a turn, two agents who say the same agree. Only what comes back in a later one is an echo.
    said_here = any(made["by"] == agent and _gist_of(made["body"]) == gist for made in position.made)
    position.stale[agent] = position.stale.get(agent, 0) + 1 if said_here or since < position.turn else 0
    position.heard[gist] = dict.fromkeys([_EVERYONE] if audience is None else audience, position.turn) | heard
    return position.stale[agent]


def _gist_of(body: Any) -> str:
    """The same for bodies that differ only in case, spacing, punctuation or the names of their fields."""
    words = "\n".join(filter(None, _words(body)))
    return words and hashlib.sha256(words.encode(errors="replace")).hexdigest()[:24]


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _words(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _words(item)
    elif isinstance(value, str):
        yield _NOISE.sub(" ", unicodedata.normalize("NFKC", value).casefold()).strip()
    elif value is not None:
        yield str(value)
