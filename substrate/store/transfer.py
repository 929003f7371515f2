"""Copies a whole store into an empty one, of either kind. It learns the tables from the migrations alone."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, closing
from dataclasses import dataclass
from graphlib import TopologicalSorter

import apsw

from substrate.base.errors import Reason, SubstrateError
from substrate.store.base import Reader, Row, Snapshot, Store, Transaction
from substrate.store.mark import put_mark
from substrate.store.migrate import HISTORY, applied_scripts

_BATCH_ROWS, _BATCH_BYTES = 1000, 8 * 2**20
_SQLITE_TABLES = "SELECT name FROM sqlite_schema WHERE type = 'table' AND substr(name, 1, 7) != 'sqlite_'"
_POSTGRES_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"


@dataclass(frozen=True, slots=True)
class _Table:
    name: str
    columns: dict[str, str]
    """Each one's declared type."""

    @property
    def select(self) -> str:
        return f"SELECT {', '.join(self.columns)} FROM {self.name}"

    @property
    def insert(self) -> str:
        places = ", ".join(f"${number}" for number in range(1, len(self.columns) + 1))
        return f"INSERT INTO {self.name} ({', '.join(self.columns)}) VALUES ({places})"

    def typed(self, row: Row) -> Row:
        """SQLite gives a boolean as a number."""
        pairs = zip(row, self.columns.values(), strict=True)
        return tuple(bool(value) if kind == "BOOLEAN" and value is not None else value for value, kind in pairs)


async def transfer(
    source: Store, target: Store, check: Callable[[Reader], Awaitable[object]] | None, *, restoring: bool = False
) -> dict[str, int]:
    """One transaction, which `check` sees and may refuse. Returns how many rows each table has."""
    await require_written(source)
    async with source.snapshot() as snapshot:
        scripts = [HISTORY, *await applied_scripts(snapshot, source.url)]
        tables = _tables_of(scripts)

        async def write(tx: Transaction) -> dict[str, int]:
            await tx.lock("migrations")  # which keeps out a broker that starts on it meanwhile
            if found := await _table_names(tx, target):
                raise SubstrateError(
                    Reason.ALREADY_EXISTS,
                    f"{target.url} is in use: it has the table {min(found)}. Nothing was changed. Give an empty store.",
                )
            for script in scripts:
                await tx.execute_script(script)
            for table in reversed(tables):
                await tx.execute(f"DELETE FROM {table.name}")  # whatever a migration has put there
            counts = {table.name: await _copy(table, snapshot, tx, postgres=target.shared) for table in tables}
            await tx.execute("DELETE FROM nodes")  # they serve the source, so here their calls are orphans
            if restoring:
                await put_mark(tx)
            if check:
                await check(tx)
            return counts

        return await target.write(write)


async def is_written(db: Reader, *, shared: bool) -> bool:
    """Whether a broker has made its tables there. `shared` says that it is PostgreSQL."""
    return ("migrations",) in await db.fetch(_POSTGRES_TABLES if shared else _SQLITE_TABLES)


async def require_written(store: Store) -> None:
    if not await is_written(store, shared=store.shared):
        raise SubstrateError(Reason.BAD_FILE, f"No broker has written to {store.url}. Give a store or a backup of one.")


async def _table_names(db: Reader, store: Store) -> list[str]:
    return [name for (name,) in await db.fetch(_POSTGRES_TABLES if store.shared else _SQLITE_TABLES)]


def _tables_of(scripts: Iterable[str]) -> list[_Table]:
    """Each comes after those that it refers to."""
    with closing(apsw.Connection(":memory:")) as model:
        for script in scripts:
            model.execute(script).fetchall()

        def ask(sql: str, *args: str) -> list[Row]:
            return model.execute(sql, args).fetchall()

        needs = {
            name: {row[0] for row in ask('SELECT "table" FROM pragma_foreign_key_list(?)', name)} - {name}
            for (name,) in ask(_SQLITE_TABLES)
        }
        return [
            _Table(name, {row[0]: row[1] for row in ask("SELECT name, upper(type) FROM pragma_table_info(?)", name)})
            for name in TopologicalSorter(needs).static_order()
        ]


async def _copy(table: _Table, source: Snapshot, tx: Transaction, *, postgres: bool) -> int:
    async with aclosing(source.stream(table.select)) as rows:
        async for batch in _batches(rows):
            try:
                await tx.execute_many(table.insert, map(table.typed, batch))
            except Exception as error:
                cause = str(error.__cause__ if isinstance(error, SubstrateError) else error).partition("\n")[0]
                message = f"Nothing was copied. In the table {table.name}: {cause[:200]}."
                raise SubstrateError(Reason.STORE_UNAVAILABLE, message) from None
    for column in [name for name, kind in table.columns.items() if kind == "ROW_KEY" and postgres]:
        sequence = f"pg_get_serial_sequence('{table.name}', '{column}')"
        await tx.fetch(f"SELECT setval({sequence}, MAX({column})) FROM {table.name}")
    count = f"SELECT COUNT(*) FROM {table.name}"
    ((wanted,),), ((arrived,),) = await source.fetch(count), await tx.fetch(count)
    if arrived != wanted:
        message = f"Nothing was copied, because {arrived} of the {wanted} rows of {table.name} arrived."
        raise SubstrateError(Reason.INTERNAL, message)
    return int(arrived)


async def _batches(rows: AsyncIterator[Row]) -> AsyncIterator[list[Row]]:
    batch: list[Row] = []
    size = 0
    async for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, bytes | str))
        if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
