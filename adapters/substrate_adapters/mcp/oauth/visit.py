"""Gives an imported server this terminal's variables for the length of a command, as its client would."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE, Popen

from substrate.adapter import SubstrateError, __version__
from substrate.base import strictjson
from substrate.base.names import fit_name
from substrate.cli.session import Session
from substrate.cli.site import config_path
from substrate.config.load import load_config
from substrate_adapters.mcp.servers.entry import SECTION
from substrate_adapters.mcp.servers.workspace import takes_workspace

_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "substrate", "version": __version__},
}


@contextmanager
def visiting(session: Session, name: str, holder: str | None) -> Iterator[None]:
    """Its address, its client's secret and the proxy to it may be known only to a session, so this opens one.

    The bridge does that, and starts the broker if none is running. Its answer is no matter: the login will say more.
    """
    if (agent := _importer(session, name, holder)) is None:
        yield
        return
    options = ["--home", str(session.home.path), "--as", agent, "--server", name]
    command = [sys.executable, "-P", "-m", "substrate", "stdio", *options]
    with Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as bridge:
        assert bridge.stdin and bridge.stdout
        try:
            with suppress(BrokenPipeError):
                request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _HELLO}
                bridge.stdin.write(strictjson.dump(request) + b"\n")
            bridge.stdout.readline()
            yield
        finally:
            bridge.terminate()


def _importer(session: Session, name: str, holder: str | None) -> str | None:
    """An agent whose sessions give this server their variables, if the command may act as one."""
    if session.url or os.environ.get("SUBSTRATE_URL"):
        return None
    try:
        entries = load_config(config_path(session.home, running=True)).sections.get(SECTION) or {}
    except SubstrateError:  # the broker may be running on an earlier config
        return None
    entry = next((entry for spelt, entry in entries.items() if fit_name(spelt) == name), None)
    agents = entry.imported_for if entry and entry.url and takes_workspace(entry) else ()
    return next((one for one in agents if holder in (None, one) and session.home.key_path(one).exists()), None)
