"""Finds entries by what they say.

No filter has an index, because every call would pay for it. Instead one page looks at a bounded window of the ledger,
so a rare match takes more pages and never holds up the broker.
"""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from substrate.kernel.ledger.records import RECEIPT, Record
from substrate.store import Reader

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
