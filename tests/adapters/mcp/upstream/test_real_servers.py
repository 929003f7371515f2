"""The reference servers, unmodified, over every transport."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.adapters.mcp.upstream.support import SERVERS, listening, reaches, tool_names
from tests.harness import ROOT, eventually, program

EVERYTHING = ["stdio", "http", "sse", "guessed-sse"]


@pytest.fixture(scope="module")
def python_broker(serve_for_module, folder):
    subprocess.run([program("git"), "init", "-q", folder / "repository"], check=True)
    with listening([sys.executable, SERVERS / "modern.py"], folder) as url:
        servers = {
            "time": {"command": "mcp-server-time"},
            "git": {"command": "mcp-server-git"},
            "modern": {"url": f"{url}/mcp"},
            "held-back": {"url": f"{url}/mcp", "protocol": "legacy"},
        }
        # The Python servers are not on this PATH, so they have to be found beside the broker's interpreter.
        yield serve_for_module({"mcpServers": servers}, env={"PATH": program("git").removesuffix("/git")})


@pytest.fixture(scope="module")
def node_broker(serve_for_module, tmp_path_factory):
    command = [program("node"), "--require", ROOT / "tests/node/loopback.cjs", program("mcp-server-everything")]
    with ExitStack() as running:
        http, sse = (
            running.enter_context(listening([*command, mode], tmp_path_factory.mktemp(mode), PORT="0"))
            for mode in ("streamableHttp", "sse")
        )
        servers = {
            "files": {"command": program("mcp-server-filesystem"), "args": ["./docs"]},
            "stdio": {"type": "stdio", "command": "mcp-server-everything", "args": ["stdio"]},
            "http": {"type": "http", "url": f"{http}/mcp"},
            "sse": {"type": "sse", "url": f"{sse}/sse"},
            "guessed-sse": {"url": f"{sse}/sse"},
        }
        broker = serve_for_module({"mcpServers": servers}, start=False)
        (broker.folder / "docs").mkdir()
        (broker.folder / "docs" / "note.txt").write_text("grüße")
        yield broker.start()


def test_the_time_server_converts_a_time_in_the_modern_era(python_broker):
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    call = python_broker.client().call("time.convert_time", arguments)
    assert "T21:00:00+09:00" in json.loads(call.text)["target"]["datetime"]
    assert python_broker.provider("time")["protocol"] == "2026-07-28"


def test_the_git_server_sees_a_new_file(python_broker, folder):
    (folder / "repository" / "new.txt").touch()
    assert "new.txt" in python_broker.client().call("git.git_status", {"repo_path": str(folder / "repository")}).text


def test_the_filesystem_server_reads_from_a_path_relative_to_the_config(node_broker):
    path = node_broker.folder / "docs" / "note.txt"
    assert node_broker.client().call("files.read_text_file", {"path": str(path)}).text == "grüße"


def test_the_filesystem_servers_own_refusal_reaches_the_caller(node_broker):
    call = node_broker.client().call("files.read_text_file", {"path": str(node_broker.config)}, check=False)
    assert (call.state, call.error.reason) == ("failed", "TOOL_ERROR")
    assert "Access denied" in call.text


@pytest.mark.parametrize("name", EVERYTHING)
def test_concurrent_calls_to_the_everything_server_each_get_their_own_answer(node_broker, name):
    client = node_broker.client()
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(lambda n: client.call(f"{name}.echo", {"message": f"{n}"}).text, range(16)))
    assert texts == [f"Echo: {n}" for n in range(16)]
    assert node_broker.provider(name)["protocol"] == "2025-11-25"


@pytest.mark.parametrize("name", EVERYTHING)
def test_the_everything_servers_progress_arrives_in_order(node_broker, name):
    events = []
    arguments = {"duration": 0.1, "steps": 4}
    node_broker.client().call(f"{name}.trigger-long-running-operation", arguments, on_event=events.append)
    assert [event.data for event in events] == [{"progress": step, "total": 4} for step in (1, 2, 3, 4)]


@pytest.mark.parametrize(("name", "protocol"), [("modern", "2026-07-28"), ("held-back", "2025-11-25")])
def test_a_server_of_both_eras_is_spoken_to_in_the_newest_unless_held_back(python_broker, name, protocol):
    events = []
    assert python_broker.client().call(f"{name}.steps", {"count": 3}, on_event=events.append).text == "done"
    assert [event.data["progress"] for event in events] == [1, 2, 3]
    assert python_broker.provider(name)["protocol"] == protocol


@pytest.mark.parametrize("region", ["us-west1", "世界", " padded ", "two\nlines", "=?base64?literal?="])
def test_a_modern_server_accepts_the_headers_that_repeat_an_argument(python_broker, region):
    assert python_broker.client().call("modern.route", {"region": region}).text == region


def test_cancelling_a_call_to_a_modern_http_server_stops_its_tool(python_broker):
    client = python_broker.client()
    call = client.call("modern.hang", {}, wait=False)
    eventually(lambda: client.call("modern.hangs", {}).value["begun"])
    client.cancel(call.id)
    assert eventually(lambda: client.call("modern.hangs", {}).value["cancelled"]) == 1


def test_a_tool_added_to_a_modern_http_server_is_offered_to_every_agent(python_broker):
    reaches(python_broker, "modern", "ready")
    bystander = python_broker.enrol("bystander", "modern.*")
    python_broker.client().call("modern.grow", {"name": "späti"})
    eventually(lambda: "modern.späti" in tool_names(bystander))
    assert bystander.call("modern.späti", {}).text == "new"
