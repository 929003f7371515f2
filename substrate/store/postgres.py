"""The store that any number of nodes share. Each transaction has a connection, and PostgreSQL groups their commits."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import asyncpg

from substrate.base.errors import Reason, SubstrateError
from substrate.store.base import InDoubt, Row, Snapshot, Transaction, unavailable
from substrate.store.notifier import BROKEN, Notifier
from substrate.store.postgres_session import PostgresSession
from substrate.store.signals import EVERYTHING
from substrate.store.stragglers import end_stragglers, name_for_sessions
from substrate.store.url import malformed, without_secrets

log = logging.getLogger("substrate.store")
T = TypeVar("T")

# Apart, so that a transaction which reads beside itself can never wait for a connection that only it could free.
_WRITERS, _READERS = 12, 6
_ATTEMPTS = 5
_CONNECT_SECONDS, _STATEMENT_SECONDS = 5, 30
_REDIAL_SECONDS = 2
_SETTINGS = {
    "application_name": "substrate",
    "synchronous_commit": "on",
    # A node that is paused or cut off in mid-transaction must not hold its locks against the others.
    "idle_in_transaction_session_timeout": "10s",
    "default_transaction_isolation": "read committed",
}
_FULL = (asyncpg.InsufficientResourcesError, asyncpg.PostgresSystemError)


class PostgresStore:
    """A `Store` on PostgreSQL. It owns a pool for writers, another for readers, and the `Notifier`."""

    shared = True

    def __init__(self, url: str, *, read_only: bool, patient: bool) -> None:
        self.url = without_secrets(url)
        settings = _SETTINGS | ({"default_transaction_read_only": "on"} if read_only else {})
        if patient:
            settings |= {"idle_in_transaction_session_timeout": "0", "statement_timeout": "0"}
        self._node_name = None if patient or read_only else name_for_sessions()
        if self._node_name:
            settings |= {"application_name": self._node_name}
        limit = None if patient else _STATEMENT_SECONDS
        options: Any = {"timeout": _CONNECT_SECONDS, "command_timeout": limit, "server_settings": settings}
        pool = partial(asyncpg.create_pool, url, min_size=0, reset=_as_it_is, **options)
        self._writers, self._readers = pool(max_size=_WRITERS), pool(max_size=_READERS)
        self._notifier = Notifier(partial(asyncpg.connect, url, **options), self._set_clock, self._drop_connections)
        self.signals = self._notifier.signals
        self._writes: set[asyncio.Task[None]] = set()
        self._watchers: list[asyncio.Task[None]] = []
        """A store is opened and closed by different tasks, so these are in no task group."""
        self._clock_offset_ms = 0.0
        self._failing: set[Any] = set()
        self._busy: set[Any] = set()
        self._redialled = -math.inf

    @classmethod
    async def open(cls, url: str, *, read_only: bool = False, patient: bool = False) -> PostgresStore:
        store = cls(url, read_only=read_only, patient=patient)
        try:
            await store._notifier.connect()
        except asyncpg.InvalidAuthorizationSpecificationError as error:
            advice = "Check the user, and give its password in the URL or in PGPASSWORD."
            raise store._cannot_open(error, advice) from None
        except (*BROKEN, asyncpg.PostgresError, ValueError, OverflowError, IndexError) as error:
            if not isinstance(error, OSError | asyncpg.PostgresError | asyncpg.ConnectionDoesNotExistError):
                raise malformed() from None  # its text may quote the password
            raise store._cannot_open(error, "Check the URL, and that the database exists.") from None
        await store._writers
        await store._readers
        store._watchers.append(asyncio.create_task(store._notifier.run()))
        if store._node_name:
            store._watchers.append(asyncio.create_task(end_stragglers(store, store._node_name)))
        return store

    def now_ms(self) -> int:
        return round(time.monotonic() * 1000 + self._clock_offset_ms)

    async def fetch(self, sql: str, *args: Any) -> list[Row]:
        return await self._attempt(self._readers, lambda session: session.fetch(sql, *args))

    async def fetch_one(self, sql: str, *args: Any) -> Row | None:
        return await self._attempt(self._readers, lambda session: session.fetch_one(sql, *args))

    async def write(self, work: Callable[[Transaction], Awaitable[T]], size: int = 1) -> T:
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def run() -> None:
            try:
                settle = partial(answer.set_result, await self._attempt(self._writers, partial(_transact, work)))
            except Exception as error:
                settle = partial(answer.set_exception, error)
            if not answer.cancelled():
                settle()

        self._writes.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._writes.discard)
        return await answer

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Snapshot]:
        try:
            async with self._readers.acquire() as connection, connection.transaction(isolation="repeatable_read"):
                yield PostgresSession(connection, self.signals)
        except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise unavailable(_say(error)) from None

    async def usable(self) -> bool:
        """Each node's heartbeat is a write, so this is never far behind."""
        return self._notifier.connected and self._writers not in self._failing

    async def shrink(self) -> None:
        """Autovacuum does it."""

    async def close(self) -> None:
        if self._writes:
            await asyncio.wait(self._writes, timeout=_CONNECT_SECONDS)
        for task in (tasks := [*self._writes, *self._watchers]):
            task.cancel()
        await asyncio.wait(tasks, timeout=_CONNECT_SECONDS)
        await self._notifier.close()
        self._writers.terminate()
        self._readers.terminate()

    async def _attempt(self, pool: Any, work: Callable[[PostgresSession], Awaitable[T]]) -> T:
        """Work is tried again where it certainly had no effect: after a deadlock, or on a connection that had died."""
        cause: BaseException | None = None
        for _ in range(_ATTEMPTS):
            session = None
            try:
                async with self._session(pool) as session:
                    value = await work(session)
            except asyncpg.DeadlockDetectedError as error:
                cause = error
            except (asyncpg.DataError, asyncpg.ProgramLimitExceededError):
                message = "A value cannot be stored: it is too large, or not of the kind that belongs there."
                raise SubstrateError(Reason.BAD_ARGUMENTS, message) from None
            except BROKEN as error:
                cause = error
                if session and session.committing:
                    self.signals.send(EVERYTHING)  # in place of those that it may owe
                    raise InDoubt from error
                if session is None or isinstance(error, (TimeoutError, *_FULL)):
                    break
                if isinstance(error, asyncpg.ReadOnlySQLTransactionError) and not self._may_redial():
                    break
                await pool.expire_connections()
            else:
                self._failing.discard(pool)
                _call_back(session.callbacks)
                return value
        if not self._failing:
            log.error("Cannot use %s: %s", self.url, _say(cause))
        self._failing.add(pool)
        raise _out_of_use()

    def _may_redial(self) -> bool:
        """After a failover, a new connection may find a server that takes writes. One for each write would swamp it."""
        if is_due := time.monotonic() - self._redialled >= _REDIAL_SECONDS:
            self._redialled = time.monotonic()
        return is_due

    @asynccontextmanager
    async def _session(self, pool: Any) -> AsyncIterator[PostgresSession]:
        if self._notifier.silent:
            raise TimeoutError("it does not answer")
        async with pool.acquire(timeout=_STATEMENT_SECONDS) as connection:
            self._busy.add(connection)
            try:
                yield PostgresSession(connection, self.signals)
            except TimeoutError:
                _terminate(connection)  # tidying it up would wait as long again
                raise
            finally:
                self._busy.discard(connection)

    async def _drop_connections(self) -> None:
        """The database has gone silent. Whoever waits for it would otherwise wait out a statement's time limit."""
        for pool in (self._writers, self._readers):
            await pool.expire_connections()
        for connection in list(self._busy):
            _terminate(connection)

    def _cannot_open(self, error: BaseException, advice: str) -> SubstrateError:
        return SubstrateError(Reason.STORE_UNAVAILABLE, f"Cannot open the store {self.url}: {_say(error)}. {advice}")

    def _set_clock(self, database_ms: float) -> None:
        self._clock_offset_ms = database_ms - time.monotonic() * 1000


async def _transact(work: Callable[[Transaction], Awaitable[T]], session: PostgresSession) -> T:
    await session.execute("BEGIN")
    try:
        value = await work(session)
    except Exception as error:
        if not isinstance(error, TimeoutError):
            await session.execute("ROLLBACK")
        raise
    await session.commit()
    return value


def _terminate(connection: Any) -> None:
    with suppress(asyncpg.InterfaceError):  # it has ended by itself
        connection.terminate()


def _out_of_use() -> SubstrateError:
    return unavailable("its database does not answer, or takes no writes")


async def _as_it_is(connection: Any) -> None:
    """Nothing of ours outlasts a transaction, so the pool's own round trip to tidy up is not needed."""


def _call_back(callbacks: Iterable[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except Exception:
            log.exception("A callback failed after its commit")


def _say(error: BaseException | None) -> str:
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
