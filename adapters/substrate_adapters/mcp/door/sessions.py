"""What the door remembers of each legacy client. It is in memory: after a restart, a client initializes again."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import anyio
from anyio import TaskHandle

from substrate.adapter import Caller, Event, JsonObject
from substrate.base import strictjson
from substrate.base.background import spawn
from substrate.model.clientsession import ClientSession
from substrate_adapters.mcp.door import shapes
from substrate_adapters.mcp.door.endpoints import McpEndpoint
from substrate_adapters.mcp.door.feed import Feed
from substrate_adapters.mcp.door.streams import Outlet, Trail, Trails
from substrate_adapters.mcp.door.tasks import SessionTasks
from substrate_adapters.mcp.jsonrpc import Fault, notification
from substrate_adapters.mcp.protocol import (
    CAPABILITIES,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    LISTS,
    LOG_LEVEL,
    ROOTS_VERSION,
)

MOST_PER_AGENT = 1000
_MOST_SUBSCRIPTIONS = 1000
_FORGOTTEN_AFTER = 24 * 3600.0
_BETWEEN_SWEEPS = 3600.0
# A subscription keeps its server running, which is not worth doing for a client that has vanished.
_WITHOUT_STREAM_FOR = 300.0
# A client opens its stream just after the handshake, and again just after it breaks.
_STREAM_TIMEOUT = 5.0
# So long after a break, what the providers say is still kept for a client that may resume its stream.
_STILL_LISTENING = 30.0

UNREACHABLE: JsonObject = {"error": {"code": INTERNAL_ERROR, "message": "The client cannot be reached."}}


class _Subscription(NamedTuple):
    keeping: TaskHandle[None]
    caller: Caller
    """It ends with this credential."""


class LegacySession:
    """Owns what one legacy client has open: requests both ways, subscriptions, tasks and its standing stream."""

    def __init__(self, endpoint: McpEndpoint, capabilities: JsonObject) -> None:
        self.id = secrets.token_urlsafe(24)
        self.agent = endpoint.caller.name
        self.provider = endpoint.provider
        self.client = endpoint.caller.session or ClientSession()
        self.client.ask = self._ask
        self.meta: JsonObject = {CAPABILITIES: capabilities}
        """What a modern client would say with each request."""
        self.used = time.monotonic()
        self.open: dict[str | int, Callable[[], None]] = {}
        """The client's requests that are being served, each with the function that stops it."""
        self.asked: dict[str | int, asyncio.Future[JsonObject]] = {}
        """Ours to the client."""
        self.tasks = SessionTasks(self.send)
        self._callers: tuple[Caller, Caller] | None = None
        self._stream: Outlet | None = None
        self._streaming = asyncio.Event()
        self._feed: Feed | None = None
        self._broken: Trail | None = None
        """The standing stream, while it is on no connection and the client may resume it."""
        self._subscriptions: dict[str, _Subscription] = {}
        self._missed: set[str] = set()
        """The subscriptions that had an update while there was no stream."""
        self._has_streamed = False
        self._pause: asyncio.TimerHandle | None = None
        self.roots_changed()

    @property
    def busy(self) -> bool:
        return bool(self.open or self._stream)

    def with_client(self, caller: Caller) -> Caller:
        """The caller as it is within this session. Nearly always it is the same as the last time."""
        if self._callers is None or self._callers[0] is not caller:
            self._callers = caller, replace(caller, session=self.client)
        return self._callers[1]

    def roots_changed(self) -> None:
        if "roots" in self.meta[CAPABILITIES]:
            self.meta[ROOTS_VERSION] = secrets.token_urlsafe(9)

    def send(self, message: JsonObject) -> None:
        """Tell the client something that belongs to none of its open requests."""
        if self._stream:
            self._stream.push(message)
        elif self._broken:
            self._broken.add(strictjson.dump(message))

    async def ask_through(self, reply: Outlet, request: JsonObject) -> JsonObject:
        """Put a request to the client in one of its streams, and return its response."""
        request_id = f"substrate-{secrets.token_hex(6)}"  # so that a late answer fits no later session's question
        params = request.get("params") or {}
        if params.get("mode") == "url":
            params = {"elicitationId": request_id} | params  # which only the legacy era has, and requires
        response: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self.asked[request_id] = response
        reply.push({"jsonrpc": "2.0", "id": request_id, "method": request["method"], "params": params})
        try:
            return await response
        finally:
            if self.asked.pop(request_id, None):
                reply.push(notification("notifications/cancelled", {"requestId": request_id}))

    async def subscribe(self, endpoint: McpEndpoint, uri: str) -> None:
        def deliver(event: Event) -> None:
            if self._stream is None:
                self._missed.add(uri)
            self._announce(event)

        if uri not in self._subscriptions and len(self._subscriptions) >= _MOST_SUBSCRIPTIONS:
            raise Fault(INVALID_REQUEST, f"A session may have {_MOST_SUBSCRIPTIONS} subscriptions. End one.")
        keeping = await Feed(endpoint, deliver).of_resource(uri)
        if earlier := self._subscriptions.get(uri):
            earlier.keeping.cancel()
        self._subscriptions[uri] = _Subscription(keeping, endpoint.caller)
        self._pause_without_stream()

    def unsubscribe(self, uri: str) -> None:
        self._missed.discard(uri)
        if subscription := self._subscriptions.pop(uri, None):
            subscription.keeping.cancel()

    async def stream(self, endpoint: McpEndpoint, reply: Outlet, *, resumed: bool = False) -> None:
        """Carry what belongs to no request, until the broker stops. A later stream replaces this one.

        `resumed` says that the client has been sent all that was kept for it since the last one broke.
        """
        if self._stream:
            self._stream.stop()
        self._stream, self._broken = reply, None
        feed: Feed = Feed(endpoint, lambda event: self._announce(event) if self._feed is feed else None)
        resuming: list[TaskHandle[None]] = []
        try:
            notices = await feed.of_notices()
            missed_nothing = resumed and self._feed is not None
            self._stop_listening(self._feed)
            self._feed = feed
            reply.push(None)
            self._streaming.set()
            stale = self._catch_up(endpoint.caller, missed_nothing)
            resuming = [spawn(endpoint.group, self._resume(endpoint, uri)) for uri in stale]
            await notices.wait()
        finally:
            if reply.trail and self._feed is feed and notices.status is TaskHandle.Status.PENDING:
                asyncio.get_running_loop().call_later(_STILL_LISTENING, self._stop_listening, feed)
            else:
                self._stop_listening(feed)
            for task in resuming:
                task.cancel()
            if self._stream is reply:
                self._broken = reply.trail
                self._stream, self.used = None, time.monotonic()
                self._streaming.clear()
                self._pause_without_stream()

    def close(self) -> None:
        for stop in [*self.open.values(), *([self._stream.stop] if self._stream else [])]:
            stop()
        for uri in list(self._subscriptions):
            self.unsubscribe(uri)
        self._pause_without_stream()
        while self.asked:
            if not (waiting := self.asked.popitem()[1]).done():
                waiting.set_result(UNREACHABLE)
        self.tasks.close()
        self._stop_listening(self._feed)
        self.client.ask = None
        self.client.end()

    async def _ask(self, request: JsonObject) -> JsonObject:
        with anyio.move_on_after(_STREAM_TIMEOUT):
            await self._streaming.wait()
        return await self.ask_through(self._stream, request) if self._stream else UNREACHABLE

    def _catch_up(self, caller: Caller, missed_nothing: bool) -> list[str]:
        """Returns the subscriptions that have to be made anew."""
        if missed_nothing:
            self._missed.clear()
        for name in LISTS if self._has_streamed and not missed_nothing else ():
            self._announce(Event(0, f"{name}_changed", {}))
        self._has_streamed = True
        return [
            uri
            for uri, held in self._subscriptions.items()
            if held.keeping.status is not TaskHandle.Status.PENDING or held.caller != caller or uri in self._missed
        ]

    async def _resume(self, endpoint: McpEndpoint, uri: str) -> None:
        try:
            await self.subscribe(endpoint, uri)
        except Fault:
            return
        self._missed.discard(uri)
        self._announce(Event(0, "resource_updated", {"uri": uri}))

    def _announce(self, event: Event) -> None:
        if message := shapes.announcement(event, self.meta.get(LOG_LEVEL, "debug")):
            self.send(message)

    def _stop_listening(self, feed: Feed | None) -> None:
        if feed:
            feed.close()
        if self._feed is feed:
            self._feed = None

    def _pause_without_stream(self) -> None:
        def pause() -> None:
            for subscription in () if self._stream else self._subscriptions.values():
                subscription.keeping.cancel()

        if self._pause:
            self._pause.cancel()
        self._pause = asyncio.get_running_loop().call_later(_WITHOUT_STREAM_FOR, pause) if self._subscriptions else None


