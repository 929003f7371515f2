"""The sending half of a `Connect` stream, on either side."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

M = TypeVar("M")

# Well under the 4 MiB that gRPC clients accept by default, so batching alone never breaks one.
_BATCH_BYTES = 2**20
# With no bound, all callers end up in one batch, and each side idles while the other works on it.
_BATCH_MESSAGES = 16
_BACKLOG_BYTES = 32 * 2**20
_MESSAGE_OVERHEAD = 1024


class Outbox(Generic[M]):
    """Whatever is put while one batch is being written leaves together as the next, so batching adds no delay."""

    def __init__(self) -> None:
        self._queue: deque[tuple[M, int]] = deque()
        self._bytes = 0
        self._filled = asyncio.Event()
        self._emptied = asyncio.Event()
        self._closed = False

    def put(self, message: M, size: int = 0) -> None:
        self._queue.append((message, size + _MESSAGE_OVERHEAD))
        self._bytes += size + _MESSAGE_OVERHEAD
        self._filled.set()

    def close(self) -> None:
        """Makes `pump` return once all that was put is written."""
        self._closed = True
        self._filled.set()

    async def room(self) -> None:
        """Wait while the other side is not reading."""
        while self._bytes > _BACKLOG_BYTES:
            self._emptied.clear()
            await self._emptied.wait()

    async def pump(self, write: Callable[[list[M]], Awaitable[object]]) -> None:
        while self._queue or not self._closed:
            await self._filled.wait()
            self._filled.clear()
            while self._queue:
                await write(self._take_batch())
            self._emptied.set()

    def _take_batch(self) -> list[M]:
        batch: list[M] = []
        taken = 0
        while self._queue and len(batch) < _BATCH_MESSAGES and (not batch or taken + self._queue[0][1] <= _BATCH_BYTES):
            message, size = self._queue.popleft()
            batch.append(message)
            taken += size
        self._bytes -= taken
        return batch
