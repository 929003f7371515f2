"""Whether a move says anything that its mover has not said, or been told, before."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from substrate.conversations.position import Position

_EVERYONE = "*"
_NOISE = re.compile(r"[\s.,;:!?'\"`*_~()\u2018-\u201f\u2026\u3001\u3002]+")


def note_progress(position: Position, agent: str, body: Any, audience: Sequence[str] | None) -> int:
    """Returns how many of the agent's moves in a row are now stale. A body that says nothing leaves that as it was."""
    if not (gist := gist_of(body)):
        return 0
    heard = position.heard.get(gist, {})
    since = min(heard.get(who, position.turn) for who in (agent, _EVERYONE))
    # Within a turn, two agents who say the same agree. Only what comes back in a later one is an echo.
    said_here = any(made["by"] == agent and gist_of(made["body"]) == gist for made in position.made)
    position.stale[agent] = position.stale.get(agent, 0) + 1 if said_here or since < position.turn else 0
    position.heard[gist] = dict.fromkeys([_EVERYONE] if audience is None else audience, position.turn) | heard
    return position.stale[agent]


def gist_of(body: Any) -> str:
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
