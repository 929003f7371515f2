"""The `/min` of a rate and the `/day` of a budget."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from substrate.base.units import format_duration, parse_duration

DAY_MS = 86_400_000

_NAMED = {"s": 1000, "min": 60_000, "hour": 3_600_000, "day": DAY_MS, "week": 7 * DAY_MS, "month": 30 * DAY_MS}
_UNITS = {"second": "s", "minute": "m", "hour": "h", "hr": "h", "day": "d", "week": "w", "sec": "s", "min": "m"}
_WORD = re.compile(rf"({'|'.join(_UNITS)})s?\b")
_A_MONDAY_MS = 4 * DAY_MS


@dataclass(frozen=True, slots=True)
class Period:
    name: str
    """The same however it was written."""
    ms: int

    @classmethod
    def parse(cls, text: str) -> Period:
        written = text.strip().lower()
        if written in _NAMED:
            return cls(written, _NAMED[written])
        try:
            seconds = parse_duration("1" * written[:1].isalpha() + _WORD.sub(lambda word: _UNITS[word[1]], written))
        except ValueError:
            advice = "write s, min, hour, day, week, month, or a duration such as 10s"
            raise ValueError(f"{text[:40]!r} is not a period; {advice}") from None
        ms = round(seconds * 1000)
        names = (name for name, length in _NAMED.items() if length == ms and name != "month")
        return cls(next(names, format_duration(seconds)), ms)

    def around(self, now_ms: int) -> tuple[int, int]:
        """Start and end by the calendar, in UTC. Weeks begin on Monday."""
        if self.name == "month":
            now = datetime.fromtimestamp(now_ms // 1000, UTC)
            return _first_of(now.year * 12 + now.month - 1), _first_of(now.year * 12 + now.month)
        start = now_ms - (now_ms - _A_MONDAY_MS) % self.ms
        return start, start + self.ms


def _first_of(months: int) -> int:
    return int(datetime(months // 12, months % 12 + 1, 1, tzinfo=UTC).timestamp()) * 1000
