"""The store: whether it opens, whose and which version's it is, its disk and its clock."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import apsw

from substrate.base.clock import milliseconds, now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.finding import Finding, Level
from substrate.base.home import Home, read_key
from substrate.cli.doctor.machine import clock_against
from substrate.config.model import Config
from substrate.daemon.keys import owner_of
from substrate.kernel.agents import rows as agents
from substrate.kernel.agents.roster import Roster
from substrate.kernel.ledger.queries import latest_time
from substrate.store import Reader, Row, Store, open_store
from substrate.store.migrate import applied_scripts
from substrate.store.transfer import is_written
from substrate.store.url import is_postgres, sqlite_path, without_secrets

_MIB = 2**20
_TOO_LITTLE, _LITTLE = 100 * _MIB, 1024 * _MIB
_NO_EXTRA = "PostgreSQL needs an extra. Run: pip install 'substrate-broker[postgres]'"


def store_findings(home: Home, config: Config | None, given: str | None, *, running: bool) -> Iterator[Finding]:
    try:
        url = _url(home, config, given, running=running)
        if not is_postgres(url):
            yield from _of_file(sqlite_path(url), home)
        elif find_spec("asyncpg"):
            yield from asyncio.run(_of_database(url, home))
        else:
            yield Finding("extras", Level.BROKEN, _NO_EXTRA)
    except SubstrateError as error:
        yield Finding("store", Level.BROKEN, error.message)
    except OSError as error:
        yield Finding("store", Level.BROKEN, f"Cannot reach it: {error.strerror}. Run this as the broker's user.")


def enrolled(home: Home, config: Config, given: str | None) -> Roster:
    """The agents and groups in the store. A store that cannot be read has none, and `store_findings` says why."""

    async def load(url: str) -> Roster:
        async with _reading(url) as db:
            return await agents.load(db)

    try:
        return asyncio.run(load(_url(home, config, given, running=False)))
    except (SubstrateError, OSError):
        return Roster()


def _url(home: Home, config: Config | None, given: str | None, *, running: bool) -> str:
    """The announced URL has lost its password, so the config's is preferred where they name one store."""
    if given:
        return given
    last = home.announcement()
    try:
        configured = config and config.store_url
    except SubstrateError:
        if not running:
            raise
        configured = None
    if last and (not configured or (running and without_secrets(configured) != last.store)):
        return last.store
    return configured or str(home.database)


def _of_file(path: Path, home: Home) -> Iterator[Finding]:
    last = home.announcement()
    place = next(place for place in (path, *path.parents) if place.exists())
    if place == path:
        try:
            yield from asyncio.run(_of_database(f"sqlite:{path}", home))
        except SubstrateError as error:  # the disk is still worth a look
            yield Finding("store", Level.BROKEN, error.message)
    elif last and last.store == f"sqlite:{path}":
        yield Finding("store", Level.BROKEN, f"{path} is gone. Bring it back with `substrate store restore`.")
    elif place != path.parent and path.parent != home.path.resolve():
        yield Finding("store", Level.BROKEN, f"The folder {path.parent} does not exist. Create it.")
    else:
        yield Finding("store", Level.OK, f"There is none yet. The first start makes {path}.")
    if not os.access(place, os.W_OK):
        yield Finding("store", Level.BROKEN, f"You may not write to {place}. Give it to the broker's user.")
    yield _disk(shutil.disk_usage(place).free)


def _disk(free: int) -> Finding:
    room = f"The store's disk has {free // _MIB:,} MiB free."
    if free >= _LITTLE:
        return Finding("disk", Level.OK, room)
    remedy = "Make room, or shorten `retention` and run `substrate store prune`."
    return Finding("disk", Level.BROKEN if free < _TOO_LITTLE else Level.WARNING, f"{room} {remedy}")


class _File:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    async def fetch(self, sql: str, *args: Any) -> list[Row]:
        return self._connection.execute(sql, args).fetchall()

    async def fetch_one(self, sql: str, *args: Any) -> Row | None:
        return next(iter(await self.fetch(sql, *args)), None)


def _untouched(path: Path) -> apsw.Connection:
    """Even a reader leaves a log and its index beside a database that has none, unless told that it cannot change."""
    options = "" if path.with_name(f"{path.name}-wal").exists() else "?immutable=1"
    connection = apsw.Connection(path.as_uri() + options, flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI)
    connection.set_busy_timeout(1000)
    connection.pragma("page_count")  # which finds out a file that is no database
    return connection


@asynccontextmanager
async def _reading(url: str) -> AsyncIterator[_File | Store]:
    """The database, left exactly as it is. An error of its driver becomes one of ours."""
    if not is_postgres(url):
        try:
            with closing(_untouched(sqlite_path(url))) as connection:
                yield _File(connection)
        except apsw.Error as error:
            remedy = "Check the path and its rights, or use `substrate store restore`."
            raise SubstrateError(Reason.BAD_FILE, f"Cannot read {sqlite_path(url)}: {error}. {remedy}") from None
        return
    store = await open_store(url, read_only=True)
    from asyncpg import PostgresError

    try:
        yield store
    except PostgresError as error:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot read {store.url}: {error}. Check the user's rights.") from None
    finally:
        await store.close()


async def _of_database(url: str, home: Home) -> list[Finding]:
    async with _reading(url) as db:
        if isinstance(db, _File):
            return await _of_tables(db, url, home)
        disk = Finding("disk", Level.SKIPPED, "PostgreSQL does not tell how much room it has.")
        return [*await _of_tables(db, db.url, home), clock_against("the database's", now_ms() - db.now_ms()), disk]


async def _of_tables(db: Reader, url: str, home: Home) -> list[Finding]:
    if not await is_written(db, shared=is_postgres(url)):
        return [Finding("store", Level.OK, f"{url} is empty. The first start fills it.")]
    await applied_scripts(db, url)
    found = [Finding("store", Level.OK, f"{url} opens, and this version can use it.")]
    owner, latest = await owner_of(db), await latest_time(db)
    if owner and not _holds_key(home, owner):
        message = f"The store belongs to {owner}, and {home.broker_key} does not hold that key."
        found.append(Finding("keys", Level.BROKEN, f"{message} Restore it, or copy keys/ from another node."))
    if latest:
        found.append(clock_against("the ledger's last entry", min(0, now_ms() - milliseconds(latest))))
    return found


def _holds_key(home: Home, did: str) -> bool:
    try:
        return any(path.exists() and read_key(path).did == did for path in (home.broker_key, home.next_broker_key))
    except SubstrateError:
        return True  # the check of the keys reports one that cannot be read
