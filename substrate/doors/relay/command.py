"""`substrate stdio` for the broker of a home on this machine.

Only a plainly correct command line is served here. Help, mistakes and `--url` are for the MCP adapter's command.
"""

from __future__ import annotations

import os
import signal
import socket
import sys
import time
from contextlib import suppress

from substrate.base import homesocket
from substrate.doors.relay import pump
from substrate.doors.relay.pump import NoDoor
from substrate.doors.relay.requests import ABSENT

_FLAGS = ("--search", "--json")
_OPTIONS = ("--as", "--server", "--home", "--key", "--ca")
_TOKEN = "SUBSTRATE_TOKEN"
_LARGEST_KEY = 16384
_BETWEEN_STARTS = 1.0


def relay_if_local(arguments: list[str]) -> None:
    """Returns, having read no input, if the home's socket is not the way."""
    given = read(arguments)
    if given is None or (os.environ.get("SUBSTRATE_URL") and not _is_an_imports(given)):
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # or Ctrl-C during a broker's start would show a traceback
    connector = _Socket(given)
    if connector.opens():
        sys.exit(pump.run_relay(connector, given.get("--server")))


def read(arguments: list[str]) -> dict[str, str] | None:
    if arguments[:1] != ["stdio"]:
        return None
    given, words = {}, iter(arguments[1:])
    for word in words:
        option, joined, rest = word.partition("=")
        if word in _FLAGS:
            given[word] = ""
        elif option in _OPTIONS and (value := rest if joined else next(words, "")):
            given[option] = value
        else:
            return None
    return None if given.keys() >= {"--server", "--search"} else given


def _is_an_imports(given: dict[str, str]) -> bool:
    """Such an entry leads to the home that has its server, whichever broker the user's shell is set to manage."""
    named = given.keys() >= {"--as", "--server", "--home"}
    return named and os.path.isdir(os.path.join(homesocket.find_home(given["--home"]), "imports"))


class _NoSocket(NoDoor):
    """A broker runs, but it is another user's or an earlier release, its door is off, or its home takes no socket."""


class _Socket(pump.Connector):
    runs_own_servers = True

    def __init__(self, given: dict[str, str]) -> None:
        self._given = given
        self._home = homesocket.find_home(given.get("--home"))
        self._hello = {"server": given.get("--server"), "search": "--search" in given} | _workspace()
        self._first: socket.socket | None = None
        self._failed_start: tuple[NoDoor, float] | None = None

    def opens(self) -> bool:
        """Make the first connection. A broker that fails to start is the client's to hear of, in its own protocol."""
        if self.credential() is None or not os.path.isdir(self._home):
            return False
        try:
            self._first = self.connect(start=True)
        except NoDoor as trouble:
            return not isinstance(trouble, _NoSocket)
        return True

    def connect(self, *, start: bool) -> socket.socket:
        first, self._first = self._first, None
        if connection := first or self._dial():
            return connection
        if not start:
            advice = "The next request starts one, as does `substrate start`."
            raise NoDoor(ABSENT, f"No broker is running in {self._home}. {advice}")
        self._start()
        if connection := self._dial():
            return connection
        raise _NoSocket(ABSENT, f"The broker in {self._home} has no socket for this user. Launch this server again.")

    def credential(self) -> dict[str, str] | None:
        """The standard library cannot sign, so the key itself is shown to a broker that could read its file anyway."""
        agent, path = self._given.get("--as"), self._given.get("--key")
        if path is None and agent is None:
            token = os.environ.get(_TOKEN, "").strip()
            return {"token": token} if token and token.isascii() and token.isprintable() else None
        if path is None and not str(agent).replace("-", "").replace("_", "").isalnum():
            return None
        path = os.path.expanduser(path) if path else os.path.join(self._home, "keys", f"{agent}.pem")
        with suppress(OSError), open(path, "rb") as file:
            if not os.fstat(file.fileno()).st_mode & 0o077:
                return {"key": homesocket.as_text(file.read(_LARGEST_KEY)), "file": path}
        return None

    def _dial(self) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            with homesocket.address_in(self._home) as address:
                connection.connect(address)
            if homesocket.is_own_user(connection):  # nobody else is told the key or the variables
                connection.sendall(homesocket.remark("hello", self._hello | {"credential": self.credential()}) + b"\n")
                return connection
        connection.close()
        return None

    def _start(self) -> None:
        if self._failed_start is None or time.monotonic() > self._failed_start[1]:
            if (trouble := _start_from_a_child(self._home)) is None:
                return
            self._failed_start = trouble, time.monotonic() + _BETWEEN_STARTS
        raise self._failed_start[0]


def _start_from_a_child(home: str) -> NoDoor | None:
    """What a start has to import would otherwise make the relay half as large again, for as long as it lives."""
    ours, theirs = os.pipe()
    if (child := os.fork()) == 0:
        try:
            # The client must see its pipes close when the relay ends, even in the middle of a start.
            signal.set_wakeup_fd(-1)
            for stream in (0, 1, 2):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            os.closerange(3, theirs)
            os.write(theirs, _start(home).encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(theirs)
    with open(ours, "rb") as report:
        reason, _, message = report.read().decode().partition(" ")
    os.waitpid(child, 0)
    return NoDoor(reason, message) if reason else None


def _start(home: str) -> str:
    """Nothing, or the reason and the message of its failure."""
    from pathlib import Path

    from substrate.base.errors import Reason, SubstrateError
    from substrate.client.autostart import ensure_running

    try:
        ensure_running(Path(home))
    except SubstrateError as error:
        return f"{error.reason} {error.message}"
    except Exception as error:
        return f"{Reason.CANNOT_START} The broker could not be started: {error!r}. Try `substrate start`."
    return ""


def _workspace() -> dict[str, object]:
    """Where the client launched this and with what variables, as it would have launched the server."""
    variables = dict(os.environb)
    variables.pop(_TOKEN.encode(), None)
    if b"LC_CTYPE" in variables:  # Python sets it for itself where the locale is C
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            launched = dict(pair.partition(b"=")[::2] for pair in file.read().split(b"\0"))
            del variables[b"LC_CTYPE"]
            variables |= {name: value for name, value in launched.items() if name == b"LC_CTYPE"}
    try:
        folder = homesocket.as_text(os.getcwdb())
    except OSError:  # it has been deleted
        folder = "/"
    os.umask(umask := os.umask(0o077))
    environment = {homesocket.as_text(name): homesocket.as_text(value) for name, value in variables.items()}
    return {"folder": folder, "environment": environment, "umask": umask}
