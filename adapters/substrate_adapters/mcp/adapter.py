"""Joins `mcpServers` to the broker."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeGuard

from pydantic import Field

from substrate.adapter import (
    Adapter,
    AsgiApp,
    Caller,
    Config,
    Home,
    Host,
    Lack,
    NotDelivered,
    Notice,
    Provider,
    ProviderPlan,
    ProviderState,
    ProviderStatus,
    SubstrateError,
    Text,
    UnusableProvider,
)
from substrate.config.source import KeyPath
from substrate.kernel.adapter import Exposure
from substrate_adapters.mcp.clients.includes import Borrowed, ClientFileReader, borrow, with_notes
from substrate_adapters.mcp.door import local
from substrate_adapters.mcp.door.app import PATH, Door
from substrate_adapters.mcp.oauth import resource
from substrate_adapters.mcp.oauth.client import OAuthClient
from substrate_adapters.mcp.oauth.provider import Notify
from substrate_adapters.mcp.servers.entry import SECTION, Entry
from substrate_adapters.mcp.servers.environment import is_proxy, withheld_note
from substrate_adapters.mcp.servers.exposure import config_warnings, describe, exposures
from substrate_adapters.mcp.servers.private import Private
from substrate_adapters.mcp.servers.server import Command, Server, Unusable, resolve
from substrate_adapters.mcp.servers.workspace import project_in, takes_workspace, workspace_for
from substrate_adapters.mcp.supervision.limit import ProcessLimit
from substrate_adapters.mcp.supervision.provider import McpProvider
from substrate_adapters.mcp.upstream.connector import Connector
from substrate_adapters.mcp.upstream.failures import Unsent
from substrate_adapters.mcp.upstream.launch import prepare, tried_out
from substrate_adapters.mcp.upstream.process import Reaper
from substrate_adapters.mcp.upstream.roots import UNDER_ROOTS, guard_for


class WaitsForClient(UnusableProvider):
    """What any other caller finds in its place. Nothing is broken, so the operator sees it as idle."""

    async def run(self) -> None:
        await asyncio.Event().wait()

    def status(self) -> ProviderStatus:
        return ProviderStatus(ProviderState.IDLE)

    async def state_for(self, agent: str) -> ProviderState:
        message = f"{self._name} takes its settings from the client that it was imported from. Call it from there."
        raise NotDelivered(f"{message} For other callers: {self._cause}")


class McpAdapter(Adapter, ClientFileReader):
    """Plans a provider for each server. It owns the MCP door, the OAuth client and the cap on child processes."""

    kind = "mcp"
    sections: ClassVar[Mapping[str, Any]] = {
        SECTION: Annotated[dict[Text, Entry], Field(description="The MCP servers to wrap.")]
    }

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._limit = ProcessLimit(
            lambda: host.config().settings.caps.children,
            counts_local=lambda: "children" in host.config().settings.caps.model_fields_set,
        )
        self._reaper = Reaper()
        self._door = Door(host, self._limit.clients.stand_in)
        self._oauth = OAuthClient(host)

    @classmethod
    def lacks(cls, config: Config, home: Home) -> Iterator[Lack]:
        for where, server in _servers(config, home, None):
            if isinstance(server, Unusable):
                yield Lack("variables", where, server.cause)
            elif isinstance(server.target, Command):
                try:
                    prepare(server.target, server)
                except Unsent as fault:
                    yield Lack("commands", where, server.secrets.hide(str(fault)))

    @classmethod
    def exposures(cls, config: Config, home: Home) -> Iterator[Exposure]:
        private = Private.of(home, _likely_store(config, home), config)
        for where, server in _servers(config, home, private):
            if isinstance(server, Server) and isinstance(server.target, Command):
                for one in tried_out(where, server.target, server, private.survey(), config.source.path):
                    yield replace(one, account=server.secrets.hide(one.account))
            elif isinstance(server, Server) and "roots" in server.forwards and guard_for(server):
                yield Exposure(where, "in reach", UNDER_ROOTS)

    def plan(self, config: Config) -> list[ProviderPlan]:
        entries: Mapping[str, Entry] = config.sections.get(SECTION) or {}
        borrowed, left_out = borrow(config, self.host.home)
        plans = [self._plan(name, entry, config) for name, entry in entries.items()]
        return with_notes(plans + [self._plan_borrowed(one, config) for one in borrowed], left_out)

    def routes(self) -> Mapping[str, AsgiApp]:
        return {PATH: self._door} | resource.routes(self.host.config)

    def listening(self) -> AbstractAsyncContextManager[None]:
        return local.listening(self.host)

    def toolsets(self) -> list[object]:
        return [self._oauth.tools]

    async def close(self) -> None:
        self._door.sessions.close()
        await self._oauth.close()
        await self._reaper.close()

    def _plan(self, name: str, entry: Entry, config: Config) -> ProviderPlan:
        private = Private.of(self.host.home, self.host.store.url, config)
        server = resolve(entry, config.folder, os.environ, private)
        warnings = [f"`{key}` is a setting for MCP clients, and has no effect here." for key in entry.client_settings]
        if isinstance(server, Server) and isinstance(server.target, Command) and not entry.disabled:
            warnings += map(server.secrets.hide, _warnings(server.target, private, config))
        plan = ProviderPlan(
            name=name,
            where=(SECTION, name),
            fingerprint=server,
            build=partial(self._build, server),
            disabled=entry.disabled,
            pinned=entry.pin,
            warnings=tuple(warnings),
            excluded=entry.exclude_tools,
            included=entry.include_tools or (),
        )
        if entry.isolation != "per-session":
            return plan
        for_session = partial(self._plan_for_session, plan, entry, config.folder, private)
        build = partial(WaitsForClient, cause=server.cause) if _needs_client(server, entry) else plan.build
        return replace(plan, fingerprint=(server, _as_it_runs(entry)), build=build, for_session=for_session)

    def _plan_for_session(
        self, plan: ProviderPlan, entry: Entry, folder: Path, private: Private, caller: Caller
    ) -> ProviderPlan:
        workspace = workspace_for(entry, caller)
        server = resolve(entry, folder, os.environ, private, workspace)
        project = project_in(workspace) if workspace else None
        if not workspace and _needs_client(server, entry):
            return replace(plan, build=partial(WaitsForClient, cause=server.cause))
        build = partial(self._build_for, caller, server, local=workspace is not None)
        return replace(plan, fingerprint=None, build=build, project=project)

    def _build_for(self, caller: Caller, server: Server | Unusable, name: str, *, local: bool) -> Provider:
        if isinstance(server, Unusable):
            if local and caller.session and caller.session.on_stderr:
                caller.session.on_stderr(f"{name}: {server.cause}\n".encode(errors="replace"))
            return UnusableProvider(name, server.cause)

        def notify(notice: Notice) -> None:
            self.host.notify(replace(notice, agent=caller.name, session=caller.session))

        may_extend = partial(self.host.gateway.view(caller).may_extend, name)
        server = replace(server, client=caller.session, agent=caller.principal, may_extend=may_extend)
        return self._oauth.provider_for(caller.name, name, server, partial(self._supervise, name), notify)

    def _plan_borrowed(self, one: Borrowed, config: Config) -> ProviderPlan:
        name, entry = one.server.name, one.entry
        if isinstance(entry, Unusable):
            return ProviderPlan(name, one.where, entry, partial(self._build, entry), one.server.disabled)
        plan = self._plan(name, entry, config)
        return replace(plan, where=one.where, warnings=(*one.warnings, *plan.warnings))

    def _build(self, server: Server | Unusable, name: str) -> Provider:
        if isinstance(server, Unusable):
            return UnusableProvider(name, server.cause)
        return self._oauth.provider(name, server, partial(self._supervise, name))

    def _supervise(self, name: str, server: Server, notify: Notify) -> Provider:
        connector = Connector(server, self._reaper, lambda: self.host.config().settings.caps.result)
        return McpProvider(name, server, connector, self._limit, notify)


def _servers(config: Config, home: Home, private: Private | None) -> Iterator[tuple[KeyPath, Server | Unusable]]:
    own = [((SECTION, name), entry) for name, entry in (config.sections.get(SECTION) or {}).items()]
    for where, entry in (*own, *((one.where, one.entry) for one in borrow(config, home)[0])):
        if not (isinstance(entry, Unusable) or entry.disabled):
            server = resolve(entry, config.folder, os.environ, private)
            if not _needs_client(server, entry):
                yield where, server


def _as_it_runs(entry: Entry) -> object:
    """Without what no running process depends on, so that importing one client restarts nothing for another."""
    beside = {"imported_for", "description", "timeout", "autoApprove", "alwaysAllow"}
    return {key: getattr(entry, key) for key in entry.model_fields_set - beside}, takes_workspace(entry)


def _needs_client(server: Server | Unusable, entry: Entry) -> TypeGuard[Unusable]:
    return takes_workspace(entry) and isinstance(server, Unusable) and server.lacks_variable


def _warnings(command: Command, private: Private, config: Config) -> Iterator[str]:
    survey = private.survey()
    for exposure in dict.fromkeys(describe(one, survey) for one in exposures(command, survey)):
        yield f"{exposure}. The server will run only with that hidden from it."
    yield from config_warnings(command, survey, config.source.path)
    if proxies := list(filter(is_proxy, command.withheld)):
        yield withheld_note(proxies)


def _likely_store(config: Config, home: Home) -> str | None:
    """The one that was served last, or else the config's. A fault in that is for the check of the store to report."""
    if last := home.announcement():
        return last.store
    with suppress(SubstrateError):
        return config.store_url
    return None
