"""Work that goes on beside its owner, in anyio's task groups."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

log = logging.getLogger("substrate")
T = TypeVar("T")


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """A task group whose work is cancelled when the block ends. An error comes out as itself, not in a group.

    anyio cancels every `await` of a cancelled task, so cleaning up that waits needs a shielded scope.
    """
    try:
        async with anyio.create_task_group() as group:
            yield group
            group.cancel_scope.cancel()
    except BaseExceptionGroup as errors:
        first, *others = errors.exceptions
        for error in others:
            log.error("A background task failed", exc_info=error)
        raise first from first.__cause__


async def logged(work: Awaitable[object]) -> None:
    """For work whose crash is to be logged, and to go no further."""
    try:
        await work
    except Exception:
        log.exception("A background task failed")


def spawn(group: TaskGroup, work: Awaitable[object]) -> anyio.TaskHandle[None]:
    """Start work whose end, however it comes, spares the rest of its group. Its handle then says only FINISHED.

    Unlike the group's own methods, this may be called from a callback of the loop. Where sniffio happens to be
    installed, anyio asks it which loop is running, and it finds none outside a task.
    """
    found = sys.modules["sniffio"].thread_local if "sniffio" in sys.modules else SimpleNamespace(name=None)
    before, found.name = found.name, "asyncio"
    try:
        return group.create_task(_alone(work))
    finally:
        found.name = before


async def _alone(work: Awaitable[object]) -> None:
    """anyio cancels a whole group, without a word, if a task ends with a `CancelledError` that came from asyncio."""
    with suppress(asyncio.CancelledError):
        await logged(work)


async def cancelled_once(work: Coroutine[Any, Any, T], grace: float = 10) -> T:
    """Run code that was written for asyncio, such as a provider's: one `CancelledError`, then `grace` to clean up."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task])
        return task.result()
    finally:
        if task.cancel():
            with anyio.move_on_after(grace, shield=True):
                await asyncio.wait([task])
            if not task.done():
                log.warning("A task ignored its cancellation")
            elif not task.cancelled() and (error := task.exception()):
                log.error("A background task failed", exc_info=error)
