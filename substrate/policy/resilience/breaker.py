"""A circuit breaker. It is told the time, and does no I/O."""

from dataclasses import dataclass

from substrate.policy.resilience.settings import BreakerSettings


@dataclass(slots=True)
class Breaker:
    failures: int = 0
    open_until: float = 0

    def wait(self, settings: BreakerSettings, now: float) -> float:
        """How long until a call may pass. Zero lets this one, and keeps the others out while it tries."""
        if self.failures < settings.failures:
            return 0
        if now < self.open_until:
            return self.open_until - now
        self.open_until = now + settings.cooldown
        return 0

    def failed(self, settings: BreakerSettings, now: float) -> None:
        self.failures += 1
        self.open_until = now + settings.cooldown