class LegacySessions:
    """Those of one door, by agent. A session's id is of no use to another agent, nor at another path."""

    def __init__(self) -> None:
        self.trails = Trails()
        self._by_agent: dict[str, dict[str, LegacySession]] = {}
        self._swept = time.monotonic()

    def begin(self, endpoint: McpEndpoint, capabilities: JsonObject) -> LegacySession:
        if time.monotonic() - self._swept > _BETWEEN_SWEEPS:
            self._sweep()
        sessions = self._by_agent.setdefault(endpoint.caller.name, {})
        if len(sessions) >= MOST_PER_AGENT:
            self.end(min(sessions.values(), key=lambda session: (session.busy, session.used)))
        session = LegacySession(endpoint, capabilities)
        sessions[session.id] = session
        return session

    def find(self, agent: str, provider: str | None, session_id: str) -> LegacySession | None:
        """This counts as a use of it."""
        session, now = self._by_agent.get(agent, {}).get(session_id), time.monotonic()
        if not session or session.provider != provider or (now - session.used > _FORGOTTEN_AFTER and not session.busy):
            return None
        session.used = now
        return session

    def end(self, session: LegacySession) -> None:
        self._by_agent.get(session.agent, {}).pop(session.id, None)
        self.trails.drop_session(session.agent, session.id)
        session.close()

    def close(self) -> None:
        for sessions in self._by_agent.values():
            for session in sessions.values():
                session.close()

    def _sweep(self) -> None:
        """Every agent's, since one that is revoked or gone never begins another."""
        self._swept = time.monotonic()
        for agent, sessions in list(self._by_agent.items()):
            for session in list(sessions.values()):
                if self._swept - session.used > _FORGOTTEN_AFTER and not session.busy:
                    self.end(session)
            if not sessions:
                del self._by_agent[agent]
