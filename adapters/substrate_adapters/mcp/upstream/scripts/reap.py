"""reap.py MARK BROKER_PID: outlive the broker just long enough to end its children.

The broker writes `+ GROUP SERIAL` when it starts a child, and `- GROUP SERIAL` once it has stopped that group. The
input ends when the broker does, whatever the cause. A process that left its group is found, where there is a /proc,
by the line `MARK.SERIAL` in the environment that it inherited.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GRACE = 1.0
_SWEEPS = 5


def orders(broker: int) -> Iterator[list[str]]:
    rest = b""
    # A fork of the broker would keep the pipe open, so its end is not the only sign.
    while os.getppid() == broker or select.select([0], [], [], 0)[0]:
        if select.select([0], [], [], 1)[0]:
            if not (data := os.read(0, 4096)):
                return
            *lines, rest = (rest + data).split(b"\n")
            yield from (line.decode().split() for line in lines)


def signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def kill_marked(mark: str) -> None:
    # One may start another between being found and being killed.
    for _ in range(_SWEEPS):
        found = False
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"\0{mark}".encode() in b"\0" + (folder / "environ").read_bytes():
                    os.kill(int(folder.name), signal.SIGKILL)
                    found = True
        if not found:
            return


def main(mark: str, broker: str) -> None:
    # Whatever stops the broker by its name or its terminal must leave this process to clear up.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for sign, group, serial in orders(int(broker)):
        if sign == "+":
            groups.add(int(group))
        else:
            groups.discard(int(group))
            kill_marked(f"{mark}.{serial}\0")
    alive = [group for group in groups if signal_group(group, signal.SIGTERM)]
    deadline = time.monotonic() + _GRACE
    while (alive := [group for group in alive if signal_group(group, 0)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    for survivor in alive:
        signal_group(survivor, signal.SIGKILL)
    kill_marked(f"{mark}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
