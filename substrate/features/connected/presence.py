"""Who has a stream open, on any node."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial

from substrate.base.errors import SubstrateError
from substrate.store import Store, Transaction
from substrate.store.cluster.membership import IS_GONE, Membership

_SETTLE_SECONDS = 1.0


class Presence:
    """Other nodes are told once a second at most, and only of a change that has lasted as long.

    So idle streams cost no write, and neither does a command that connects for one call.
    """

    def __init__(self, store: Store, membership: Membership) -> None:
        self._store = store
        self._node = membership.id
        self._streams: Counter[str] = Counter()
        self._changed = asyncio.Event()
        self._written: set[str] | None = set()
        """None if there is no telling what the store has."""
        self._swept = False
        if store.shared:
            membership.sweepers.append(self._sweep)
            membership.on_return.append(self._restore)

    def enter(self, agent: str) -> None:
        self._streams[agent] += 1
        self._changed.set()

    def leave(self, agent: str) -> None:
        self._streams[agent] -= 1
        if not self._streams[agent]:
            del self._streams[agent]
        self._changed.set()

    async def online(self) -> set[str]:
        sql = "SELECT agent FROM online WHERE node != $1"
        return {*self._streams, *(agent for (agent,) in await self._store.fetch(sql, self._node))}

    async def publish(self) -> None:
        """Runs until cancelled."""
        while await self._changed.wait():
            self._changed.clear()
            before = set(self._streams)
            await asyncio.sleep(_SETTLE_SECONDS)
            wanted = self._streams.keys() & {*before, *(self._written or ())}
            written, self._swept = None if self._swept else self._written, False
            if wanted != written:
                self._written = None
                with suppress(SubstrateError):
                    await self._store.write(partial(self._write, written, wanted))
                    self._written = wanted
                if self._written is None:
                    self._changed.set()

    async def _write(self, written: set[str] | None, wanted: set[str], tx: Transaction) -> None:
        if written is None:
            await tx.execute("DELETE FROM online WHERE node = $1", self._node)
        written = written or set()
        gone, come = ([(self._node, agent) for agent in agents] for agents in (written - wanted, wanted - written))
        await tx.execute_many("DELETE FROM online WHERE node = $1 AND agent = $2", gone)
        await tx.execute_many("INSERT INTO online VALUES ($1, $2) ON CONFLICT DO NOTHING", come)

    async def _restore(self) -> None:
        """Left to `publish`, which may be in the middle of a write that counts on the rows that were swept."""
        self._swept = True
        self._changed.set()

    async def _sweep(self) -> None:
        if await self._store.fetch_one(f"SELECT 1 FROM online WHERE node {IS_GONE} LIMIT 1"):
            await self._store.write(lambda tx: tx.execute(f"DELETE FROM online WHERE node {IS_GONE}"))
