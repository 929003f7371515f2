"""The broker of a home, for commands on its machine: whether it runs, starting it in the background, and stopping it.

`substrate stdio` imports this, so it uses little beyond the standard library.
"""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from substrate.base import lockfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Announcement, Home
from substrate.base.network.proxies import TRUST_VARIABLES, Network
from substrate.client import service

_INHERITED = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "SHELL", "TMPDIR", "TZ", "USER")
_XDG = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME")
_TIMEOUT = 120.0
_SERVICE_TIMEOUT = 10.0
_PAUSE = 0.02
_LARGEST_LOG = 5 * 1024 * 1024


def running(home: Home) -> Announcement | None:
    """What the broker says of itself, if one is ready. The lock decides, since after a reboot its id is anyone's."""
    holder, announced = lockfile.holder(home.lock), home.announcement()
    return announced if announced and announced.grpc_url and announced.pid == holder else None


def ensure_running(path: Path) -> Announcement:
    """Return once the home's broker is ready. However many processes ask at once, one is started."""
    home = Home(path.absolute())
    if announced := running(home):
        return announced
    deadline = time.monotonic() + _TIMEOUT
    try:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lockfile.in_turn(home.path / "start.lock"):
            if announced := _once_ready(home, deadline):
                return announced
            announced = home.announcement()
            if announced and announced.grpc_url:  # it crashed, and the next may get the same id
                home.announce(replace(announced, grpc_url=None, http_url=None, doors=None))
            return _start_service(home, deadline) or _start_process(home, deadline)
    except OSError as error:
        advice = f"Cannot start a broker in {home.path}: {error.strerror}. Check SUBSTRATE_HOME."
        raise SubstrateError(Reason.CANNOT_START, advice) from None


def stop(home: Home) -> int | None:
    """Return once the broker has let its calls finish and has gone, with its process id. None if there was none."""
    announced = _once_ready(home, time.monotonic() + _SERVICE_TIMEOUT)
    if announced is None:
        return None
    if not lockfile.is_held_here(home.lock, announced.pid):
        advice = f"The broker of {home.path} runs in a container or on another machine. Stop it there."
        raise SubstrateError(Reason.BAD_USAGE, advice)
    with suppress(ProcessLookupError):
        os.kill(announced.pid, signal.SIGTERM)
    while lockfile.holder(home.lock) == announced.pid:
        time.sleep(_PAUSE)
    return announced.pid


def minimal_environment(given: Mapping[str, str]) -> dict[str, str]:
    """The broker serves every client, and so gets only what describes the user and the network."""
    folders = [folder for folder in given.get("PATH", os.defpath).split(os.pathsep) if Path(folder).is_absolute()]
    path = os.pathsep.join(dict.fromkeys([*folders, str(Path(sys.executable).parent)]))
    network = {name: _from_anywhere(name, value) for name, value in Network.of(given).variables}
    return {name: given[name] for name in (*_INHERITED, *_XDG) if name in given} | network | {"PATH": path}


def serve_command(home: Home, started_by: str) -> list[str]:
    return [sys.executable, "-P", "-m", "substrate", "serve", "--home", str(home.path), "--started-by", started_by]


def _from_anywhere(name: str, value: str) -> str:
    """The broker runs in another folder, so the paths of certificates must be whole."""
    if name not in TRUST_VARIABLES:
        return value
    return os.pathsep.join(str(Path(path).absolute()) for path in value.split(os.pathsep) if path)


def _once_ready(home: Home, deadline: float) -> Announcement | None:
    """Wait for as long as some process has the home. None once none has."""
    while (holder := lockfile.holder(home.lock)) is not None:
        if announced := running(home):
            return announced
        if time.monotonic() > deadline:
            raise SubstrateError(
                Reason.CANNOT_START,
                f"Process {holder} has the home {home.path}, and does not serve it. It may be a program with a broker "
                f"of its own, a `substrate store` command, or a broker that is slow to start: see {home.log}.",
            )
        time.sleep(_PAUSE)
    return None


def _start_service(home: Home, deadline: float) -> Announcement | None:
    """None where there is none, or it does not come up. A start without it then works, or shows the cause."""
    installed = service.installed(home)
    if installed is None or not installed.start():
        return None
    given_up = time.monotonic() + _SERVICE_TIMEOUT
    while not (ready := _once_ready(home, deadline)) and time.monotonic() < given_up:
        time.sleep(_PAUSE)
    return ready


def _start_process(home: Home, deadline: float) -> Announcement:
    if home.log.exists() and home.log.stat().st_size > _LARGEST_LOG:
        home.log.replace(home.log.with_suffix(".log.1"))
    ours, theirs = os.pipe()  # it holds the other end for life, and so ours turns readable if it exits
    home.log.touch(0o600)
    with os.fdopen(ours, "rb") as exited, home.log.open("ab+") as log:
        begin = log.tell()
        try:
            # The shell leaves it behind, so a client that ends its servers with their children does not end it too.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *serve_command(home, "client")],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=minimal_environment(os.environ),
                pass_fds=[theirs],
                start_new_session=True,
                check=False,
            )
        finally:
            os.close(theirs)
        while not select.select([exited], [], [], _PAUSE)[0]:
            if announced := running(home):
                return announced
            if time.monotonic() > deadline:
                raise SubstrateError(Reason.CANNOT_START, f"The broker is not ready yet. Its log is {home.log}.")
        if announced := _once_ready(home, deadline):  # it lost the home to a `substrate serve`
            return announced
        log.seek(begin)
        cause = log.read().decode(errors="replace").rpartition("error: ")[2].strip()[-2000:]
        raise SubstrateError(Reason.CANNOT_START, f"The broker did not start: {cause} Its log is {home.log}.")
