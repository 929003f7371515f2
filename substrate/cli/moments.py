"""Times as options take them."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import parse_duration

WHEN_HELP = "A time such as 2026-03-01T09:00 (UTC unless it has an offset), or an age such as 15m."


def parse_moment(option: str, text: str | None) -> str | None:
    if text is None:
        return None
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()
    if not text.strip().isdigit():  # A bare number could be a year, an age or a Unix time.
        with suppress(ValueError):
            return (datetime.now(UTC) - timedelta(seconds=parse_duration(text))).isoformat()
    raise SubstrateError(Reason.BAD_USAGE, f"{option} cannot be {text!r}. {WHEN_HELP}")
