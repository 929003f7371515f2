"""The standard streams. Threads serve them, because they may be files or terminals, which a loop cannot watch."""

import asyncio
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from substrate_adapters.mcp.bridge.messages import LONGEST_LINE, Message
from substrate_adapters.mcp.upstream.failures import Oversized
from substrate_adapters.mcp.upstream.framing import Lines

_CHUNK = 2**16
LARGEST_BACKLOG = 16 * 2**20
_WHILE_BEHIND = 0.02


def read_input(on_line: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
    """Both are called on the loop."""
    post, lines = asyncio.get_running_loop().call_soon_threadsafe, Lines(lambda: LONGEST_LINE)

    def read() -> None:
        with suppress(RuntimeError):  # the loop has ended
            with suppress(OSError, Oversized):
                while chunk := _read():
                    for line in lines.feed(chunk):
                        post(on_line, line if isinstance(line, bytes) else line.head)
            if isinstance(last := lines.take(), bytes):
                post(on_line, last)
            post(on_end)

    threading.Thread(target=read, daemon=True).start()


def _read() -> bytes:
    select.select([0], [], [])
    return os.read(0, _CHUNK)


def take_output() -> int:
    """Standard output, as a descriptor of its own. Whatever else is printed then goes to standard error."""
    fd = os.dup(1)
    os.dup2(2, 1)
    return fd


class Output:
    def __init__(self, fd: int, on_broken: Callable[[], None]) -> None:
        self._fd = fd
        self._said = self._written = 0  # each is counted by one thread
        self._loop = asyncio.get_running_loop()
        self._on_broken = on_broken
        self._queue: SimpleQueue[bytes | None] = SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def say(self, message: Message) -> None:
        self._said += len(message.line) + 1
        self._queue.put(message.line + b"\n")

    async def room(self) -> None:
        """Wait while the client is far behind. What the door has to say then stays with the door, which bounds it."""
        while self._said - self._written > LARGEST_BACKLOG:  # noqa: ASYNC110
            await asyncio.sleep(_WHILE_BEHIND)

    def close(self, patience: float) -> None:
        self._queue.put(None)
        self._writer.join(patience)

    def _write(self) -> None:
        try:
            for line in iter(self._queue.get, None):
                rest = memoryview(line)
                while rest:
                    try:
                        rest = rest[os.write(self._fd, rest) :]
                    except BlockingIOError:
                        select.select([], [self._fd], [])
                self._written += len(line)
        except OSError:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._on_broken)
