"""A child process that speaks one message a line."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from substrate.adapter import JsonObject, Secrets
from substrate.base import strictjson
from substrate_adapters.mcp.servers.server import Command, Server
from substrate_adapters.mcp.servers.workspace import TRIAL
from substrate_adapters.mcp.upstream import launch
from substrate_adapters.mcp.upstream.failures import Exited, Lost, Oversized, Unsent
from substrate_adapters.mcp.upstream.frames import Clipped, Lines
from substrate_adapters.mcp.upstream.peer import Peer, Transport
from substrate_adapters.mcp.upstream.process import Process, Reader, Reaper, Writer, describe_exit

_KEPT_LINES = 20
_KEPT_BYTES = 8192
_SHOWN_CHARACTERS = 500


class StderrTail:
    """A child's last lines outside the protocol. They are cleaned only when asked for, so talk costs little."""

    def __init__(self, secrets: Secrets) -> None:
        self.last_output = -math.inf
        """When the child last wrote anything here, by the monotonic clock."""
        self._secrets = secrets
        self._splitter = Lines(lambda: _KEPT_BYTES)
        self._lines: deque[bytes] = deque(maxlen=_KEPT_LINES)

    def feed(self, data: bytes) -> None:
        self.last_output = time.monotonic()
        with suppress(Oversized):
            for line in self._splitter.feed(data):
                self.add(line)

    def flush(self) -> None:
        self.add(self._splitter.take())

    def add(self, line: bytes | Clipped) -> None:
        kept = line.head if isinstance(line, Clipped) else line[:_KEPT_BYTES]
        if kept.strip():
            self._lines.append(kept)

    def clear(self) -> None:
        self._lines.clear()

    def lines(self) -> tuple[str, ...]:
        # Hide first: cutting could leave half of a secret, which would no longer be recognised.
        hidden = (self._secrets.hide(line.decode(errors="replace")) for line in self._lines)
        return tuple(line.rstrip()[:_SHOWN_CHARACTERS] for line in hidden)


_LONGEST_BACKLOG = 128 * 2**20
_LONGEST_SHOWN_LINE = 2**20
# A closed pipe nearly always means an exit, whose status says more.
_WAIT_FOR_STATUS = 0.5


class StdioTransport(Transport):
    """Owns one child process and its three pipes."""

    def __init__(
        self, command: Command, server: Server, reaper: Reaper, stderr: StderrTail, limit: Callable[[], int]
    ) -> None:
        self._command = command
        self._server = server
        self._reaper = reaper
        self._stderr = stderr
        self._lines = Lines(limit)
        self._process: Process | None = None
        self._client = server.client if server.project else None
        """A local client whose own process this is. It hears of that as if it had launched it."""
        self._unshown = b""

    @property
    def _serves_a_user(self) -> bool:
        """Then an editor, a terminal multiplexer or a build daemon that it opens is that user's to end."""
        return bool(self._client and self._client.workspace and TRIAL not in self._client.workspace.environment)

    async def open(self, peer: Peer) -> None:
        self._peer = peer
        try:
            ready = await asyncio.to_thread(launch.prepare, self._command, self._server)
            process = self._reaper.spawn(
                ready.argv, ready.env, self._command.cwd, self._command.umask, may_detach=self._serves_a_user
            )
        except (OSError, ValueError) as error:
            raise Unsent(f"`{self._command.program}` could not be run: {error}. Check its command line.") from None
        popen = process.popen
        assert popen.stdin and popen.stdout and popen.stderr
        self._input = Writer(popen.stdin, partial(self._pipe_closed, "input"))
        self._outputs = (
            Reader(popen.stdout, self._received, partial(self._pipe_closed, "output")),
            Reader(popen.stderr, self._complained, self._stderr.flush),
        )
        self._process, self.pid, self.home_hidden = process, process.pid, ready.home_hidden
        process.exited.add_done_callback(self._exited)
        if self._client:
            self._client.exits.add(process.exited)
            process.exited.add_done_callback(self._client.exits.discard)

    def send(self, message: JsonObject, headers: Mapping[str, str] | None = None) -> None:
        if len(self._input.unsent) > _LONGEST_BACKLOG:
            raise Unsent("It is not reading its input. If it is stuck, run `substrate provider restart`.")
        self._input.write(strictjson.dump(message) + b"\n")

    async def close(self) -> None:
        if self._process is None:
            return
        self._input.close()
        try:
            await self._process.stop(self._client.client_gone if self._client else None)
        finally:
            self._reaper.release(self._process)
            for output in self._outputs:
                output.close()
            self._stderr.flush()

    def _received(self, data: bytes) -> None:
        try:
            for line in self._lines.feed(data):
                if not self._peer.receive(line):
                    self._stderr.add(line)
        except Oversized as endless:
            self._peer.end(endless)

    def _complained(self, data: bytes) -> None:
        self._stderr.feed(data)
        if self._client and self._client.on_stderr:
            # Whole lines, since half of a credential would not be recognised.
            lines, newline, rest = (self._unshown + data).rpartition(b"\n")
            self._unshown = rest[:_LONGEST_SHOWN_LINE]
            self._show(lines + newline)

    def _show(self, output: bytes) -> None:
        if output and self._client and self._client.on_stderr:
            text = self._server.secrets.screen(output.decode(errors="surrogateescape"))
            self._client.on_stderr(text.encode(errors="surrogateescape"))

    def _pipe_closed(self, which: str) -> None:
        failure = Lost(f"It closed its standard {which}.")
        asyncio.get_running_loop().call_later(_WAIT_FOR_STATUS, self._peer.end, failure)

    def _exited(self, exited: asyncio.Future[int]) -> None:
        self.pid = None
        for output in self._outputs:
            output.drain()
        self._received(b"\n")
        self._stderr.flush()
        self._show(self._unshown)
        self._peer.end(Exited(describe_exit(exited.result()), exited.result()))
