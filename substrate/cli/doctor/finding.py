from dataclasses import dataclass
from enum import StrEnum

from substrate_identity.tokens import CLOCK_SKEW_SECONDS

_NOTICEABLE_SECONDS = 5


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    BROKEN = "broken"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    level: Level
    message: str
    """Where something is wrong, it also says how to mend it. It holds no secret."""


def clock_against(other: str, ahead_ms: int) -> Finding:
    """`ahead_ms` is by how much this machine's clock is ahead of the other."""
    seconds = abs(ahead_ms) / 1000
    if seconds < _NOTICEABLE_SECONDS:
        return Finding("clock", Level.OK, f"It agrees with {other}.")
    return Finding(
        "clock",
        Level.BROKEN if seconds >= CLOCK_SKEW_SECONDS else Level.WARNING,
        f"It is {seconds:.0f}s {'ahead of' if ahead_ms > 0 else 'behind'} {other}. "
        "Turn on time synchronisation (NTP) on each machine.",
    )


def restored_notice(time: str) -> str:
    return (
        f"Restored from a backup at {time}: only the operator is served. "
        "Revoke again whatever was revoked after the backup, then run `substrate store reopen`."
    )
