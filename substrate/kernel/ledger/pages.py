"""Reads the stored ledger in order, a bounded page at a time: each seal, then its entries."""

from dataclasses import dataclass

from substrate.base.strictjson import JsonObject
from substrate.kernel.ledger.records import SEAL, Record, as_bytes
from substrate.store import Reader, Row

_WINDOW = 512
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
    end = min(start + _WINDOW, size)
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
