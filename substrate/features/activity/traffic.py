"""`admin.traffic`: who has lately called what. It reads the end of the ledger, so it covers every node."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from substrate.base.clock import milliseconds, now_ms, rfc3339
from substrate.kernel.calls.request import HELD_BY
from substrate.kernel.feature import Feature
from substrate.kernel.ledger.queries import latest
from substrate.kernel.providers.builtin import Kind, builtin

_MOST_ENTRIES = 3000
_BUCKETS = 30


class Figures(BaseModel):
    calls: int
    errors: int = Field(description="Calls that failed, or whose outcome is unknown.")
    refused: int
    median_ms: int | None
    p95_ms: int | None


class Flow(Figures):
    agent: str
    door: str
    provider: str


class Traffic(Figures):
    seconds: float = Field(description="What the figures cover. On a busy broker, that is less than was asked for.")
    buckets: list[Figures] = Field(description="The same time in equal parts, the oldest first.")
    flows: list[Flow]


class _Ended(NamedTuple):
    way: tuple[str, str, str]
    state: str
    ended_ms: int
    took_ms: int | None


_Lately = Annotated[float, Field(ge=1, le=86400, description="How far back to count.")]


class RecentTraffic(Feature):
    @builtin("admin.traffic", Kind.QUERY)
    async def traffic(self, seconds: _Lately = 900) -> Traffic:
        """Count the calls that have lately ended, with their errors and latency, by agent, door and provider."""
        rows, now = await latest(self.host.store, _MOST_ENTRIES), now_ms()
        since = now - round(seconds * 1000)
        if len(rows) == _MOST_ENTRIES:
            since = min(max(since, milliseconds(rows[-1][1])), now - _BUCKETS)
        oldest = rfc3339(since)
        calls = [_ended(payload) for kind, time, payload in rows if kind == "receipt" and time >= oldest]
        buckets: list[list[_Ended]] = [[] for _ in range(_BUCKETS)]
        ways: defaultdict[tuple[str, str, str], list[_Ended]] = defaultdict(list)
        for call in calls:
            buckets[min((call.ended_ms - since) * _BUCKETS // (now - since), _BUCKETS - 1)].append(call)
            ways[call.way].append(call)
        flows = [
            Flow(agent=way[0], door=way[1], provider=way[2], **vars(_figures(some)))
            for way, some in sorted(ways.items())
        ]
        return Traffic(
            seconds=(now - since) / 1000, buckets=[*map(_figures, buckets)], flows=flows, **vars(_figures(calls))
        )


def _ended(payload: bytes) -> _Ended:
    claims = json.loads(payload)
    ended_ms, way = milliseconds(claims["time"]), (claims["agent"], claims["door"], claims["tool"].partition(".")[0])
    # What was refused never ran, and what was held measures a person.
    is_timed = claims["state"] != "refused" and HELD_BY.name not in claims
    return _Ended(way, claims["state"], ended_ms, ended_ms - milliseconds(claims["started"]) if is_timed else None)


def _figures(calls: Sequence[_Ended]) -> Figures:
    times = sorted(call.took_ms for call in calls if call.took_ms is not None)
    return Figures(
        calls=len(calls),
        errors=sum(call.state in ("failed", "unknown") for call in calls),
        refused=sum(call.state == "refused" for call in calls),
        median_ms=times[len(times) // 2] if times else None,
        p95_ms=times[len(times) * 95 // 100] if times else None,
    )
