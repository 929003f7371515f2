"""`substrate wrap`."""

import shutil
import subprocess
import sys

import pytest

from tests.adapters.mcp.upstream.servers.unruly_http import UnrulyHttp
from tests.adapters.mcp.upstream.support import SERVERS
from tests.harness import BIN, PATIENCE

UNRULY = [sys.executable, SERVERS / "unruly.py"]


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module("# Kept by hand.\nmcpServers:\n", env={"UPSTREAM": "from-the-broker"})


def test_a_command_typed_with_relative_paths_is_served_at_once(broker, tmp_path):
    shutil.copy(SERVERS / "unruly.py", tmp_path)
    (tmp_path / "python").symlink_to(sys.executable)
    command = [BIN / "substrate", "wrap", "local", "--env", "A=b=c", "--shared", "--", "./python", "-S", "unruly.py"]
    done = subprocess.run(command, cwd=tmp_path, env=broker.env, capture_output=True, text=True, timeout=PATIENCE)
    assert f"It is ready, with {broker.provider('local')['tools']} tools." in done.stdout, done.stderr
    assert broker.client().call("local.whoami", {}).value["env"]["A"] == "b=c"
    assert broker.config.read_text().startswith("# Kept by hand.\n")
    assert "isolation: shared" in broker.config.read_text()


def test_a_url_is_wrapped_with_a_header_whose_secret_stays_out_of_the_file(broker):
    with UnrulyHttp() as server:
        status = broker.json("wrap", "Web Search", server.url, "--header", "Authorization: Bearer ${UPSTREAM}")
        assert (status["name"], status["state"]) == ("Web-Search", "ready")
        assert server.requests[0]["headers"]["authorization"] == "Bearer from-the-broker"
        broker.run("provider", "disable", "Web-Search")
    assert "from-the-broker" not in broker.config.read_text()


def test_a_server_that_fails_is_shown_with_its_output_and_can_be_replaced(broker):
    failed = broker.run("wrap", "typo", "--", "sh", "-c", "echo no such flag >&2; exit 2", status=1)
    assert "It exited with status 2.\n  | no such flag" in failed.stdout
    assert "--replace" in broker.run("wrap", "typo", "--", *UNRULY, status=1).stderr
    assert "It is ready" in broker.run("wrap", "typo", "--replace", "--", *UNRULY).stdout


def test_a_name_that_the_broker_rejects_is_taken_out_of_the_config_again(broker):
    assert "operator" in broker.run("wrap", "operator", "--", *UNRULY, status=2).stderr
    assert "operator" not in broker.config.read_text()


@pytest.mark.parametrize(
    ("args", "advice"),
    [(["--env", "A", "--", "true"], "--env NAME=value"), (["--header", "A: b", "--", "true"], "--header is for a URL")],
)
def test_a_mistaken_option_is_explained(broker, args, advice):
    assert advice in broker.run("wrap", "mistake", *args, status=2).stderr


def test_with_no_broker_yet_the_homes_config_is_created_for_the_first_start(serve):
    broker = serve(start=False)
    assert "No broker is running" in broker.run("wrap", "early", "--", *UNRULY).stdout
    broker.config = broker.home / "substrate.yaml"
    assert broker.start().client().call("early.echo", {"a": 1}).value == {"a": 1}
    broker.kill()
    assert "No broker is running" in broker.run("wrap", "later", "--", *UNRULY).stdout
