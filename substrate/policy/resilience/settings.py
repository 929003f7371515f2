"""The config's `resilience`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from substrate.config.types import Duration, Pattern, Section, Setting, Text, one_or_many
from substrate.kernel.agents.rights import Rights

IS_FALLBACK = "substrate/isFallback"
"""In the `meta` of a call that stands in for another."""


def _one_tool(name: str) -> str:
    if "." not in name or set(name) & set("*?[: "):
        raise ValueError("name one tool, as provider.tool")
    return name


def _no_objects(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if any(":" in pattern for pattern in patterns):
        raise ValueError("these patterns name tools alone; leave out the colon and what follows")
    return patterns


class BreakerSettings(Section):
    failures: int = Field(5, ge=1)
    """How many calls in a row must go unanswered for it to open."""
    cooldown: Duration = 30.0
    """How long it refuses calls before it lets one try."""


class Resilience(Section):
    tools: Annotated[tuple[Pattern, ...], BeforeValidator(one_or_many), AfterValidator(_no_objects)]
    """Patterns, as in rights."""
    timeout: Duration | None = None
    """For each attempt. A caller can ask for less, and not for more."""
    idempotent: bool = False
    """Running one of these twice does no more than running it once."""
    retries: int = Field(0, ge=0, le=20)
    """How many times a call that got no answer is tried again."""
    backoff: Duration = 0.2
    """The pause before the first retry. Each later one is twice as long."""
    breaker: BreakerSettings | None = None
    """Stops calling for a while after repeated failures."""
    fallback: Annotated[Text, AfterValidator(_one_tool)] | None = None
    """A tool that takes the same arguments."""
    cache: Duration | None = None
    """How long an agent is given its own earlier result."""

    @cached_property
    def covers(self) -> Rights:
        return Rights(self.tools)

    @model_validator(mode="after")
    def _retries_only_what_is_safe(self) -> Self:
        if self.retries and not self.idempotent:
            raise ValueError("a retry may run a tool twice, so `retries` needs `idempotent: true`")
        return self


def settings_for(tool: str, entries: Sequence[Resilience]) -> Resilience | None:
    return next((entry for entry in entries if entry.covers.allows(tool)), None)


RESILIENCE = Setting[tuple[Resilience, ...]](
    "resilience",
    tuple[Resilience, ...],
    (),
    "Timeouts, retries, breakers, fallbacks and caching. The first entry that names a tool applies.",
    shared=True,
)
