"""The config's `memory` section."""

from pydantic import Field

from substrate.config.types import Duration, Section, Setting, Size


class MemorySettings(Section):
    value: Size = Field(256 * 2**10, gt=0, le=2**23)
    """The largest value, as compact JSON."""
    size_per_agent: Size = Field(64 * 2**20, gt=0)
    """All the values that one agent was the last to write."""
    keys_per_agent: int = Field(10_000, gt=0, strict=True)
    """How many such values there may be."""
    leases_per_agent: int = Field(1000, gt=0, strict=True)
    """How many leases one agent may hold."""
    longest_lease: Duration = 3600.0
    """The most that a lease may be taken or renewed for."""
    history: int = Field(100, gt=0, le=100_000, strict=True)
    """Changes kept for one key."""
    history_age: Duration = 7 * 86400.0
    """How long a version is kept after it was replaced, deleted or expired."""


MEMORY = Setting("memory", MemorySettings, MemorySettings(), "The limits of shared memory.", shared=True)
