"""One broker on SQLite or two on PostgreSQL, with a relay on each connection, and every process that they start."""

import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.chaos.setting import config_in
from tests.core.relay import Relay
from tests.harness import BIN, PATIENCE, Broker, eventually
from tests.postgres import Postgres


def program(breakage=None):
    """The words that run `substrate`, or a broken build of it."""
    broken = Path(__file__).with_name("broken.py")
    return [sys.executable, "-P", broken, breakage] if breakage else [BIN / "substrate"]


class Node(Broker):
    def __init__(self, folder, config, program, store=None):
        super().__init__(folder, config, store=store)
        self.program = program
        self.front = self.back = None
        """The relays from its clients, and to its database."""
        self.started = set()

    def start(self):
        command = [*self.program, "serve", self.config, "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        command += ["--log-format", "json", *self.args]
        with (self.folder / "broker.log").open("ab") as log:
            self.process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.note_processes()
        eventually(lambda: self.process.poll() is not None or self.address, 120)
        assert self.process.poll() is None, self.log
        return self

    @property
    def address(self):
        """While it is down, the port that it had may become another program's."""
        if self.process.poll() is None and (announced := self.announced).get("pid") == self.process.pid:
            return (announced.get("grpc_url") or "").partition("://")[2] or None
        return None

    def note_processes(self):
        if self.process and self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                broker = psutil.Process(self.process.pid)
                self.started |= {broker, *broker.children(recursive=True)}

    def stop(self, *how):
        self.note_processes()
        return super().stop(*how)

    def left(self, patience):
        """The commands of those that it started and that outlast it."""
        deadline = time.monotonic() + patience
        while (left := list(filter(None, map(_command, self.started)))) and time.monotonic() < deadline:
            time.sleep(0.05)
        return left

    def destroy(self):
        self.note_processes()
        for process in self.started:
            with suppress(psutil.NoSuchProcess):
                process.kill()  # psutil first makes sure that the id has not passed to another
        if self.process:
            self.process.wait(PATIENCE)


def _command(process):
    with suppress(psutil.NoSuchProcess):
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            return f"{process.pid} {' '.join(process.cmdline())}"
    return None


class Cluster:
    def __init__(self, folder, store, breakage=None):
        self.folder = folder
        self.nodes, self.database = [], None
        self._store, self._program = store, program(breakage)
        self._running = ExitStack()

    def __enter__(self):
        with ExitStack() as running:
            url, config = None, config_in(self.folder)
            if self._store == "postgres":
                self.database = running.enter_context(closing(Postgres())).start()
                running.callback(self._keep_database_log)
                url = self.database.new_store()
            for number in range(2 if url else 1):
                self.nodes.append(self._node(self.folder / f"node{number}", config, url, running))
            self._running = running.pop_all()
        return self

    def __exit__(self, *exception):
        self._running.close()

    def _node(self, folder, config, url, running):
        node = Node(folder, config, self._program, url)
        if url:
            address = f"127.0.0.1:{self.database.port}"
            node.back = running.enter_context(closing(Relay(SimpleNamespace(address=address))))
            node.args = ["--store", url.replace(address, node.back.address)]
        if self.nodes:
            node.home.mkdir(mode=0o700)
            (node.home / "keys").symlink_to(self.nodes[0].home / "keys")
        running.callback(node.destroy)
        node.front = running.enter_context(closing(Relay(node.start())))
        return node

    def _keep_database_log(self):
        (self.folder / "postgres.log").write_bytes((self.database.folder / "log").read_bytes())
