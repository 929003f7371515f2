"""The time that running calls have left, all on one timer of the event loop."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from time import monotonic

_SOONEST_SECONDS = 0.005


class Timer:
    """It is set for the earliest deadline. Most countdowns stop long before theirs, and so never touch the loop."""

    def __init__(self) -> None:
        self.running: dict[Countdown, Callable[[], None]] = {}
        self.set_for = math.inf
        self._handle: asyncio.TimerHandle | None = None

    def set(self, due: float) -> None:
        if self._handle:
            self._handle.cancel()
        self.set_for = due
        self._handle = asyncio.get_running_loop().call_later(max(due - monotonic(), _SOONEST_SECONDS), self._ring)

    def _ring(self) -> None:
        now, self.set_for = monotonic(), math.inf
        overdue = [self.running.pop(countdown) for countdown in list(self.running) if countdown.due <= now]
        if self.running:
            self.set(min(countdown.due for countdown in self.running))
        for on_zero in overdue:
            on_zero()


class Countdown:
    """A call's timeout, which runs only between `start` and `stop`. It rests while people are asked, for example."""

    due = math.inf
    """When it reaches zero, while it runs."""

    def __init__(self, timer: Timer, timeout: float, firm: bool) -> None:
        self.timeout = self._left = timeout
        self.firm = firm
        """Whether somebody chose this timeout. The default one starts again at each sign of life."""
        self._timer = timer
        self._began = monotonic()

    @property
    def left(self) -> float:
        return self._left if self.due == math.inf else max(self.due - monotonic(), 0)

    def start(self, on_zero: Callable[[], None]) -> None:
        if self.due == math.inf and self._left != math.inf:
            self.due = monotonic() + self._left
            self._timer.running[self] = on_zero
            if self.due < self._timer.set_for:
                self._timer.set(self.due)

    def stop(self) -> None:
        if self.due != math.inf:
            self._left, self.due = max(self.due - monotonic(), 0), math.inf
            self._timer.running.pop(self, None)

    def reset(self, timeout: float, *, firm: bool) -> None:
        """For another attempt."""
        self.timeout = self._left = timeout
        self.firm |= firm

    def restore(self, timeout: float, left: float, age: float, *, firm: bool) -> None:
        """For a call that began `age` seconds ago, before a restart or on another node."""
        self.timeout, self._left, self.firm = timeout, left, firm
        self._began -= age

    def renew(self, longest: float) -> None:
        """Start a default timeout again, but never past `longest` seconds from the call's beginning."""
        if not self.firm and (on_zero := self._timer.running.get(self)):
            self.stop()
            self._left = min(self.timeout, self._began + longest - monotonic())
            if self._left < self.timeout:
                self.timeout, self.firm = longest, True
            self.start(on_zero)
