"""Cuts a stream of bytes into lines or server-sent events, in bounded memory and without any I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from substrate_adapters.mcp.upstream.failures import Oversized

_EDGE = 1024
# How much of one line is skipped before concluding that it will never end.
_ENDLESS = 2**30


@dataclass(frozen=True, slots=True)
class Clipped:
    """The two ends of something over the limit, which usually tell which request it answered."""

    head: bytes
    tail: bytes
    limit: int


class Lines:
    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0
        self._clipped: Clipped | None = None

    def feed(self, data: bytes) -> Iterator[bytes | Clipped]:
        """Yield the lines that `data` completes. Raises `Oversized` for a line with no end in sight."""
        limit = self._limit()
        *ended, rest = data.split(b"\n")
        for line in ended:
            if self._size or len(line) > limit:
                self._keep(line, limit)
                yield self.take()
            else:
                yield line
        if rest:
            self._keep(rest, limit)

    def take(self) -> bytes | Clipped:
        """The unfinished line, which is then forgotten."""
        line = self._clipped or b"".join(self._parts)
        self._parts, self._size, self._clipped = [], 0, None
        return line

    def _keep(self, part: bytes, limit: int) -> None:
        self._size += len(part)
        if self._size > _ENDLESS:
            self.take()
            raise Oversized(limit)
        if self._clipped:
            self._clipped = Clipped(self._clipped.head, (self._clipped.tail + part)[-_EDGE:], limit)
            return
        self._parts.append(part)
        if self._size > limit:
            whole, self._parts = b"".join(self._parts), []
            self._clipped = Clipped(whole[:_EDGE], whole[-_EDGE:], limit)


@dataclass(frozen=True, slots=True)
class ServerEvent:
    kind: bytes
    data: bytes | Clipped


@dataclass(slots=True)
class Cursor:
    """Where an event stream had got to, and how long its server wants a client to wait before coming back."""

    last_id: bytes = b""
    retry: float = 0.5


class Events:
    """Parses one HTTP response, and moves `cursor` along as its events end."""

    def __init__(self, limit: Callable[[], int], cursor: Cursor) -> None:
        self._cursor = cursor
        self._lines = Lines(limit)
        self._data = Lines(limit)
        self._clipped: Clipped | None = None
        self._kind = b""
        self._id = cursor.last_id
        self._after_return = False

    def feed(self, data: bytes) -> Iterator[ServerEvent]:
        # A line may end in CR, LF or both, and a chunk may end between the two.
        whole = data.removeprefix(b"\n") if self._after_return else data
        self._after_return = data.endswith(b"\r")
        for line in self._lines.feed(whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if isinstance(line, Clipped):
                self._clipped = Clipped(line.head.removeprefix(b"data:"), line.tail, line.limit)
            elif line:
                self._read_field(line)
            elif (event := self._end_event()).data:
                yield event

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            # To JSON a space is as good as the line break that joins data fields, and it keeps them one line here.
            list(self._data.feed(value + b" "))
        elif name == b"event":
            self._kind = value
        elif name == b"id" and b"\0" not in value:
            self._id = value
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self._cursor.retry = int(value) / 1000

    def _end_event(self) -> ServerEvent:
        data = self._data.take()
        event = ServerEvent(
            self._kind or b"message", self._clipped or (data.strip() if isinstance(data, bytes) else data)
        )
        self._kind, self._clipped, self._cursor.last_id = b"", None, self._id
        return event
