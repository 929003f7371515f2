"""Finds the peers, and installs those that are missing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.measuring import require
from tests.harness import NODE_MODULES, PATH, ROOT

_VENVS = ROOT / ".venvs"
# The proxies get the fast HTTP parser and event loop that Substrate has. mcp-proxy can use only the first.
_REQUIREMENTS = {
    "mcp-proxy": ["mcp-proxy==0.13.0", "mcp==1.30.0", "httptools==0.9.0"],
    "fastmcp": ["fastmcp==4.2.11", "mcp==2.4.1", "httptools==0.9.0", "uvloop==0.24.0"],
    "dbos": ["dbos==3.9.0"],
}
_INSTALL_SECONDS = 600


def version(peer: str) -> str:
    return _REQUIREMENTS[peer][0].partition("==")[2]


def python_of(peer: str) -> Path:
    """Each has a venv of its own, since their requirements conflict."""
    venv, wanted = _VENVS / peer, _REQUIREMENTS[peer]
    if not (mark := venv / ".installed").exists() or mark.read_text().split() != wanted:
        pip = [venv / "bin" / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        _install(wanted[0], [sys.executable, "-m", "venv", "--clear", venv], [*pip, *wanted])
        mark.write_text("\n".join(wanted))
    return venv / "bin" / "python"


def npm_proxy() -> Path:
    """make installs it, with the version that tests/node/package.json pins."""
    program = NODE_MODULES / ".bin" / "mcp-proxy"
    require(
        program.exists() and shutil.which("node", path=PATH),
        "npm's mcp-proxy is not installed. Install Node 22 and run `make bench` again.",
    )
    return program


def nats_server() -> Path:
    found = shutil.which("nats-server", path=os.pathsep.join([PATH, "/usr/sbin"]))
    require(found, "nats-server is not on the PATH. Debian and Homebrew have it by that name.")
    return Path(found)


def _install(what: str, *commands: list) -> None:
    print(f"Installing {what} into {_VENVS.name}", file=sys.stderr)
    for command in commands:
        done = subprocess.run(command, stdout=sys.stderr, timeout=_INSTALL_SECONDS)
        require(done.returncode == 0, f"{what} could not be installed, for the reason above.")
