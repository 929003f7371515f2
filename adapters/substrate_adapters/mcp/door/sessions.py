"""What the door remembers of each legacy client. It is in memory: after a restart, a client initializes again."""

from __future__ import annotations

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable

from substrate.adapter import Event, JsonObject, Tasks
from substrate_adapters.mcp.door import shapes
from substrate_adapters.mcp.door.feed import Feed
from substrate_adapters.mcp.door.fronts import Front
from substrate_adapters.mcp.door.messages import Fault
from substrate_adapters.mcp.door.reply import Reply
from substrate_adapters.mcp.protocol import CAPABILITIES, INVALID_REQUEST, LOG_LEVEL, ROOTS_VERSION

MOST_PER_AGENT = 1000
_FORGOTTEN_AFTER = 24 * 3600.0
# A subscription keeps its server running, which is not worth doing for a client that has vanished.
_UNHEARD_FOR = 300.0


class Session:
    def __init__(self, front: Front, capabilities: JsonObject) -> None:
        self.id = secrets.token_urlsafe(24)
        self.provider = front.provider
        self.meta: JsonObject = {CAPABILITIES: capabilities, LOG_LEVEL: "info"}
        """What a modern client would say with each request."""
        self.used = time.monotonic()
        self.open: dict[str | int, Callable[[], None]] = {}
        """The client's requests that are being served, each with the function that stops it."""
        self.asked: dict[str | int, asyncio.Future[JsonObject]] = {}
        """Ours to the client."""
        self.ids = itertools.count(1)
        self._stream: tuple[Reply, Callable[[], None]] | None = None
        self._subscriptions: dict[str, asyncio.Task[None] | None] = {}
        self._pause: asyncio.TimerHandle | None = None
        self.roots_changed()

    @property
    def busy(self) -> bool:
        return bool(self.open or self._stream)

    def roots_changed(self) -> None:
        if "roots" in self.meta[CAPABILITIES]:
            self.meta[ROOTS_VERSION] = secrets.token_urlsafe(9)

    async def subscribe(self, front: Front, uri: str) -> None:
        keeping = await Feed(front, self._tell).of_resource(uri)
        self.unsubscribe(uri)
        self._subscriptions[uri] = keeping
        self._pause_unless_heard()

    def unsubscribe(self, uri: str) -> None:
        if keeping := self._subscriptions.pop(uri, None):
            keeping.cancel()

    async def stream(self, front: Front, reply: Reply, stop: Callable[[], None]) -> None:
        """Carry what belongs to no request, until the broker stops. A later stream replaces this one."""
        if self._stream:
            self._stream[1]()
        self._stream = ours = (reply, stop)
        feed, resuming = Feed(front, self._tell), Tasks()
        try:
            notices = await feed.of_notices()
            reply.push(None)
            for uri in [uri for uri, keeping in self._subscriptions.items() if keeping is None or keeping.done()]:
                resuming.spawn(self._resume(front, uri))
            await asyncio.wait([notices])
        finally:
            feed.close()
            resuming.cancel()
            if self._stream is ours:
                self._stream, self.used = None, time.monotonic()
                self._pause_unless_heard()

    def close(self) -> None:
        for stop in [*self.open.values(), *([self._stream[1]] if self._stream else [])]:
            stop()
        for uri in list(self._subscriptions):
            self.unsubscribe(uri)

    async def _resume(self, front: Front, uri: str) -> None:
        try:
            await self.subscribe(front, uri)
        except Fault:
            return
        self._tell(Event(0, "resource_updated", {"uri": uri}))

    def _tell(self, event: Event) -> None:
        if self._stream and (message := shapes.announcement(event, self.meta[LOG_LEVEL])):
            self._stream[0].push(message)

    def _pause_unless_heard(self) -> None:
        def pause() -> None:
            for uri in [] if self._stream else list(self._subscriptions):
                self.unsubscribe(uri)
                self._subscriptions[uri] = None

        if self._pause:
            self._pause.cancel()
        self._pause = asyncio.get_running_loop().call_later(_UNHEARD_FOR, pause) if self._subscriptions else None


class Sessions:
    """A session's id is of no use to another agent, nor at another path."""

    def __init__(self) -> None:
        self._by_agent: dict[str, dict[str, Session]] = {}

    def begin(self, front: Front, capabilities: JsonObject) -> Session:
        sessions = self._by_agent.setdefault(front.caller.name, {})
        for old in sorted(sessions.values(), key=lambda session: (session.busy, session.used)):
            stale = not old.busy and time.monotonic() - old.used > _FORGOTTEN_AFTER
            if not stale and len(sessions) < MOST_PER_AGENT:
                break
            self.end(front, old)
        session = Session(front, capabilities)
        sessions[session.id] = session
        return session

    def find(self, front: Front, session_id: str) -> Session:
        session = self._by_agent.get(front.caller.name, {}).get(session_id)
        if session is None or session.provider != front.provider:
            raise Fault(INVALID_REQUEST, "The session has ended. Initialize again.", status=404)
        session.used = time.monotonic()
        return session

    def end(self, front: Front, session: Session) -> None:
        del self._by_agent[front.caller.name][session.id]
        session.close()

    def close(self) -> None:
        for sessions in self._by_agent.values():
            for session in sessions.values():
                session.close()
