"""How agents join and leave, for the operator's tools and for adapters that enrol outside parties."""

from collections.abc import Callable, Iterable

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents import rows
from substrate.kernel.agents.registry import Registry
from substrate.kernel.agents.roster import Roster
from substrate.store import Transaction


class Enrolment:
    """Adds, moves and dismisses agents within a transaction. It keeps their names apart from providers'."""

    def __init__(self, registry: Registry, is_provider: Callable[[str], bool]) -> None:
        self.recall = registry.recall
        """Reads what `Caller.to_json` wrote, for work that is done later in that caller's name."""
        self._registry = registry
        self._is_provider = is_provider

    @property
    def roster(self) -> Roster:
        return self._registry.roster

    async def locked(self, tx: Transaction) -> Roster:
        """The roster as `tx` sees it, which nobody else can change until `tx` ends."""
        return await self._registry.locked(tx)

    def check_free(self, roster: Roster, name: str) -> None:
        if taken := roster.namesake(name):
            why = "already exists" if taken.state == "active" else f"was {taken.state}, and a name is never reused"
            raise SubstrateError(Reason.ALREADY_EXISTS, f"The agent {taken.name} {why}. Choose another name.")
        if self._is_provider(name):
            raise SubstrateError(Reason.ALREADY_EXISTS, f"A provider is called {name}. Choose another name.")

    async def add(
        self, tx: Transaction, name: str, did: str, allow: Iterable[str] = (), groups: Iterable[str] = ()
    ) -> None:
        """One that was dismissed may return, under the name and the DID that it had."""
        async with self._registry.changing(tx) as roster:
            if (known := roster.agents.get(name)) and known.dismissed and known.did == did:
                await rows.set_state(tx, name, "active")
            else:
                self.check_free(roster, name)
                roster.check_unused(did)
                await rows.add_agent(tx, name, did)
            await rows.set_rights(tx, name, allow, groups)

    async def move(self, tx: Transaction, name: str, did: str) -> None:
        """Give it another DID, and retire the old one for good."""
        async with self._registry.changing(tx) as roster:
            roster.editable(name)
            roster.check_unused(did)
            await rows.set_key(tx, name, did)

    async def dismiss(self, tx: Transaction, name: str) -> None:
        """End all that it may do. Unlike a revocation, this lets it be enrolled again."""
        async with self._registry.changing(tx) as roster:
            roster.editable(name)
            await rows.set_state(tx, name, "removed")
            await rows.set_rights(tx, name, [], [])
            await rows.revoke_tokens_of(tx, name)
