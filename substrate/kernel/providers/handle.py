"""One instance of a provider, from its start to its stop."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import is_

from anyio import TaskHandle
from cachetools import LRUCache

from substrate.kernel.agents.agent import Caller
from substrate.kernel.agents.rights import Rights
from substrate.kernel.providers.plan import ProviderPlan
from substrate.model.clientsession import ClientSession
from substrate.model.provider import Provider, ProviderState, ProviderStatus, Tool

log = logging.getLogger("substrate.providers")

_MOST_LISTINGS = 32
_STOP_SECONDS = 15


@dataclass(frozen=True, eq=False)
class Listing:
    tools: Mapping[str, Tool]
    """By their full names."""
    grounds: Sequence[object]
    """All that it was worked out from. It holds for as long as each is the same object."""


class Listings:
    """What each set of rights shows of one provider, remembered so that a listing costs only what it holds."""

    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._kept: LRUCache[Hashable, Listing] = LRUCache(_MOST_LISTINGS)

    def clear(self) -> None:
        self._kept.clear()

    def of(
        self, rights: Rights, tools: Mapping[str, Tool], shown: Callable[[str, Tool], Tool | None], *grounds: object
    ) -> Listing:
        """`shown` gives a tool as callers are to see it, or None if it is withheld."""
        # A subclass goes by more than its patterns.
        key, grounds = (rights.patterns if type(rights) is Rights else rights, id(tools), len(tools)), (tools, *grounds)
        listing = self._kept.get(key)
        if listing is None or not all(map(is_, listing.grounds, grounds)):
            named = ((f"{self._provider}.{own_name}", tool) for own_name, tool in tools.items())
            allowed = ((name, shown(name, tool)) for name, tool in named if _shows(rights, name, tool))
            listing = self._kept[key] = Listing({name: tool for name, tool in allowed if tool}, grounds)
        return listing


def _shows(rights: Rights, name: str, tool: Tool) -> bool:
    return tool.listed and bool(rights.names(name) or (tool.within and rights.names(tool.within)))


class ProviderHandle:
    """Owns one provider and the task that runs it, and counts its calls so that it can be stopped once they have ended.

    `provider` is None once it is stopped, and if it is disabled or has crashed.

    If the plan asks for a provider for each client session, each has a handle of its own under this one. This one then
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
        self.listings = Listings(name)
        self.provider: Provider | None = None
        self.started = time.monotonic()
        self.after: TaskHandle[None] | None = None
        self.sessions: dict[ClientSession, ProviderHandle] = {}
        self._leaving: list[ProviderHandle] = []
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

    def start(self, after: TaskHandle[None] | None = None) -> None:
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
        handle = self.sessions.pop(session)
        status = handle.status()
        state = ProviderState.FAILED if status.state is ProviderState.FAILED else ProviderState.IDLE
        self._last_status, self._last_tools = (
            replace(status, state=state, pids=()),
            handle.tools("") or self._last_tools,
        )
        self._session_was_last = True
        self._leaving.append(handle)
        try:
            await handle._idle.wait()
            await handle.stop()
        finally:
            self._leaving.remove(handle)

    async def stop(self, drain: float = 0) -> None:
        await asyncio.gather(self._stop(drain), *(handle.stop(drain) for handle in self._of_sessions()))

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
        running += [handle.status() for handle in self.sessions.values()]
        pids = tuple(pid for status in (*running, *map(ProviderHandle.status, self._leaving)) for pid in status.pids)
        return replace(running[-1] if running else self._last_status, pids=pids)

    def tools(self, agent: str) -> Mapping[str, Tool]:
        """The empty name stands for the operator's status, which also counts what sessions were offered."""
        if self.provider is None:
            return {}
        if agent or not self.plan.for_session:
            return self.provider.tools(agent)
        listings = (handle.tools("") for handle in reversed(self.sessions.values()))
        return next(filter(None, listings), None) or self.provider.tools("") or self._last_tools

    @property
    def busy(self) -> bool:
        return self._calls > 0 or any(handle.busy for handle in self._of_sessions())

    def enter(self) -> None:
        self._calls += 1
        if self._calls == 1:
            self._idle.clear()

    def leave(self) -> None:
        self._calls -= 1
        if not self._calls:
            self._idle.set()

    def _of_sessions(self) -> list["ProviderHandle"]:
        return [*self.sessions.values(), *self._leaving]

    async def _run(self, provider: Provider, after: TaskHandle[None] | None) -> None:
        if after:
            await after.wait()
        await self._wanted.wait()
        try:
            await provider.run()
        except Exception:
            self._crashed()

    def _crashed(self) -> None:
        log.exception("The provider %s crashed", self.name)
        self.provider = None
        self._status = ProviderStatus(ProviderState.FAILED, "Its adapter crashed. The broker's log has the cause.")
