"""The ways to a client, and what was sent on a legacy client's, kept so that it can resume with `Last-Event-ID`."""

from __future__ import annotations

import asyncio
import re
import secrets
from abc import ABC, abstractmethod
from collections import Counter, deque
from typing import Protocol

from substrate.base.strictjson import JsonObject

_EVENT_ID = re.compile(r"([rs][0-9a-f]{16})-([0-9]{1,18})")
"""The name of a request's stream or of a session's standing one, and a number."""
_MOST_BYTES = 128 * 2**20
"""For all the streams of a door."""
_MOST_EARLIER_BYTES = 2**20
"""For the events of one stream before its newest, which may be a large answer."""
_UPKEEP = 1024
"""What a trail counts for beside its events."""
_KEPT_UNSENT = 600.0
# A write to a connection that has just died succeeds, so what was sent may still be asked for.
_KEPT_SENT = 120.0


def is_of_a_request(event_id: str) -> bool:
    return event_id.startswith("r") and bool(_EVENT_ID.fullmatch(event_id))


class Outlet(ABC):
    """The way to the client for what precedes one request's response, or for what belongs to no request."""

    can_stream = True
    gone = False
    """Nothing more can reach the client: its connection broke, and it has no event id to come back with."""
    trail: Trail | None = None
    made: list[str]
    """The ids of the calls that the request has made. With one, no status may invite the client to repeat it."""

    @abstractmethod
    def push(self, message: JsonObject | None) -> None:
        """Send a message ahead of the answer, or with None, only a sign of life."""

    @abstractmethod
    def stop(self) -> None:
        """Cancel the request, which then gets no answer."""


class Reader(Protocol):
    """The connection that a stream is now on."""

    def write(self, frame: bytes) -> None: ...

    def stop_reading(self) -> None:
        """The stream has ended, or has moved to another connection."""


class Trail:
    """One stream, across all the connections that carry it. It numbers its events, and keeps the latest."""

    def __init__(self, trails: Trails, agent: str, session_id: str, calls: list[str] | None) -> None:
        self.name = ("s" if calls is None else "r") + secrets.token_hex(8)
        self.agent = agent
        self.session_id = session_id
        self.calls = calls
        """The ids of the calls that its events are about. None on a standing stream, which has no end."""
        self.reader: Reader | None = None
        self.sent = False
        """It has ended, and all of it has been written to a connection."""
        self.size = 0
        self.expiry: asyncio.TimerHandle | None = None
        self._trails = trails
        self._frames: deque[bytes] = deque()
        self._count = 0
        self._ended = False

    def is_over_after(self, number: int) -> bool:
        return self._ended and number >= self._count

    def has_all_after(self, number: int) -> bool:
        return number >= self._count - len(self._frames)

    def marker(self, number: int) -> bytes:
        """An event that only gives the client an id to come back with."""
        return b"id: %b-%d\ndata:\n\n" % (self.name.encode(), number)

    def add(self, message: bytes) -> None:
        self._count += 1
        frame = b"id: %b-%d\nevent: message\ndata: %b\n\n" % (self.name.encode(), self._count, message)
        if self.reader:
            self.reader.write(frame)
        if self._trails.keeps(self):
            growth = len(frame)
            while self._frames and self.size + growth - len(frame) > _MOST_EARLIER_BYTES + _UPKEEP:
                growth -= len(self._frames.popleft())
            self._frames.append(frame)
            self._trails.grown(self, growth)

    def attach(self, reader: Reader, after: int) -> None:
        """Move to this connection, and send it the events that come after that one."""
        if self.reader:
            self.reader.stop_reading()
        self.reader = reader
        if self.expiry:
            self.expiry.cancel()
        for number, frame in enumerate(self._frames, self._count - len(self._frames) + 1):
            if number > after:
                reader.write(frame)
        if self._ended:
            self.end()

    def detach(self, reader: Reader) -> None:
        if self.reader is reader:
            self.reader = None
            if self.calls is None:
                self._trails.expire(self, _KEPT_UNSENT)

    def end(self) -> None:
        self._ended, self.sent = True, self.reader is not None
        if self.reader:
            self.reader.stop_reading()
            self.reader = None
        self._trails.expire(self, _KEPT_SENT if self.sent else _KEPT_UNSENT)

    def forget(self) -> None:
        self._frames.clear()
        if self.expiry:
            self.expiry.cancel()


class Trails:
    """Those of one door. When they take too much memory, the agent that has the most loses its oldest."""

    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self.size = 0
        self._most_bytes = most_bytes
        self._by_agent: dict[str, dict[str, Trail]] = {}
        self._sizes: Counter[str] = Counter()

    def begin(self, agent: str, session_id: str, calls: list[str] | None) -> Trail:
        trail = Trail(self, agent, session_id, calls)
        self._by_agent.setdefault(agent, {})[trail.name] = trail
        self.grown(trail, _UPKEEP)
        return trail

    def find(self, agent: str, session_id: str, event_id: str) -> tuple[Trail, int] | None:
        """The stream of this session that an event was sent on, and its number there."""
        found = _EVENT_ID.fullmatch(event_id)
        trail = self._by_agent.get(agent, {}).get(found[1]) if found else None
        return (trail, int(found[2])) if found and trail and trail.session_id == session_id else None

    def keeps(self, trail: Trail) -> bool:
        return trail.name in self._by_agent.get(trail.agent, ())

    def grown(self, trail: Trail, growth: int) -> None:
        trail.size += growth
        self._count(trail.agent, growth)
        while self.size > self._most_bytes:
            theirs = self._by_agent[max(self._sizes, key=self._sizes.__getitem__)].values()
            self.drop(next((one for one in theirs if one.sent), None) or next(iter(theirs)))

    def expire(self, trail: Trail, seconds: float) -> None:
        if trail.expiry:
            trail.expiry.cancel()
        if self.keeps(trail):
            trail.expiry = asyncio.get_running_loop().call_later(seconds, self.drop, trail)

    def drop(self, trail: Trail) -> None:
        if self.keeps(trail):
            del self._by_agent[trail.agent][trail.name]
            self._count(trail.agent, -trail.size)
            trail.forget()
            if not self._by_agent[trail.agent]:
                del self._by_agent[trail.agent], self._sizes[trail.agent]

    def drop_session(self, agent: str, session_id: str) -> None:
        for trail in [one for one in self._by_agent.get(agent, {}).values() if one.session_id == session_id]:
            self.drop(trail)

    def _count(self, agent: str, growth: int) -> None:
        self._sizes[agent] += growth
        self.size += growth
