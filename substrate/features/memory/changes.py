"""The table of changes. A key's value is its one change that is not yet past."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Literal, TypeAlias

from substrate.base import strictjson
from substrate.features.memory import spaces
from substrate.features.memory.keys import PRIVATE_MARK, Span
from substrate.store import Reader, Transaction

ChangeKind: TypeAlias = Literal["put", "deleted", "expired"]

_FACTS = "key, kind, author, call_id, time_ms, expires_ms, size, version"
_IN_SPAN = "space = $1 AND key BETWEEN $2 AND $3"
_EXPIRING = "space = $1 AND past_ms IS NULL AND expires_ms IS NOT NULL"
_PAGE_BYTES = 2**20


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
    version, key = await spaces.next_number(tx, space), change.key
    sql = "UPDATE memory_changes SET past_ms = $3 WHERE space = $1 AND key = $2 AND past_ms IS NULL"
    await tx.execute(sql, space, key, change.time_ms)
    await tx.execute(
        f"INSERT INTO memory_changes ({_FACTS}, value, space, past_ms)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        *astuple(change)[:7],
        version,
        change.stored,
        space,
        None if change.kind == "put" else change.time_ms,
    )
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
    return await _select(
        db, f"{where} ORDER BY key LIMIT $6", span.space, max(span.first, after), span.last, after, now_ms, most
    )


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
    marks = ", ".join(f"${number + 2}" for number in range(len(versions)))
    sql = f"SELECT {_FACTS}, value FROM memory_changes WHERE space = $1 AND version IN ({marks})"
    found = {change.version: change for change in (Change(*row) for row in await db.fetch(sql, space, *versions))}
    return [found[version] for version in versions if version in found]


async def _select(db: Reader, where: str, *args: Any) -> list[Change]:
    return [Change(*row) for row in await db.fetch(f"SELECT {_FACTS} FROM memory_changes WHERE {where}", *args)]


async def _trim(tx: Transaction, space: str, key: str, keep: int) -> None:
    sql = "SELECT version FROM memory_changes WHERE space = $1 AND key = $2 ORDER BY version DESC LIMIT 2 OFFSET $3"
    edge = await tx.fetch(sql, space, key, keep - 1)
    if len(edge) == 2:
        (oldest,), (dropped,) = edge
        await tx.execute(
            "DELETE FROM memory_changes WHERE space = $1 AND key = $2 AND version < $3", space, key, oldest
        )
        await tx.execute(
            "UPDATE memory_changes SET dropped = $3 WHERE space = $1 AND version = $2", space, oldest, dropped
        )
