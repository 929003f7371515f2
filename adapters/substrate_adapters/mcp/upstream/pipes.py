"""A child's pipes, driven straight from the event loop's readiness callbacks.

The loop's own pipe transports would not do: they cannot be drained at the moment a child exits, which is how an answer
or a last complaint is still heard while a grandchild keeps the pipe open.
"""

import asyncio
import os
from collections.abc import Callable
from typing import IO

_CHUNK = 2**16
# A pipe holds a mebibyte at most, so whatever comes beyond it is not from the child that has exited.
_CHUNKS_LEFT_AT_EXIT = 2**20 // _CHUNK + 1


class Reader:
    def __init__(self, pipe: IO[bytes], on_data: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self._pipe, self._fd = pipe, pipe.fileno()
        self._on_data, self._on_end = on_data, on_end
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._fd, False)
        self._loop.add_reader(self._fd, self._read)

    def drain(self) -> None:
        for _ in range(_CHUNKS_LEFT_AT_EXIT):
            if self._pipe.closed or not self._read():
                break

    def close(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_reader(self._fd)
            self._pipe.close()

    def _read(self) -> bool:
        try:
            data = os.read(self._fd, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            self._on_data(data)
        else:
            self.close()
            self._on_end()
        return bool(data)


class Writer:
    """What is written during one turn of the loop goes out in one system call."""

    def __init__(self, pipe: IO[bytes], on_broken: Callable[[], None]) -> None:
        self._pipe, self._fd = pipe, pipe.fileno()
        self._on_broken = on_broken
        self._loop = asyncio.get_running_loop()
        self._buffer = bytearray()
        self._blocked = False
        os.set_blocking(self._fd, False)

    @property
    def backlog(self) -> int:
        return len(self._buffer)

    def write(self, data: bytes) -> None:
        if not self._pipe.closed:
            if not self._buffer:
                self._loop.call_soon(self._flush)
            self._buffer += data

    def close(self) -> None:
        self._flush()
        self._shut()

    def _flush(self) -> None:
        if not self._buffer:
            return
        try:
            del self._buffer[: os.write(self._fd, self._buffer)]
        except BlockingIOError:
            pass
        except OSError:
            self._shut()
            self._on_broken()
            return
        self._wait_for_space(bool(self._buffer))

    def _wait_for_space(self, blocked: bool) -> None:
        if blocked and not self._blocked:
            self._loop.add_writer(self._fd, self._flush)
        elif self._blocked and not blocked:
            self._loop.remove_writer(self._fd)
        self._blocked = blocked

    def _shut(self) -> None:
        self._wait_for_space(False)
        self._buffer.clear()
        self._pipe.close()
