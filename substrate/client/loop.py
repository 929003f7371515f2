"""An event loop in a thread, on which blocking code has its coroutines run."""

import asyncio
import os
import queue
import threading
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="substrate-loop", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        steps: Generator[None, None, T] = self.stream(lambda _: work)
        try:
            while True:
                next(steps)
        except StopIteration as finished:
            value: T = finished.value
            return value

    def stream(
        self, work: Callable[[Callable[[Any], None]], Coroutine[Any, Any, T]], parting: float = 5
    ) -> Generator[Any, None, T]:
        """Yield, in the calling thread, whatever `work` passes to its argument, and return its value.

        If the caller leaves early, by Ctrl-C for instance, `work` is cancelled and has `parting` seconds to end.
        """
        if threading.current_thread() is self._thread:
            raise RuntimeError("A blocking client cannot be used from an async tool. Use AsyncClient there.")
        news: queue.SimpleQueue[Any] = queue.SimpleQueue()
        tasks: list[asyncio.Task[T]] = []
        done = threading.Event()

        def start() -> None:
            tasks.append(self._loop.create_task(work(news.put)))
            tasks[0].add_done_callback(finish)

        def finish(task: asyncio.Task[T]) -> None:
            if not task.cancelled():
                task.exception()  # seen, even if the caller has left
            done.set()
            news.put(done)

        self._loop.call_soon_threadsafe(start)
        try:
            while (item := news.get()) is not done:
                yield item
            return tasks[0].result()
        finally:
            if not done.is_set():
                self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
                done.wait(parting)


class _Shared:
    """Threads that come first together must get the same loop, or a client would be spread over several."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._loop: LoopThread | None = None

    def __call__(self) -> LoopThread:
        with self._lock:
            self._loop = self._loop or LoopThread()
            return self._loop


shared_loop = _Shared()
os.register_at_fork(after_in_child=shared_loop.forget)
