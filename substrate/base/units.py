"""Durations and sizes as people write them."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_AMOUNT = re.compile(r"\s{0,16}([0-9]{1,15}(?:\.[0-9]{1,20})?)\s*([a-z]*)\s*")
_LONGEST = 100 * 365 * 86400


def parse_duration(text: str) -> float:
    """`90s`, `1.5h` or `1h30m`, in seconds. A bare number is seconds."""
    lowered = text.lower()
    parts = _AMOUNT.findall(lowered)
    if len(parts) == 1 and not parts[0][1]:
        parts = [(parts[0][0], "s")]
    if not parts or _AMOUNT.sub("", lowered) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration; write it like 500ms, 30s, 5m, 2h or 90d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0.001 <= seconds <= _LONGEST:
        raise ValueError(f"{text!r} must be between a millisecond and a hundred years")
    return seconds


def format_duration(seconds: float) -> str:
    for unit in ("d", "h", "m"):
        if seconds >= _SECONDS[unit] and seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:g}{unit}"
    return f"{seconds:g}s"


def parse_size(text: str) -> int:
    """`16MiB`, `500 kB` or a number of bytes."""
    match = _AMOUNT.fullmatch(text.lower())
    if not match or match[2] not in _BYTES:
        raise ValueError(f"{text!r} is not a size; write it like 4096, 500kB or 16MiB")
    return int(float(match[1]) * _BYTES[match[2]])


def format_size(size: int) -> str:
    for unit in ("GiB", "MiB", "KiB"):
        if size and size % _BYTES[unit.lower()] == 0:
            return f"{size // _BYTES[unit.lower()]} {unit}"
    return f"{size} bytes"
