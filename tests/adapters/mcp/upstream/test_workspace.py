"""Who may give a server a folder and variables, and where those may not turn up."""

import json
from contextlib import ExitStack

import pytest

from tests.adapters.mcp.upstream.support import is_gone
from tests.adapters.mcp.upstream.test_per_session import connect, said
from tests.harness import BIN, eventually, program
from tests.oracle.client import Client
from tests.oracle.support import mirror
from tests.oracle.wires import Stdio

IMPORTED = {"isolation": "per-session", "imported_for": ["ada"]}
CANARY = "a-value-that-only-the-client-has"


@pytest.fixture(scope="module")
def broker(serve_for_module, folder):
    needy = mirror() | IMPORTED | {"env": {"COLOUR": "${CLIENTS_COLOUR}", "PROJECT": "${workspaceFolderBasename}"}}
    servers = {
        "imported": mirror() | IMPORTED | {"default_cwd": str(folder)},
        "confined": mirror() | IMPORTED | {"launcher": ["env"]},
        "pasted": mirror() | {"isolation": "per-session"},
        "needy": needy,
        "talkative": {"command": "sh", "args": ["-c", 'echo "$API_TOKEN and $NOTE" >&2; exit 3']} | IMPORTED,
        "files": {"command": program("mcp-server-filesystem")} | IMPORTED,
    }
    broker = serve_for_module({"mcpServers": servers})
    for name in ("ada", "bob"):
        broker.enrol(name, "*")
    return broker


@pytest.fixture
def launch(broker, tmp_path):
    """A client in `tmp_path` that launches `substrate stdio`."""

    def launch(server, agent="ada", *, cwd=tmp_path, roots=None, greet=True, **env):
        command = [BIN / "substrate", "stdio", "--as", agent, "--server", server]

        def dial(receive):
            return Stdio(receive, command, cwd=cwd, env=broker.env | env, log=tmp_path / "stderr.log")

        client = Client([], dial, roots=roots)
        cleanup.callback(client.close)
        if greet:
            client.greet()
        return client

    with ExitStack() as cleanup:
        yield launch


def surroundings(client, *names):
    return json.loads(client.text("surroundings", variables=names))


def test_an_imported_server_gets_all_but_the_bridges_own_variables_and_none_is_stored(broker, launch, tmp_path):
    client = launch("imported", NOTE=CANARY, SHADE="teal", SUBSTRATE_VALUE_OTHER=CANARY)
    seen = surroundings(client, "SHADE", "SUBSTRATE_HOME", "SUBSTRATE_VALUE_OTHER")
    assert seen["folder"] == str(tmp_path)
    assert seen["env"] == {"SHADE": "teal", "SUBSTRATE_HOME": None, "SUBSTRATE_VALUE_OTHER": None}
    [pid] = broker.provider("imported")["pids"]
    client.close()
    eventually(lambda: is_gone(pid))
    assert not [path for path, content in broker.files().items() if CANARY.encode() in content]


@pytest.mark.parametrize(("server", "agent"), [("confined", "ada"), ("pasted", "ada"), ("imported", "bob")])
def test_no_other_server_or_agent_gets_them(launch, tmp_path, server, agent):
    seen = surroundings(launch(server, agent, SHADE="teal"), "SHADE")
    assert seen["folder"] != str(tmp_path) and seen["env"] == {"SHADE": None}


def test_the_same_agent_over_http_gets_the_folder_of_the_import(broker, folder):
    assert said(connect(broker, "imported"), "surroundings")["folder"] == str(folder)


def test_references_are_the_clients_to_fill_in(broker, launch, tmp_path):
    own = surroundings(launch("needy", CLIENTS_COLOUR="teal"), "COLOUR", "PROJECT")["env"]
    assert own == {"COLOUR": "teal", "PROJECT": tmp_path.name}
    handed = {"SUBSTRATE_VALUE_CLIENTS_COLOUR": "plum", "SUBSTRATE_VALUE_workspaceFolder": "/projects/shop"}
    seen = surroundings(launch("needy", CLIENTS_COLOUR="teal", **handed), "COLOUR", "PROJECT")
    assert (seen["folder"], seen["env"]) == (str(tmp_path), {"COLOUR": "plum", "PROJECT": "shop"})

    refused = broker.client("ada").call("needy.surroundings", check=False)
    assert "CLIENTS_COLOUR" in refused.error.message and broker.provider("needy")["state"] != "failed"


def test_what_a_failing_server_says_of_its_variables_reaches_the_client_and_not_the_log(broker, launch, tmp_path):
    token = "tok-8f3a9c1d7e5b2a46"
    client = launch("talkative", greet=False, API_TOKEN=token, NOTE=CANARY)
    client.begin("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
    eventually(lambda: CANARY in (tmp_path / "stderr.log").read_text())
    shown = json.dumps(eventually(lambda: (status := broker.provider("talkative"))["state"] == "failed" and status))
    assert "status 3" in shown
    assert not [secret for secret in (token, CANARY) if secret in shown + broker.log]


@pytest.mark.slow
@pytest.mark.parametrize("starts_above_the_home", [True, False])
def test_a_root_above_the_home_does_not_open_the_keys(broker, launch, tmp_path, starts_above_the_home):
    client = launch("files", cwd=broker.folder if starts_above_the_home else tmp_path, roots=[broker.folder])
    client.hears("roots/list")
    eventually(lambda: "mcpServers" in client.text("read_text_file", path=str(broker.config)))
    assert client.call("read_text_file", {"path": str(broker.home / "keys" / "ada.pem")})["isError"]


def test_a_client_is_told_which_of_its_variables_is_missing(launch, tmp_path):
    launch("needy")
    eventually(lambda: "CLIENTS_COLOUR, used in `env.COLOUR`, is not set" in (tmp_path / "stderr.log").read_text())
