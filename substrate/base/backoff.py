"""How long to wait before trying something again."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from substrate.base.errors import SubstrateError

T = TypeVar("T")

_STEADY_AFTER = 10.0


def pause(failures: int, first: float = 0.25, longest: float = 30.0, jitter: float = 0.0) -> float:
    """Seconds to wait after so many failures in a row: `first`, then doubled each time, give or take `jitter` of it."""
    return min(first * 2.0 ** min(failures - 1, 64) * random.uniform(1 - jitter, 1 + jitter), longest)


@dataclass(slots=True)
class Backoff:
    """Counts the failures of something that is kept running. The first costs no wait."""

    failures: int = 0

    def after_failure(self) -> float:
        self.failures += 1
        return pause(self.failures - 1) if self.failures > 1 else 0.0

    def after_lasting(self, seconds: float) -> float:
        """For something that ended after this long. One that held for a while starts the count afresh."""
        if seconds >= _STEADY_AFTER:
            self.failures = 0
        return self.after_failure()


async def retry(
    attempt: Callable[[], Awaitable[T]],
    again: Callable[[SubstrateError], bool] = lambda _: True,
    *,
    first: float = 0.1,
    longest: float = 5.0,
    jitter: float = 0.0,
) -> T:
    """Repeat `attempt` for as long as `again` says so of its error. Whoever awaits this bounds the time."""
    failures = count(1)
    while True:
        try:
            return await attempt()
        except SubstrateError as error:
            if not again(error):
                raise
        await asyncio.sleep(pause(next(failures), first, longest, jitter))
