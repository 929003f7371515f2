"""Which clients a server keeps something for, and how a client learns that it is gone."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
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
class _Stake:
    """What one client has at one server."""

    memories: set[Memory] = field(default_factory=set)
    telling_until: float | None = None


class ClientStates:
    """The clients of all servers. It outlasts a reload, which their providers do not."""

    def __init__(self) -> None:
        self._stakes: WeakKeyDictionary[ClientSession, dict[str, _Stake]] = WeakKeyDictionary()
        self._stand_ins: dict[str, ClientSession] = {}
        self._sweep_at = 0

    def stand_in(self, principal: str) -> ClientSession:
        """One session for all of a caller's requests that come in none, such as those of modern MCP over HTTP."""
        session = self._stand_ins.get(principal)
        if session and session.silent_for < FORGOTTEN_AFTER:
            return session
        if session or len(self._stand_ins) >= self._sweep_at:
            for name in [name for name, one in self._stand_ins.items() if one.silent_for >= FORGOTTEN_AFTER]:
                self._stand_ins.pop(name).end()
            self._sweep_at = 2 * len(self._stand_ins) + 1
        session = self._stand_ins[principal] = ClientSession()
        return session

    def note(self, session: ClientSession, name: str, memory: Memory) -> None:
        """The client may have left something there."""
        stakes = self._stakes.setdefault(session.continues or session, {})
        (stakes.get(name) or stakes.setdefault(name, _Stake())).memories.add(memory)

    def has_moved(self, session: ClientSession, name: str) -> bool:
        """Whether the client's last call to this server was before a restart of the broker, or on another node."""
        return name in (session.continues or session).used_elsewhere

    def arrived(self, session: ClientSession, name: str, *, stateful: bool) -> None:
        """For a client that has moved, once it is known whether the server keeps anything."""
        if stateful and self.has_moved(session, name):
            self.note(session, name, Memory(0, "the broker restarted, or you now reach another of its nodes"))
        (session.continues or session).used_elsewhere.discard(name)

    def told(self, session: ClientSession, name: str, memory: Memory) -> None:
        """The client has learnt of the loss from a call that was under way."""
        if stake := self._stakes.get(session.continues or session, {}).get(name):
            stake.memories.discard(memory)

    def losses(self, session: ClientSession, name: str, memory: Memory) -> list[Memory]:
        """What the client would miss if its next call went to `memory`."""
        stake = self._stakes.get(session.continues or session, {}).get(name)
        return [one for one in stake.memories if one.lost or one.keeper != memory.keeper] if stake else []

    async def refusal(self, session: ClientSession, name: str, losses: list[Memory]) -> StateLost:
        """A loss is told once. The answer is held back for a moment, so that the calls beside this one get it too."""
        stake, now = self._stakes[session.continues or session][name], asyncio.get_running_loop().time()
        if stake.telling_until is None or stake.telling_until < now:
            stake.telling_until = now + _TOGETHER
        await asyncio.sleep(stake.telling_until - now)
        stake.memories.difference_update(losses)
        return StateLost(name, losses[0].lost or "it was restarted")


class Clients:
    """The sessions that are using one instance. Each is one of them until it ends."""

    def __init__(self, on_leave: Callable[[], None]) -> None:
        self._on_leave = on_leave
        self._farewells: dict[ClientSession, Callable[[], None]] = {}

    @property
    def silent_for(self) -> float:
        """Seconds since any of them showed a sign of life. Infinite if there are none."""
        return min((session.silent_for for session in self._farewells), default=math.inf)

    def __contains__(self, session: ClientSession) -> bool:
        return session in self._farewells

    def add(self, session: ClientSession) -> None:
        if session not in self._farewells and not session.ended:
            self._farewells[session] = farewell = partial(self._leave, session)
            session.on_end.append(farewell)

    def clear(self) -> None:
        while self._farewells:
            session, farewell = self._farewells.popitem()
            session.on_end.remove(farewell)

    def _leave(self, session: ClientSession) -> None:
        del self._farewells[session]
        self._on_leave()
