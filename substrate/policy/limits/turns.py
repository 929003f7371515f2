"""Whether a call that reports its own cost may go ahead under a budget, must wait, or is refused. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from substrate.base.errors import SubstrateError
from substrate.policy.limits.draws import Count, Counter, Draw


class Phase(StrEnum):
    WAITING = auto()
    RUNNING = auto()
    LENT = auto()
    """It is running, and has caused a call that needs a budget too. That call must not wait for it."""
    IDLE = auto()
    """Its tool has answered, or has not been asked yet."""


@dataclass(frozen=True, slots=True)
class Reservation:
    call_id: str
    phase: Phase
    alone: bool
    amount: int
    unspent: int


@dataclass(frozen=True, slots=True)
class Need:
    call_id: str
    spent: int
    """What the call has reported so far."""
    more: int
    """The most that it may cost from here on or, if it goes `alone`, its price."""
    alone: bool
    """Nothing bounds its cost."""
    nested: bool
    """A call that has a reservation caused it."""


@dataclass(frozen=True, slots=True)
class Budget:
    counter: Counter
    used: int
    reservations: Sequence[Reservation]

    def held_by(self, call_id: str) -> int:
        return sum(one.amount for one in self.reservations if one.call_id == call_id)

    def fault(self, need: Need, now_ms: int) -> SubstrateError | None:
        """Why it would not fit even if the calls that it can wait for cost nothing."""
        surely_used = self._used_before(need) - sum(one.unspent for one in self._running_beside(need))
        return self._draw(need).fault(Count(surely_used, self.counter.ends_ms), now_ms)

    def has_room(self, need: Need) -> bool:
        if self._used_before(need) + self._draw(need).needed > self.counter.most:
            return False
        if need.alone and any(one.alone for one in self._running_beside(need)):
            return False
        # Ids begin with the time. An older call may be waiting for the very call that caused a nested one.
        ahead = (one for one in self.reservations if one.phase is Phase.WAITING and one.call_id < need.call_id)
        return need.nested or not any(one.alone == need.alone for one in ahead)

    def _draw(self, need: Need) -> Draw:
        return Draw(self.counter, need.more, cost="at least" if need.alone else "up to")

    def _used_before(self, need: Need) -> int:
        return self.used - self.held_by(need.call_id) + need.spent

    def _running_beside(self, need: Need) -> list[Reservation]:
        """No nested call waits for any that has lent, or two that each need the other's budget would never end."""
        phases = (Phase.RUNNING,) if need.nested else (Phase.RUNNING, Phase.LENT)
        return [one for one in self.reservations if one.call_id != need.call_id and one.phase in phases]
