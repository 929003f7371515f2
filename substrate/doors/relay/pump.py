"""Moves bytes between the client's standard streams and the door, in one thread that never waits for either."""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from collections import deque
from contextlib import suppress

from substrate.base import homesocket
from substrate.doors.relay.requests import ABSENT, Requests

LARGEST_BACKLOG = 16 * 2**20
"""While either side is this far behind, the other is not read."""

_LONGEST_LINE = 2**30  # the door has the real limits
_CHUNK = 2**18
_FINISHING = 10.0
_HANG_UP = 2.0
_WHILE_FINISHING = 0.1
_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_HINT = "This speaks MCP, and is for a client to launch: see `substrate connect`. Ctrl-D ends it."


class NoDoor(Exception):
    """Why no connection came about, in words for the client. `reason` is the name of a `Reason`."""

    def __init__(self, reason: str, message: str) -> None:
        self.reason = reason
        self.message = message


class Connector:
    """How the relay gets to the door. Each connection speaks as `base.homesocket` describes."""

    runs_own_servers = False
    """Whether the door may have processes that are this client's alone."""

    def connect(self, *, start: bool) -> socket.socket:
        """`start` allows a broker to be started for it. Raises `NoDoor`."""
        raise NotImplementedError

    def credential(self) -> object:
        """The answer to the door's `#credential`."""
        return None


def run_relay(connector: Connector, server: str | None) -> int:
    """Relay until the client or its server ends, and return the exit status."""
    if os.isatty(0):
        _write_error(f"{_HINT}\n".encode())
    output = os.dup(1)
    os.dup2(2, 1)  # whatever else is printed
    was_blocking = os.get_blocking(output)
    os.set_blocking(output, os.isatty(output))  # a terminal's mode is shared with the shell
    try:
        return _Pump(connector, server, output).run()
    finally:
        os.set_blocking(output, was_blocking)


class _Inflow:
    """Cuts what is read into lines."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def lines(self, chunk: bytes) -> list[bytes]:
        *lines, unfinished = chunk.split(b"\n")
        if lines and self.rest:
            self.rest += lines[0]
            lines[0], self.rest = bytes(self.rest), bytearray()
        self.rest += unfinished
        return lines


class _Outflow:
    """Lines that are yet to be written."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: deque[memoryview] = deque()

    def add(self, line: bytes) -> None:
        self._parts.append(memoryview(line + b"\n"))
        self.size += len(line) + 1

    def clear(self) -> None:
        self._parts.clear()
        self.size = 0

    def write(self, fd: int) -> bool:
        """As much as will go at once. False if the reader has gone."""
        try:
            while self._parts:
                count = os.write(fd, self._parts[0])
                self.size -= count
                if rest := self._parts.popleft()[count:]:
                    self._parts.appendleft(rest)
        except BlockingIOError:
            pass
        except OSError:
            self.clear()
            return False
        return True


class _Interrupted(BaseException):
    pass


