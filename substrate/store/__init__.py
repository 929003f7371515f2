"""One SQL store holds everything, so that whatever belongs together commits together.

SQL is written once for every database: parameters are `$1`, `$2`, ..., rows are tuples, times are milliseconds
in a BIGINT, and `ROW_KEY` is the type of a primary key that the database counts up. SQLite, which has one writer, is
spared `FOR UPDATE`. Each feature keeps its tables in its own `migrations/NNNN_name.sql`.
"""

from pathlib import Path

from substrate.errors import Reason, SubstrateError
from substrate.store.base import InDoubt, Reader, Row, Store, Transaction
from substrate.store.migrate import migrate
from substrate.store.sqlite import SqliteStore

__all__ = ["InDoubt", "Reader", "Row", "Store", "Transaction", "migrate", "open_store"]


async def open_store(url: str, *, read_only: bool = False) -> Store:
    """`url` is `postgresql://...`, `sqlite:PATH` or a plain path."""
    scheme, separator, _ = url.partition("://")
    if separator and scheme in ("postgresql", "postgres"):
        try:
            from substrate.store.postgres import PostgresStore
        except ModuleNotFoundError:
            advice = "PostgreSQL needs an extra. Run: pip install 'substrate-broker[postgres]'"
            raise SubstrateError(Reason.CANNOT_START, advice) from None
        return await PostgresStore.open(url, read_only=read_only)
    if separator and scheme != "sqlite":
        advice = "Give sqlite:PATH or postgresql://HOST/DATABASE."
        raise SubstrateError(Reason.BAD_USAGE, f"There is no store of the kind {scheme!r}. {advice}")
    path = url.removeprefix("sqlite:").removeprefix("//")
    return SqliteStore(Path(path).expanduser().resolve(), read_only=read_only)
