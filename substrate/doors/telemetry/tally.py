"""Counts calls as they end, under labels that no caller can multiply."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.doors.telemetry.spans import provider_of, times_ms
from substrate.features.workflows.catalogue import KIND as WORKFLOW
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.call import Call
from substrate.store import Transaction

BOUNDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 3600.0)
MOST_PROVIDERS = 200
# No provider's name has brackets.
NONE, OTHER = "(none)", "(other)"

_REASONS = frozenset(reason.value for reason in Reason)


@dataclass(slots=True)
class Durations:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    """Not cumulative. The last is of those beyond every bound."""
    seconds: float = 0


class Tally:
    """Plain numbers, which cost a call less than the library's locked ones and need no import until a scrape."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.calls: Counter[tuple[str, str, str, str]] = Counter()
        """By door, provider, state and reason."""
        self.durations: defaultdict[tuple[str, str], Durations] = defaultdict(Durations)
        """By door and provider."""
        self.tokens: Counter[tuple[str, str]] = Counter()
        """By provider and direction."""
        self.unrecorded_refusals = 0
        self._catalogue = catalogue
        self._named: set[str] = set()

    async def closed(self, tx: Transaction, call: Call, claims: JsonObject) -> None:
        tx.after_commit(partial(self.count, claims))

    def count(self, claims: JsonObject) -> None:
        provider = self.label_of(provider_of(claims)) if "tool_hash" in claims else NONE
        reason = str(claims.get("reason", ""))
        self.calls[
            claims["door"], provider, claims["state"], reason if not reason or reason in _REASONS else OTHER
        ] += 1
        self.unrecorded_refusals += claims.get("refusals_skipped", 0)
        if claims["state"] != "refused":
            start_ms, end_ms = times_ms(claims)
            seconds, durations = (end_ms - start_ms) / 1000, self.durations[claims["door"], provider]
            durations.counts[bisect_left(BOUNDS, seconds)] += 1
            durations.seconds += seconds
        if usage := claims.get("usage"):
            for direction in ("input", "output"):
                self.tokens[provider, direction] += usage.get(f"{direction}_tokens", 0)

    def label_of(self, provider: str) -> str:
        """Agents that provide come and go under names of their own, so all of one kind share a label."""
        handle = self._catalogue.handle(provider)
        if handle and self._catalogue.is_registered(handle.kind) and handle.kind != WORKFLOW:
            return f"({handle.kind})"
        if handle and len(self._named) < MOST_PROVIDERS:
            self._named.add(provider)
        return provider if provider in self._named else OTHER
