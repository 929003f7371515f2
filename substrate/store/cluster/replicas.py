"""What each node keeps in memory of the store, and how a change on one node reaches the others."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar

from anyio.abc import TaskGroup

from substrate.base.background import spawn
from substrate.base.errors import SubstrateError, internal_error
from substrate.store import Reader, Store, Transaction

log = logging.getLogger("substrate.cluster")
T = TypeVar("T")

_TOPIC = "revisions"
_RETRY_SECONDS = 1.0
_COUNT = """
INSERT INTO revisions VALUES ($1, 1) ON CONFLICT (name) DO UPDATE SET number = revisions.number + 1 RETURNING number
"""


class Replica(Generic[T]):
    """One such part. Whoever changes its tables calls `lock` before, and `changed` after."""

    def __init__(self, name: str, load: Callable[[Reader], Awaitable[T]], adopt: Callable[[T], None]) -> None:
        self.name = name
        self.revision = -1
        self._load = load
        self._adopt = adopt

    async def lock(self, tx: Transaction) -> None:
        """Call this before reading what is to be changed."""
        await tx.lock(f"replica:{self.name}")

    async def changed(self, tx: Transaction) -> T:
        """Call this after the change, under the lock. The value that it returns is in force from the commit on."""
        (revision,) = await tx.fetch_one(_COUNT, self.name) or ()
        value = await self._load(tx)
        tx.after_commit(partial(self._take, revision, value))
        tx.signal(_TOPIC)
        return value

    async def reload(self, store: Store) -> None:
        async def read(tx: Transaction) -> tuple[int, T]:
            await self.lock(tx)  # so that its tables are all of one revision
            row = await tx.fetch_one("SELECT number FROM revisions WHERE name = $1", self.name)
            return row[0] if row else 0, await self._load(tx)

        self._take(*await store.write(read))

    def _take(self, revision: int, value: T) -> None:
        if revision > self.revision:
            self.revision = revision
            self._adopt(value)


class Replicas:
    """All that this node keeps in memory of the store, such as the roster, each part with its revision."""

    def __init__(self, store: Store, tasks: TaskGroup) -> None:
        self._store = store
        self._replicas: list[Replica[Any]] = []
        self._next: asyncio.Future[SubstrateError | None] | None = None
        self._checking = False
        self._tasks = tasks

    def add(self, name: str, load: Callable[[Reader], Awaitable[T]], adopt: Callable[[T], None]) -> Replica[T]:
        """`load` reads it, and `adopt` puts what was read in force on this node."""
        self._replicas.append(replica := Replica(name, load, adopt))
        return replica

    async def start(self) -> None:
        await self._catch_up()
        if self._store.shared:
            spawn(self._tasks, self._follow())

    async def fresh(self) -> None:
        """Return once this node has every change that was committed before now. Callers that coincide share a query.

        A signal is only a hint, and a right that was withdrawn on one node must be gone on all.
        """
        if not self._store.shared:
            return
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
        waiting = self._next
        if not self._checking:
            self._checking = True
            spawn(self._tasks, self._check())
        if error := await asyncio.shield(waiting):
            raise SubstrateError(error.reason, error.message, error.details)

    async def _check(self) -> None:
        try:
            while waiting := self._next:
                self._next = None
                try:
                    await self._catch_up()
                    waiting.set_result(None)
                except SubstrateError as error:
                    waiting.set_result(error)
                except Exception:
                    log.exception("Reading what other nodes have changed failed")
                    waiting.set_result(internal_error())
                finally:
                    waiting.cancel()
        finally:
            self._checking = False

    async def _catch_up(self) -> None:
        revisions = {row[0]: row[1] for row in await self._store.fetch("SELECT name, number FROM revisions")}
        for replica in self._replicas:
            if revisions.get(replica.name, 0) > replica.revision:
                await replica.reload(self._store)

    async def _follow(self) -> None:
        with self._store.signals.watch(_TOPIC) as changed:
            while True:
                changed.clear()
                try:
                    await self.fresh()
                except SubstrateError:  # an open stream must still learn of a revocation
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    await changed.wait()
