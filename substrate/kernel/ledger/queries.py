"""Reads the stored ledger, a bounded page at a time: in order with its seals, or by what entries say.

No filter has an index, because every call would pay for it. Instead one page looks at a bounded window of the ledger,
so a rare match takes more pages and never holds up the broker.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from substrate.base.strictjson import JsonObject
from substrate.kernel.ledger.records import RECEIPT, SEAL, Record, as_bytes
from substrate.store import Reader, Row

_PAGE = 512
_COPIES = ("id", "time", "agent", "tool", "state")

ENTRY_COLUMNS = f"kind, payload, signature, position, {', '.join(_COPIES)}"
_ENTRIES = f"SELECT {ENTRY_COLUMNS} FROM ledger WHERE position >= $1 AND position < $2 ORDER BY position"
_SEAL_COLUMNS = "payload, signature, start, size, nodes"
_SEALS = f"SELECT {_SEAL_COLUMNS} FROM ledger_seals WHERE start >= $1 AND start < $2 ORDER BY start"
_SEAL_BEFORE = f"SELECT {_SEAL_COLUMNS} FROM ledger_seals WHERE start < $1 ORDER BY start DESC LIMIT 1"
_NEXT = """
SELECT (SELECT MIN(position) FROM ledger WHERE position >= $1 AND position < $2),
       (SELECT MIN(start) FROM ledger_seals WHERE start >= $1 AND start < $2)
"""


@dataclass(frozen=True, slots=True)
class Stored:
    record: Record
    place: int
    """An entry's position, or that of a seal's first entry."""
    copies: JsonObject
    """The columns that repeat claims."""
    nodes: bytes | None = None


@dataclass(frozen=True, slots=True)
class Page:
    rows: list[Stored]
    next: int | None


async def read_page(store: Reader, start: int, size: int) -> Page:
    """The first of what lies from position `start` in a ledger of `size` entries."""
    end = min(start + _PAGE, size)
    seals = [_stored_seal(row) for row in await store.fetch(_SEALS, start, end)]
    entries = [stored_entry(row) for row in await store.fetch(_ENTRIES, start, end)]
    # Asked for, not assumed to be `end`, so that a wild number in a damaged store cannot make a reader page for ever.
    following = [place for place in await store.fetch_one(_NEXT, end, size) or () if place is not None]
    return Page(sorted(seals + entries, key=lambda stored: stored.place), min(following, default=None))


async def seal_across(store: Reader, position: int) -> Record | None:
    """The seal that begins before `position` and covers it, which a reader who starts there would miss."""
    row = await store.fetch_one(_SEAL_BEFORE, position)
    seal = _stored_seal(row) if row else None
    return seal.record if seal and seal.copies["size"] > position else None


def stored_entry(row: Row) -> Stored:
    """`row` has the `ENTRY_COLUMNS`."""
    record = Record.stored(*row[:4])
    return Stored(record, record.position or 0, dict(zip(_COPIES, row[4:], strict=True)))


def _stored_seal(row: Row) -> Stored:
    payload, signature, start, size, nodes = row
    return Stored(Record.stored(SEAL, payload, signature), start, {"start": start, "size": size}, as_bytes(nodes))


_WINDOW = 10_000


@dataclass(frozen=True, slots=True)
class Filter:
    """`tool` is a glob. Times are as `rfc3339` writes them, which sort as text."""

    id: str | None = None
    agent: str | None = None
    tool: str | None = None
    state: str | None = None
    since: str | None = None
    until: str | None = None
    notes: bool = False

    def conditions(self) -> dict[str, object]:
        """SQL with `{}` for its parameter. LIKE only narrows the search, as databases differ on its case."""
        wanted = {
            "id = {}": self.id,
            "kind = {}": None if self.notes else RECEIPT,
            "agent = {}": self.agent,
            "tool LIKE {}": self.tool and re.sub(r"\[.*|[*?\\]", "%", self.tool),
            "state = {}": self.state,
            "time >= {}": self.since,
            "time < {}": self.until,
        }
        return {condition: value for condition, value in wanted.items() if value is not None}

    def fits_tool(self, tool: str) -> bool:
        return self.tool is None or fnmatchcase(tool, self.tool)


@dataclass(frozen=True, slots=True)
class Matches:
    entries: list[Record]
    next: int | None


async def search(store: Reader, wanted: Filter, *, cursor: int | None, limit: int, oldest_first: bool) -> Matches:
    """One page in order of arrival, unsealed entries included. `cursor` is the first arrival to look at."""
    (newest,) = await store.fetch_one("SELECT COALESCE(MAX(arrival), 0) FROM ledger") or (0,)
    step = 1 if oldest_first else -1
    first = cursor or (1 if oldest_first else newest)
    last = first + step * (_WINDOW if wanted.id is None else newest)
    entries, stopped = await _within(store, wanted, "arrival", first, last, limit)
    following = stopped + step
    return Matches(entries, following if 1 <= following <= newest else None)


async def sealed_size(store: Reader) -> int:
    row = await store.fetch_one("SELECT size FROM ledger_seals ORDER BY start DESC LIMIT 1")
    return row[0] if row else 0


async def sealed_from(store: Reader, wanted: Filter, *, position: int, size: int, limit: int) -> Matches:
    """One page in order of position. An arrival may commit after a later one, but positions leave no gap to fill."""
    entries, stopped = await _within(store, wanted, "position", position, min(position + _WINDOW, size - 1), limit)
    return Matches(entries, stopped + 1)


async def _within(
    store: Reader, wanted: Filter, column: str, first: int, last: int, limit: int
) -> tuple[list[Record], int]:
    """The matches from `first` to `last`, which may lie either way, and the last place that was looked at."""
    conditions = wanted.conditions() | {f"{column} >= {{}}": min(first, last), f"{column} <= {{}}": max(first, last)}
    where = " AND ".join(condition.format(f"${number}") for number, condition in enumerate(conditions, 2))
    rows = await store.fetch(
        f"SELECT {column}, tool, kind, payload, signature, position FROM ledger WHERE {where} "
        f"ORDER BY {column} {'ASC' if first <= last else 'DESC'} LIMIT $1",
        limit,
        *conditions.values(),
    )
    entries = [Record.stored(*row[2:]) for row in rows if wanted.fits_tool(row[1])]
    return entries, rows[-1][0] if len(rows) == limit else last


async def entry_by_id(store: Reader, id: str) -> Record | None:
    row = await store.fetch_one("SELECT kind, payload, signature, position FROM ledger WHERE id = $1", id)
    return Record.stored(*row) if row else None


async def count_unsealed(store: Reader) -> int:
    return int((await store.fetch("SELECT COUNT(*) FROM ledger WHERE position IS NULL"))[0][0])


async def latest(store: Reader, count: int) -> Sequence[Row]:
    """The kind, time and payload of the last entries to arrive, newest first."""
    return await store.fetch("SELECT kind, time, payload FROM ledger ORDER BY arrival DESC LIMIT $1", count)


async def ends(store: Reader) -> tuple[str | None, str | None]:
    """The ids of the first entry and of the last to arrive."""
    one = "(SELECT id FROM ledger ORDER BY arrival {} LIMIT 1)"
    ((first, last),) = await store.fetch(f"SELECT {one.format('ASC')}, {one.format('DESC')}")
    return first, last


async def latest_time(db: Reader) -> str | None:
    """When the last entry was written."""
    row = await db.fetch_one("SELECT time FROM ledger ORDER BY arrival DESC LIMIT 1")
    return row[0] if row else None
