"""Carries signals between nodes by LISTEN and NOTIFY, and keeps the database's time.

They are sent after their commits and many at once: inside a transaction, NOTIFY makes all commits queue for one lock.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import asyncpg

from substrate.store.signals import EVERYTHING, Signals

log = logging.getLogger("substrate.store")

BROKEN = (
    OSError,
    TimeoutError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.PostgresSystemError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
)
"""What says that the database cannot be used now, as opposed to a fault in what was asked of it."""

_CHANNEL = "substrate"
_LARGEST_PAYLOAD = 7000
_MOST_UNSENT = 10_000
_GATHER_SECONDS = 0.002
_RETRY_SECONDS = 0.25
# A connection that only listens would not notice that it has been cut off.
_PROBE_SECONDS = 5.0


class Notifier:
    """Owns this node's connection for signals, and knows from it whether the database is answering."""

    def __init__(
        self,
        connect: Callable[[], Awaitable[Any]],
        set_clock: Callable[[float], None],
        on_silence: Callable[[], Awaitable[None]],
    ) -> None:
        self.signals = Signals(self._forward)
        self.connected = False
        self.silent = False
        """The database neither answers nor refuses, as when the network is cut."""
        self._on_silence = on_silence
        self._connect = connect
        self._set_clock = set_clock
        self._unsent: set[str] = set()
        self._wake = asyncio.Event()
        self._connection: Any = None

    async def close(self) -> None:
        with suppress(*BROKEN):
            await asyncio.wait_for(self._flush(), 1)
        self._connection.terminate()

    def _forward(self, topics: Sequence[str]) -> None:
        for topic in topics:
            self._unsent.add(topic if len(self._unsent) < _MOST_UNSENT and len(topic) < 1000 else EVERYTHING)
        self._wake.set()

    async def connect(self) -> None:
        self._connection = connection = await self._connect()
        connection.add_termination_listener(lambda _: self._wake.set())
        await connection.execute("SET synchronous_commit = off")
        await connection.add_listener(_CHANNEL, self._on_notification)
        await self._read_clock()
        self.connected, self.silent = True, False

    async def run(self) -> None:
        while True:
            try:
                await self._serve()
            except (*BROKEN, asyncpg.PostgresError):
                self.connected = False
                await self._reopen()

    async def _serve(self) -> None:
        probed = asyncio.get_running_loop().time()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PROBE_SECONDS):
                    await self._wake.wait()
            self._wake.clear()
            await self._flush()
            if self._connection.is_closed() or asyncio.get_running_loop().time() - probed >= _PROBE_SECONDS:
                await self._read_clock()
                probed = asyncio.get_running_loop().time()
            await asyncio.sleep(_GATHER_SECONDS)

    async def _reopen(self) -> None:
        while True:
            self._connection.terminate()
            await asyncio.sleep(_RETRY_SECONDS)
            try:
                await self.connect()
                break
            except (*BROKEN, asyncpg.PostgresError) as error:
                # Judged by a second timeout in a row, since this process may itself have been paused for the first.
                self.silent = isinstance(error, TimeoutError)
                if self.silent:
                    await self._on_silence()
        log.info("The store is back")
        # We may have missed the others' signals, and they ours, such as that of a commit which we never saw end.
        self.signals.send(EVERYTHING)

    async def _flush(self) -> None:
        topics, self._unsent = self._unsent, set()
        for payload in _payloads(topics):
            await self._connection.execute("SELECT pg_notify($1, $2)", _CHANNEL, payload, timeout=_PROBE_SECONDS)

    async def _read_clock(self) -> None:
        sql = "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS DOUBLE PRECISION)"
        self._set_clock(await self._connection.fetchval(sql, timeout=_PROBE_SECONDS))

    def _on_notification(self, connection: Any, sender: int, channel: str, payload: str) -> None:
        if sender != connection.get_server_pid():
            self.signals.hear(*payload.split("\n"))


def _payloads(topics: set[str]) -> Iterator[str]:
    batch: list[str] = []
    size = 0
    for topic in topics:
        if size + len(topic.encode()) > _LARGEST_PAYLOAD:
            yield "\n".join(batch)
            batch, size = [], 0
        batch.append(topic)
        size += len(topic.encode()) + 1
    if batch:
        yield "\n".join(batch)
