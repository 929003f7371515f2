"""Brokers on other kinds of system than this one, made with user namespaces of the test's own."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache

from tests.adapters.mcp.upstream.support import SERVERS
from tests.harness import BIN, PATIENCE, Broker, eventually, unavailable

_NO_MORE_NAMESPACES = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'


def nosy(*args, **settings):
    """A config entry for servers/nosy.py."""
    return {"command": sys.executable, "args": ["-S", str(SERVERS / "nosy.py"), *args], **settings}


@cache
def has_namespaces():
    trial = "unshare --map-root-user --mount mount -t tmpfs none /tmp"
    return subprocess.run(trial, shell=True, capture_output=True, check=False).returncode == 0


def words_for(system):
    """What to put in front of a command, for it to run as `root`, as an ordinary `user`, or `without namespaces`."""
    if system == "without namespaces":
        return ["unshare", "--map-root-user", "sh", "-c", _NO_MORE_NAMESPACES, "sh"] if has_namespaces() else []
    if not has_namespaces():
        unavailable("this system has no user namespaces")
    if (system == "root") == (os.geteuid() == 0):
        return []
    return ["unshare", *(["--map-root-user"] if system == "root" else ["--map-user=1000", "--map-group=1000"])]


class UsersBroker(Broker):
    """It has a user's folder of its own, `user`, with the broker's home two levels down."""

    def __init__(self, folder, system):
        super().__init__(folder)
        self.user = folder / "user"
        self.home = self.user / "state" / "substrate"
        self.config = self.home / "substrate.yaml"
        self.env |= {"HOME": str(self.user), "SUBSTRATE_HOME": str(self.home)}
        self.words = [*words_for(system), BIN / "substrate"]
        self.home.mkdir(parents=True, mode=0o700)
        (self.user / "project").mkdir()
        (self.user / "project" / "notes.txt").write_text("mine")

    @contextmanager
    def running(self, config):
        self.configure(config)
        command = [*self.words, "serve", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        with (self.folder / "broker.log").open("ab") as log:
            self.process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            eventually(lambda: self.process.poll() is not None or self.announced.get("pid") == self.process.pid)
            assert self.process.poll() is None, self.log
            yield self
        finally:
            self.close()

    def output_of(self, *args):
        command = [*self.words, *args]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=PATIENCE, check=False)
