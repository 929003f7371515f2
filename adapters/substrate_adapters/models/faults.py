"""What a failed request means, and whether to make it again."""

import math
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from substrate.adapter import SubstrateError
from substrate.base import strictjson
from substrate.store.outgoing.exchange import turned_away

_LONGEST_WAIT = 86400.0


class Kind(Enum):
    BUSY = auto()
    """Not taken, but it may be later."""
    BARRED = auto()
    """Not taken, and it will not be until an operator does something."""
    REJECTED = auto()
    """The request itself will not do."""
    BROKEN = auto()
    """It may have been taken, and no whole answer came."""
    ASTRAY = auto()
    """It may have been taken, and what answered is no model's API."""


class Fault(Exception):
    """Its text is a sentence about the server. It may quote the server, so secrets are yet to be hidden in it."""

    def __init__(self, kind: Kind, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.kind = kind
        self.retry_after = retry_after

    @property
    def passing(self) -> bool:
        return self.kind in (Kind.BUSY, Kind.BROKEN)


def of_status(status: int, headers: Mapping[str, str], body: bytes, now: float) -> Fault:
    if status in (401, 403, 407):
        # Such a body often shows a part of the key.
        return Fault(Kind.BARRED, f"It answered with HTTP {status}. Check `api_key` and `headers`.")
    said = ""
    with suppress(ValueError, SubstrateError):
        said = message_in(strictjson.parse(body))
    cause = f"It answered with HTTP {status}{said and ': '}{said.rstrip('.')}."
    if status in (404, 405) or status < 400:
        kind = Kind.BARRED if turned_away(status) else Kind.ASTRAY
        return Fault(kind, f"{cause} Check `model`, and `url`, which usually ends in /v1.")
    if not turned_away(status):  # a proxy may say 503 or 408 of a request that it has passed on
        return Fault(Kind.BROKEN, cause, retry_after(headers, now))
    if status == 402 or b"insufficient_quota" in body:
        return Fault(Kind.BARRED, cause)
    return Fault(Kind.BUSY, cause, retry_after(headers, now)) if status == 429 else Fault(Kind.REJECTED, cause)


def message_in(error: Any) -> str:
    """OpenAI nests it as `error.message`. Others give a bare `error` or `message`, or FastAPI's `detail`."""
    if isinstance(error, dict):
        return next((message_in(error[key]) for key in ("error", "message", "detail") if error.get(key)), "")
    return " ".join((error if isinstance(error, str) else strictjson.dump(error).decode()).split())


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """In seconds. A date is measured against the server's own clock, where the server gives that."""
    written = headers.get("retry-after", "")
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        seconds: float | None = milliseconds / 1000
    elif (date := _date(written)) is not None:
        seconds = date - (_date(headers.get("date", "")) or now)
    else:
        seconds = _number(written)
    return None if seconds is None else min(max(seconds, 0), _LONGEST_WAIT)


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return None


def _date(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(text):
            return mktime_tz(parts)
    return None
