"""The operator's tools for providers."""

from pydantic import BaseModel

from substrate.errors import Reason, SubstrateError
from substrate.names import suggestion
from substrate.providers.base import ProviderState
from substrate.providers.builtin import Kind, builtin
from substrate.providers.catalogue import Catalogue
from substrate.providers.slot import Slot
from substrate.store import Reader, Store

SETTLE_SECONDS = 40


class ProviderView(BaseModel):
    name: str
    kind: str
    state: ProviderState
    tools: int
    cause: str | None
    stderr: list[str]
    pids: list[int]
    protocol: str | None

    @classmethod
    def of(cls, slot: Slot) -> "ProviderView":
        status = slot.status()
        return cls(
            name=slot.name,
            kind=slot.kind,
            state=status.state,
            tools=sum(tool.listed for tool in slot.tools("").values()),
            cause=status.cause,
            stderr=list(status.stderr),
            pids=list(status.pids),
            protocol=status.protocol,
        )


async def disabled_providers(db: Reader) -> set[str]:
    return {name for (name,) in await db.fetch("SELECT name FROM disabled_providers")}


class ProviderTools:
    def __init__(self, catalogue: Catalogue, store: Store) -> None:
        self._catalogue = catalogue
        self._store = store

    @builtin("admin.provider_restart", Kind.ACTION, object="name")
    async def restart(self, name: str) -> ProviderView:
        """Stop a provider at once and start it afresh. Calls that it was running become `unknown`."""
        if self._find(name).status().state is ProviderState.DISABLED:
            raise SubstrateError(Reason.CONFLICT, f"{name} is disabled. Run `substrate provider enable {name}`.")
        return await self._restart(name)

    @builtin("admin.provider_disable", Kind.ACTION, object="name")
    async def disable(self, name: str) -> ProviderView:
        """Stop a provider at once, and keep it off, across restarts too, until it is enabled."""
        self._find(name)
        await self._store.write(
            lambda tx: tx.execute("INSERT INTO disabled_providers VALUES ($1) ON CONFLICT DO NOTHING", name)
        )
        return await self._restart(name, disabled=True)

    @builtin("admin.provider_enable", Kind.ACTION, object="name")
    async def enable(self, name: str) -> ProviderView:
        """Start a provider that was disabled."""
        slot = self._find(name)
        if slot.plan.disabled:
            raise SubstrateError(Reason.CONFLICT, f"The config disables {name}. Change it and run `substrate reload`.")
        if not await self._store.write(lambda tx: tx.execute("DELETE FROM disabled_providers WHERE name = $1", name)):
            return ProviderView.of(slot)
        return await self._restart(name)

    async def _restart(self, name: str, *, disabled: bool = False) -> ProviderView:
        slot = await self._catalogue.restart(self._find(name).name, disabled=disabled)
        await slot.settled(SETTLE_SECONDS)
        return ProviderView.of(slot)

    def _find(self, name: str) -> Slot:
        slots = {slot.name: slot for slot in self._catalogue.configured()}
        if name not in slots:
            hint = suggestion(name, slots) or " `substrate status` lists them."
            raise SubstrateError(Reason.NOT_FOUND, f"There is no provider called {name[:80]}.{hint}")
        return slots[name]
