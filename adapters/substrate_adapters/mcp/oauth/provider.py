"""One server under many logins.

Each login has a provider of its own, so sessions, failures and lists of tools never pass from one to another, and a
new login starts with a clean slate. Only one that adds the scopes which the server has asked for carries on.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import anyio
from anyio.abc import TaskGroup

from substrate.adapter import (
    Invocation,
    JsonObject,
    NotDelivered,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    SubstrateError,
    Tool,
)
from substrate.base.background import background, cancelled_once, logged, spawn
from substrate.model.clientsession import ClientSession
from substrate_adapters.mcp.oauth import logins
from substrate_adapters.mcp.oauth.challenge import Challenge
from substrate_adapters.mcp.oauth.context import EVERYONE, OAuthContext
from substrate_adapters.mcp.oauth.logins import Login, LoginBearer, end_login, read_login
from substrate_adapters.mcp.servers.server import Server
from substrate_adapters.mcp.supervision.outcomes import LoginRequired
from substrate_adapters.mcp.upstream.failures import LoginNeeded

Notify: TypeAlias = Callable[[Notice], None]

_LISTINGS_AT_ONCE = 8
_WAIT_FOR_LISTINGS = 5.0
_WAIT_FOR_START = 30.0
_WAIT_FOR_CALLS = 30.0


@dataclass(slots=True)
class _PerLogin:
    """The provider that runs under one login, with its calls in flight."""

    login: str | None
    bearer: LoginBearer
    provider: Provider
    running: anyio.TaskHandle[None]
    calls: set[asyncio.Event] = field(default_factory=set)

    @property
    def need(self) -> LoginNeeded | None:
        """What keeps it from starting, if that is a login."""
        return self.bearer.need if self.provider.status().state is ProviderState.FAILED else None

    def waits_for(self, login: Login) -> bool:
        """Whether it works, but for scopes that this login was made to add."""
        if login.widens is None or login.widens != self.login or not self.bearer.challenge:
            return False
        return self.bearer.challenge.wants_more and self.provider.status().state is ProviderState.READY


class LoginProvider(Provider):
    """Passes each agent's calls to the provider of its own login, or else to that of the login which all share."""

    def __init__(
        self,
        context: OAuthContext,
        server: Server,
        build: Callable[[Server, Notify], Provider],
        notify: Notify,
        only: str | None = None,
    ) -> None:
        """`only` is the one agent that it serves, if it runs for a session."""
        self._only = only
        self.context = context
        self.shared = server.shared
        """Whether all agents use one session, and so one login."""
        self._began = asyncio.Event()
        self._stopped = False
        self._server = server
        self._build = build
        self._notify = notify
        self._by_holder: dict[str, _PerLogin] = {}
        self._tasks: TaskGroup
        self._settled = asyncio.Event()

    @property
    def session_agent(self) -> str | None:
        """The agent of the session that it runs for, if that session has given it a folder and variables."""
        return self._only if self._server.project else None

    async def run(self) -> None:
        async with background() as self._tasks:
            self._began.set()
            try:
                listings = spawn(self._tasks, self._list_for_agents())
                await (await self._for_agent(self._only or EVERYONE)).provider.settled()
                with anyio.move_on_after(_WAIT_FOR_LISTINGS):
                    await listings.wait()
                self._settled.set()
                await anyio.sleep_forever()
            finally:
                self._stopped = True

    async def settled(self) -> None:
        await self._settled.wait()

    def status(self) -> ProviderStatus:
        if not self._settled.is_set():
            return ProviderStatus(ProviderState.STARTING)
        if (common := self._known(EVERYONE)) is None:
            return ProviderStatus(ProviderState.FAILED, f"The agent {self._only} has been removed.")
        if not common.need:
            return common.provider.status()
        if not (ready := self._ready()):
            return replace(common.provider.status(), cause=str(common.need))
        names = ", ".join(ready[:10]) + (f" and {len(ready) - 10} more" if ready[10:] else "")
        cause = f"Only for agents with a login of their own: {names}."
        return replace(self._by_holder[ready[0]].provider.status(), cause=cause)

    async def state_for(self, agent: str) -> ProviderState:
        current = await self._for_agent(agent)
        with suppress(TimeoutError):
            await asyncio.wait_for(current.provider.settled(), _WAIT_FOR_START)
        if current.need:
            raise self._refusal(current.need, agent)
        return current.provider.status().state

    def tools(self, agent: str) -> Mapping[str, Tool]:
        holder = self.login_of(agent) or EVERYONE
        return current.provider.tools(agent or holder) if (current := self._by_holder.get(holder)) else {}

    def login_of(self, agent: str) -> str | None:
        """No agent is called `EVERYONE`. It stands for the operator's status, which follows a login that works."""
        if (own := self._only or agent) != EVERYONE and own in self._by_holder:
            return own
        common = self._by_holder.get(EVERYONE)
        return next(iter(self._ready()), None) if agent == EVERYONE and common and common.need else None

    def node_for(self, agent: str) -> str | None:
        current = self._known(agent)
        return current.provider.node_for(agent) if current else None

    def about(self, agent: str) -> JsonObject:
        current = self._known(agent)
        return current.provider.about(agent) if current else {}

    async def meet(self, agent: str, session: ClientSession) -> None:
        if current := self._known(agent):
            await current.provider.meet(agent, session)

    def challenge(self, holder: str) -> Challenge | None:
        """What the server last asked of this holder."""
        current = self._known(holder)
        return current.bearer.challenge if current else None

    async def call(self, invocation: Invocation) -> JsonObject:
        with invocation.preparing():
            current = await self._for_agent(invocation.agent)
        current.calls.add(ended := asyncio.Event())
        try:
            return await current.provider.call(invocation)
        except NotDelivered as refusal:
            if need := refusal.need if isinstance(refusal, LoginRequired) else current.need:
                raise self._refusal(need, invocation.agent) from None
            raise
        finally:
            current.calls.discard(ended)
            ended.set()

    @asynccontextmanager
    async def running_for(self, holder: str) -> AsyncIterator["LoginProvider"]:
        """Itself, or a copy for the moment if it waits to be needed or serves only another agent."""
        if self._began.is_set() and self._only in (None, holder):
            yield self
            return
        copy = LoginProvider(self.context, self._server, self._build, lambda _: None, holder or None)
        async with background() as tasks:
            spawn(tasks, copy.run())
            yield copy

    async def follow_logins(self, holder: str) -> None:
        """Put this holder's login or logout in force, so that callers hear of the tools that it changes."""
        if self._began.is_set():
            with suppress(NotDelivered):
                await self._for_agent(self._only or holder)

    def forget(self, agent: str) -> None:
        for current in self._by_holder.values():
            current.provider.forget(agent)
        self._retire(agent)
        self.context.detach(logged(end_login(self.context, agent)))

    def _ready(self) -> list[str]:
        """The holders whose logins work."""
        return sorted(
            name for name, current in self._by_holder.items() if current.provider.status().state is ProviderState.READY
        )

    def _known(self, agent: str) -> _PerLogin | None:
        return self._by_holder.get(self._only or agent) or self._by_holder.get(EVERYONE)

    async def _for_agent(self, agent: str) -> _PerLogin:
        """The vault has the last word, because another node may have taken a login or a logout."""
        await self._began.wait()
        try:
            own = await read_login(self.context, agent) if agent != EVERYONE and not self.shared else None
            login = own or await read_login(self.context, EVERYONE)
        except SubstrateError as error:
            raise NotDelivered(error.message) from None
        if self._stopped:
            raise NotDelivered(f"The server {self.context.name} is being stopped. Try again shortly.")
        holder, login_id = agent if own else EVERYONE, login.id if login else None
        if holder != agent:
            self._retire(agent)
        if login and (current := self._by_holder.get(holder)) and current.waits_for(login):
            current.login, current.bearer.challenge = login.id, None
        if holder not in self._by_holder or self._by_holder[holder].login != login_id:
            self._retire(holder)
            bearer = LoginBearer(self.context, holder)
            provider = self._build(bearer.with_tokens(self._server), partial(self._relay, holder))
            running = spawn(self._tasks, cancelled_once(provider.run()))
            self._by_holder[holder] = _PerLogin(login_id, bearer, provider, running)
        return self._by_holder[holder]

    def _retire(self, holder: str) -> None:
        if (current := self._by_holder.pop(holder, None)) and not self._stopped:
            spawn(self._tasks, self._stop(current))
            for what in ("tools", "resources", "prompts"):
                self._relay(holder, Notice(self.context.name, f"{what}_changed"))

    async def _stop(self, current: _PerLogin) -> None:
        with anyio.move_on_after(_WAIT_FOR_CALLS):
            for ended in list(current.calls):
                await ended.wait()
        current.running.cancel()

    async def _list_for_agents(self) -> None:
        """Learn the tools of those who logged in before this start."""
        label = self.context.label(logins.KIND, EVERYONE)
        agents = iter(() if self._only else await self.context.vault.agents(label.kind, label.provider))

        async def work() -> None:
            for agent in agents:
                with suppress(NotDelivered):
                    await self.state_for(agent)

        await asyncio.gather(*(work() for _ in range(_LISTINGS_AT_ONCE)))

    def _relay(self, holder: str, notice: Notice) -> None:
        self._notify(replace(notice, agent=holder) if holder != EVERYONE else notice)

    def _refusal(self, need: LoginNeeded, agent: str) -> LoginRequired:
        """Where nobody has logged in yet, the agent is pointed to a login of its own."""
        return LoginRequired(need if need.fault or self.shared else LoginNeeded(need.provider, agent))
