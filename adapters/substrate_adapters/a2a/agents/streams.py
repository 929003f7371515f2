"""An agent's stream, which can outlast the turn that opened it.

A turn ends at `auth-required`, but the agent may go on in the same stream. Nothing else has those updates as they were
sent, so the stream is kept for the turn that watches the task next.
"""

import asyncio
from collections.abc import AsyncGenerator

from a2a.types import StreamResponse, Task

from substrate.base.tasks import Tasks

_KEPT_SECONDS = 5


class Stream:
    def __init__(self, events: AsyncGenerator[StreamResponse]) -> None:
        self._events = events
        self._ahead: asyncio.Task[StreamResponse | None] | None = None

    async def next(self) -> StreamResponse | None:
        """None at its end."""
        ahead, self._ahead = self._ahead, None
        return await (ahead or self._read())

    async def stays_open(self, seconds: float) -> bool:
        """Whether it has another event, or has not ended in this time. That event is left for `next`."""
        self._ahead = asyncio.create_task(self._read())
        await asyncio.wait([self._ahead], timeout=seconds)
        return not self._ahead.done() or self._ahead.result() is not None

    async def close(self) -> None:
        if self._ahead is not None:
            self._ahead.cancel()
            await asyncio.gather(self._ahead, return_exceptions=True)
        await self._events.aclose()

    async def _read(self) -> StreamResponse | None:
        return await anext(self._events, None)


class KeptStreams:
    """Those of one agent on this node, by the broker's ids for their tasks. One that is not soon taken is closed."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._kept: dict[str, tuple[Task, Stream, asyncio.Event]] = {}

    def keep(self, task_id: str, known: Task, stream: Stream) -> None:
        """`known` is the task as the stream has told it so far."""
        kept = self._kept[task_id] = known, stream, asyncio.Event()

        async def expire() -> None:
            try:
                await asyncio.wait_for(kept[2].wait(), _KEPT_SECONDS)
            except TimeoutError:
                pass
            finally:
                if self._kept.get(task_id) is kept:
                    del self._kept[task_id]
                if not kept[2].is_set():
                    await stream.close()

        self._tasks.spawn(expire())

    def take(self, task_id: str) -> tuple[Task, Stream] | None:
        """Whoever takes a stream must close it."""
        if (kept := self._kept.pop(task_id, None)) is None:
            return None
        known, stream, taken = kept
        taken.set()
        return known, stream
