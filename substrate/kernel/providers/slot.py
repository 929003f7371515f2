"""One instance of a provider, from its start to its stop."""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from substrate.kernel.agents.agent import Caller
from substrate.kernel.providers.adapters import ProviderPlan
from substrate.kernel.providers.shelves import Shelves
from substrate.model.clientsession import ClientSession
from substrate.model.provider import Provider, ProviderState, ProviderStatus, Tool

log = logging.getLogger("substrate.providers")

_STOP_SECONDS = 15


class Slot:
    """`provider` is None once it is stopped, and if it is disabled or has crashed.

    If the plan asks for a provider for each client session, each has a slot of its own under this one. This one then
    serves the callers that have no session, and tells the operator of them all.
    """

    def __init__(self, name: str, kind: str, plan: ProviderPlan, caller: Caller | None = None) -> None:
        self.name = name
        self.kind = kind
        self.plan = plan
        self.caller = caller
        self.session = caller.session if caller else None
        """The one client session that it runs for."""
        self.project = plan.project
        """The folder of the client session that it runs for. Its tools are pinned for each such folder."""
        self.shelves = Shelves(name)
        self.provider: Provider | None = None
        self.started = time.monotonic()
        self.after: asyncio.Task[None] | None = None
        self.sessions: dict[ClientSession, Slot] = {}
        self._leaving: list[Slot] = []
        """Those whose sessions have ended, until they have stopped."""
        self._last_status = ProviderStatus(ProviderState.IDLE)
        self._last_tools: Mapping[str, Tool] = {}
        self._session_was_last = False
        self._wanted = asyncio.Event()
        if not plan.for_session:
            self._wanted.set()
        self._status = ProviderStatus(ProviderState.DISABLED)
        self._task: asyncio.Task[None] | None = None
        self._calls = 0
        self._idle = asyncio.Event()
        self._idle.set()

    def start(self, after: "asyncio.Task[None] | None" = None) -> None:
        """`after` is the stop of an earlier instance, which may hold a port or a lock that this one needs."""
        self.after = after
        try:
            self.provider = self.plan.build(self.name)
        except Exception:
            self._crashed()
        else:
            self._task = asyncio.create_task(self._run(self.provider, after))

    def wake(self) -> None:
        """A caller that has no session needs the provider."""
        self._session_was_last = False
        if not self._wanted.is_set():
            self.started = time.monotonic()
            self._wanted.set()

    async def end_session(self, session: ClientSession) -> None:
        """Stop its provider, once the calls that were meant to outlive it have ended."""
        slot = self.sessions.pop(session)
        status = slot.status()
        state = ProviderState.FAILED if status.state is ProviderState.FAILED else ProviderState.IDLE
        self._last_status, self._last_tools = replace(status, state=state, pids=()), slot.tools("") or self._last_tools
        self._session_was_last = True
        self._leaving.append(slot)
        try:
            await slot._idle.wait()
            await slot.stop()
        finally:
            self._leaving.remove(slot)

    async def stop(self, drain: float = 0) -> None:
        await asyncio.gather(self._stop(drain), *(slot.stop(drain) for slot in self._of_sessions()))

    async def _stop(self, drain: float) -> None:
        if drain and self._calls:
            try:
                await asyncio.wait_for(self._idle.wait(), drain)
            except TimeoutError:
                log.warning("%s is stopped with calls still running", self.name)
        self.provider = None
        if self._task:
            self._task.cancel()
            if (await asyncio.wait([self._task], timeout=_STOP_SECONDS))[1]:
                log.error("%s did not stop within %d seconds", self.name, _STOP_SECONDS)

    async def settled(self, timeout: float) -> None:
        """Wait, for so long at most, until the provider knows its tools or has failed."""
        running = self._wanted.is_set() and timeout > 0
        if running and self.provider and self._task and self.provider.status().state is ProviderState.STARTING:
            waiting = asyncio.create_task(self.provider.settled())
            try:
                await asyncio.wait([waiting, self._task], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            finally:
                waiting.cancel()

    def status(self) -> ProviderStatus:
        """Where there is a provider for each session, it is that of the newest, with the processes of them all."""
        if self.provider is None:
            return self._status
        if not self.plan.for_session:
            return self.provider.status()
        own = self.provider.status()
        outdated = own.state is ProviderState.IDLE or (own.state is ProviderState.FAILED and self._session_was_last)
        running = [own] if self._wanted.is_set() and not outdated else []
        running += [slot.status() for slot in self.sessions.values()]
        pids = tuple(pid for status in (*running, *map(Slot.status, self._leaving)) for pid in status.pids)
        return replace(running[-1] if running else self._last_status, pids=pids)

    def tools(self, agent: str) -> Mapping[str, Tool]:
        """The empty name stands for the operator's status, which also counts what sessions were offered."""
        if self.provider is None:
            return {}
        if agent or not self.plan.for_session:
            return self.provider.tools(agent)
        listings = (slot.tools("") for slot in reversed(self.sessions.values()))
        return next(filter(None, listings), None) or self.provider.tools("") or self._last_tools

    @property
    def busy(self) -> bool:
        return self._calls > 0 or any(slot.busy for slot in self._of_sessions())

    def enter(self) -> None:
        self._calls += 1
        self._idle.clear()

    def leave(self) -> None:
        self._calls -= 1
        if not self._calls:
            self._idle.set()

    def _of_sessions(self) -> list["Slot"]:
        return [*self.sessions.values(), *self._leaving]

    async def _run(self, provider: Provider, after: "asyncio.Task[None] | None") -> None:
        if after:
            await asyncio.wait([after])
        await self._wanted.wait()
        try:
            await provider.run()
        except Exception:
            self._crashed()

    def _crashed(self) -> None:
        log.exception("The provider %s crashed", self.name)
        self.provider = None
        self._status = ProviderStatus(ProviderState.FAILED, "Its adapter crashed. The broker's log has the cause.")
