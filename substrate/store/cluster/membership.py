"""This node's lease, and the clearing up after nodes that have lost theirs."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from anyio import TaskHandle
from anyio.abc import TaskGroup
from pydantic import BaseModel

from substrate.base.background import spawn
from substrate.base.clock import new_id, rfc3339
from substrate.base.errors import SubstrateError
from substrate.store import Store, Transaction
from substrate.store.signals import EVERYTHING
from substrate.version import __version__

log = logging.getLogger("substrate.cluster")

_BEATS_PER_LEASE = 4
_BOOT = Path("/proc/sys/kernel/random/boot_id")
_Work = Callable[[], Awaitable[object]]

IS_GONE = "NOT IN (SELECT id FROM nodes)"
"""SQL that follows a column which names a node."""


class NodeView(BaseModel):
    id: str
    host: str
    version: str
    started: str
    state: Literal["active", "silent"]
    """A silent node's lease has run out, and it is about to be given up."""


class Membership:
    """This node's row in `nodes`. It renews its own lease, and deletes the rows of nodes whose leases have run out."""

    def __init__(
        self, store: Store, lock: Path, lease: Callable[[], float], tasks: TaskGroup, sweep: _Work, rejoined: _Work
    ) -> None:
        """
        lock: the file by which this process holds its home.
        sweep: clears up what names a node that `IS_GONE`. It runs at the start and at each beat, so must be cheap.
        rejoined: is called when this node finds that it was given up for dead, and all that was its is gone.
        """
        self.id = new_id()
        self._sweep, self._rejoined = sweep, rejoined
        self._store = store
        self._place = place_of(lock)
        self._lease = lease
        self._started_ms = store.now_ms()
        self._beaten = asyncio.Event()
        self._returns = self._returns_kept = 0
        """How often it has begun to enter itself again, and how many of those a commit has followed."""
        self._tasks = tasks
        self._work: list[TaskHandle[None]] = []

    async def join(self) -> None:
        async def write(tx: Transaction) -> None:
            await tx.execute("DELETE FROM nodes WHERE place = $1 OR NOT $2", self._place, self._store.shared)
            await self._enter(tx)

        await self._store.write(write)
        if self._store.shared:
            self._work.append(spawn(self._tasks, self._beat()))
        await self._sweep()
        if self._store.shared:
            self._store.signals.send(EVERYTHING)  # for those that our predecessor may have died before sending
            self._work.append(spawn(self._tasks, self._clear_up()))

    async def leave(self) -> None:
        for task in self._work:
            task.cancel()
            await task.wait()
        with suppress(SubstrateError):  # then the lease runs out
            await self._store.write(lambda tx: tx.execute("DELETE FROM nodes WHERE id = $1", self.id))
            await self._sweep()

    async def forget_all(self, tx: Transaction) -> None:
        await tx.execute("DELETE FROM nodes")

    async def nodes(self) -> list[NodeView]:
        rows = await self._store.fetch("SELECT id, host, version, started_ms, expires_ms FROM nodes ORDER BY id")
        now = self._store.now_ms()
        return [
            NodeView(
                id=id,
                host=host,
                version=version,
                started=rfc3339(started_ms),
                state="silent" if id != self.id and expires_ms < now else "active",
            )
            for id, host, version, started_ms, expires_ms in rows
        ]

    async def _beat(self) -> None:
        """Apart from the clearing up, which after a busy node's end can take longer than a lease."""
        loop = asyncio.get_running_loop()
        steady_since = last = loop.time()
        while True:
            await asyncio.sleep(self._lease() / _BEATS_PER_LEASE)
            with _surviving("Keeping this node's lease failed"):
                await self._store.write(self._renew)
                self._returns_kept = self._returns  # what is restored any sooner, the others may sweep away again
                # After an outage every lease has run out. The others get a whole one in which to come back.
                if loop.time() - last > self._lease() / 2:
                    steady_since = loop.time()
                last = loop.time()
                if last - steady_since >= self._lease():
                    await self._store.write(self._bury)
                self._beaten.set()

    async def _clear_up(self) -> None:
        handled = 0
        while await self._beaten.wait():
            self._beaten.clear()
            with _surviving("Clearing up after other nodes failed"):
                returns = self._returns_kept
                if returns > handled:
                    await self._rejoined()
                handled = returns
                await self._sweep()

    async def _renew(self, tx: Transaction) -> None:
        if not await tx.execute("UPDATE nodes SET expires_ms = $1 WHERE id = $2", self._expiry(), self.id):
            self._returns += 1  # not left until after the commit, whose answer may be lost
            tx.after_commit(lambda: log.warning("This node was silent for too long. The others have ended its calls"))
            await self._enter(tx)

    async def _bury(self, tx: Transaction) -> None:
        for (host,) in await tx.fetch("DELETE FROM nodes WHERE expires_ms < $1 RETURNING host", self._store.now_ms()):
            log.warning("The node on %s has let its lease run out", host)
            tx.signal(EVERYTHING)

    async def _enter(self, tx: Transaction) -> None:
        facts = self.id, socket.gethostname(), self._place, __version__, self._started_ms, self._expiry()
        await tx.execute("INSERT INTO nodes VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING", *facts)

    def _expiry(self) -> int:
        return self._store.now_ms() + round(self._lease() * 1000)


@contextmanager
def _surviving(failure: str) -> Iterator[None]:
    try:
        yield
    except SubstrateError:
        pass  # the store has logged it
    except Exception:
        log.exception("%s", failure)


def place_of(lock: Path) -> str:
    """The same for one file on one running machine, and for no copy of either."""
    file, boot = lock.stat(), _BOOT.read_text().strip() if _BOOT.exists() else ""
    return f"{socket.gethostname()}:{boot}:{file.st_dev}:{file.st_ino}"
