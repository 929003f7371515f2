"""Locks that the kernel releases however their holder ends."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from substrate.errors import Reason, SubstrateError


@contextmanager
def exclusive(path: Path, what: str) -> Iterator[None]:
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SubstrateError(
                Reason.CANNOT_START,
                f"Another broker (process {lock.read().strip() or 'unknown'}) is already using {what}. "
                "Stop it, or give this one a place of its own.",
            ) from None
        lock.truncate()
        lock.write(f"{os.getpid()}\n")
        lock.flush()
        yield
