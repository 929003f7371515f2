"""The built-in tools behind `substrate login` and `logout`."""

from typing import Annotated

from pydantic import BaseModel, Field

from substrate.adapter import Host, NotDelivered, ProviderState, Reason, SubstrateError
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate_adapters.mcp.oauth import flow
from substrate_adapters.mcp.oauth.challenge import scopes_in
from substrate_adapters.mcp.oauth.context import EVERYONE
from substrate_adapters.mcp.oauth.flow import Started
from substrate_adapters.mcp.oauth.logins import end_login, read_login
from substrate_adapters.mcp.oauth.provider import LoginProvider

_Port = Annotated[int, Field(gt=0, lt=2**16, description="The loopback port that the browser is sent back to.")]
_Scopes = Annotated[tuple[str, ...], Field(description="To ask for beyond what the server suggests.")]
_SEALED = (
    "The redirect's query, sealed to the login's one-time X25519 key and in base64: "
    "HPKE with HKDF-SHA256, AES-128-GCM and the info `substrate login`."
)
_Sealed = Annotated[str, Field(max_length=2**16, description=_SEALED)]


class LoggedIn(BaseModel):
    provider: str
    agent: str | None
    issuer: str
    scopes: list[str]
    renewable: bool
    state: ProviderState
    tools: int
    cause: str | None


class LoggedOut(BaseModel):
    provider: str
    agent: str | None
    existed: bool
    revoked: bool


_ProviderName = Annotated[str, Field(description="The provider's name.")]
_Whose = Annotated[str | None, Field(description="Whose login. Default: the shared one.")]


class LoginTools:
    def __init__(self, host: Host) -> None:
        self._host = host

    @builtin("admin.login_start", Kind.ACTION, object="provider")
    async def start(self, provider: _ProviderName, port: _Port, agent: _Whose = None, scopes: _Scopes = ()) -> Started:
        """Begin an OAuth login to a server, for one agent or else for all. `substrate login` takes both steps."""
        if agent is not None:
            self._host.agents.roster.active(agent)
        return await _start(self._find(provider)[0], agent, port, scopes)

    @builtin("admin.login_finish", Kind.ACTION, object="provider")
    async def finish(self, provider: _ProviderName, redirect: _Sealed, agent: _Whose = None) -> LoggedIn:
        """Finish a login with what the browser brought back."""
        return await self._finish(self._find(provider), agent, redirect)

    @builtin("admin.logout", Kind.ACTION, object="provider")
    async def logout(self, provider: _ProviderName, agent: _Whose = None) -> LoggedOut:
        """End one agent's login to a server, or else the one that all share."""
        return await self._logout(self._find(provider), agent)

    @builtin("substrate.login_start", Kind.ACTION, personal=True)
    async def start_own(self, call: BuiltinCall, provider: _ProviderName, port: _Port, scopes: _Scopes = ()) -> Started:
        """Begin your own OAuth login to a server. It needs a person with a browser, who runs `substrate login`."""
        return await _start((await self._usable(call, provider))[0], call.agent, port, scopes)

    @builtin("substrate.login_finish", Kind.ACTION, personal=True)
    async def finish_own(self, call: BuiltinCall, provider: _ProviderName, redirect: _Sealed) -> LoggedIn:
        """Finish your login with what the browser brought back."""
        return await self._finish(await self._usable(call, provider), call.agent, redirect)

    @builtin("substrate.logout", Kind.ACTION, personal=True)
    async def logout_own(self, call: BuiltinCall, provider: _ProviderName) -> LoggedOut:
        """End your own login to a server."""
        return await self._logout(await self._usable(call, provider), call.agent)

    async def _usable(self, call: BuiltinCall, name: str) -> list[LoginProvider]:
        if await self._host.gateway.view(call.caller).offer(name) is None:
            raise _no_such_server(name)
        return self._find(name, call.agent)

    def _find(self, name: str, agent: str | None = None) -> list[LoginProvider]:
        """The ways to this server, best first: by the variables of the newest session, and last by the broker's.

        An agent has the use of no other's session.
        """
        running = self._running(name)
        found = [one for one in reversed(running) if one.session_agent and agent in (None, one.session_agent)]
        if found := found + [one for one in running if not one.session_agent][:1]:
            return found
        raise _no_such_server(name)

    def _running(self, name: str) -> list[LoginProvider]:
        return [provider for provider in self._host.catalogue.providers(name) if isinstance(provider, LoginProvider)]

    async def _finish(self, ways: list[LoginProvider], agent: str | None, redirect: str) -> LoggedIn:
        """A session that has begun meanwhile may have another address for the server."""
        holder = agent or EVERYONE
        provider = await anext((one for one in ways if await flow.is_pending(one.context, holder)), ways[0])
        login = await flow.finish(provider.context, holder, redirect)
        await self._put_in_force(provider.context.name, holder)
        async with provider.running_for(holder) as running:
            state, cause = await _state(running, holder)
            tools = sum(tool.listed for tool in running.tools(holder).values()) if state is ProviderState.READY else 0
        return LoggedIn(
            provider=provider.context.name,
            agent=agent,
            issuer=login.authority.issuer,
            scopes=list(login.scopes),
            renewable=bool(login.tokens and login.tokens.refresh),
            state=state,
            tools=tools,
            cause=cause,
        )

    async def _logout(self, ways: list[LoginProvider], agent: str | None) -> LoggedOut:
        holder = agent or EVERYONE
        context = (await anext((one for one in ways if await read_login(one.context, holder)), ways[0])).context
        existed, revoked = await end_login(context, holder)
        await self._put_in_force(context.name, holder)
        return LoggedOut(provider=context.name, agent=agent, existed=existed, revoked=revoked)

    async def _put_in_force(self, name: str, holder: str) -> None:
        for provider in self._running(name):
            await provider.follow_logins(holder)


async def _start(provider: LoginProvider, agent: str | None, port: int, scopes: tuple[str, ...]) -> Started:
    if agent and provider.shared:
        name = provider.context.name
        message = f"{name} has `isolation: shared`, so it takes one login for all agents: `substrate login {name}`."
        raise SubstrateError(Reason.CONFLICT, message)
    holder = agent or EVERYONE
    return await flow.start(provider.context, holder, port, scopes_in(" ".join(scopes)), provider.challenge(holder))


async def _state(provider: LoginProvider, holder: str) -> tuple[ProviderState, str | None]:
    try:
        return await provider.state_for(holder), None
    except NotDelivered as refusal:
        return ProviderState.FAILED, refusal.message


def _no_such_server(name: str) -> SubstrateError:
    return SubstrateError(
        Reason.NOT_FOUND,
        f"No server called {name[:80]!r} is open to you and takes a login. One that does is running, has a `url` "
        "whose variables are set, and has neither client credentials nor an Authorization header.",
    )
