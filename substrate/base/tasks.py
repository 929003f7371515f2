"""Background work that has an owner."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

log = logging.getLogger("substrate")
T = TypeVar("T")


class Tasks:
    """Tasks that end with their owner. Unlike a task group's, one that crashes is logged and spares the others."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    async def wait(self, timeout: float) -> bool:
        """Let them finish by themselves. Returns whether all did."""
        deadline = asyncio.get_running_loop().time() + timeout
        while self._running and (left := deadline - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait(self._running, timeout=left)
        return not self._running

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def close(self, timeout: float = 10) -> None:
        self.cancel()
        if not await self.wait(timeout):
            log.warning("%d tasks ignored their cancellation", len(self._running))

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)
