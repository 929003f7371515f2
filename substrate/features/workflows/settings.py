"""The config's `runs`."""

from pydantic import Field

from substrate.config.types import Duration, Section, Setting, Size


class RunSettings(Section):
    timeout: Duration = 30 * 86400.0
    """For a workflow that states none, and the most for one that an agent brings."""
    steps: int = Field(10_000, gt=0, le=10**6, strict=True)
    """The most steps, items, rounds and turns in one run."""
    value: Size = Field(2**20, gt=0, le=2**26)
    """The largest value of one step. A larger result is not kept, and an expression that reads it fails."""
    state: Size = Field(16 * 2**20, gt=0, le=2**28)
    """The most that the values of one run may come to."""
    open: int = Field(10_000, gt=0, strict=True)
    """How many unfinished runs one agent may have."""


RUNS = Setting("runs", RunSettings, RunSettings(), shared=True)
