"""What one check of `substrate doctor` says."""

from dataclasses import dataclass
from enum import StrEnum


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
