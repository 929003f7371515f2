"""Locks that the kernel releases however their holder ends."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from substrate.base.errors import Reason, SubstrateError

_KERNELS_LIST = Path("/proc/locks")


@contextmanager
def exclusive(path: Path, what: str, remedy: str = "Stop it") -> Iterator[None]:
    with _open(path) as lock:
        while not _take(lock, fcntl.LOCK_EX):
            if (pid := holder(path)) is not None:  # or it was only someone's look at who holds it
                raise SubstrateError(
                    Reason.CANNOT_START,
                    f"Another broker (process {pid or 'unknown'}) is already using {what}. "
                    f"{remedy}, or give this one a place of its own.",
                )
        lock.truncate()
        lock.write(f"{os.getpid()}\n")
        lock.flush()
        yield


@contextmanager
def in_turn(path: Path) -> Iterator[None]:
    """Wait for those who came first."""
    with _open(path) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def holder(path: Path) -> int | None:
    """The id of the process that has it as `exclusive`, or 0 until that has written its id."""
    try:
        with path.open(errors="replace") as lock:
            if _take(lock, fcntl.LOCK_SH):
                return None
            written = lock.read().strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return int(written) if written.isdecimal() else 0


def is_held_here(path: Path, pid: int) -> bool:
    """False if the holder is in a container or on another machine, so that here its id is someone else's."""
    if not _KERNELS_LIST.exists():
        return True
    locks = (line.split() for line in _KERNELS_LIST.read_text().splitlines())
    return any(lock[-4] == str(pid) and lock[-3].endswith(f":{path.stat().st_ino}") for lock in locks)


def _open(path: Path) -> TextIO:
    return os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+")


def _take(lock: TextIO, how: int) -> bool:
    try:
        fcntl.flock(lock, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
