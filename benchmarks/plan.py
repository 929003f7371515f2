"""How much a run does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    rounds: int
    seconds: float
    """Of one contender's turn under load."""
    shrink: int
    slow_peers: bool
    protocol: str
    """The version of MCP, where there is time for only one."""
    itemise: bool = False
    """Whether counts are also listed by function, statement and system call."""

    def count(self, full: int) -> int:
        return max(1, full // self.shrink)

    def duration(self, full: float) -> float:
        return full / self.shrink
