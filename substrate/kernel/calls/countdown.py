"""The time that a running call has left."""

import asyncio
import math
from collections.abc import Callable


class Countdown:
    """A call's timeout, which runs only between `start` and `stop`. It rests while people are asked, for example."""

    def __init__(self, timeout: float, on_zero: Callable[[], None], *, firm: bool) -> None:
        self.timeout = self._left = timeout
        self.firm = firm
        """Whether somebody chose this timeout. The default one starts again at each sign of life."""
        self._on_zero = on_zero
        self._loop = asyncio.get_running_loop()
        self._began = self._started = self._loop.time()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def left(self) -> float:
        return max(self._left - (self._loop.time() - self._started if self._timer else 0), 0)

    def start(self) -> None:
        self.stop()
        if self._left != math.inf:
            self._started = self._loop.time()
            self._timer = self._loop.call_later(self._left, self._on_zero)

    def stop(self) -> None:
        if self._timer:
            self._left = self.left
            self._timer.cancel()
            self._timer = None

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
        if self._timer and not self.firm:
            self.stop()
            self._left = min(self.timeout, self._began + longest - self._loop.time())
            if self._left < self.timeout:
                self.timeout, self.firm = longest, True
            self.start()
