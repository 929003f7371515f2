"""The embedded store, with group commit.

A sync costs far more than the statements before it, so all the writers that queued during one COMMIT share the
next, with savepoints between them. Statements run on the event loop, and COMMIT is the committer's. Meanwhile reads
use a second connection, which cannot see the batch before it is on disk.
"""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import apsw

from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.lockfile import exclusive
from substrate.store.base import Row, Snapshot, Transaction, unavailable
from substrate.store.committer import OWN_CHECKPOINT_PAGES, Checkpointer, Committer
from substrate.store.signals import Signals

log = logging.getLogger("substrate.store")
T = TypeVar("T")

_LARGEST_BATCH = 512
# Under load, a stream of small commits takes the time that the calls need. So a small batch waits a moment for more.
_AMPLE_BATCH, _GATHER_SECONDS = 8, 0.001
_PAGES_AT_ONCE = 256
_LOG_BYTES = 64 * 2**20
_OUTAGES = (
    apsw.BusyError,
    apsw.CantOpenError,
    apsw.ConnectionClosedError,
    apsw.CorruptError,
    apsw.FullError,
    apsw.IOError,
    apsw.NotADBError,
    apsw.ReadOnlyError,
)


@lru_cache(maxsize=1024)
def _in_dialect(sql: str) -> str:
    sql = re.sub(r"FOR UPDATE( SKIP LOCKED)?", "", sql)
    return re.sub(r"\$(\d+)", r"?\1", sql).replace("ROW_KEY", "INTEGER PRIMARY KEY")


