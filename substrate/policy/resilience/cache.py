"""Results kept in memory, up to a size. It is told the time, and does no I/O."""

from collections import OrderedDict
from dataclasses import dataclass

_OVERHEAD = 512


@dataclass(frozen=True, slots=True)
class Cached:
    call_id: str
    result: bytes
    at: float


class Cache:
    def __init__(self, room: int = 64 * 2**20) -> None:
        self._room = room
        self._used = 0
        self._entries: OrderedDict[bytes, Cached] = OrderedDict()

    def get(self, key: bytes, lasts: float, now: float) -> Cached | None:
        cached = self._entries.get(key)
        if cached is None or now - cached.at >= lasts:
            return None
        self._entries.move_to_end(key)
        return cached

    def put(self, key: bytes, cached: Cached) -> None:
        self._drop(key)
        if len(cached.result) <= self._room // 8:
            self._entries[key] = cached
            self._used += len(cached.result) + _OVERHEAD
        while self._used > self._room:
            self._drop(next(iter(self._entries)))

    def _drop(self, key: bytes) -> None:
        if old := self._entries.pop(key, None):
            self._used -= len(old.result) + _OVERHEAD
