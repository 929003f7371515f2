"""One broker on SQLite or two nodes on PostgreSQL, those around it, and a relay on each connection."""

import itertools
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.adapters.didcomm.peers import Peers
from tests.adapters.didcomm.support import address, invited
from tests.chaos import agent
from tests.chaos.setting import config_in, far_config_in, reached_at
from tests.harness import BIN, PATIENCE, Broker, eventually
from tests.postgres import Postgres
from tests.relay import Relay


def program(breakage=None):
    """The words that run `substrate`, or a broken build of it."""
    broken = Path(__file__).with_name("broken.py")
    return [sys.executable, "-P", broken, breakage] if breakage else [BIN / "substrate"]


class Node(Broker):
    def __init__(self, folder, config, program, store=None):
        super().__init__(folder, config, store=store)
        self.program = program
        self.front = self.web = self.back = None
        """The relays from its clients of gRPC and of HTTP, and to its database."""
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
        return self.listener("grpc_url")

    def listener(self, which):
        """While it is down, the port that it had may become another program's."""
        process = self.process
        if process and process.poll() is None and (announced := self.announced).get("pid") == process.pid:
            return (announced.get(which) or "").partition("://")[2] or None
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
        self.close()


def _command(process):
    with suppress(psutil.NoSuchProcess):
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            return f"{process.pid} {' '.join(process.cmdline())}"
    return None


class _Balancer:
    """The HTTP listeners of those nodes that are up, in turn."""

    def __init__(self, nodes):
        self._nodes, self._turns = nodes, itertools.count()

    @property
    def address(self):
        up = list(filter(None, (node.listener("http_url") for node in self._nodes)))
        return up[next(self._turns) % len(up)] if up else None


class Cluster:
    """With `doors`, it also has a paired broker on SQLite, a wrapped A2A agent and a DIDComm peer."""

    def __init__(self, folder, store, breakage=None, doors=False):
        self.folder = folder
        self.nodes, self.database = [], None
        self.far = self.wallet = self.to_agent = None
        self.link = []
        """The relays by which each of the two brokers is reached by the other."""
        self._store, self._program, self._doors = store, program(breakage), doors
        self._running = ExitStack()

    @property
    def brokers(self):
        """The nodes of each, by its name."""
        return {"near": self.nodes} | ({"far": [self.far]} if self.far else {})

    def __enter__(self):
        with ExitStack() as running:
            url, config = None, config_in(self.folder)
            if self._doors:
                config |= self._surround(running)
            if self._store == "postgres":
                self.database = running.enter_context(closing(Postgres())).start()
                running.callback(self._keep_database_log)
                url = self.database.new_store()
            for number in range(2 if url else 1):
                self.nodes.append(self._node(self.folder / f"node{number}", config, url, running))
            if self._doors:
                self._introduce(running)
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
        if url and self.nodes:
            node.home.mkdir(mode=0o700)
            (node.home / "keys").symlink_to(self.nodes[0].home / "keys")
        running.callback(node.destroy)
        node.front = running.enter_context(closing(Relay(node.start())))
        node.web = running.enter_context(closing(Relay(_Balancer([node]))))
        return node

    def _surround(self, running):
        """Starts the far broker and the agent, and gives what the near one's config must say of them."""
        far, worker = [], SimpleNamespace(address=None)
        ends = _Balancer(self.nodes), _Balancer(far), worker
        *self.link, self.to_agent = (running.enter_context(closing(Relay(end))) for end in ends)
        config = far_config_in(self.folder) | reached_at(self.link[1].address)
        self.far = self._node(self.folder / "far", config, None, running)
        far.append(self.far)
        url = f"http://{self.to_agent.address}"
        worker.address = running.enter_context(agent.serving(self.folder, url))
        return reached_at(self.link[0].address) | {"a2aAgents": {"agent": {"url": url}}}

    def _introduce(self, running):
        near, rights = self.nodes[0], ["shared.*", "substrate.send"]
        url = self.far.admin("didcomm_invite", name="near", allow=[*rights, "substrate.provide"])["url"]
        near.admin("didcomm_accept", name="far", url=url, allow=[*rights, "substrate.provide"])
        peer = running.enter_context(Peers()).new(listen=True)
        self.wallet = invited(near, peer, *rights, "own.*", "far.*", name="wallet")
        self.wallet.broker = address(near)

    def _keep_database_log(self):
        (self.folder / "postgres.log").write_bytes((self.database.folder / "log").read_bytes())
