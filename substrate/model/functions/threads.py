"""Threads for blocking functions."""

import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 30


class Threads:
    """Unlike an executor's, these never make a call queue behind others, and never keep the process from exiting.

    Their number is bounded by the calls in flight, plus those that outlived their timeout.
    """

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="substrate-tool", daemon=True).start()
        context = contextvars.copy_context()
        self._work.put((future, lambda: context.run(function)))
        return future

    def _serve(self) -> None:
        while True:
            try:
                future, function = self._work.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
                continue
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
            del future, function
            self._idle.release()
