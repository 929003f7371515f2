"""The home's socket, and the lines that cross it.

The relay writes `ID<tab>MESSAGE`, where ID is a request's id or else `null`, so that the door can answer a request
that it cannot read. The door writes bare messages. Either may write a remark, `#WORD JSON`, which no client sees:

    relay   #hello        The first line: `credential`, `server`, `search`, `folder`, `environment` and `umask`.
    door    #ready        Messages may follow.
    door    #refused      In place of that, with a `reason` and a `message`.
    door    #credential   The one that it has no longer holds. The relay reads it again, and answers with the same word.
    door    #unsent       The id of a request that no broker has acted on, and that may be sent to the next.
    door    #stderr       What the client's own server wrote there.
    door    #exit         The status with which that server ended.
    relay   #leave        The client's input has ended. The door hangs up once the client's own servers have exited.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SOCKET = "mcp.sock"

_LONGEST_ADDRESS = 103  # on macOS. Linux has room for four more bytes.
_SOL_LOCAL, _LOCAL_PEERCRED = 0, 1


def find_home(path: str | os.PathLike[str] | None) -> str:
    chosen = os.path.expanduser(path or os.environ.get("SUBSTRATE_HOME") or "~/.substrate")
    return chosen if os.path.isabs(chosen) else os.path.join(os.getcwd(), chosen)


def remark(word: str, value: object = None) -> bytes:
    return f"#{word} {json.dumps(value)}".encode()


def read_remark(line: bytes) -> tuple[str, Any]:
    """Raises `ValueError`."""
    word, _, value = line.removeprefix(b"#").partition(b" ")
    return word.decode(), json.loads(value)


def labelled(request_id: str | int | None, message: bytes) -> bytes:
    return b"%b\t%b" % (json.dumps(request_id).encode(), message)


def read_labelled(line: bytes) -> tuple[str | int | None, bytes]:
    label, _, message = line.partition(b"\t")
    try:
        request_id = json.loads(label)
    except (ValueError, RecursionError):
        return None, message
    return request_id if type(request_id) in (str, int) else None, message


def as_text(data: bytes) -> str:
    """Paths, variables and standard error are bytes, and the two ends need not have the same locale."""
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


@contextmanager
def address_in(home: str) -> Iterator[str]:
    """An address for the home's socket. One that would be too long leads through a link, which lasts for the block."""
    if len(os.fsencode(address := os.path.join(home, SOCKET))) <= _LONGEST_ADDRESS:
        yield address
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="substrate-", dir="/tmp") as folder:  # $TMPDIR may be long too
        os.symlink(home, os.path.join(folder, "home"))
        yield os.path.join(folder, "home", SOCKET)


def is_own_user(peer: socket.socket) -> bool:
    """Whether the kernel says that the other end is a process of this one's user."""
    if sys.platform == "linux":
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    else:
        credentials = peer.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, 128)
    # The user is the second 32-bit field of Linux's `ucred`, and of the `xucred` of macOS and FreeBSD.
    return len(credentials) >= 8 and int.from_bytes(credentials[4:8], sys.byteorder) == os.geteuid()
