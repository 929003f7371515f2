"""Timestamps and durations, to the nanosecond."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from fractions import Fraction
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

from substrate.base.expressions.dialect import Function, costing, free
from substrate.base.expressions.numbers import quotient, remainder
from substrate.base.expressions.values import Duration, Fatal, OutOfRange, Timestamp, WrongType

SECOND = 10**9
UNITS = {"h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 10**6, "us": 1000, "µs": 1000, "ns": 1}
CALENDAR: dict[str, Callable[[datetime], int]] = {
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

_STEPS = 20
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS_1_TO_9999 = range(-62_135_596_800 * SECOND, 253_402_300_800 * SECOND)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d):([0-5]\d|60)(?:\.(\d{1,30}))?([Zz]|[+-]\d\d:[0-5]\d)", re.ASCII
)
_AMOUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(ms|us|µs|ns|h|m|s)")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_AMOUNT.pattern}){{1,8}})")
_OFFSET = re.compile(r"([+-]?)([0-9]{1,2}):([0-9]{1,2})")


def of(moment: datetime) -> Timestamp:
    offset = moment.utcoffset() or timedelta()
    return Timestamp((moment - _EPOCH) // timedelta(microseconds=1) * 1000, int(offset.total_seconds()))


def local(moment: Timestamp, where: tzinfo = UTC) -> datetime:
    try:
        return (_EPOCH + timedelta(microseconds=moment.nanos // 1000)).astimezone(where)
    except OverflowError:
        raise _beyond_the_calendar() from None


@lru_cache(maxsize=1024)
def zone(name: str) -> tzinfo:
    try:
        if found := _OFFSET.fullmatch(name):
            return timezone(timedelta(hours=int(found[1] + found[2]), minutes=int(found[1] + found[3])))
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise Fatal("a time zone is unknown; write one like Europe/Berlin or +05:30") from None


def timestamp(nanos: int, offset: int = 0) -> Timestamp:
    if nanos not in _YEARS_1_TO_9999:
        raise _beyond_the_calendar()
    return Timestamp(nanos, offset)


def _beyond_the_calendar() -> OutOfRange:
    return OutOfRange("a time is out of range: the years go from 1 to 9999")


def duration(nanos: int) -> Duration:
    if not -(2**63) <= nanos < 2**63:
        raise OutOfRange("a duration is out of range: the longest is 292 years")
    return Duration(nanos)


def parse_timestamp(text: str) -> Timestamp:
    """A leap second counts as the one before it."""
    found = _RFC_3339.fullmatch(text)
    try:
        whole = found and of(datetime.fromisoformat(f"{found[1]}:{min(found[2], '59')}{found[4]}".upper()))
    except ValueError:
        whole = None
    if not (found and whole):
        raise WrongType("a text that it converts is no timestamp. Write one like 2026-03-02T09:00:00Z")
    return timestamp(whole.nanos + int((found[3] or "").ljust(9, "0")[:9]), whole.offset)


def _parse_duration(text: str) -> Duration:
    if not _DURATION.fullmatch(text):
        raise WrongType("a text that it converts is no duration. Write one like 1h30m, in h, m, s, ms, us or ns")
    nanos = sum(int(Fraction(amount) * UNITS[unit]) for amount, unit in _AMOUNT.findall(text))
    return duration(-nanos if text.startswith("-") else nanos)


def decimals(count: int, unit: int) -> str:
    """A count of nanoseconds in a unit that is a power of ten, with no more digits than it needs."""
    whole, part = divmod(count, unit)
    return f"{whole}.{str(unit + part)[1:]}".rstrip("0").removesuffix(".")


def as_text(value: Timestamp | Duration) -> str:
    if isinstance(value, Duration):
        return f"{'-' * (value.nanos < 0)}{decimals(abs(value.nanos), SECOND)}s"
    fraction = decimals(value.nanos % SECOND, SECOND).removeprefix("0")
    return f"{local(value).replace(microsecond=0, tzinfo=None).isoformat()}{fraction}Z"


def read_calendar(name: str, moment: Timestamp, where: str | None = None) -> int:
    return CALENDAR[name](local(moment, UTC if where is None else zone(where)))


ARITHMETIC: dict[str, Function] = {
    "+(timestamp, duration)": costing(4, lambda moment, span: timestamp(moment.nanos + span.nanos, moment.offset)),
    "-(timestamp, duration)": costing(4, lambda moment, span: timestamp(moment.nanos - span.nanos, moment.offset)),
    "-(timestamp, timestamp)": costing(4, lambda one, other: duration(one.nanos - other.nanos)),
    "+(duration, duration)": costing(4, lambda one, other: duration(one.nanos + other.nanos)),
    "-(duration, duration)": costing(4, lambda one, other: duration(one.nanos - other.nanos)),
    "getHours(duration)": free(lambda span: quotient(span.nanos, UNITS["h"])),
    "getMinutes(duration)": free(lambda span: quotient(span.nanos, UNITS["m"])),
    "getSeconds(duration)": free(lambda span: quotient(span.nanos, SECOND)),
}
FORMS: dict[str, Function] = {
    **ARITHMETIC,
    "+(duration, timestamp)": costing(4, lambda span, moment: timestamp(moment.nanos + span.nanos)),
    "-(duration)": costing(4, lambda span: duration(-span.nanos)),
    "getMilliseconds(duration)": free(lambda span: quotient(remainder(span.nanos, SECOND), UNITS["ms"])),
    **{
        f"{name}({parameters})": costing(_STEPS, partial(read_calendar, name))
        for name in CALENDAR
        for parameters in ("timestamp", "timestamp, string")
    },
    "timestamp(timestamp)": free(lambda moment: moment),
    "timestamp(string)": costing(_STEPS, parse_timestamp),
    "timestamp(int)": costing(4, lambda seconds: timestamp(seconds * SECOND)),
    "duration(duration)": free(lambda span: span),
    "duration(string)": costing(2 * _STEPS, _parse_duration),
    "int(timestamp)": free(lambda moment: moment.nanos // SECOND),
    "string(timestamp|duration)": costing(_STEPS, as_text),
}
