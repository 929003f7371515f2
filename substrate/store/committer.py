"""Where SQLite's COMMIT waits for the disk.

Usually that is a thread, so that the loop can prepare the next batch meanwhile. But waking a thread, and being woken by
it, takes as long as a fast disk's sync. So while writers come one at a time and the disk is fast, it is the loop.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

_QUICK_SECONDS = 0.002
_CALM_COMMITS = 8


class Committer:
    def __init__(self, commit: Callable[[], object]) -> None:
        self._commit = commit
        self._calm = 0
        """How many commits in a row were quick and had one member."""
        self._orders: SimpleQueue[asyncio.Future[None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="substrate-commit", daemon=True)
        self._thread.start()

    async def commit(self, members: int) -> None:
        if members > 1:
            self._calm = 0
        if self._calm >= _CALM_COMMITS:
            self._timed()
        else:
            self._orders.put(done := asyncio.get_running_loop().create_future())
            await done

    def close(self) -> None:
        self._orders.put(None)
        self._thread.join()

    def _timed(self) -> None:
        calm, self._calm, began = self._calm, 0, time.monotonic()
        self._commit()
        if time.monotonic() - began < _QUICK_SECONDS:
            self._calm = calm + 1

    def _serve(self) -> None:
        while done := self._orders.get():
            error = None
            try:
                self._timed()
            except Exception as raised:
                error = raised
            with suppress(RuntimeError):  # the loop has closed
                done.get_loop().call_soon_threadsafe(_settle, done, error)


def _settle(done: asyncio.Future[None], error: Exception | None) -> None:
    if done.cancelled():
        return
    if error:
        done.set_exception(error)
    else:
        done.set_result(None)