class _Session:
    def __init__(self, connection: apsw.Connection, signals: Signals) -> None:
        self.connection = connection
        self._signals = signals
        self.callbacks: list[Callable[[], object]] = []
        self._cursor = connection.cursor()

    def run(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        try:
            return self._cursor.execute(_in_dialect(sql), args).fetchall()
        except _OUTAGES as error:
            raise unavailable(error) from error

    async def fetch(self, sql: str, *args: Any) -> list[Row]:
        return self.run(sql, args)

    async def fetch_one(self, sql: str, *args: Any) -> Row | None:
        rows = self.run(sql, args)
        return rows[0] if rows else None

    async def stream(self, sql: str) -> AsyncGenerator[Row]:
        try:
            for row in self.connection.execute(sql):
                yield row
        except _OUTAGES as error:
            raise unavailable(error) from error

    async def execute(self, sql: str, *args: Any) -> int:
        self.run(sql, args)
        return self.connection.changes()

    async def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        await self.execute_each(sql, rows)

    async def execute_each(self, sql: str, rows: Iterable[Sequence[Any]]) -> list[bool]:
        sql, changed = _in_dialect(sql), []
        try:
            for row in rows:
                self._cursor.execute(sql, row).fetchall()
                changed.append(self.connection.changes() > 0)
        except _OUTAGES as error:
            raise unavailable(error) from error
        return changed

    async def execute_script(self, sql: str) -> None:
        self.run(sql)

    async def lock(self, name: str) -> None:
        """Transactions here run one after another."""

    def after_commit(self, callback: Callable[[], object]) -> None:
        self.callbacks.append(callback)

    def signal(self, *topics: str) -> None:
        self.callbacks.append(partial(self._signals.send, *topics))


@dataclass(slots=True)
class _Member:
    """One logical transaction of a batch."""

    work: Callable[[Transaction], Awaitable[Any]]
    size: int
    answer: asyncio.Future[Any]
    value: Any = None
    error: Exception | None = None
    callbacks: list[Callable[[], object]] = field(default_factory=list)

    def settle(self) -> None:
        for callback in self.callbacks if self.error is None else ():
            try:
                callback()
            except Exception:
                log.exception("A callback failed after its commit")
        if self.answer.cancelled():
            return
        if self.error is None:
            self.answer.set_result(self.value)
        else:
            self.answer.set_exception(self.error)


class SqliteStore:
    """A `Store` in one file. It owns the file's lock, a connection each to write and read, and the waiting writes."""

    shared = False

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.url = f"sqlite:{path}"
        self.signals = Signals()
        self._queue: list[_Member] = []
        self._draining: asyncio.Task[None] | None = None
        self._failing = False
        with ExitStack() as resources:
            try:
                if not read_only:
                    resources.enter_context(exclusive(path.with_name(path.name + ".lock"), f"the store {path}"))
                    if not path.exists():
                        path.touch(mode=0o600)
                self._writer = _Session(_connect(path, resources, read_only=read_only), self.signals)
                self._reader = _Session(_connect(path, resources, read_only=True), self.signals)
                self._checkpointer = Checkpointer(_connect(path, resources, read_only=read_only))
                resources.callback(self._checkpointer.close)
            except (apsw.Error, OSError) as error:
                raise SubstrateError(
                    Reason.STORE_UNAVAILABLE, f"Cannot open the store {path}: {error}. Check the path and its rights."
                ) from None
            self._committer = Committer(partial(self._writer.run, "COMMIT"))
            resources.callback(self._committer.close)
            self._resources = resources.pop_all()

    def now_ms(self) -> int:
        return now_ms()

    async def fetch(self, sql: str, *args: Any) -> list[Row]:
        return self._read(sql, args)

    async def fetch_one(self, sql: str, *args: Any) -> Row | None:
        rows = self._read(sql, args)
        return rows[0] if rows else None

    async def write(self, work: Callable[[Transaction], Awaitable[T]], size: int = 1) -> T:
        loop = self._draining.get_loop() if self._draining else asyncio.get_running_loop()
        answer: asyncio.Future[T] = loop.create_future()
        self._queue.append(_Member(work, size, answer))
        if self._draining is None:
            # Not by the loop's factory, which in an embedding program may run it to its end before this assignment.
            self._draining = asyncio.Task(self._drain(), loop=loop)
        return await answer

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Snapshot]:
        self._reader.run("BEGIN")
        try:
            yield self._reader
        finally:
            with suppress(apsw.Error):
                self._reader.run("ROLLBACK")

    async def usable(self) -> bool:
        if self._failing:  # a broker that is shunned for its failure gets no other write by which to learn better
            with suppress(SubstrateError):
                await self.write(lambda tx: tx.execute("PRAGMA user_version = 0"))
        return not self._failing

    async def shrink(self) -> None:
        async def release(tx: Transaction) -> bool:
            before = await tx.fetch("PRAGMA freelist_count")
            await tx.fetch(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            return await tx.fetch("PRAGMA freelist_count") < before

        while await self.write(release):
            pass

    async def close(self) -> None:
        if self._draining:
            await asyncio.shield(self._draining)
        self._resources.close()

    def _read(self, sql: str, args: Sequence[Any]) -> list[Row]:
        """Each commit empties the reader's cache. The writer's stays warm, and between batches all of it is on disk."""
        is_busy = self._draining or self._writer.connection.in_transaction  # a batch may have been cut short
        return (self._reader if is_busy else self._writer).run(sql, args)

    async def _drain(self) -> None:
        try:
            while self._queue:
                batch, self._queue = self._queue[:_LARGEST_BATCH], self._queue[_LARGEST_BATCH:]
                await self._commit(batch)
                for member in batch:
                    member.settle()
                if len(batch) > 1 and 0 < len(self._queue) < _AMPLE_BATCH:
                    await asyncio.sleep(_GATHER_SECONDS)
        finally:
            self._draining = None

    async def _commit(self, batch: list[_Member]) -> None:
        try:
            self._writer.run("BEGIN IMMEDIATE")
            size = 0
            for member in batch:
                await self._apply(member, is_first=member is batch[0])
                size += member.size
            await self._committer.commit(size)
            self._checkpointer.committed()
            self._failing = False
        except (SubstrateError, apsw.Error) as error:
            with suppress(SubstrateError, apsw.Error):
                self._writer.run("ROLLBACK")
            cause = error.__cause__ or error
            if not self._failing:
                log.error("Cannot write to %s: %s", self.url, cause)
            self._failing = True
            # Even a member that failed by itself may have judged by rows that are now gone.
            for member in batch:
                member.error = unavailable(cause)

    async def _apply(self, member: _Member, *, is_first: bool) -> None:
        """The first needs no savepoint, which copies each page that is changed, since nothing lies before it."""
        writer = self._writer
        writer.callbacks = member.callbacks
        if not is_first:
            writer.run("SAVEPOINT member")
        try:
            member.value = await member.work(writer)
        except Exception as error:
            if not writer.connection.in_transaction:
                raise unavailable(error) from error.__cause__
            member.error = error
            writer.run("ROLLBACK; BEGIN IMMEDIATE" if is_first else "ROLLBACK TO member")
        if not is_first:
            writer.run("RELEASE member")


def _connect(path: Path, resources: ExitStack, *, read_only: bool) -> apsw.Connection:
    connection = apsw.Connection(
        str(path), flags=apsw.SQLITE_OPEN_READONLY if read_only else apsw.SQLITE_OPEN_READWRITE
    )
    resources.callback(connection.close)
    connection.set_busy_timeout(1000)
    pages = connection.pragma("page_count")  # which also finds out a file that is no database
    if not read_only:
        if not pages:
            connection.pragma("auto_vacuum", "incremental")
        connection.pragma("journal_mode", "wal")
        connection.pragma("journal_size_limit", _LOG_BYTES)
        connection.pragma("wal_autocheckpoint", OWN_CHECKPOINT_PAGES)
        connection.pragma("synchronous", "full")
        connection.pragma("fullfsync", True)  # macOS does not otherwise flush the disk's own cache
        connection.pragma("foreign_keys", True)
        connection.pragma("temp_store", "memory")  # where savepoints keep their journals
    return connection
