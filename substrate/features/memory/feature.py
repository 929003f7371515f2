"""Memory as a feature of the broker."""

from collections.abc import AsyncIterator
from functools import partial

from substrate.features.memory import changes
from substrate.features.memory.keys import PRIVATE_MARK
from substrate.features.memory.leases import Leases
from substrate.features.memory.settings import MEMORY
from substrate.features.memory.values import Values
from substrate.kernel.calls.route import Route
from substrate.kernel.feature import Feature, Host
from substrate.kernel.retention.schedule import BATCH, Pruner
from substrate.store import Transaction

_FORGET = """
DELETE FROM memory_changes WHERE space = $1 AND version IN (
    SELECT version FROM memory_changes WHERE space = $1 AND past_ms < $2 ORDER BY past_ms LIMIT $3
) RETURNING version
"""
_CLEAR = """
DELETE FROM memory_changes WHERE space = $1 AND version IN (
    SELECT version FROM memory_changes WHERE space = $1 LIMIT $2
)
"""
_PRIVATE_SPACES = "SELECT name FROM memory_spaces WHERE substr(name, 1, 1) = $1"
# The time is tested again outside, or PostgreSQL would delete a row that has just been granted anew.
_ENDED_LEASES = """
DELETE FROM memory_leases WHERE expires_ms <= $1 AND (space, key) IN (
    SELECT space, key FROM memory_leases WHERE expires_ms <= $1 LIMIT $2
)
"""


class Memory(Feature):
    """Reads go by the clock, so no answer waits for the pruners, which clear away what nobody can read any more."""

    settings = (MEMORY,)
    tables = "substrate.memory"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._store = host.store
        self._values = Values(host)

    def toolsets(self) -> list[object]:
        return [self._values, Leases(self.host)]

    def serves_behind_peer(self, route: Route) -> bool | None:
        """Each of its tools goes by the caller's principal."""
        return True if route.name.startswith("substrate.memory_") else None

    def pruners(self) -> dict[str, Pruner]:
        return {
            "expired_values": self._expired(),
            "private_values": self._of_revoked_agents(),
            "value_history": lambda tx: _forget(tx, self.host.retention.before(self.host.config()[MEMORY].history_age)),
            "ended_leases": lambda tx: tx.execute(_ENDED_LEASES, self._store.now_ms(), BATCH),
        }

    async def _expired(self) -> AsyncIterator[int]:
        sql = "SELECT space, count(*) FROM memory_changes WHERE past_ms IS NULL AND expires_ms <= $1 GROUP BY space"
        for space, count in await self._store.fetch(sql, self._store.now_ms()):
            await self._values.expire(space)
            yield count

    async def _of_revoked_agents(self) -> AsyncIterator[int]:
        """Such an agent never returns, and its name is never given to another. Those behind a peer go with it."""
        revoked = {name for name, agent in self.host.registry.roster.agents.items() if agent.state == "revoked"}
        for (space,) in await self._store.fetch(_PRIVATE_SPACES, PRIVATE_MARK) if revoked else ():
            if space.removeprefix(PRIVATE_MARK).rpartition("@")[2] not in revoked:
                continue
            while await self._store.fetch_one("SELECT 1 FROM memory_changes WHERE space = $1 LIMIT 1", space):
                yield await self._store.write(partial(_clear, space))

    async def restored(self, tx: Transaction) -> None:
        await changes.skip_ahead(tx, self.host.store.now_ms())


async def _clear(space: str, tx: Transaction) -> int:
    return await tx.execute(_CLEAR, space, BATCH)


async def _forget(tx: Transaction, before_ms: int) -> int:
    row = await tx.fetch_one("SELECT space FROM memory_changes WHERE past_ms < $1 LIMIT 1", before_ms)
    if row is None:
        return 0
    await changes.lock(tx, row[0])
    versions = [version for (version,) in await tx.fetch(_FORGET, row[0], before_ms, BATCH)]
    sql = "UPDATE memory_spaces SET forgotten = $2 WHERE name = $1 AND forgotten < $2"
    await tx.execute(sql, row[0], max(versions, default=0))
    return len(versions)
