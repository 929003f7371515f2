"""How long a server gets to start. One that is installing itself needs far longer than one that hangs deserves."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from substrate.base.units import format_duration
from substrate_adapters.mcp.servers.server import Command, Server
from substrate_adapters.mcp.servers.words import programs
from substrate_adapters.mcp.upstream.failures import Failure
from substrate_adapters.mcp.upstream.stdio import StderrTail

USUAL = 60.0
WHILE_INSTALLING = 600.0

# These may download or build the server first, and say nothing meanwhile.
# fmt: off
_INSTALLERS = frozenset({
    "npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "deno", "uv", "uvx", "pipx", "pip", "pixi",
    "docker", "podman", "nerdctl", "finch", "nix", "go", "cargo", "dnx", "dotnet", "jbang",
})
# fmt: on


@asynccontextmanager
async def in_time(server: Server, stderr: StderrTail) -> AsyncIterator[None]:
    """Raises `Failure` if the block takes too long. Unless the entry sets a time, any output earns the server more."""
    loop, began = asyncio.get_running_loop(), time.monotonic()
    installs = isinstance(server.target, Command) and not _INSTALLERS.isdisjoint(programs(server.target.words))
    allowed = server.start_timeout or (WHILE_INSTALLING if installs or server.project else USUAL)

    timer: asyncio.TimerHandle

    def review() -> None:
        nonlocal allowed, timer
        earned = min(stderr.last_output + USUAL - began, WHILE_INSTALLING)
        if earned > allowed and not server.start_timeout:
            allowed, timer = earned, loop.call_later(earned - allowed, review)
        else:
            timeout.reschedule(loop.time())

    timer = loop.call_later(allowed, review)
    try:
        async with asyncio.timeout(None) as timeout:
            yield
    except TimeoutError:
        raise Failure(
            f"It did not start within {format_duration(server.start_timeout or round(allowed, 1))}. "
            "Check that it is an MCP server, or raise its `start_timeout`."
        ) from None
    finally:
        timer.cancel()
