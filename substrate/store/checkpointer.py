"""Copies SQLite's log into the database beside the writers.

Left to itself, SQLite does that inside every hundredth commit or so, and all writers wait for it. Its own checkpoint
stays on, less often: only that one can catch up with the log and let it begin again, and it finds little left to do.
"""

import threading
from contextlib import suppress

import apsw

OWN_CHECKPOINT_PAGES = 8000
_COMMITS = 50


class Checkpointer:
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
