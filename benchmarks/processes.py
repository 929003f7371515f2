"""The servers that a run starts, all on loopback."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import substrate
from benchmarks.measuring import require
from tests import harness

ECHO = [sys.executable, str(Path(__file__).with_name("echo_server.py"))]
SUBSTRATE = harness.BIN / "substrate"
_PATIENCE = 120


class Broker(harness.Broker):
    """The installed program. The tests' broker is forked from a loaded process, which flatters its start and memory."""

    program: tuple[str | Path, ...] = (SUBSTRATE,)

    def launch(self, http_port: int = 0) -> None:
        command = [*self.program, "serve", self.config, "--grpc", "127.0.0.1:0", "--http", f"127.0.0.1:{http_port}"]
        self.process = _launch(command, self.folder / "broker.log", self.env)

    def start(self) -> Self:
        self.launch()
        harness.eventually(lambda: self.process.poll() is not None or self.announced.get("pid") == self.pid, _PATIENCE)
        require(self.process.poll() is None, f"The broker did not start:\n{self.log}")
        return self

    async def ask(self, tool: str, /, **arguments: object) -> Any:
        """In place of `admin`, whose second event loop would share gRPC's poller and slow the SDK that is measured."""
        async with substrate.AsyncClient("operator", home=self.home) as operator:
            return (await operator.call(f"admin.{tool}", arguments)).value

    def beside(self, *command: str | Path) -> str:
        """Run a program with this broker's home, and give what it prints."""
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=_PATIENCE)
        require(done.returncode == 0, f"`{' '.join(map(str, command))}` failed: {done.stdout}{done.stderr}")
        return done.stdout

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def http_port(self) -> int:
        return int(self.http.rpartition(":")[2])

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextmanager
def running(command: list, log: Path) -> Iterator[subprocess.Popen]:
    process = _launch(command, log, harness.environment())
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(harness.PATIENCE)
        finally:
            process.kill()


@contextmanager
def serving(command: list, port: int, log: Path) -> Iterator[int]:
    """Gives its pid, once it listens."""
    with running(command, log) as process:
        harness.eventually(lambda: process.poll() is not None or _accepts(port), _PATIENCE)
        require(process.poll() is None, f"{log.stem} did not start:\n{log.read_text()}")
        yield process.pid


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _launch(command: list, log: Path, env: dict[str, str]) -> subprocess.Popen:
    with log.open("ab") as output:
        return subprocess.Popen(
            command, cwd=log.parent, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
