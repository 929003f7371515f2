"""What a child is given, and what is kept from it and from the logs."""

import json
import os
import pwd
import shutil
import subprocess

import pytest

from tests.adapters.mcp.upstream.support import SERVERS, is_gone, reaches, unruly
from tests.harness import eventually, program, unavailable

FROM_VARIABLE, WRITTEN_OUT = "value-of-a-variable", "written-in-the-config"


@pytest.fixture(scope="module")
def broker(serve_for_module):
    servers = {
        "plain": unruly(env={"GIVEN": 1.5, "FALLBACK": "${NOT_SET:-default}"}, autoApprove=["echo"]),
        "leaky": unruly(env={"FROM_VARIABLE": "${UPSTREAM}", "API_KEY": WRITTEN_OUT}),
        "unset": unruly(env={"TOKEN": "${NOT_SET}"}),
        "off": {"command": "no-such-mcp-server", "disabled": True},
        "nowhere": unruly(cwd="absent"),
        "nobody": unruly(user="no-such-user"),
        "one-string": {"command": "npx -y server"},
        "bad-url": {"url": "example.invalid/mcp"},
    }
    env = {"UPSTREAM": FROM_VARIABLE, "OTHER_SECRET": "x", "npm_config_registry": "http://127.0.0.1/", "LC_TIME": "C"}
    return serve_for_module({"mcpServers": servers}, env=env)


def test_a_child_gets_its_own_variables_and_a_few_harmless_ones_and_runs_in_the_configs_folder(agent, broker):
    child = agent().call("plain.whoami", {}).value
    expected = {"GIVEN": "1.5", "FALLBACK": "default", "npm_config_registry": "http://127.0.0.1/", "LC_TIME": "C"}
    assert expected.items() <= child["env"].items()
    assert [name for name in child["env"] if name.startswith(("SUBSTRATE_", "UPSTREAM", "OTHER_"))] == []
    assert child["cwd"] == str(broker.folder)
    assert os.getsid(child["pid"]) == child["pid"]


def test_secrets_that_a_server_prints_or_returns_in_an_error_are_hidden(agent, broker):
    client = agent()
    error = client.call("leaky.leak", {}, check=False).error
    assert error.message == "connecting with [hidden] and [hidden]"
    assert eventually(lambda: broker.provider("leaky")["stderr"]) == [error.message]
    said = json.dumps(error.to_json()) + broker.log
    assert FROM_VARIABLE not in said
    assert WRITTEN_OUT not in said


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("unset", "The variable NOT_SET, used in `env.TOKEN`, is not set."),
        ("nowhere", "absent does not exist"),
        ("nobody", "There is no user no-such-user"),
        ("one-string", "Put its arguments in `args`."),
        ("bad-url", "`url` is not an HTTP address."),
    ],
)
def test_a_server_that_cannot_be_honoured_is_reported_and_the_others_start(broker, name, cause):
    assert cause in reaches(broker, name, "failed")["cause"]
    assert reaches(broker, "plain", "ready")["tools"]


def test_a_pasted_block_may_disable_a_server_and_carry_settings_meant_for_clients(broker):
    assert broker.provider("off")["state"] == "disabled"
    assert "`autoApprove` is a setting for MCP clients" in broker.log


def test_a_reload_restarts_only_the_servers_that_changed(serve):
    broker = serve({"mcpServers": {"same": unruly(), "edited": unruly()}})
    client = broker.client()
    before = {name: client.call(f"{name}.whoami", {}).value["pid"] for name in ("same", "edited")}
    broker.configure({"mcpServers": {"same": unruly(description="A note."), "edited": unruly(env={"NEW": "yes"})}})
    broker.admin("reload")
    assert client.call("same.whoami", {}).value["pid"] == before["same"]
    assert broker.client().call("edited.whoami", {}).value["env"]["NEW"] == "yes"
    eventually(lambda: is_gone(before["edited"]))


def test_serve_warns_of_each_argument_that_contains_the_home(serve):
    exposing = [".", "--root=link", "~", "home/../home"]
    broker = serve({"mcpServers": {"files": unruly(*exposing, "docs", "home-made", "-v")}}, start=False)
    (broker.folder / "link").symlink_to(broker.folder)
    broker.env["HOME"] = str(broker.folder)
    warnings = [line for line in broker.start().log.splitlines() if "contains the broker's home" in line]
    assert [line.partition("The argument ")[2].split()[0] for line in warnings] == exposing


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a child as another user")
def test_a_server_runs_as_the_configured_user_with_none_of_roots_groups(serve):
    python = shutil.which("python3", path=os.defpath) or unavailable("there is no python3 that every user may run")
    # The script goes in as text, because the checkout may be somewhere that the user cannot read.
    entry = {"command": python, "args": ["-c", (SERVERS / "unruly.py").read_text()], "cwd": "/", "user": "nobody"}
    child = serve({"mcpServers": {"meek": entry}}).client().call("meek.whoami", {}).value
    nobody = pwd.getpwnam("nobody")
    assert (child["uid"], child["env"]["HOME"], child["env"]["USER"]) == (nobody.pw_uid, nobody.pw_dir, "nobody")
    assert 0 not in child["groups"]


def test_bubblewrap_as_a_launcher_keeps_the_keys_from_a_server_that_was_given_their_folder(serve):
    sandbox = [program("bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-all", "--die-with-parent"]
    if subprocess.run([*sandbox, "true"], check=False).returncode:
        unavailable("bubblewrap cannot make namespaces here")
    broker = serve(start=False)
    files = {"command": program("mcp-server-filesystem"), "args": ["."]}
    broker.configure({"mcpServers": {"files": files | {"launcher": [*sandbox, "--tmpfs", broker.home]}}})
    client = broker.start().client()
    assert "substrate.yaml" in client.call("files.list_directory", {"path": str(broker.folder)}).text
    assert "keys" not in client.call("files.list_directory", {"path": str(broker.home)}).text
    assert (broker.home / "keys").is_dir()
