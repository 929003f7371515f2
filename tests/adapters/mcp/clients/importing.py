"""What the tests of `substrate import` share, such as a client that does as its file says."""

import json
import re
import subprocess
from contextlib import contextmanager

import psutil

from substrate.base.textfile import read_text
from substrate.config.model import Include
from substrate_adapters.mcp.clients.client_file import parse, read_client_file
from substrate_adapters.mcp.clients.pointers import words_of
from tests.harness import PATH, PATIENCE

CONFIG = "# Kept by hand.\nmcpServers:\n  mine: {command: 'true', disabled: true}  # for later\n"


def entries(path):
    return {server.name: server.entry for server in read_client_file(Include(path=path), read_text(path)).servers}


def rights(broker, name):
    return next(agent["allow"] for agent in broker.admin("agent_list")["agents"] if agent["name"] == name)


def launch(file, where, folder, **client):
    """The arguments, folder and variables of the server in a `window`."""
    with window(file, where, folder, **client) as (_, result):
        server = psutil.Process(result["structuredContent"]["pid"])
        return server.cmdline(), server.cwd(), server.environ()


@contextmanager
def window(file, where, folder, *, values=None, variables=None):
    """Launch an entry as a client does, and yield its process and the result of `whoami`. Then end its input, and wait.

    `values` has what the client makes of each reference, and `variables` what it passes on to any server.
    """

    def expand(text):
        return re.sub(r"\$?\{[^}]*\}", lambda found: str((values or {}).get(found[0], found[0])), text)

    entry = parse(file.read_text(), file).at(where)
    own = entry.get("env") or entry.get("environment") or {}
    env = {"PATH": PATH, "LANG": "C.UTF-8"} | (variables or {}) | {name: expand(text) for name, text in own.items()}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "whoami", "arguments": {}}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    words, cwd = list(map(expand, words_of(entry))), folder / expand(entry.get("cwd", "."))
    with subprocess.Popen(words, cwd=cwd, env=env, **pipes) as process:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
            if "id" in message:
                answer = next(one for one in map(json.loads, process.stdout) if one.get("id") == message["id"])
                assert "result" in answer, answer
        yield process, answer["result"]
        process.stdin.close()
        process.wait(PATIENCE)
