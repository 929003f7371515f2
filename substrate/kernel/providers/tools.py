"""The operator's tools for providers."""

from pydantic import BaseModel

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.providers.slot import Slot
from substrate.model.provider import ProviderState
from substrate.store import Reader, Store, Transaction
from substrate.store.cluster.replicas import Replicas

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
    def of(cls, slot: Slot, catalogue: Catalogue) -> "ProviderView":
        status, tools = slot.status(), slot.tools("")
        running = [(one, one.provider.tools("")) for one in (slot, *slot.sessions.values()) if one.provider]
        named = ((one, f"{slot.name}.{own}", tool) for one, listed in running for own, tool in listed.items())
        return cls(
            name=slot.name,
            kind=slot.kind,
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


class ProviderTools:
    def __init__(self, catalogue: Catalogue, store: Store, replicas: Replicas) -> None:
        self._catalogue = catalogue
        self._store = store
        self._replica = replicas.add("disabled providers", _disabled, catalogue.keep_off)

    @builtin("admin.provider_restart", Kind.ACTION, object="name")
    async def restart(self, name: str) -> ProviderView:
        """Stop a provider on this node at once and start it afresh. Calls that it was running become `unknown`."""
        if self._find(name).status().state is ProviderState.DISABLED:
            raise SubstrateError(Reason.CONFLICT, f"{name} is disabled. Run `substrate provider enable {name}`.")
        self._catalogue.restart(name)
        return await self._settled(name)

    @builtin("admin.provider_disable", Kind.ACTION, object="name")
    async def disable(self, name: str) -> ProviderView:
        """Stop a provider at once, and keep it off, on every node and across restarts, until it is enabled."""
        self._find(name)
        return await self._switch("INSERT INTO disabled_providers VALUES ($1) ON CONFLICT DO NOTHING", name)

    @builtin("admin.provider_enable", Kind.ACTION, object="name")
    async def enable(self, name: str) -> ProviderView:
        """Start a provider that was disabled."""
        slot = self._find(name)
        if slot.plan.disabled:
            raise SubstrateError(Reason.CONFLICT, f"The config disables {name}. Change it and run `substrate reload`.")
        return await self._switch("DELETE FROM disabled_providers WHERE name = $1", name)

    async def _switch(self, sql: str, name: str) -> ProviderView:
        async def write(tx: Transaction) -> None:
            await self._replica.lock(tx)
            await tx.execute(sql, name)
            await self._replica.changed(tx)

        await self._store.write(write)
        return await self._settled(name)

    async def _settled(self, name: str) -> ProviderView:
        await self._catalogue.stopped(name)
        slot = self._find(name)
        await slot.settled(SETTLE_SECONDS)
        return ProviderView.of(slot, self._catalogue)

    def _find(self, name: str) -> Slot:
        slots = {slot.name: slot for slot in self._catalogue.configured()}
        if name not in slots:
            hint = suggestion(name, slots) or " `substrate status` lists them."
            raise SubstrateError(Reason.NOT_FOUND, f"There is no provider called {name[:80]}.{hint}")
        return slots[name]
