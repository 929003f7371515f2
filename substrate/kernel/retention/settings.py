"""The config's `retention` section."""

from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema, field_validator

from substrate.base.units import parse_duration
from substrate.config.types import Duration, Section, Setting

DAY = 86400.0
KEY_MEMORY = 7 * DAY
"""How long an idempotency key holds after its call has ended."""

_FOREVER = 1000 * 365 * DAY


def _period(value: Any) -> float:
    text = str(value).strip()
    if text.lower() == "forever":
        return _FOREVER
    if text.replace(".", "").isdigit():  # whoever writes 30 here means days, and would lose everything in seconds
        raise ValueError(f"give a unit, such as {text}d, or write forever")
    return parse_duration(text)


Period = Annotated[float, BeforeValidator(_period), WithJsonSchema({"type": "string"})]
"""For how many seconds something is kept, written like `30d`, or `forever`."""


class RetentionSettings(Section):
    content: Period = 30 * DAY
    """How long an ended call keeps its arguments, result, salt and events."""
    calls: Period = 90 * DAY
    """How long an ended call keeps its record, which never goes before its content. Its receipt stays."""
    usage: Period = 400 * DAY
    """How long `substrate usage` can tell what was spent on a day."""
    every: Duration = 600.0
    """How often each node prunes."""

    @field_validator("calls")
    @classmethod
    def _outlasts_keys(cls, seconds: float) -> float:
        if seconds < KEY_MEMORY:
            raise ValueError("must be 7d or more, since idempotency keys hold that long. `content` may be shorter")
        return seconds


RETENTION = Setting("retention", RetentionSettings, RetentionSettings(), shared=True)
