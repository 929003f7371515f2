"""Time as Substrate keeps it: milliseconds since the epoch inside, RFC 3339 in UTC for people."""

import os
import time
from datetime import datetime
from functools import lru_cache


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@lru_cache(maxsize=64)
def rfc3339(ms: int) -> str:
    return f"{_second(ms // 1000)}.{ms % 1000:03d}Z"


@lru_cache(maxsize=64)
def milliseconds(text: str) -> int:
    """The reverse of `rfc3339`."""
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def new_id() -> str:
    """32 hex digits that are unique everywhere. They begin with the time, so an index on them grows at one end."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


@lru_cache(maxsize=64)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
