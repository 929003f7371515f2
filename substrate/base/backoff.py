"""How long to wait before trying something again."""

from dataclasses import dataclass

_FIRST = 0.25
_LONGEST = 30.0
_STEADY_AFTER = 10.0


@dataclass(slots=True)
class Backoff:
    """The first failure costs nothing, and each further one in a row doubles the wait."""

    _next: float = 0.0

    def after_failure(self) -> float:
        delay, self._next = self._next, min(max(_FIRST, 2 * self._next), _LONGEST)
        return delay

    def after_lasting(self, seconds: float) -> float:
        """For something that ended after this long. One that held for a while starts the count afresh."""
        if seconds >= _STEADY_AFTER:
            self._next = 0.0
        return self.after_failure()
