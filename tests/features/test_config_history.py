"""Each load of a config is kept, with who made it and without its secrets."""

import json
import signal
from pathlib import Path

import pytest

from substrate.daemon.config import parse_config
from substrate.features.history.redaction import redacted
from tests.harness import eventually

SECRET = "hunter2"


def kept(config, key=b"key", folder=Path("/")):
    return redacted(parse_config(json.dumps(config).encode(), folder / "substrate.yaml"), key)


def server(**entry):
    return {"mcpServers": {"s": entry}, "caps": {}}


@pytest.mark.parametrize(
    "config",
    [
        server(command="x", env={"HARMLESS": SECRET}),
        server(command="x", env={"type": "${UNSET:-hunter2}"}),
        server(command="x", args=[SECRET, "-phunter2", "--key=hunter2", "--token", "--hunter2", "/hunter2"]),
        server(command="x", args=["postgresql://me:hunter2@db/x"], launcher=["env", "A=hunter2"]),
        server(command="A=hunter2 x", description=SECRET, autoApprove=[SECRET]),
        server(url="https://a.example/mcp", headers={"X-Anything": "${A} hunter2"}),
        server(url="https://hunter2@a.example/mcp"),
        server(url="https://a.example/s/hunter2/mcp"),
        server(url="https://a.example/mcp?k=me@hunter2"),
        server(url="https://a.example/mcp", oauth={"clientId": "me", "clientSecret": SECRET}),
        server(url="https://a.example/mcp", oauth={"client_id": "me", "private_key": SECRET}),
        {"store": "postgresql://me:hunter2@db/x"},
        {"store": "postgresql://hunter2:1/2@db/x"},
        {"store": "postgresql://db/x?password=hunter2"},
        {"approvals": {"webhook": {"url": "https://hooks.example/hunter2", "headers": {"A": SECRET}}}},
    ],
)
def test_a_secret_is_hidden_wherever_it_is_and_its_change_shows(config):
    assert SECRET not in json.dumps(kept(config))
    assert kept(config) == kept(config)
    assert kept(config) != kept(json.loads(json.dumps(config).replace(SECRET, "hunter3")))
    assert kept(config) != kept(config, key=b"another broker's")


def test_what_is_no_secret_stays_readable(tmp_path):
    (tmp_path / "docs").mkdir()
    config = {
        "mcpServers": {
            "files": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem@1.2", "./docs"]},
            "web": {"url": "https://a.example/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}, "disabled": True},
        },
        "agents": {"token": {"allow": ["files.*"]}},
        "rules": [{"name": "a", "tools": "*", "when": "args.n > 1", "then": "hold", "approvals": 2, "expires": 0.5}],
    }
    assert kept(config, folder=tmp_path) == config


def test_loads_are_listed_and_compared(serve, new_store, tmp_path):
    def include(token):
        entry = {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": token}, "disabled": True}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"web": entry}, "apiKey": "hunter0"}))

    include("hunter1")
    config = {"include": str(tmp_path / "mcp.json"), "agents": {"olga": {"allow": "admin.reload"}}}
    broker = serve(config, store=new_store())
    include("hunter2")
    reload = broker.client("olga").call("admin.reload")
    broker.configure(config | {"rules": 1})
    assert broker.client().call("admin.reload", check=False).error.reason == "BAD_CONFIG"
    broker.configure(config | {"caps": {"held": 7}})
    broker.process.send_signal(signal.SIGHUP)
    eventually(lambda: len(broker.admin("config_history")["loads"]) == 3)
    broker.stop()
    broker.start()

    loads = broker.json("config", "history")
    assert [(load["version"], load["how"], load["agent"], load["changed"]) for load in loads] == [
        (1, "start", None, ["agents", "include", "included"]),
        (2, "reload", "olga", ["included"]),
        (3, "signal", None, ["caps"]),
        (4, "start", None, []),
    ]
    assert (loads[1]["call"], loads[1]["config_hash"]) == (reload.id, reload.value["config_hash"])
    shown = broker.run("config", "diff", 1).stdout
    changes = [line[0] + line[1:].strip().partition("<")[0] for line in shown.splitlines()[2:] if line[0] in "+-"]
    assert changes == ["+caps:", "+held: 7", "-Authorization: ", "+Authorization: "]
    assert "hunter" not in json.dumps([broker.admin("config_get", version=version) for version in (1, 2, 3, 4)])
    assert broker.client().call("admin.config_get", {"version": 5}, check=False).error.reason == "NOT_FOUND"
