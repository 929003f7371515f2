"""Providers as a feature of the broker."""

import asyncio
import math
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.features.providers.search import FindingTools
from substrate.kernel.agents.registry import Registry
from substrate.kernel.agents.roster import Roster
from substrate.kernel.feature import Feature, Host
from substrate.kernel.providers import methods
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.providers.handle import ProviderHandle
from substrate.model.provider import LIST_CHANGES, Notice, ProviderState
from substrate.model.toolschema import input_schema, output_schema
from substrate.store import Reader, Transaction

_RIGHTS = {"resources_changed": methods.READ, "prompts_changed": methods.GET}


_ProviderName = Annotated[str, Field(description="The provider's name.")]
_OnlyProvider = Annotated[str | None, Field(description="Only this provider's.")]


class NoticeTools:
    def __init__(self, catalogue: Catalogue, registry: Registry) -> None:
        self._catalogue = catalogue
        self._registry = registry

    @builtin("substrate.listen", Kind.QUERY, personal=True, timeout=math.inf)
    async def listen(self, call: BuiltinCall, provider: _OnlyProvider = None) -> None:
        """Wait until cancelled, with an event for each change in what you may use, of one provider or of all.

        The events are `listening`, then `tools_changed`, `resources_changed`, `prompts_changed`, `log`,
        `unsubscribed_update` of a resource, and `extension`, which is a notification that MCP does not define.
        """

        def pass_on(notice: Notice) -> None:
            wanted = provider is None or notice.provider in (None, provider)
            if wanted and notice.agent in (None, call.agent) and self._concerns(call, notice):
                call.emit(notice.kind, notice.data or ({"provider": notice.provider} if notice.provider else {}))

        self._catalogue.listeners.add(pass_on)
        try:
            call.emit("listening", {})
            await asyncio.Future()
        finally:
            self._catalogue.listeners.discard(pass_on)

    def _concerns(self, call: BuiltinCall, notice: Notice) -> bool:
        session = call.caller.session
        if notice.session not in (None, session):
            return False
        handle = self._catalogue.handle(notice.provider or "")
        if notice.data and session and not notice.session and handle and handle.plan.for_session:
            return False  # it is from the process that serves callers with no session
        try:
            rights = self._registry.current(call.caller).rights
        except SubstrateError:
            return False
        if notice.kind == "unsubscribed_update":
            return rights.allows(f"{notice.provider}.{methods.READ}", (notice.data or {}).get("uri"))
        if notice.kind == "extension":
            return rights.allows(f"{notice.provider}.{methods.EXTENSION}", (notice.data or {}).get("method"))
        if notice.provider and notice.kind in _RIGHTS:
            return rights.names(f"{notice.provider}.{_RIGHTS[notice.kind]}")
        return notice.provider is None or rights.reaches(notice.provider)


class SlipsView(BaseModel):
    tool: str
    side: Literal["input", "output"]
    slips: list[str]


class Slips(BaseModel):
    schemas: list[SlipsView]


SETTLE_SECONDS = 40


class ProviderView(BaseModel):
    name: str
    kind: str
    state: ProviderState
    tools: int
    withheld: int
    """Those of its tools whose schemas or annotations have changed."""
    cause: str | None
    stderr: list[str]
    pids: list[int]
    protocol: str | None

    @classmethod
    def of(cls, handle: ProviderHandle, catalogue: Catalogue) -> "ProviderView":
        status, tools = handle.status(), handle.tools("")
        running = [(one, one.provider.tools("")) for one in (handle, *handle.sessions.values()) if one.provider]
        named = ((one, f"{handle.name}.{own}", tool) for one, listed in running for own, tool in listed.items())
        return cls(
            name=handle.name,
            kind=handle.kind,
            state=status.state,
            tools=sum(tool.listed for tool in tools.values()),
            withheld=len({name for one, name, tool in named if not catalogue.shows(one, "", name, tool)}),
            cause=status.cause,
            stderr=list(status.stderr),
            pids=list(status.pids),
            protocol=status.protocol,
        )


async def _disabled(db: Reader) -> set[str]:
    return {name for (name,) in await db.fetch("SELECT name FROM disabled_providers")}


class Providers(Feature):
    """The tools by which operators switch providers, and agents search their tools and hear of changes."""

    tables = "substrate.providers"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._catalogue = host.catalogue
        self._replica = host.replicas.add("disabled providers", _disabled, host.catalogue.keep_off)

    def toolsets(self) -> list[object]:
        return [NoticeTools(self._catalogue, self.host.registry), FindingTools(self.host.gateway.view)]

    def roster_changed(self, before: Roster, after: Roster) -> None:
        for name, agent in before.agents.items():
            if agent.rights.patterns != after.agents[name].rights.patterns:
                for kind in LIST_CHANGES:
                    self._catalogue.notify(Notice(None, kind, agent=name))

    @builtin("admin.provider_restart", Kind.ACTION, object="name")
    async def restart(self, name: _ProviderName) -> ProviderView:
        """Stop a provider on this node at once and start it afresh. Calls that it was running become `unknown`."""
        if self._find(name).status().state is ProviderState.DISABLED:
            raise SubstrateError(Reason.CONFLICT, f"{name} is disabled. Run `substrate provider enable {name}`.")
        self._catalogue.restart(name)
        return await self._settled(name)

    @builtin("admin.provider_disable", Kind.ACTION, object="name")
    async def disable(self, name: _ProviderName) -> ProviderView:
        """Stop a provider at once, and keep it off, on every node and across restarts, until it is enabled."""
        self._find(name)
        return await self._switch("INSERT INTO disabled_providers VALUES ($1) ON CONFLICT DO NOTHING", name)

    @builtin("admin.provider_enable", Kind.ACTION, object="name")
    async def enable(self, name: _ProviderName) -> ProviderView:
        """Start a provider that was disabled."""
        handle = self._find(name)
        if handle.plan.disabled:
            raise SubstrateError(Reason.CONFLICT, f"The config disables {name}. Change it and run `substrate reload`.")
        return await self._switch("DELETE FROM disabled_providers WHERE name = $1", name)

    @builtin("admin.schema_slips", Kind.QUERY)
    async def slips(self) -> Slips:
        """List the parts of tools' schemas that cannot be read. They are not enforced, and so are left to the tool."""
        found = []
        for handle in self._catalogue.configured():
            for name, tool in list(handle.tools("").items()):
                await asyncio.sleep(0)  # there may be thousands, and each is compiled at its first use
                if slips := input_schema(tool).slips:
                    found.append(SlipsView(tool=f"{handle.name}.{name}", side="input", slips=slips))
                if slips := output_schema(tool).slips:
                    found.append(SlipsView(tool=f"{handle.name}.{name}", side="output", slips=slips))
        return Slips(schemas=found)

    async def _switch(self, sql: str, name: str) -> ProviderView:
        async def write(tx: Transaction) -> None:
            await self._replica.lock(tx)
            await tx.execute(sql, name)
            await self._replica.changed(tx)

        await self.host.store.write(write)
        return await self._settled(name)

    async def _settled(self, name: str) -> ProviderView:
        await self._catalogue.stopped(name)
        handle = self._find(name)
        await handle.settled(SETTLE_SECONDS)
        return ProviderView.of(handle, self._catalogue)

    def _find(self, name: str) -> ProviderHandle:
        handles = {handle.name: handle for handle in self._catalogue.configured()}
        if name not in handles:
            hint = suggestion(name, handles) or " `substrate status` lists them."
            raise SubstrateError(Reason.NOT_FOUND, f"There is no provider called {name[:80]}.{hint}")
        return handles[name]
