"""The peers that only pass calls on, each in its fastest documented form.

All keep one session with the echo server, and log no requests. Under the legacy protocol they keep their callers'
sessions too, since a stateless one builds a server for each request.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import installs
from benchmarks.load import Contender
from benchmarks.mcp_caller import LEGACY, MODERN, mcp_caller
from benchmarks.processes import ECHO, free_port, serving


@dataclass(frozen=True)
class Proxy:
    name: str
    versions: tuple[str, ...]
    command: Callable[[int], list]
    """Takes its port."""

    @contextmanager
    def started(self, folder: Path) -> Iterator[dict[str, Contender]]:
        """A contender for each version of MCP that it speaks."""
        port = free_port()
        with serving(self.command(port), port, folder / f"{self.name}.log") as pid:

            def speaking(version: str) -> Contender:
                return Contender(f"{self.name}, {version}", pid, lambda _: mcp_caller(port, "echo", version))

            yield {version: speaking(version) for version in self.versions}


def npm() -> Proxy:
    program = installs.npm_proxy()
    version = json.loads((program.parent.parent / "mcp-proxy" / "package.json").read_text())["version"]
    flags = ["--host", "127.0.0.1", "--server", "stream", "--no-eventStore"]
    return Proxy(
        f"npm mcp-proxy {version}", (LEGACY, MODERN), lambda port: [program, *flags, "--port", str(port), "--", *ECHO]
    )


def pypi() -> Proxy:
    """It always answers in JSON, and knows only the legacy protocol."""
    program = [installs.python_of("mcp-proxy"), "-I", "-m", "mcp_proxy", "--host", "127.0.0.1", "--log-level", "ERROR"]
    name = f"PyPI mcp-proxy {installs.version('mcp-proxy')}"
    return Proxy(name, (LEGACY,), lambda port: [*program, "--port", str(port), "--", *ECHO])


def fastmcp() -> Proxy:
    program = [installs.python_of("fastmcp"), "-I", Path(__file__).with_name("fastmcp_peer.py")]
    name = f"FastMCP {installs.version('fastmcp')} proxy"
    return Proxy(name, (LEGACY, MODERN), lambda port: [*program, str(port), *ECHO])
