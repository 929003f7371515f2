"""The table of changes, and each space's counter. A key's value is its one change that is not yet past."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Literal, TypeAlias

from substrate.base import strictjson
from substrate.features.memory.keys import PRIVATE_MARK, Span
from substrate.store import Reader, Transaction
from substrate.store.cluster.queue import one_of

# More than a space can give, and few enough for every number to stay below 2**53, where JavaScript begins to round.
_MOST_IN_A_MILLISECOND = 1000
_HEAD = """
SELECT COALESCE(counter, number), COALESCE(forgotten, number) FROM memory_floor LEFT JOIN memory_spaces ON name = $1
"""
_NEXT_NUMBER = """
INSERT INTO memory_spaces (name, counter, forgotten) SELECT $1, number + 1, number FROM memory_floor WHERE TRUE
ON CONFLICT (name) DO UPDATE SET counter = memory_spaces.counter + 1 RETURNING counter
"""

ChangeKind: TypeAlias = Literal["put", "deleted", "expired"]

_FACTS = "key, kind, author, call_id, time_ms, expires_ms, size, version"
_IN_SPAN = "space = $1 AND key BETWEEN $2 AND $3"
_EXPIRING = "space = $1 AND past_ms IS NULL AND expires_ms IS NOT NULL"
_INSERT = f"""
INSERT INTO memory_changes ({_FACTS}, value, space, past_ms) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
"""
_PAGE_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Head:
    counter: int
    forgotten: int


async def lock(tx: Transaction, space: str, writer: str | None = None) -> None:
    """Whatever changes a space holds this until the commit, so whoever sees a number has seen all the lower ones.

    `writer` is an agent whose limits are to be checked, which holds across spaces.
    """
    if writer:
        await tx.lock(f"memory-writer:{writer}")
    await tx.lock(f"memory:{space}")


async def next_number(tx: Transaction, space: str) -> int:
    [(number,)] = await tx.fetch(_NEXT_NUMBER, space)
    return int(number)


async def head(db: Reader, space: str) -> Head:
    return Head(*(await db.fetch(_HEAD, space))[0])


async def skip_ahead(tx: Transaction, now_ms: int) -> None:
    """After a restore, go on from above any number that was given and forgotten. Older watches have missed changes."""
    floor = now_ms * _MOST_IN_A_MILLISECOND
    await tx.execute("UPDATE memory_floor SET number = $1 WHERE number < $1", floor)
    await tx.execute("UPDATE memory_spaces SET counter = $1, forgotten = $1 WHERE counter < $1", floor)


@dataclass(frozen=True, slots=True)
class Change:
    key: str
    kind: ChangeKind
    author: str | None
    call_id: str | None
    time_ms: int
    expires_ms: int | None = None
    size: int = 0
    version: int = 0
    stored: bytes | None = None
    """The value's JSON, where it was asked for."""

    @property
    def value(self) -> Any:
        return None if self.stored is None else strictjson.load(self.stored)

    def expired(self, now_ms: int) -> bool:
        return self.expires_ms is not None and self.expires_ms <= now_ms


def topic_of(space: str, key: str = "") -> str:
    return f"memory:{space}:{key}"


async def append(tx: Transaction, space: str, change: Change, keep: int) -> int:
    """Returns the version that it was given. The space is locked."""
    version, key = await next_number(tx, space), change.key
    sql = "UPDATE memory_changes SET past_ms = $3 WHERE space = $1 AND key = $2 AND past_ms IS NULL"
    await tx.execute(sql, space, key, change.time_ms)
    past_ms = None if change.kind == "put" else change.time_ms
    await tx.execute(_INSERT, *astuple(change)[:7], version, change.stored, space, past_ms)
    await _trim(tx, space, key, keep)
    tx.signal(topic_of(space, key))
    tx.signal(topic_of(space))
    return version


async def current(db: Reader, space: str, key: str, *, with_value: bool = False) -> Change | None:
    """It may have expired."""
    columns = f"{_FACTS}, value" if with_value else _FACTS
    sql = f"SELECT {columns} FROM memory_changes WHERE space = $1 AND key = $2 AND past_ms IS NULL"
    row = await db.fetch_one(sql, space, key)
    return Change(*row) if row else None


