"""The life of one child process or HTTP session: it starts once, serves, and ends once."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

import anyio

from substrate.adapter import Invocation, JsonObject
from substrate.base.background import spawn
from substrate.kernel.providers import methods
from substrate.model.clientsession import ClientSession
from substrate_adapters.mcp.servers.server import Command, Server
from substrate_adapters.mcp.supervision.limit import LimitReached, ProcessLimit, Standing
from substrate_adapters.mcp.supervision.startup import USUAL, in_time
from substrate_adapters.mcp.supervision.states import FORGOTTEN_AFTER, ClientState, Memory
from substrate_adapters.mcp.upstream.connector import Connector
from substrate_adapters.mcp.upstream.failures import Failure, Lost, SessionGone, Unsent
from substrate_adapters.mcp.upstream.handshake import Hello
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
        self._clients: dict[ClientSession, tuple[ClientState, Callable[[], None]]] = {}
        """Each that has used it and not ended since, with its state here and what it calls when it ends."""
        self._settled = asyncio.Event()
        self._wake = asyncio.Event()
        self.gone = asyncio.Event()
        if server.client:
            self._admit(server.client)

    @property
    def pid(self) -> int | None:
        return self._session.transport.pid if self._session else None

    @property
    def listing_key(self) -> bytes | None:
        """Its hello's, if what it lists may depend on that."""
        return self.hello.key if self.hello and not self.modern else None

    @property
    def standing(self) -> Standing:
        silent_for = self._silent_for()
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
        return self._calls > 0 or (may_keep_state and self._silent_for() < FORGOTTEN_AFTER)

    def has_served(self, invocation: Invocation) -> bool:
        """Whether the client that makes this call has used it, and has not left since."""
        return (invocation.session or self._limit.clients.stand_in(invocation.principal)) in self._clients

    async def call(self, invocation: Invocation) -> JsonObject:
        if not (self._calls or self._limit.may_claim(self)):
            await self._claim(invocation)
        self._calls += 1
        try:
            if invocation.tool in _STATELESS_METHODS:
                return await (await self._ready(invocation)).call(invocation)
            return await self._call_for_client(invocation)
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

    async def live(self, delay: float, after: asyncio.Event | None) -> None:
        """All its life, in one task: cancelled once, it still stops its process."""
        try:
            await self._wait_for_turn(delay, after)
            session = await self._start()
            spawn(session.group, self._follow_tools(session))
            await self._serve()
        except Failure as failure:
            self._end(failure)
        except Exception:
            log.exception("Supervising an MCP server failed")
            self._end(Failure("The broker hit an error of its own. Its log has the cause."))
        finally:
            self._end(None)
            await self._clear_up()

    def _admit(self, client: ClientSession) -> ClientState:
        def leave() -> None:
            del self._clients[client]
            self._limit.notice()
            self._wake.set()

        state = self._limit.clients.of(client, self.name)
        if not (self.ended or client.ended):
            self._clients[client] = state, leave
            client.on_end.append(leave)
        return state

    def _silent_for(self) -> float:
        """Seconds since any of its clients showed a sign of life. Infinite if there are none."""
        return min((client.silent_for for client in self._clients), default=math.inf)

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

    async def _call_for_client(self, invocation: Invocation) -> JsonObject:
        client = invocation.session or self._limit.clients.stand_in(invocation.principal)
        state = self._clients[client][0] if client in self._clients else self._admit(client)
        session, leaves_state = self._session, False
        client.connections += 1
        try:
            moved = self.name in (client.continues or client).used_elsewhere
            if moved or self.ended or state.memories - {self._memory} or not (session and self.started):
                session = await self._ready_for(client, state, invocation)
            leaves_state = self._stateful and invocation.tool not in methods.TOOLS
            return await session.call(invocation)
        except Unsent:
            leaves_state = False
            raise
        except Lost as lost:
            if not (self.ended and self._stateful):
                raise
            leaves_state = False
            state.memories.discard(self._memory)  # this tells the client of the loss
            raise Died(str(lost)) from lost.__cause__
        finally:
            client.connections -= 1
            client.last_seen = time.monotonic()
            if leaves_state:
                state.memories.add(self._memory)

    async def _ready_for(self, client: ClientSession, state: ClientState, invocation: Invocation) -> ServerSession:
        """Raises `StateLost` if the client would miss something here that its earlier calls left."""
        elsewhere = (client.continues or client).used_elsewhere
        if self.name in elsewhere:
            await self._ready(invocation)  # only then is it known whether the server keeps anything
            if self._stateful and self.name in elsewhere:
                state.memories.add(Memory(0, "the broker restarted, or you now reach another of its nodes"))
            elsewhere.discard(self.name)
        if losses := [one for one in state.memories if one.lost or one.keeper != self._memory.keeper]:
            with invocation.preparing():
                raise await state.refusal(self.name, losses)
        return await self._ready(invocation)

    async def _wait_for_turn(self, delay: float, after: asyncio.Event | None) -> None:
        await asyncio.sleep(delay)
        if isinstance(self._server.target, Command):
            # The process before may still hold a lock file or a port.
            if after:
                await after.wait()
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
            with anyio.move_on_after(left):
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
        silent_for = self._silent_for()
        return max(idle - (time.monotonic() - self.last_used), waits_for - silent_for if silent_for < waits_for else 0)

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
            while self._clients:
                client, (_, leave) = self._clients.popitem()
                client.on_end.remove(leave)
            self._owner.ended(self, failure)
            self._settled.set()
            self._wake.set()

    async def _clear_up(self) -> None:
        try:
            if self._session:
                await self._session.close()
        finally:
            self._session = None
            self._limit.leave(self)
            self.gone.set()


def _why_lost(failure: Failure | None) -> str:
    if isinstance(failure, SessionGone):
        return "its session ended"
    return "it exited or its connection broke" if failure else _RESTARTED
