"""Which clients a server keeps something for, and how a client learns that it is gone."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from substrate.adapter import NotDelivered, Reason, SubstrateError
from substrate.model.clientsession import ClientSession

FORGOTTEN_AFTER = 24 * 3600.0
"""A client that has shown no sign of life for so long is taken to have left."""

# Calls that a client sent together arrive within this time, and none of them may find the server empty.
_TOGETHER = 0.1


class StateLost(NotDelivered):
    """Refuses a call that would otherwise find a server without what its caller had put there."""

    def __init__(self, name: str, why: str) -> None:
        message = (
            f"The server {name} no longer has what your earlier calls left in it, because {why}. "
            "This call was not made. The next one finds the server as new, so first set up again what you need."
        )
        SubstrateError.__init__(self, Reason.STATE_LOST, message, {"provider": name})


@dataclass(slots=True, eq=False)
class Memory:
    """Stands for all that one process or HTTP session holds, and outlives it."""

    keeper: int
    """Tells the providers of one name apart. A reload or a new login makes another."""
    lost: str | None = None
    """Why it is gone."""


@dataclass(slots=True)
class ClientState:
    """Where one client may have left something at one server."""

    memories: set[Memory] = field(default_factory=set)
    refusing_until: float = 0.0

    async def refusal(self, name: str, losses: list[Memory]) -> StateLost:
        """A loss is told once. The answer is held back for a moment, so that the calls beside this one get it too."""
        now = time.monotonic()
        if self.refusing_until < now:
            self.refusing_until = now + _TOGETHER
        await asyncio.sleep(self.refusing_until - now)
        self.memories.difference_update(losses)
        return StateLost(name, losses[0].lost or "it was restarted")


class ClientStates:
    """The clients of all servers. It outlasts a reload, which their providers do not."""

    def __init__(self) -> None:
        self._states: WeakKeyDictionary[ClientSession, defaultdict[str, ClientState]] = WeakKeyDictionary()
        self._stand_ins: dict[str, ClientSession] = {}
        self._sweep_at = 0

    def of(self, session: ClientSession, server: str) -> ClientState:
        return self._states.setdefault(session.continues or session, defaultdict(ClientState))[server]

    def stand_in(self, principal: str) -> ClientSession:
        """One session for all of a caller's requests that come in none, such as those of modern MCP over HTTP."""
        session = self._stand_ins.get(principal)
        if session and (session.connections or time.monotonic() - session.last_seen < FORGOTTEN_AFTER):
            return session
        if session or len(self._stand_ins) >= self._sweep_at:
            for name in [name for name, one in self._stand_ins.items() if one.silent_for >= FORGOTTEN_AFTER]:
                self._stand_ins.pop(name).end()
            self._sweep_at = 2 * len(self._stand_ins) + 1
        session = self._stand_ins[principal] = ClientSession()
        return session
