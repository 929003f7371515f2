"""What is measured. Each stands in front of its own copy of the same echo server, on loopback."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import substrate
from benchmarks.mcp_caller import LEGACY, MODERN, McpCaller
from tests.harness import NODE_MODULES, Broker, environment, eventually

ECHO = [sys.executable, str(Path(__file__).with_name("echo_server.py"))]

Caller = Callable[[str], Awaitable[str]]


@dataclass(frozen=True)
class Contender:
    name: str
    pid: int
    callers: Callable[[int], AbstractAsyncContextManager[list[Caller]]]
    peer: bool = False


@contextmanager
def ours(folder: Path) -> Iterator[list[Contender]]:
    config = {
        "mcpServers": {"fast": {"command": ECHO[0], "args": ECHO[1:], "isolation": "shared"}},
        "agents": {"bench": {"allow": ["fast.echo"]}},
    }
    broker = Broker(folder, config)

    @asynccontextmanager
    async def through_the_sdk(count: int) -> AsyncIterator[list[Caller]]:
        async with substrate.AsyncClient("bench", home=broker.home) as client:

            async def call(text: str) -> str:
                return (await client.call("fast.echo", {"text": text})).text

            await client.info()
            yield [call] * count

    try:
        broker.start()
        pid, port = broker.process.pid, int(broker.http.rpartition(":")[2])
        token = {"authorization": f"Bearer {broker.run('token', 'create', 'bench').stdout.strip()}"}
        yield [
            *(
                Contender(f"Substrate, MCP door, {version}", pid, partial(over_mcp, port, "fast__echo", version, token))
                for version in (LEGACY, MODERN)
            ),
            Contender("Substrate, Python SDK, signed", pid, through_the_sdk),
        ]
    finally:
        broker.close()


@contextmanager
def npm_proxy() -> Iterator[list[Contender]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", str(port), "--server", "stream", "--no-eventStore"]
    command = [NODE_MODULES / ".bin" / "mcp-proxy", *flags, "--", *ECHO]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as proxy:
        try:
            eventually(lambda: accepts(port))
            yield [
                Contender(f"npm mcp-proxy, {version}", proxy.pid, partial(over_mcp, port, "echo", version, {}), True)
                for version in (LEGACY, MODERN)
            ]
        finally:
            proxy.terminate()


@asynccontextmanager
async def over_mcp(port: int, tool: str, version: str, headers: dict, count: int) -> AsyncIterator[list[Caller]]:
    callers = await asyncio.gather(*(McpCaller.connect(port, "/mcp", tool, version, headers) for _ in range(count)))
    try:
        yield list(callers)
    finally:
        for caller in callers:
            caller.close()


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
