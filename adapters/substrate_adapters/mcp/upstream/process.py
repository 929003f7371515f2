"""Child processes: their pipes, the stopping of each one's whole group, and the reaper that outlives a crash."""

from __future__ import annotations

import asyncio
import itertools
import logging
import os
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_CHUNK = 2**16
# A pipe holds a mebibyte at most, so whatever comes beyond it is not from the child that has exited.
_CHUNKS_LEFT_AT_EXIT = 2**20 // _CHUNK + 1


class Reader:
    """Reads a pipe straight from the loop's readiness callbacks.

    The loop's own transport cannot be drained at the moment a child exits, which is how an answer or a last complaint
    is still heard while a grandchild keeps the pipe open.
    """

    def __init__(self, pipe: IO[bytes], on_data: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self._pipe, self._fd = pipe, pipe.fileno()
        self._on_data, self._on_end = on_data, on_end
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._fd, False)
        self._loop.add_reader(self._fd, self._read)

    def drain(self) -> None:
        for _ in range(_CHUNKS_LEFT_AT_EXIT):
            if self._pipe.closed or not self._read():
                break

    def close(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_reader(self._fd)
            self._pipe.close()

    def _read(self) -> bool:
        try:
            data = os.read(self._fd, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            self._on_data(data)
        else:
            self.close()
            self._on_end()
        return bool(data)


class Writer:
    """What is written during one turn of the loop goes out in one system call."""

    def __init__(self, pipe: IO[bytes], on_broken: Callable[[], None]) -> None:
        self._pipe, self._fd = pipe, pipe.fileno()
        self._on_broken = on_broken
        self._loop = asyncio.get_running_loop()
        self.unsent = bytearray()
        self._blocked = False
        os.set_blocking(self._fd, False)

    def write(self, data: bytes) -> None:
        if not self._pipe.closed:
            if not self.unsent:
                self._loop.call_soon(self._flush)
            self.unsent += data

    def close(self) -> None:
        self._flush()
        self._shut()

    def _flush(self) -> None:
        if not self.unsent:
            return
        try:
            del self.unsent[: os.write(self._fd, self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._shut()
            self._on_broken()
            return
        self._wait_for_space(bool(self.unsent))

    def _wait_for_space(self, blocked: bool) -> None:
        if blocked and not self._blocked:
            self._loop.add_writer(self._fd, self._flush)
        elif self._blocked and not blocked:
            self._loop.remove_writer(self._fd)
        self._blocked = blocked

    def _shut(self) -> None:
        self._wait_for_space(False)
        self.unsent.clear()
        self._pipe.close()


_AFTER_END_OF_INPUT = 1.0
_AFTER_SIGNAL = 2.0


def script(name: str) -> list[str]:
    """The command that runs one of our scripts on a bare interpreter, deaf to its environment and quick to start."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("scripts") / f"{name}.py")]


class Process:
    """A process that leads a session of its own, so that its whole group can be stopped."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, *, umask: int = -1, capture: bool = True
    ) -> None:
        output = subprocess.PIPE if capture else subprocess.DEVNULL
        # With these options Popen uses vfork. `user` or `preexec_fn` would make it fork, which gRPC may not survive.
        self.popen = subprocess.Popen(
            argv,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=env,
            cwd=cwd,
            umask=umask,
            start_new_session=True,
        )
        self.pid = self.popen.pid
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        # The loops differ in how they watch children, and an embedding program may own SIGCHLD. A thread suits all.
        threading.Thread(target=self._watch, name=f"wait-{self.pid}", daemon=True).start()

    async def wait(self, timeout: float) -> None:
        await asyncio.wait([self.exited], timeout=timeout)

    async def stop(self, grace_over: asyncio.Future[None] | None = None) -> None:
        """Call this once its input is closed. If it is cancelled, the group is killed at once.

        It is left to exit by itself at least until `grace_over` is done.
        """
        try:
            if grace_over:
                either: list[asyncio.Future[Any]] = [self.exited, grace_over]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            await self.wait(_AFTER_END_OF_INPUT)
            self._signal(signal.SIGTERM)
            with suppress(TimeoutError):
                async with asyncio.timeout(_AFTER_SIGNAL):
                    # The leader is often only a shell or npx, and nothing announces the end of a group.
                    while self._signal(0):  # noqa: ASYNC110
                        await asyncio.sleep(0.02)
        finally:
            self._signal(signal.SIGKILL)
        await self.wait(_AFTER_SIGNAL)

    def _signal(self, number: int) -> bool:
        try:
            os.killpg(self.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _watch(self) -> None:
        status = self.popen.wait()
        with suppress(RuntimeError):  # The loop has closed.
            self.exited.get_loop().call_soon_threadsafe(self.exited.set_result, status)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"It exited with status {status}."
    return f"It was ended by signal {-status} ({signal.strsignal(-status)})."


log = logging.getLogger("substrate.mcp")

_MARK_VARIABLE = "MCP_SUPERVISOR_MARK"
_REPLACED_AFTER = 1.0


class Reaper:
    """Starts children so that none outlives the broker, even after `kill -9`. scripts/reap.py is the other half.

    That script's process starts with the first child, so a broker that has none pays nothing.
    """

    def __init__(self) -> None:
        self._mark = secrets.token_hex(16)
        self._serials = itertools.count(1)
        self._children: dict[int, int] = {}
        self._running: tuple[Process, Writer] | None = None

    def spawn(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, umask: int = -1, *, may_detach: bool = False
    ) -> Process:
        """With `may_detach`, a descendant that has left the child's group outlives it."""
        self._ensure_running()
        serial = next(self._serials)
        mark = {} if may_detach else {_MARK_VARIABLE: f"{self._mark}.{serial}"}
        child = Process(argv, {**env, **mark}, cwd, umask=umask)
        self._children[child.pid] = serial
        self._order("+", child.pid, serial)
        return child

    def release(self, child: Process) -> None:
        """The child's group is stopped. Whatever escaped from it without leave is killed now."""
        if serial := self._children.pop(child.pid, None):
            self._order("-", child.pid, serial)

    async def close(self) -> None:
        running, self._running = self._running, None
        self._children.clear()
        if running:
            process, orders = running
            orders.close()
            await process.wait(5)

    def _order(self, sign: str, group: int, serial: int) -> None:
        if self._running:
            self._running[1].write(f"{sign} {group} {serial}\n".encode())

    def _ensure_running(self) -> None:
        if self._running:
            return
        argv = [*script("reap"), f"{_MARK_VARIABLE}={self._mark}", str(os.getpid())]
        process = Process(argv, {}, Path("/"), capture=False)
        assert process.popen.stdin
        self._running = (process, Writer(process.popen.stdin, on_broken=lambda: None))
        process.exited.add_done_callback(self._exited)
        for group, serial in self._children.items():
            self._order("+", group, serial)

    def _exited(self, exited: asyncio.Future[int]) -> None:
        if self._running and self._running[0].exited is exited:
            log.warning("The process that clears up MCP servers is being replaced. %s", describe_exit(exited.result()))
            self._running[1].close()
            self._running = None
            exited.get_loop().call_later(_REPLACED_AFTER, self._replace)

    def _replace(self) -> None:
        if self._children:
            self._ensure_running()
