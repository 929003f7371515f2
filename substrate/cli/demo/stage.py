"""A broker in a folder of its own, which knows nothing of the user's home or SUBSTRATE_* variables."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.names import OPERATOR
from substrate.base.strictjson import JsonObject
from substrate.client.blocking import Client
from substrate.model.call import Call
from substrate_identity import Key, save_key

PROPS = Path(__file__).with_name("props")
SCRIPTS = Path(sys.executable).parent
TIMEOUT = 60

_SUBSTRATE = (sys.executable, "-m", "substrate")
_LOOPBACK = "outgoing: {allow: [127.0.0.1/32]}  # where the demo's other broker is\n"
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stage:
    def __init__(self, folder: Path) -> None:
        self.home = Home(folder)
        self.did = self.url = self.http_url = ""
        self.calls: list[Call] = []
        """What the agents have been answered so far, for later chapters to come back to."""
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("SUBSTRATE_")}
        self._environment["SUBSTRATE_HOME"] = str(folder)
        self._clients: dict[str, Client] = {}
        self._broker: subprocess.Popen[bytes] | None = None
        self._guests = ExitStack()

    @property
    def is_running(self) -> bool:
        return self._broker is not None and self._broker.poll() is None

    def start(self, config: str) -> None:
        """`config` names one of the props."""
        self.home.path.mkdir(mode=0o700, exist_ok=True)
        for prop in (*PROPS.glob("[a-z]*.py"), *PROPS.glob("*.yaml")):
            shutil.copy(prop, self.home.path)
        text = (PROPS / config).read_text().replace("$PYTHON", json.dumps(sys.executable, ensure_ascii=False))
        self.home.config.write_text(text + _LOOPBACK)
        log = self.home.path / "broker.log"
        with log.open("wb") as output:
            self._broker = subprocess.Popen(
                [*_SUBSTRATE, "serve", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"],
                cwd=self.home.path,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + TIMEOUT
        while not ((announced := self.home.announcement()) and announced.grpc_url):
            if self._broker.poll() is not None or time.monotonic() > deadline:
                raise SubstrateError(Reason.CANNOT_START, f"The demo's broker did not start.\n{log.read_text()}")
            time.sleep(0.02)
        self.did, self.url, self.http_url = announced.did, announced.grpc_url, announced.http_url or ""

    def on_stop(self, close: Callable[[], object]) -> None:
        self._guests.callback(close)

    def stop(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()
        self._guests.close()
        if self._broker is None:
            return
        self._broker.terminate()
        try:
            self._broker.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            self._broker.kill()
            self._broker.wait()

    def client(self, agent: str) -> Client:
        if agent not in self._clients:
            self._clients[agent] = Client(agent, home=self.home.path, url=self.url, broker=self.did, reconnect=0)
        return self._clients[agent]

    def enrol(self, name: str, allow: Sequence[str], groups: Sequence[str] = ()) -> JsonObject:
        key = Key.generate()
        save_key(key, self.home.key_path(name))
        arguments = {"name": name, "did": key.did, "allow": allow, "groups": groups}
        agent: JsonObject = self.client(OPERATOR).call("admin.agent_add", arguments).value
        return agent

    def run(self, *arguments: str) -> str:
        """What a `substrate` command prints."""
        done = subprocess.run(
            [*_SUBSTRATE, *arguments],
            cwd=self.home.path,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        if done.returncode:
            raise SubstrateError(Reason.INTERNAL, f"`substrate {' '.join(arguments)}` failed.\n{done.stderr}")
        return done.stdout


@contextmanager
def open_stage() -> Iterator[Stage]:
    """The broker and its folder are gone when the block ends, be that by Ctrl-C or by a closed terminal."""
    if not (shutil.which("mcp-server-time") or shutil.which("mcp-server-time", path=SCRIPTS)):
        raise SubstrateError(
            Reason.CANNOT_START,
            "The demo wraps mcp-server-time, which is not installed. It comes with the `demo` extra: "
            "pip install 'substrate-broker[demo]'",
        )
    with ExitStack() as stack:
        for number in _ENDINGS:
            stack.callback(signal.signal, number, signal.signal(number, _interrupt_once))
        stage = Stage(Path(stack.enter_context(TemporaryDirectory(prefix="substrate-demo-"))))
        stack.callback(stage.stop)
        yield stage


def expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise SubstrateError(Reason.INTERNAL, f"The demo cannot go on: {otherwise}")


def wait_until(holds: Callable[[], object], otherwise: str) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not holds():
        expect(time.monotonic() < deadline, otherwise)
        time.sleep(0.05)


def _interrupt_once(*_: object) -> None:
    # A second Ctrl-C would cut the cleaning short.
    for number in _ENDINGS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
