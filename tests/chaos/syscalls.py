"""Reads strace's record of a broker, to see whether something was on disk before it was told to anyone."""

import re
from dataclasses import dataclass

_SENDING = ("write", "writev", "sendto", "sendmsg")
_SYNCING = ("fsync", "fdatasync")
_LINE = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>|(\w+)\(\d+<([^>]*)>)(.*)")
_FRAME_HEADER = 24


def strace(output):
    """Words to put before a command, which keeps its process id. Its threads are traced, and its children are not."""
    calls = ",".join(["pwrite64", *_SENDING, *_SYNCING])
    return ["strace", "-D", "-f", "-b", "execve", "-y", "-xx", "-s", "1000000", "-e", f"trace={calls}", "-o", output]


@dataclass
class Syscall:
    name: str
    file: bytes
    data: bytes
    offset: int
    began: int
    ended: float = float("inf")
    """Like `began`, a line's number. One that failed never ends."""

    @property
    def is_on_the_wal(self):
        return self.file.endswith(b"-wal")

    @property
    def marks_a_commit(self):
        """In a frame's header, the size of the database is stated only if the frame is the last of a transaction."""
        return self.is_on_the_wal and len(self.data) == _FRAME_HEADER and any(self.data[4:8])


def _bytes(escaped):
    return bytes.fromhex(escaped.replace("\\x", ""))


def parse(trace):
    """Where threads overlap, a call takes two lines."""
    calls, latest = [], {}
    for number, line in enumerate(trace.splitlines()):
        if match := _LINE.fullmatch(line):
            thread, name, file, rest = match.groups()
            if name:
                data = b"".join(map(_bytes, re.findall(r'"([^"]*)"', rest)))
                offset = int(re.findall(r'", \d+, (\d+)', rest)[0]) if name == "pwrite64" else 0
                latest[thread] = Syscall(name, _bytes(file), data, offset, number)
                calls.append(latest[thread])
            if not rest.endswith("<unfinished ...>") and (call := latest.pop(thread, None)):
                call.ended = number if re.search(r"\) += \d+$", rest) else call.ended
    return calls


def order_of(calls, marker):
    """`synced` if the commit that first wrote these bytes was synced before they first left by a pipe or a socket."""
    sends = (one for one in calls if one.name in _SENDING and one.file.startswith((b"pipe:", b"socket:")))
    if not (sent := next((one for one in sends if marker in one.data), None)):
        return "never sent"
    wal = [one for one in calls if one.is_on_the_wal and one.ended < sent.began]
    if (first := next((at for at, one in enumerate(wal) if marker in one.data), None)) is None:
        return "sent before it was written"
    # The marker's own frame may be the last, and SQLite's versions differ on whether header or page is written first.
    frame = wal[first].offset - _FRAME_HEADER
    commit = next((one for one in wal[max(first - 1, 0) :] if one.marks_a_commit and one.offset >= frame), None)
    is_synced = commit and any(one.name in _SYNCING and one.began > commit.ended for one in wal)
    return "synced" if is_synced else "sent before it was synced"
