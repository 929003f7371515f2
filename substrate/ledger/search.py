"""Finds entries by what they say.

No filter has an index, because every call would pay for it. Instead one page looks at a bounded window of the ledger,
so a rare match takes more pages and never holds up the broker.
"""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from substrate.ledger.records import RECEIPT, Record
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
    conditions = wanted.conditions() | {"arrival >= {}": min(first, last), "arrival <= {}": max(first, last)}
    where = " AND ".join(condition.format(f"${number}") for number, condition in enumerate(conditions, 2))
    rows = await store.fetch(
        f"SELECT arrival, tool, kind, payload, signature, position FROM ledger WHERE {where} "
        f"ORDER BY arrival {'ASC' if oldest_first else 'DESC'} LIMIT $1",
        limit,
        *conditions.values(),
    )
    following = (rows[-1][0] if len(rows) == limit else last) + step
    entries = [Record.stored(*row[2:]) for row in rows if wanted.fits_tool(row[1])]
    return Matches(entries, following if 1 <= following <= newest else None)
