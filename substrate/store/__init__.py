"""One SQL store holds everything, so that whatever belongs together commits together.

SQL is written once for every database: parameters are `$1`, `$2`, ..., rows are tuples, times are milliseconds
in a BIGINT, and `ROW_KEY` is the type of a primary key that the database counts up. SQLite, which has one writer, is
spared `FOR UPDATE`. Each feature keeps its tables in its own `migrations/NNNN_name.sql`.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from substrate.base.errors import Reason, SubstrateError
from substrate.store.base import InDoubt, Reader, Row, Store, Transaction
from substrate.store.migrate import migrate
from substrate.store.sqlite import SqliteStore
from substrate.store.url import is_postgres, sqlite_path

__all__ = ["InDoubt", "Reader", "Row", "Store", "Transaction", "migrate", "open_store", "visiting"]


async def open_store(url: str, *, read_only: bool = False, patient: bool = False) -> Store:
    """`url` is `postgresql://...`, `sqlite:PATH` or a plain path. A `patient` store's statements have no time limit."""
    if not is_postgres(url):
        return SqliteStore(sqlite_path(url), read_only=read_only)
    try:
        from substrate.store.postgres import PostgresStore
    except ModuleNotFoundError:
        advice = "PostgreSQL needs an extra. Run: pip install 'substrate-broker[postgres]'"
        raise SubstrateError(Reason.CANNOT_START, advice) from None
    return await PostgresStore.open(url, read_only=read_only, patient=patient)


@asynccontextmanager
async def visiting(url: str, *, read_only: bool) -> AsyncIterator[Store]:
    """For a command that goes through a whole store."""
    store = await open_store(url, read_only=read_only, patient=True)
    try:
        yield store
    finally:
        await store.close()