class _Pump:
    """Owns the three files and the signals, and feeds what happens on them to `Requests`."""

    def __init__(self, connector: Connector, server: str | None, output: int) -> None:
        self._connector = connector
        self._output = output
        self._from_client, self._from_door = _Inflow(), _Inflow()
        self._to_client, self._to_door = _Outflow(), _Outflow()
        self._requests = Requests(server, self._to_client.add, self._to_door.add)
        self._door: socket.socket | None = None
        self._ready = False
        self._complaint: str | None = None
        self._ends_by: float | None = None
        self._hurried = False
        self._connecting = False
        self._status = 0
        self._signals, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm)
        for number in _ENDING:
            signal.signal(number, self._signalled)

    def run(self) -> int:
        """The end of input lets open requests finish. A signal, or a client that no longer reads, does not."""
        self._connect(start=True)
        while not self._is_over():
            self._wait()
            self._attend(time.monotonic())
        self._requests.give_up()
        self._flush(time.monotonic() + (_HANG_UP if self._hurried else _FINISHING))
        if self._door:
            if self._ready and self._connector.runs_own_servers:
                self._leave(self._door.fileno(), self._ends_by or 0)
            self._door.close()
        return self._status

    def _leave(self, door: int, deadline: float) -> None:
        """Last as long as the client's own server does, since a client that waits for this means to wait for that."""
        self._to_door.add(homesocket.remark("leave"))
        while not self._hurried and self._to_door.write(door) and (left := deadline - time.monotonic()) > 0:
            readable = select.select([self._signals, door], [door] if self._to_door.size else [], [], left)[0]
            if door in readable and _read(door) == b"":
                return

    def _is_over(self) -> bool:
        if self._hurried or self._ends_by is None:
            return self._hurried
        return self._requests.settled or time.monotonic() >= self._ends_by or _has_no_reader(self._output)

    def _wait(self) -> None:
        door = [self._door.fileno()] if self._door else []
        reading = [self._signals, *(door if self._to_client.size < LARGEST_BACKLOG else [])]
        if self._ends_by is None and max(self._to_door.size, self._to_client.size // 2) < LARGEST_BACKLOG:
            reading.append(0)
        writing = [*(door if self._to_door.size else []), *([self._output] if self._to_client.size else [])]
        due = self._requests.due if self._ready or not self._door else None
        timeout = None if due is None else max(0.0, due - time.monotonic())
        if self._ends_by is not None:
            timeout = _WHILE_FINISHING if timeout is None else min(timeout, _WHILE_FINISHING)
        readable = select.select(reading, writing, [], timeout)[0]  # unlike `poll`, it takes any file on macOS too
        if door and door[0] in readable:  # first, so that no request is sent to a broker that has already gone
            self._read_door(door[0])
        if 0 in readable:
            self._read_client()

    def _attend(self, now: float) -> None:
        if (due := self._requests.due) is not None and due <= now:
            if self._door:
                self._requests.tick(now)
            else:
                self._connect(start=self._requests.may_start_a_broker(now))
        if self._door:
            self._to_door.write(self._door.fileno())  # if it has gone, reading will show that, after its last words
        if not self._to_client.write(self._output):
            self._hurried = True

    def _read_client(self) -> None:
        if (chunk := _read(0)) is None:
            return
        ended = not chunk or len(self._from_client.rest) > _LONGEST_LINE
        self._requests.from_client(self._from_client.lines(chunk or b"\n"), time.monotonic())
        if ended:
            self._end_within(_FINISHING)

    def _read_door(self, fd: int) -> None:
        if (chunk := _read(fd)) is None:
            return
        now = time.monotonic()
        for line in self._from_door.lines(chunk):
            if line.startswith(b"#"):
                self._take_remark(line, now)
            else:
                self._requests.from_door(line, now)
        if not chunk:
            self._disconnect(NoDoor(ABSENT, "The broker hung up. Its log may say why."))

    def _take_remark(self, remark: bytes, now: float) -> None:
        word, value = homesocket.read_remark(remark)
        match word:
            case "ready":
                self._ready, self._complaint = True, None
                self._requests.joined(now)
            case "refused":
                self._disconnect(NoDoor(value["reason"], value["message"]))
            case "credential":
                self._to_door.add(homesocket.remark(word, self._connector.credential()))
            case "unsent":
                self._requests.unsent(value)
            case "stderr":
                _write_error(homesocket.as_bytes(value))
            case "exit":
                self._status = value if value >= 0 else 128 - value
                self._end_within(_HANG_UP)

    def _connect(self, *, start: bool) -> None:
        try:
            self._connecting = True
            try:
                connection = self._connector.connect(start=start)
            finally:
                self._connecting = False
        except NoDoor as trouble:
            self._disconnect(trouble)
        except _Interrupted:
            pass
        else:
            connection.setblocking(False)
            self._door, self._from_door = connection, _Inflow()

    def _disconnect(self, trouble: NoDoor) -> None:
        if self._door:
            self._door.close()
        was_ready, self._door, self._ready = self._ready, None, False
        self._to_door.clear()
        if was_ready:
            self._requests.lost(time.monotonic())
        else:
            self._complain(trouble.message)
            self._requests.refused(trouble.reason, trouble.message, time.monotonic())

    def _complain(self, message: str) -> None:
        if message != self._complaint:
            self._complaint = message
            _write_error(f"substrate: {message}\n".encode(errors="replace"))

    def _end_within(self, seconds: float) -> None:
        self._ends_by = self._ends_by or time.monotonic() + seconds
        self._requests.client_ended()

    def _signalled(self, number: int, frame: object) -> None:
        self._hurried = True
        if self._connecting:  # a broker may take seconds to start
            self._connecting = False
            raise _Interrupted

    def _flush(self, deadline: float) -> None:
        while self._to_client.write(self._output) and self._to_client.size and time.monotonic() < deadline:
            select.select([], [self._output], [], _WHILE_FINISHING)


def _read(fd: int) -> bytes | None:
    """Empty at the end, however that came about, and None if there is nothing after all."""
    try:
        return os.read(fd, _CHUNK)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def _has_no_reader(fd: int) -> bool:
    watch = select.poll()
    watch.register(fd, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in watch.poll(0))


def _write_error(data: bytes) -> None:
    with suppress(OSError):
        while data:
            data = data[os.write(2, data) :]
