"""The client's event loops: background tasks on the caller's, and one in a thread for code that blocks."""

import asyncio
import os
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import Any, TypeVar

from substrate.base.errors import SubstrateError

T = TypeVar("T")


def spawn(tasks: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Start a task that is in `tasks` while it runs. anyio's groups would add a third to the client's start-up."""
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


async def finish(tasks: set[asyncio.Task[None]], timeout: float, cleanup: float = 10) -> None:
    """Give the tasks so long to end by themselves. Those that are left are cancelled, and get `cleanup` more."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while tasks:
                await asyncio.wait(tasks)
    if [task for task in tasks if task.cancel()]:
        await asyncio.wait(tasks, timeout=cleanup)


class _SharedLoop:
    """Threads that come first together must get the same loop, or a client would be spread over several."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def __call__(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._thread is None:
                self._loop = asyncio.new_event_loop()
                self._thread = threading.Thread(target=self._loop.run_forever, name="substrate-loop", daemon=True)
                self._thread.start()
        if threading.current_thread() is self._thread:
            raise RuntimeError("A blocking client cannot be used from an async tool. Use AsyncClient there.")
        return self._loop


_shared_loop = _SharedLoop()
os.register_at_fork(after_in_child=_shared_loop.forget)


class Waiter:
    """The calling thread, while it waits for one coroutine on the shared loop and runs that coroutine's callbacks."""

    def __init__(self) -> None:
        self._loop = _shared_loop()
        self._callbacks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def here(self, callback: Callable[[Any], T]) -> Callable[[Any], Awaitable[T]]:
        """A stand-in for the loop to call. If `callback` raises, so does `run`, and its coroutine is cancelled."""

        def relay(value: Any) -> Awaitable[T]:
            result: Future[T] = Future()
            result.set_running_or_notify_cancel()
            self._callbacks.put(lambda: result.set_result(callback(value)))
            return asyncio.wrap_future(result)

        return relay

    def run(self, work: Coroutine[Any, Any, T], cleanup: float = 5) -> T:
        """If the caller leaves early, by Ctrl-C for instance, `work` is cancelled and has `cleanup` seconds to end."""
        tasks: list[asyncio.Task[T]] = []
        done = threading.Event()

        def start() -> None:
            tasks.append(self._loop.create_task(work))
            tasks[0].add_done_callback(ended)

        def ended(task: asyncio.Task[T]) -> None:
            if not task.cancelled():
                task.exception()  # seen, even if the caller has left
            done.set()
            self._callbacks.put(None)

        self._loop.call_soon_threadsafe(start)
        try:
            while callback := self._callbacks.get():
                callback()
            return tasks[0].result()
        finally:
            if not done.is_set():
                self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
                done.wait(cleanup)


def run(work: Coroutine[Any, Any, T]) -> T:
    return Waiter().run(work)


def iterate(items: AsyncIterator[T]) -> Generator[T, None, None]:
    async def following() -> T | None:
        return await anext(items, None)

    while item := run(following()):
        yield item


@contextmanager
def entered(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """One task enters and leaves `manager`, as task groups require. It is not shown an error of the block's."""
    inside: list[T] = []
    ready, leaving = asyncio.Event(), asyncio.Event()

    async def hold() -> None:
        async with manager as value:
            inside.append(value)
            ready.set()
            await leaving.wait()

    async def enter() -> asyncio.Task[None]:
        holding = asyncio.create_task(hold())
        holding.add_done_callback(lambda _: ready.set())
        try:
            await ready.wait()
        finally:
            if not inside:
                holding.cancel()
                await holding
        return holding

    async def leave() -> None:
        leaving.set()
        await holding

    holding = run(enter())
    try:
        yield inside[0]
    except BaseException:
        with suppress(SubstrateError):  # the block's own error goes on
            run(leave())
        raise
    run(leave())