async def listing(db: Reader, span: Span, after: str, now_ms: int, most: int) -> list[Change]:
    where = f"{_IN_SPAN} AND key > $4 AND past_ms IS NULL AND (expires_ms IS NULL OR expires_ms > $5)"
    first = max(span.first, after)
    return await _select(db, f"{where} ORDER BY key LIMIT $6", span.space, first, span.last, after, now_ms, most)


async def namespaces(db: Reader) -> list[str]:
    return [name for (name,) in await db.fetch("SELECT name FROM memory_spaces WHERE name < $1", PRIVATE_MARK)]


async def history(db: Reader, span: Span, before: int, most: int) -> list[Change]:
    where = "space = $1 AND key = $2 AND version < $3 ORDER BY version DESC LIMIT $4"
    return await _select(db, where, span.space, span.first, before, most)


async def between(db: Reader, span: Span, after: int, up_to: int, most: int) -> list[Change]:
    where = f"{_IN_SPAN} AND version > $4 AND version <= $5 ORDER BY version LIMIT $6"
    return await _select(db, where, *astuple(span), after, up_to, most)


async def with_gaps(db: Reader, span: Span, after: int) -> list[str]:
    """The keys that have lost a change later than `after` to make room."""
    rows = await db.fetch(f"SELECT key FROM memory_changes WHERE {_IN_SPAN} AND dropped > $4", *astuple(span), after)
    return [key for (key,) in rows]


async def expired(db: Reader, space: str, now_ms: int, most: int) -> list[Change]:
    return await _select(db, f"{_EXPIRING} AND expires_ms <= $2 ORDER BY expires_ms LIMIT $3", space, now_ms, most)


async def next_expiry(db: Reader, space: str) -> int | None:
    row = await db.fetch_one(f"SELECT expires_ms FROM memory_changes WHERE {_EXPIRING} ORDER BY 1 LIMIT 1", space)
    return row[0] if row else None


async def kept_by(db: Reader, author: str, now_ms: int) -> tuple[int, int]:
    """How many values, and how many bytes."""
    where = "author = $1 AND past_ms IS NULL AND (expires_ms IS NULL OR expires_ms > $2)"
    [(count, size)] = await db.fetch(f"SELECT count(*), sum(size) FROM memory_changes WHERE {where}", author, now_ms)
    return count, int(size or 0)


def one_page(changes: Sequence[Change], most: int) -> Sequence[Change]:
    """The first of them, and as many more as fit in one answer."""
    size = 0
    for count, change in enumerate(changes):
        size += change.size
        if count and (count == most or size > _PAGE_BYTES):
            return changes[:count]
    return changes


async def with_values(db: Reader, space: str, changes: Sequence[Change]) -> list[Change]:
    """Leaves out any that has been dropped meanwhile."""
    if not changes:
        return []
    versions = [change.version for change in changes]
    among, padded = one_of(versions, after=1)
    rows = await db.fetch(
        f"SELECT {_FACTS}, value FROM memory_changes WHERE space = $1 AND version {among}", space, *padded
    )
    found = {change.version: change for change in (Change(*row) for row in rows)}
    return [found[version] for version in versions if version in found]


async def _select(db: Reader, where: str, *args: Any) -> list[Change]:
    return [Change(*row) for row in await db.fetch(f"SELECT {_FACTS} FROM memory_changes WHERE {where}", *args)]


async def _trim(tx: Transaction, space: str, key: str, keep: int) -> None:
    sql = "SELECT version FROM memory_changes WHERE space = $1 AND key = $2 ORDER BY version DESC LIMIT 2 OFFSET $3"
    edge = await tx.fetch(sql, space, key, keep - 1)
    if len(edge) == 2:
        (oldest,), (dropped,) = edge
        sql = "DELETE FROM memory_changes WHERE space = $1 AND key = $2 AND version < $3"
        await tx.execute(sql, space, key, oldest)
        sql = "UPDATE memory_changes SET dropped = $3 WHERE space = $1 AND version = $2"
        await tx.execute(sql, space, oldest, dropped)
