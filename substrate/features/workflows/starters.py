"""A run belongs to the agent that started it, and is stopped once that agent may no longer have it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.workflows import rows
from substrate.kernel.agents.registry import Registry
from substrate.kernel.calls.insisting import insist
from substrate.policy.grants.keeper import Grants
from substrate.store import Store
from substrate.store.cluster.replicas import Replicas

_AT_ONCE = 500


def lasting(caller: JsonObject) -> JsonObject:
    """The stored caller, as one that outlives its key and the expiry of its token."""
    return caller | {"lasting": True}


class Starters:
    def __init__(self, store: Store, replicas: Replicas, registry: Registry, grants: Grants) -> None:
        self._store = store
        self.fresh = replicas.fresh
        """To be awaited before `fault`, or a starter that another node has just enrolled would seem to be gone."""
        self._registry = registry
        self._grants = grants
        self._changed = asyncio.Event()
        self._changed.set()
        registry.on_change.append(lambda before, after: self._changed.set())
        grants.on_change.append(self._changed.set)

    @property
    def restored_ms(self) -> int:
        return self._registry.roster.restored_ms

    def fault(self, starter: JsonObject) -> SubstrateError | None:
        """Why its run must stop: the agent or its token was revoked, or the grant has ended. A pause is no reason."""
        if "undoer" in starter:
            return None
        try:
            caller = self._registry.recall(lasting(starter["caller"]))
            self._grants.maker_of(caller, {"grants": starter["chain"]} if starter.get("chain") else {})
        except SubstrateError as error:
            return None if error.reason == Reason.PAUSED else error
        return None

    async def watch(self, review: Callable[[str], Awaitable[None]]) -> None:
        """After each change of agents, tokens or grants, `review` is given the id of each run that has a fault."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            await insist(partial(self._look, review))

    async def _look(self, review: Callable[[str], Awaitable[None]]) -> None:
        after = ""
        while page := await rows.open_starters(self._store, after, _AT_ONCE):
            await self.fresh()
            for id in [id for id, starter in page if self.fault(starter)]:
                await review(id)
            after = page[-1][0]
