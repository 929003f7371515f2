"""The life of one child process or HTTP session: it starts once, serves, and ends once."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Protocol

from substrate.adapter import Invocation, JsonObject
from substrate.base.tasks import Tasks
from substrate.kernel.providers import methods
from substrate.model.clientsession import ClientSession
from substrate_adapters.mcp.servers.server import Command, Server
from substrate_adapters.mcp.supervision.limit import LimitReached, ProcessLimit, Standing
from substrate_adapters.mcp.supervision.startup import USUAL, in_time
from substrate_adapters.mcp.supervision.states import FORGOTTEN_AFTER, Clients, Memory
from substrate_adapters.mcp.upstream.connector import Connector
from substrate_adapters.mcp.upstream.failures import Failure, Lost, SessionGone, Unsent
from substrate_adapters.mcp.upstream.hello import Hello
from substrate_adapters.mcp.upstream.session import ServerSession
from substrate_adapters.mcp.upstream.stdio import StderrTail

log = logging.getLogger("substrate.mcp")

# Bounds the work caused by a server that announces a change after every listing.
_BETWEEN_LISTINGS = 0.1
_AFTER_FAILED_LISTING = 5.0
# Clients send these of their own accord, to every server, and show nobody the errors.
_STATELESS_METHODS = frozenset({*methods.LISTINGS, methods.COMPLETE, methods.SUBSCRIBE})
_RESTARTED = "it was restarted"


class Owner(Protocol):
    name: str

    def listed(self, instance: Instance, session: ServerSession, definitions: dict[str, JsonObject]) -> None:
        """The instance has listed its tools. The first time, `started` is still false."""

    def noticed(self, instance: Instance, kind: str, data: JsonObject | None) -> None:
        """It said something that belongs to no call."""

    def ended(self, instance: Instance, failure: Failure | None) -> None:
        """It takes no more calls. There is no failure if it was retired."""


class NotStarted(Unsent):
    """What the calls that waited for an instance are told. `failure` is why it did not start."""

    def __init__(self, failure: Failure | None) -> None:
        super().__init__(str(failure))
        self.failure = failure


class Died(Lost):
    """The instance ended under a call, and what it kept for that caller went with it."""


class Instance:
    """One process or HTTP session of a server, with the clients that use it."""

    def __init__(
        self,
        agent: str | None,
        hello: Hello | None,
        server: Server,
        connector: Connector,
        limit: ProcessLimit,
        owner: Owner,
    ) -> None:
        self.name = owner.name
        self.agent = agent
        """The principal whose it is. None if it is shared, or nobody has used it yet."""
        self.hello = hello
        """What it is told of the MCP clients that it was started for."""
        self.modern = False
        self.local = server.project is not None
        self.stderr = StderrTail(server.secrets)
        self.started = False
        self.ended = False
        self.last_used = time.monotonic()
        self._server = server
        self._connector = connector
        self._limit = limit
        self._owner = owner
        self._session: ServerSession | None = None
        self._failure: Failure | None = None
        self._calls = 0
        self._waiting_to_claim = 0
        self._stateful = False
        self._memory = Memory(id(owner))
        self._clients = Clients(self._reconsider)
        self._settled = asyncio.Event()
        self._wake = asyncio.Event()
        self._gone = asyncio.Event()
        if server.client:
            self._clients.add(server.client)

    @property
    def pid(self) -> int | None:
        return self._session.transport.pid if self._session else None

    @property
    def listing_key(self) -> bytes | None:
        """Its hello's, if what it lists may depend on that."""
        return self.hello.key if self.hello and not self.modern else None

    @property
    def standing(self) -> Standing:
        silent_for = self._clients.silent_for
        if self._stateful and silent_for < self._server.idle:
            return Standing.ATTACHED
        if self._calls or self._waiting_to_claim or not (self.started or self.ended):
            return Standing.BUSY
        if silent_for >= FORGOTTEN_AFTER:
            return Standing.LEFT
        return Standing.DETACHED if self._stateful else Standing.STATELESS

    @property
    def claimed(self) -> bool:
        may_keep_state = self._stateful or not self.started
        return self._calls > 0 or (may_keep_state and self._clients.silent_for < FORGOTTEN_AFTER)

    def has_served(self, invocation: Invocation) -> bool:
        """Whether the client that makes this call has used it, and has not left since."""
        return self._client_of(invocation) in self._clients

    async def call(self, invocation: Invocation) -> JsonObject:
        if not (self._calls or self._limit.may_claim(self)):
            await self._claim(invocation)
        client = self._client_of(invocation)
        self._calls += 1
        try:
            if invocation.tool in _STATELESS_METHODS:
                return await (await self._ready(invocation)).call(invocation)
            with client.connected():
                return await self._call_for(client, invocation)
        finally:
            self._calls -= 1
            self.last_used = time.monotonic()
            if not self._calls:
                self._limit.notice()
                if self.ended:
                    self._wake.set()

    async def settled(self) -> None:
        """Return once it has started, or will not."""
        await self._settled.wait()

    def retire(self, why: str = _RESTARTED) -> None:
        """Take no more calls, and stop once those under way have ended. Its clients will be told `why`."""
        self._memory.lost = self._memory.lost or why
        self._end(None)

    async def live(self, delay: float, predecessor: Instance | None) -> None:
        background = Tasks()
        try:
            await self._wait_for_turn(delay, predecessor)
            del predecessor  # Or each instance would keep all the earlier ones in memory.
            session = await self._start()
            background.spawn(self._follow_tools(session))
            await self._serve()
        except Failure as failure:
            self._end(failure)
        except Exception:
            log.exception("Supervising an MCP server failed")
            self._end(Failure("The broker hit an error of its own. Its log has the cause."))
        finally:
            self._end(None)
            background.cancel()
            await self._clear_up(background)

    def _client_of(self, invocation: Invocation) -> ClientSession:
        return invocation.session or self._limit.attendance.stand_in(invocation.principal)

    async def _claim(self, invocation: Invocation) -> None:
        self._waiting_to_claim += 1
        try:
            with invocation.preparing():
                await self._limit.enter(self)
        except LimitReached as full:
            raise NotStarted(full) from None
        finally:
            self._waiting_to_claim -= 1

    async def _ready(self, invocation: Invocation) -> ServerSession:
        if not self.started:
            with invocation.preparing():
                await self._settled.wait()
        if not self.started or self._session is None:
            raise NotStarted(self._failure)
        return self._session

    async def _call_for(self, client: ClientSession, invocation: Invocation) -> JsonObject:
        attendance = self._limit.attendance
        if not self.ended:
            self._clients.add(client)
        if attendance.has_moved(client, self.name):
            await self._ready(invocation)
            attendance.arrived(client, self.name, stateful=self._stateful)
        if losses := attendance.losses(client, self.name, self._memory):
            with invocation.preparing():
                raise await attendance.refusal(client, self.name, losses)
        session = await self._ready(invocation)
        leaves_state = self._stateful and invocation.tool not in methods.TOOLS
        try:
            return await session.call(invocation)
        except Unsent:
            leaves_state = False
            raise
        except Lost as lost:
            if not (self.ended and self._stateful):
                raise
            leaves_state = False
            attendance.told(client, self.name, self._memory)
            raise Died(str(lost)) from lost.__cause__
        finally:
            if leaves_state:
                attendance.note(client, self.name, self._memory)

    async def _wait_for_turn(self, delay: float, predecessor: Instance | None) -> None:
        await asyncio.sleep(delay)
        if isinstance(self._server.target, Command):
            # The process before may still hold a lock file or a port.
            if predecessor:
                await predecessor._gone.wait()
            await self._limit.enter(self)

    async def _start(self) -> ServerSession:
        async with in_time(self._server, self.stderr):
            session = await self._connector.connect(self.stderr, self._keep, self.hello)
            definitions = await session.list_tools()
        self.modern = session.greeting.era == "modern"
        self._stateful = not self.modern and session.transport.has_session
        self._owner.listed(self, session, definitions)
        self.started, self.last_used = True, time.monotonic()
        session.on_end, session.on_notice = self._end, partial(self._owner.noticed, self)
        if session.failure:
            self._end(session.failure)
        self._settled.set()
        self._limit.notice()
        return session

    def _keep(self, session: ServerSession) -> None:
        self._session = session

    async def _serve(self) -> None:
        """Return once it has ended and has no calls left. A call sets no timer: this looks up when one might be due."""
        while (not self.ended or self._calls) and (left := self._time_left()) > 0:
            self._wake.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._wake.wait()
        self.retire("it was stopped while you were away (`idle`)")

    def _time_left(self) -> float:
        """Seconds for which it has to stay, if nothing more happens."""
        idle = self._server.idle
        if self._calls or self._waiting_to_claim or self._server.stays:
            return idle
        # Many HTTP clients leave without ending their session, and each would leave a process of its own behind.
        # A modern server waits for its callers too, since many keep things in memory whatever their protocol says.
        waits_for = max(idle, FORGOTTEN_AFTER) if self._stateful and not self._server.client else idle
        silent_for = self._clients.silent_for
        return max(idle - (time.monotonic() - self.last_used), waits_for - silent_for if silent_for < waits_for else 0)

    def _reconsider(self) -> None:
        self._limit.notice()
        self._wake.set()

    async def _follow_tools(self, session: ServerSession) -> None:
        while await session.tools_stale.wait() and not self.ended:
            try:
                async with asyncio.timeout(self._server.start_timeout or USUAL):
                    definitions = await session.list_tools()
            except (Failure, TimeoutError):
                # The tools last known stay on offer meanwhile.
                session.resynchronise()
                await asyncio.sleep(_AFTER_FAILED_LISTING)
                continue
            if not self.ended:
                self._owner.listed(self, session, definitions)
            await asyncio.sleep(_BETWEEN_LISTINGS)

    def _end(self, failure: Failure | None) -> None:
        if not self.ended:
            self.ended, self._failure = True, failure
            self._memory.lost = self._memory.lost or _why_lost(failure)
            self._clients.clear()
            self._owner.ended(self, failure)
            self._settled.set()
            self._wake.set()

    async def _clear_up(self, background: Tasks) -> None:
        try:
            if self._session:
                await self._session.close()
            await background.close()
        finally:
            self._session = None
            self._limit.leave(self)
            self._gone.set()


def _why_lost(failure: Failure | None) -> str:
    if isinstance(failure, SessionGone):
        return "its session ended"
    return "it exited or its connection broke" if failure else _RESTARTED
