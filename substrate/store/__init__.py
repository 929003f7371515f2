"""One SQL store holds everything, so that whatever belongs together commits together.

SQL is written once for every database: parameters are `$1`, `$2`, ..., rows are tuples, times are milliseconds
in a BIGINT, and `ROW_KEY` is the type of a primary key that the database counts up. Each feature keeps its tables
in its own `migrations/NNNN_name.sql`.
"""

from pathlib import Path

from substrate.errors import Reason, SubstrateError
from substrate.store.base import Reader, Row, Store, Transaction
from substrate.store.migrate import migrate
from substrate.store.sqlite import SqliteStore

__all__ = ["Reader", "Row", "Store", "Transaction", "migrate", "open_store"]


async def open_store(url: str, *, read_only: bool = False) -> Store:
    """`url` is `sqlite:PATH` or a plain path."""
    scheme, separator, _ = url.partition("://")
    if separator and scheme != "sqlite":
        raise SubstrateError(Reason.BAD_USAGE, f"There is no store of the kind {scheme!r}. Give sqlite:PATH.")
    path = url.removeprefix("sqlite:").removeprefix("//")
    return SqliteStore(Path(path).expanduser().resolve(), read_only=read_only)
