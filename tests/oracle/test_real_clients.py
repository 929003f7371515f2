"""What the model of a real client is offered and told, before an import and after it."""

import difflib
import json
import re
import subprocess

import pytest

from substrate.base.home import Home
from substrate.client import autostart
from tests.harness import BIN, PATIENCE, program
from tests.oracle.programs import published
from tests.oracle.real import CLIENTS
from tests.oracle.rig import Differs
from tests.oracle.support import mirror

VARIABLES = {"DISPLAY": ":7", "SSH_AUTH_SOCK": "/nowhere/agent"}
STOPWATCH = r"Wall time: [\d.]+"
# Gemini CLI shows its model the whole of a tool's error, and so the call's id.
RECORD = r'\\"_meta\\":\{\\"substrate/call\\":\{\\"id\\":\\"\w+\\"\}\},'
THOUGHT = {"thought": "Hm.", "thoughtNumber": 1, "totalThoughts": 2, "nextThoughtNeeded": True}
CALLS = [
    ("mirror", "greeting", {"part": "capabilities"}),
    ("mirror", "greeting", {"part": "clientInfo"}),
    ("mirror", "surroundings", {"variables": [*VARIABLES, "CLAUDE_PROJECT_DIR", "OWN"]}),
    ("mirror", "ask", {"kind": "roots"}),
    ("files", "list_allowed_directories", {}),
    ("files", "read_text_file", {"path": "note.txt"}),
    ("files", "read_text_file", {"path": "missing.txt"}),
    ("git", "git_status", {"repo_path": "."}),
    ("thinking", "sequentialthinking", THOUGHT),
    ("thinking", "sequentialthinking", THOUGHT | {"thoughtNumber": 2}),
    ("everything", "get-structured-content", {"location": "Chicago"}),
    ("everything", "get-resource-links", {"count": 2}),
    ("everything", "trigger-long-running-operation", {"duration": 0.1, "steps": 2}),
]


def substrate(client, *args):
    """The installed command, as the client's user would type it. The home is the default one."""
    done = subprocess.run(
        [BIN / "substrate", *args], cwd=client.project, env=client.env, capture_output=True, timeout=3 * PATIENCE
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout


def shown(model):
    """Claude Code and Codex sort their tools. Gemini CLI lists each server's as that server comes up."""
    offered = sorted(model.offered, key=lambda tool: tool["name"].split("_")[1])
    text = json.dumps({"offered": offered, "results": model.results}, indent=1, ensure_ascii=False)
    return re.sub(f"{STOPWATCH}|{RECORD}", "", text).split("\n")


def assert_same(direct, imported):
    if difference := "\n".join(difflib.unified_diff(direct, imported, "direct", "imported", lineterm="")):
        raise Differs(difference)


@pytest.fixture(params=CLIENTS)
def client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    servers = {
        "mirror": mirror() | {"env": {"OWN": "from the entry"}},
        "files": published("mcp-server-filesystem", "."),
        "git": published("mcp-server-git"),
        "thinking": published("mcp-server-sequential-thinking"),
        "everything": published("mcp-server-everything"),
    }
    client = CLIENTS[request.param](folder / "user", folder / "project", servers)
    subprocess.run([program("git"), "init", "-qb", "main", client.project], env=client.env, check=True)
    (client.project / "note.txt").write_text("Grüße aus Köln\n")
    yield client
    autostart.stop(Home(client.home / ".substrate"))


@pytest.mark.timeout(300)
def test_an_import_changes_nothing_for_the_model_whether_or_not_a_broker_runs(client):
    home = Home(client.home / ".substrate")
    direct = shown(client.run(CALLS, patient=True, **VARIABLES))
    for proof in ("from the entry", "Grüße aus Köln", "ENOENT", "On branch main", "thoughtHistoryLength", "humidity"):
        assert proof in "".join(direct)

    assert sorted(json.loads(substrate(client, "import", client.file, "--yes", "--json"))["moved"]) == sorted(
        client.servers
    )
    assert autostart.running(home)
    assert_same(direct, shown(client.run(CALLS, **VARIABLES)))

    substrate(client, "stop")
    assert not autostart.running(home)
    assert_same(direct, shown(client.run(CALLS, **VARIABLES)))

    recorded = substrate(client, "audit", "log", "--json").decode()
    assert recorded.count('"git.git_status"') >= 2
