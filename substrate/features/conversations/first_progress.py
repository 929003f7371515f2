"""How the first edition finds a loop: one agent says what it has said or been told, give or take case and punctuation.

Conversations that were opened under it replay by it, so it must not change.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from substrate.features.conversations.events import Event, Moved
from substrate.features.conversations.position import Position
from substrate.features.conversations.protocol import Move, Protocol

_EVERYONE = "*"
_NOISE = re.compile(r"[\s.,;:!?'\"`*_~()\u2018-\u201f\u2026\u3001\u3002]+")


def note_move(protocol: Protocol, position: Position, move: Move, event: Moved, audience: Sequence[str] | None) -> None:
    if not move.repeatable and _stale_moves(position, event.by, event.body, audience) >= protocol.no_progress.after:
        position.looping = position.looping or event.by


def loop_in(protocol: Protocol, before: Position, after: Position, event: Event) -> str | None:
    """Whoever else is awaited has their say first, unless the loop is one of optional moves."""
    if not before.looping:
        return None
    if isinstance(event, Moved) and after.turn == before.turn:
        is_optional = protocol.states[before.state].moves[event.move].optional
        if not is_optional or before.looping != event.by:
            return None
    return f"{before.looping} said nothing new in {protocol.no_progress.after} moves in a row."


def forget_loop(position: Position) -> None:
    position.stale, position.looping = {}, None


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
