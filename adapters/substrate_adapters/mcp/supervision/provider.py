"""One MCP server as a provider: it finds each call an instance, and starts one where there is none."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakSet

from substrate.adapter import (
    Invocation,
    JsonObject,
    NotDelivered,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    Tool,
)
from substrate.base.background import background, cancelled_once, logged
from substrate.base.backoff import Backoff
from substrate.model.clientsession import ClientSession
from substrate.model.principal import agent_of
from substrate.model.provider import PINNED
from substrate_adapters.mcp.protocol import BESIDE_TOOLS, MODERN
from substrate_adapters.mcp.servers.server import Command, Server
from substrate_adapters.mcp.supervision.instance import Instance, NotStarted
from substrate_adapters.mcp.supervision.limit import LimitReached, ProcessLimit
from substrate_adapters.mcp.supervision.outcomes import SEE_STATUS, checked, outcome_of
from substrate_adapters.mcp.supervision.table import InstanceTable
from substrate_adapters.mcp.supervision.tools import ServerTools
from substrate_adapters.mcp.upstream.connector import Connector
from substrate_adapters.mcp.upstream.failures import Exited, Failure, Lost, SessionGone, Unsent
from substrate_adapters.mcp.upstream.handshake import Hello
from substrate_adapters.mcp.upstream.session import ServerSession

log = logging.getLogger("substrate.mcp")

# A call sits out a backoff this short. A longer one refuses it.
_WORTH_WAITING = 2.0
_SOONEST_RETRY = 1.0
_LONGEST_CAUSE = 1000


@dataclass(slots=True)
class _Setback:
    """Kept for each agent, so that one that keeps crashing its own child delays nobody else."""

    backoff: Backoff = field(default_factory=Backoff)
    until: float = 0.0


class McpProvider(Provider):
    """Owns one server's instances, what they list, and how the server has been failing."""

    gives_up_results = True

    def __init__(
        self, name: str, server: Server, connector: Connector, limit: ProcessLimit, notify: Callable[[Notice], None]
    ) -> None:
        self.name = name
        self._server = server
        self._connector = connector
        self._limit = limit
        self._tools = ServerTools(server.call_timeout or (math.inf if server.per_session else None))
        self._notify = notify
        self._unstarted: asyncio.Queue[tuple[Instance, float, asyncio.Event | None]] = asyncio.Queue()
        """For `run` to start in its task group: each instance, its delay, and the end of its predecessor."""
        self._instances = InstanceTable(server)
        self._met: WeakSet[ClientSession] = WeakSet()
        self._alive: list[Instance] = []
        self._setbacks: dict[str | None, _Setback] = {}
        self._trouble: tuple[Instance, str] | None = None
        self._crowded_out: LimitReached | None = None
        self._protocol: str | None = None
        self._left_out: dict[str, str] = {}
        self._excluded: frozenset[str] = frozenset()
        self._settled = asyncio.Event()
        self._down = asyncio.Event()
        self._next_try = 0.0
        self._stopped = False

    async def run(self) -> None:
        """Start one instance to learn the tools, and then each that a call needs."""
        try:
            async with background() as group:
                self._start(self._server.agent, None, delay=0)
                if not self._server.per_session:  # which is tried again only when it is needed
                    group.start_soon(self._revive)
                try:
                    while True:
                        group.start_soon(self._keep, *await self._unstarted.get())
                finally:
                    self._stopped = True
        finally:
            for instance in self._alive:  # which were never started
                instance.retire()

    async def settled(self) -> None:
        await self._settled.wait()

    def status(self) -> ProviderStatus:
        state = ProviderState.READY if self._settled.is_set() else ProviderState.STARTING
        speaker, cause = self._trouble or (self._alive[-1] if self._alive else None, None)
        return ProviderStatus(
            state=ProviderState.FAILED if self._down.is_set() else state,
            cause=cause,
            # A local client is shown its own process's output, which may quote that client's variables.
            stderr=speaker.stderr.lines() if speaker and not speaker.local else (),
            pids=tuple(pid for instance in self._alive if (pid := instance.pid)),
            protocol=self._protocol,
            excluded=self._excluded,
        )

    async def state_for(self, agent: str) -> ProviderState:
        if self._server.per_session and self._down.is_set() and time.monotonic() >= self._next_try:
            with suppress(NotDelivered):
                await self._instance_for(self._server.agent, None).settled()
        if self._down.is_set() and self._crowded_out:
            raise outcome_of(NotStarted(self._crowded_out), self.name, self._server.secrets)
        return self.status().state

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools.tools(agent)

    def node_for(self, agent: str) -> str | None:
        stateless = self._protocol == MODERN and not isinstance(self._server.target, Command)
        return None if self._server.shared or self._server.client or stateless else PINNED

    def about(self, agent: str) -> JsonObject:
        return self._tools.about(agent)

    async def meet(self, agent: str, session: ClientSession) -> None:
        """A server may offer each client other things. The first of a kind has one started, to find out what."""
        hello = self._instances.of_session(agent, session)
        if hello is None or session in self._met or session.ended or self._down.is_set():
            return
        self._met.add(session)
        self._announce(self._tools.expect(agent, hello.key, +1))
        session.on_end.append(partial(self._part, agent, hello))
        if not self._tools.knows(hello.key):
            with suppress(NotDelivered):
                await self._instance_for(agent, hello).settled()

    async def call(self, invocation: Invocation) -> JsonObject:
        may_repeat = True
        while True:
            if self._server.shared:
                instance = self._instance_for(None, None)
            else:
                instance = self._instance_for(invocation.principal, self._instances.of_call(invocation))
            try:
                result = await instance.call(invocation)
            except Failure as failure:
                if isinstance(failure, Unsent | Lost) and not (instance.ended or isinstance(failure, NotStarted)):
                    self._report(instance, failure)
                if may_repeat and isinstance(failure, SessionGone):
                    may_repeat = False
                    continue
                raise outcome_of(failure, self.name, self._server.secrets) from None
            if not instance.ended:
                self._setbacks.pop(instance.agent, None)
                if self._trouble and self._trouble[0] is instance:
                    self._trouble = None
            return checked(result, self.name) if "isError" in result else result

    def forget(self, agent: str) -> None:
        for principal in [one for one in self._setbacks if one and agent_of(one) == agent]:
            del self._setbacks[principal]
        for instance in self._instances:
            if instance.agent and agent_of(instance.agent) == agent:
                instance.retire()

    def listed(self, instance: Instance, session: ServerSession, definitions: dict[str, JsonObject]) -> None:
        fresh = not instance.started
        if fresh:
            self._trouble = None
            if not (instance.hello and self._protocol):
                self._protocol = session.greeting.version
            self._instances.learn(instance, modern=instance.modern)
            self._down.clear()
            self._settled.set()
        for tool, reason in session.left_out.items() - self._left_out.items():
            log.warning("%s", self._server.secrets.hide(f"{self.name}: the tool {tool!r} is left out: {reason}"))
        self._left_out = session.left_out
        about = session.greeting.about | {BESIDE_TOOLS: session.beside_tools}
        if self._server.client and not instance.modern:
            about["protocolVersion"] = session.greeting.version  # which may be older than the client asked for
        # Without sessions a server cannot tell our agents apart, so what it lists for one holds for all.
        agent = None if session.transport.stateless or instance.ended else instance.agent
        capabilities = about["capabilities"]
        self._excluded = session.excluded if fresh or agent is None else self._excluded | session.excluded
        changed = self._tools.learn(
            definitions, about, agent=agent, hello=instance.listing_key, fresh=fresh or agent is None
        )
        announced, session.tools_announced = session.tools_announced, False
        self._announce(changed or ({instance.agent} if announced and not fresh else set()))
        for name in capabilities.keys() & {"resources", "prompts"} if fresh and None in changed else ():
            self._notify(Notice(self.name, f"{name}_changed"))

    def noticed(self, instance: Instance, kind: str, data: JsonObject | None) -> None:
        # That a list has changed is safe to tell anyone. What a shared instance logs may be about any agent's call.
        if instance.agent is not None or data is None:
            self._notify(Notice(self.name, kind, data, instance.agent))

    def ended(self, instance: Instance, failure: Failure | None) -> None:
        if instance.agent is not None:
            self._announce(self._tools.drop(instance.agent, instance.listing_key))
        self._tell_client(instance, failure)
        if failure is None or (instance.started and isinstance(failure, SessionGone)):
            return
        self._report(instance, failure)
        self._crowded_out = crowded_out = failure if isinstance(failure, LimitReached) else None
        if not crowded_out:
            setback = self._setbacks.setdefault(instance.agent, _Setback())
            setback.until = time.monotonic() + setback.backoff.after_failure()
        serving = any(other.started and not other.ended for other in self._alive)
        if not instance.started and not serving and not (crowded_out and self._protocol):
            self._next_try = time.monotonic() + _SOONEST_RETRY
            self._down.set()
            self._settled.set()

    def _instance_for(self, agent: str | None, hello: Hello | None) -> Instance:
        instance = self._instances.get(agent, hello)
        if instance and not instance.ended:
            return instance
        if self._stopped:
            raise NotDelivered(f"The server {self.name} is being stopped. Try again shortly.")
        unused = self._instances.get(None, None)
        if agent is not None and hello is None and instance is None and unused and not unused.ended:
            self._instances.remove(unused)
            unused.agent = agent
            self._instances.put(unused)
            return unused
        setback = self._setbacks.get(agent)
        delay = max(setback.until - time.monotonic(), 0) if setback else 0
        if delay > _WORTH_WAITING:
            message = f"The server {self.name} keeps failing, and is left alone for {delay:.0f}s. {SEE_STATUS}"
            raise NotDelivered(message, retry_after=delay)
        return self._start(agent, hello, delay)

    def _start(self, agent: str | None, hello: Hello | None, delay: float) -> Instance:
        predecessor = self._instances.get(agent, hello)
        instance = Instance(agent, hello, self._server, self._connector, self._limit, self)
        self._instances.put(instance)
        self._alive.append(instance)
        self._unstarted.put_nowait((instance, delay, predecessor.gone if predecessor else None))
        return instance

    async def _keep(self, instance: Instance, delay: float, after: asyncio.Event | None) -> None:
        try:
            await logged(cancelled_once(instance.live(delay, after)))
        finally:
            instance.retire()
            self._alive.remove(instance)
            self._instances.remove(instance)

    async def _revive(self) -> None:
        """Try a new instance now and then, for as long as the server is down."""
        while await self._down.wait():
            backoff = Backoff()
            while self._down.is_set():
                await asyncio.sleep(max(backoff.after_failure(), _SOONEST_RETRY))
                if self._down.is_set() and all(instance.ended for instance in self._alive):
                    self._start(None, None, delay=0)

    def _part(self, agent: str, hello: Hello) -> None:
        self._announce(self._tools.expect(agent, hello.key, -1))

    def _announce(self, changed: Collection[str | None]) -> None:
        for whose in changed:
            self._notify(Notice(self.name, "tools_changed", agent=whose and agent_of(whose)))

    def _tell_client(self, instance: Instance, failure: Failure | None) -> None:
        """A local client would have seen its own process end, or why it did not start."""
        client = self._server.client if self._server.project else None
        if not (failure and client and client.on_exit and client.on_stderr):
            return
        if isinstance(exited := failure if isinstance(failure, Exited) else failure.__cause__, Exited):
            client.on_exit(self.name, exited.status)
        elif not instance.started:
            client.on_stderr(f"{self.name}: {self._server.secrets.hide(str(failure))}\n".encode(errors="replace"))

    def _report(self, instance: Instance, failure: Failure) -> None:
        cause = self._server.secrets.hide(str(failure))[:_LONGEST_CAUSE]
        if not self._trouble or self._trouble[1] != cause:
            # A child that crashes in a call often ends with an exception's text, which may quote arguments.
            last_lines = () if instance.started or instance.local else instance.stderr.lines()[-1:]
            last_words = "".join(f" Its last output: {line!r}" for line in last_lines)
            log.warning("%s: %s%s", self.name, cause, last_words)
        self._trouble = (instance, cause)
