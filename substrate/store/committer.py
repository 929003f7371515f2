"""The two threads beside SQLite's writers: one waits for the disk in COMMIT, and one copies the log."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

import apsw

OWN_CHECKPOINT_PAGES = 8000
_COMMITS = 50


class Checkpointer:
    """Copies SQLite's log into the database beside the writers.

    Left to itself, SQLite does that inside every hundredth commit or so, and all writers wait for it. Its own
    checkpoint stays on, less often: only that one can catch up with the log and let it begin again, and it finds
    little left to do.
    """

    def __init__(self, connection: apsw.Connection) -> None:
        """It needs the connection for itself."""
        self._connection = connection
        self._commits = 0
        self._closed = False
        self._due = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="substrate-checkpoint", daemon=True)
        self._thread.start()

    def committed(self) -> None:
        self._commits += 1
        if self._commits % _COMMITS == 0:
            self._due.set()

    def close(self) -> None:
        self._closed = True
        self._due.set()
        self._thread.join()

    def _serve(self) -> None:
        while not self._closed:
            self._due.wait()
            self._due.clear()
            with suppress(apsw.Error):  # the log keeps it all, and a writer will meet the same fault and report it
                self._connection.wal_checkpoint()


_QUICK_SECONDS = 0.002
_CALM_COMMITS = 8


class Committer:
    """Where COMMIT waits for the disk.

    Usually that is a thread, so that the loop can prepare the next batch meanwhile. But waking a thread, and being
    woken by it, takes as long as a fast disk's sync. So while writers come one at a time and the disk is fast, it is
    the loop.
    """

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
