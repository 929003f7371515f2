"""The functions of CEL that we supply: those that its library lacks, and those whose cost it does not bound."""

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache, partial
from typing import Any
from zoneinfo import ZoneInfo

GOING = "_going"
"""Is asked before each turn of a loop."""
ORDERED = "_ordered"
"""Comes before `map` and `filter`. The library goes through a map's keys in a new order each time."""
MATCHES = "_matches"
"""Stands in for `matches`. The library's own compiles its pattern on every call, which can take 100 ms."""

_PATTERN_MEMORY = 2**18
_CALENDAR: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda local: local.year,
    "getMonth": lambda local: local.month - 1,
    "getDayOfYear": lambda local: local.timetuple().tm_yday - 1,
    "getDayOfMonth": lambda local: local.day - 1,
    "getDate": lambda local: local.day,
    "getDayOfWeek": lambda local: local.isoweekday() % 7,
    "getHours": lambda local: local.hour,
    "getMinutes": lambda local: local.minute,
    "getSeconds": lambda local: local.second,
    "getMilliseconds": lambda local: local.microsecond // 1000,
}

_SIMPLE: dict[str, Callable[[Any], Any]] = {
    ORDERED: lambda values: sorted(values) if isinstance(values, dict) else list.copy(values),
    "min": lambda values: min(list.copy(values)),
    "max": lambda values: max(list.copy(values)),
    "sum": lambda values: sum(list.copy(values)),
    "sort": lambda values: sorted(list.copy(values)),
    "lowerAscii": lambda text: str.encode(text).lower().decode(),
    "trim": str.strip,
}
_THE_LIBRARYS = "has size type dyn int uint double string bytes timestamp duration contains startsWith endsWith"

OURS = frozenset({GOING, "matches", *_CALENDAR, *_SIMPLE})
KNOWN = (OURS - {GOING, ORDERED}) | {*_THE_LIBRARYS.split()}


@dataclass(frozen=True, slots=True)
class Allowance:
    """What one evaluation may spend."""

    copying: int
    """The bytes that it reads, times its length."""
    matching: int
    """The bytes that it searches, times the size of the patterns."""
    pattern: int
    """The characters of one pattern. Compiling cannot be interrupted."""
    seconds: float
    """Of this thread's own CPU time, so that a busy machine refuses nothing."""


@contextmanager
def undisturbed() -> Iterator[None]:
    """A full collection of a large heap would use up the allowance of whichever expression it fell on."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class _Fault(Exception):
    pass


class Meter:
    """One evaluation. Its functions never raise, because the library would log the error with the values in it."""

    def __init__(self, allowance: Allowance) -> None:
        self.fault: str | None = None
        self._matching = allowance.matching
        self._allowance = allowance
        self._deadline: float | None = None

    def functions(self, names: Iterable[str]) -> dict[str, Callable[..., Any]]:
        return {MATCHES if name == "matches" else name: partial(self._call, name) for name in names}

    def try_out(self, name: str, argument: str) -> None:
        """Find a bad pattern or time zone before any call does."""
        if name == "matches":
            _engine()  # or the time that it takes to load would count
            self._call(name, "", argument)
        elif name in _CALENDAR:
            self._call(name, datetime.now().astimezone(), argument)

    def _call(self, name: str, *arguments: Any) -> Any:
        if self.fault:
            return False
        try:
            return self._apply(name, *arguments)
        except _Fault as fault:
            self.fault = str(fault)
        except Exception:
            wrong = "no values, or one" if name in ("min", "max") else "a value"
            self.fault = f"{name.replace(ORDERED, 'a loop')} was given {wrong} of the wrong type"
        return False

    def _apply(self, name: str, *arguments: Any) -> Any:
        now = time.thread_time()
        self._deadline = self._deadline or now + self._allowance.seconds
        if now > self._deadline:
            raise _Fault("it takes too long")
        if name == GOING:
            return True
        if name == "matches":
            return self._matches(*arguments)
        if name in _SIMPLE:
            return _SIMPLE[name](*arguments)
        moment, zone = arguments
        return _CALENDAR[name](moment.astimezone(_zone(zone)))

    def _matches(self, text: str, pattern: str) -> bool:
        if len(pattern) > self._allowance.pattern:
            raise _Fault(f"a pattern of `matches` may have {self._allowance.pattern} characters at most")
        compiled, data = _compiled(pattern), text.encode()
        self._matching -= compiled.programsize * len(data)
        if self._matching < 0:
            raise _Fault("the text is too long for its pattern")
        return compiled.search(data) is not None


def _engine() -> Any:
    import re2

    return re2


@lru_cache(maxsize=128)
def _compiled(pattern: str) -> Any:
    re2 = _engine()
    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _PATTERN_MEMORY, False, True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error:
        raise _Fault("a pattern of `matches` is too large, or is not in RE2's syntax") from None


@lru_cache(maxsize=64)
def _zone(name: str) -> tzinfo:
    try:
        if name[0] in "+-":
            hours, minutes = name.split(":")
            return timezone(timedelta(hours=int(hours), minutes=int(name[0] + minutes)))
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise _Fault("a time zone is unknown; write one like Europe/Berlin or +05:30") from None
