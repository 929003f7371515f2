"""Ways to configure and observe the servers that these tests wrap."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.harness import environment, eventually

SERVERS = Path(__file__).parent / "servers"


def unruly(*quirks, journal=None, env=None, **settings):
    """A config entry for servers/unruly.py."""
    env = (env or {}) | ({"JOURNAL": str(journal)} if journal else {})
    return {"command": sys.executable, "args": ["-S", str(SERVERS / "unruly.py"), *quirks], "env": env, **settings}


def keeper(*args, **settings):
    """A config entry for servers/keeper.py."""
    return {"command": sys.executable, "args": ["-S", str(SERVERS / "keeper.py"), *map(str, args)], **settings}


def noted(journal, method):
    """What the unruly servers that share this journal have received, or for `start`, their starts."""
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [entry for entry in map(json.loads, lines) if entry.get("method") == method]


def reaches(broker, name, state):
    """Wait for a provider to be in this state, and return its status."""
    return eventually(lambda: (status := broker.provider(name))["state"] == state and status)


def tool_names(client):
    return {tool["name"] for tool in client.tools()}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def listening(command, folder, **env):
    """Run a server that prints its loopback address, and yield its URL."""
    output = folder / "output.log"
    with output.open("wb") as log:
        process = subprocess.Popen(command, env=environment(**env), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield "http://" + eventually(lambda: re.search(r"listening on (127\.0\.0\.1:\d+)\n", output.read_text()))[1]
    finally:
        process.kill()
        process.wait()
