"""The home's socket, and `substrate stdio` as its client: what it hands over, and how it lives beside the broker."""

import json
import os
import re
import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from substrate.base import homesocket
from substrate.base.home import Home
from substrate.client import autostart
from substrate.doors.relay.pump import LARGEST_BACKLOG
from tests.adapters.mcp.door.launching import INITIALIZE
from tests.harness import BIN, PATIENCE, ROOT, Broker, eventually

UNRULY = str(ROOT / "tests/adapters/mcp/upstream/servers/unruly.py")
OWN = {"command": sys.executable, "args": ["-S", UNRULY], "isolation": "per-session", "imported_for": ["ada"]}
CONFIG = {
    "mcpServers": {"talk": OWN | {"env": {"FROM_VARIABLE": "plain", "API_KEY": "sk-0123456789abcdefXYZ"}}},
    "agents": {"ada": {"allow": ["talk.*"]}, "bob": {"allow": ["talk.*"]}},
    "timeouts": {"drain": "1s"},
    "grpc": "127.0.0.1:0",
    "http": "127.0.0.1:0",
}
NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(CONFIG)


@pytest.fixture
def stopped(serve):
    """A home whose broker has run. Whichever broker a relay then starts is ended."""
    broker = serve(CONFIG)
    broker.stop()
    yield broker
    autostart.stop(Home(broker.home))


def hello(broker, **changes):
    credential = {"key": (broker.home / "keys" / "ada.pem").read_text(), "file": "ada.pem"}
    said = {"credential": credential, "server": "talk", "search": False, "folder": "/", "environment": {}, "umask": 0}
    return homesocket.remark("hello", said | changes)


def first_answer(home, line):
    with socket.socket(socket.AF_UNIX) as connection, homesocket.address_in(str(home)) as address:
        connection.settimeout(PATIENCE)
        connection.connect(address)
        connection.sendall(line + b"\n")
        with connection.makefile("rb") as lines:
            return homesocket.read_remark(lines.readline())


def text_of(response):
    return response["result"]["content"][0]["text"]


def test_a_server_gets_the_folder_and_just_the_variables_that_the_relay_was_given(broker, launch, era, tmp_path):
    (folder := tmp_path / "Zoë's project").mkdir()
    token = broker.admin("token_create", name="ada")["token"]
    given = {"DISPLAY": ":7", "EMPTY": "", "ODD": "only=here\n\té", "LANG": "C", "LC_ALL": None, "LC_CTYPE": None}
    given |= {"PYTHONCOERCECLOCALE": None, "SUBSTRATE_TOKEN": token}
    client = launch(broker, era, "--server", "talk", env=given, cwd=folder)
    client.call("echo")  # `whoami` would put the variables in the record
    (server,) = [one for one in map(psutil.Process, broker.provider("talk")["pids"]) if one.cwd() == str(folder)]
    variables = server.environ()

    assert {name: variables.get(name) for name in given} == given | {"SUBSTRATE_TOKEN": None}
    assert variables.keys() - (broker.env | given).keys() == {"FROM_VARIABLE", "API_KEY"}
    client.end()
    eventually(lambda: not server.is_running())
    assert not any(b"only=here" in data for data in broker.files().values())


def test_a_server_s_files_are_as_private_as_its_client_s(broker, tmp_path):
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).encode()
    command, env = [BIN / "substrate", "stdio", "--as", "ada"], broker.env | {"JOURNAL": str(tmp_path / "journal")}
    subprocess.run(command, env=env, input=request, umask=0o037, capture_output=True, timeout=PATIENCE, check=True)
    assert stat.S_IMODE((tmp_path / "journal").stat().st_mode) == 0o640


@pytest.mark.slow
def test_neither_another_agent_nor_a_caller_over_http_sets_folder_or_variables(broker, launch, tmp_path):
    for options in (["--as", "bob"], ["--as", "ada", "--url", broker.address]):
        client = launch(broker, "legacy", *options, "--server", "talk", env={"DISPLAY": ":7"}, cwd=tmp_path)
        seen = client.call("whoami")
        assert seen["cwd"] != str(tmp_path) and "DISPLAY" not in seen["env"]


def test_its_server_s_stderr_and_exit_status_become_the_relay_s(broker, launch, era):
    client = launch(broker, era)
    client.response(client.begin("leak"))
    crashing = client.begin("crash")

    assert client.process.wait(PATIENCE) == 3
    assert client.response(crashing)["result"]["isError"]
    leaked, last = client.process.stderr.read().decode().splitlines()
    assert leaked.startswith("connecting with plain and ") and "sk-0123" not in leaked
    assert last == "giving up in /srv/private"


def test_a_client_that_dies_takes_the_relay_and_its_server_with_it(broker):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BIN / "substrate", "stdio", "--as", "ada"], env=broker.env, **pipes) as relay:
        for number, name in enumerate(["talk__hang", "talk__whoami"]):
            request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": name}}
            relay.stdin.write(json.dumps(request).encode() + b"\n")
        relay.stdin.flush()
        pid = json.loads(relay.stdout.readline())["result"]["structuredContent"]["pid"]
        relay.stdout.close()
        relay.stdin.close()
        assert relay.wait(PATIENCE) == 0
    eventually(lambda: not psutil.pid_exists(pid) and broker.admin("status")["running_calls"] == 0)


@pytest.mark.slow
def test_a_revoked_agent_s_server_is_stopped_though_its_client_stays(serve, launch):
    broker = serve(CONFIG | {"agents": {}})
    broker.enrol("ada", "talk.*")
    pid = launch(broker, "legacy").call("whoami")["pid"]
    broker.admin("agent_revoke", name="ada")
    eventually(lambda: not psutil.pid_exists(pid))


def test_a_pause_costs_the_client_no_state(broker, launch):
    client = launch(broker, "legacy", "--as", "bob", "--server", "talk")
    client.call("count")
    broker.admin("agent_pause", name="bob")
    assert client.response(client.begin("count"))["error"]["data"]["reason"] == "PAUSED"
    broker.admin("agent_resume", name="bob")
    assert client.call("count") == {"count": 2}


def test_a_client_may_try_the_modern_era_and_then_initialize(broker, launch):
    client = launch(broker, "modern")
    assert client.response(client.send("server/discover"))["error"]["code"] == -32601  # as this server says directly
    client.meta = {}
    assert client.response(client.send("initialize", **INITIALIZE))["result"]["protocolVersion"] == "2025-06-18"
    assert client.call("count") == {"count": 1}


def test_the_relay_imports_only_the_cheap_parts_of_the_standard_library(broker, launch):
    client = launch(broker, "legacy", "--as", "bob", "--server", "talk", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "echo" in client.tools()
    after_site = client.end().partition("| site\n")[2]
    loaded = set(re.findall(r"^import time:.*\| +(\S+)$", after_site, re.MULTILINE))

    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"substrate"}
    assert loaded & {"asyncio", "dataclasses", "pathlib", "subprocess", "typing"} == set()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"credential": None}, "UNAUTHENTICATED"),
        ({"credential": {"token": "sbt_0_0"}}, "UNAUTHENTICATED"),
        ({"credential": {"file": "HOME/keys/ada.pem"}}, "UNAUTHENTICATED"),
        ({"credential": {"key": "not one", "file": "ada.pem"}}, "BAD_FILE"),
        ({"folder": "relative"}, "BAD_USAGE"),
        ({"environment": {"A": 1}}, "BAD_USAGE"),
        ({"environment": {"A=B": "c"}}, "BAD_USAGE"),
        ({"environment": {"A": "\0"}}, "BAD_USAGE"),
        ({"umask": "077"}, "BAD_USAGE"),
        ({"server": 7}, "BAD_USAGE"),
    ],
)
def test_a_greeting_that_will_not_do_is_refused(broker, changes, reason):
    word, said = first_answer(broker.home, hello(broker, **changes))
    assert (word, said["reason"]) == ("refused", reason)


def test_the_socket_takes_nothing_before_a_greeting_and_is_its_owner_s_alone(broker):
    assert first_answer(broker.home, hello(broker)) == ("ready", None)
    for line in (b'1\t{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}', b"\xff", b"#hello " + b"[" * 5000):
        assert first_answer(broker.home, line)[0] == "refused"
    assert stat.S_IMODE((broker.home / "mcp.sock").stat().st_mode) == 0o600
    assert "Traceback" not in broker.log


@contextmanager
def as_nobody():
    """The kernel notes who connects or listens. Nothing else should be done meanwhile."""
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@as_root
@pytest.mark.slow
def test_another_user_is_refused_with_a_good_key_even_if_the_modes_let_it_in():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as connection:
        broker = Broker(Path(folder), CONFIG).start()
        try:
            for path in (broker.folder, broker.home, broker.home / "mcp.sock"):
                path.chmod(0o777)
            greeting = hello(broker)
            with as_nobody():
                connection.connect(str(broker.home / "mcp.sock"))
            with suppress(BrokenPipeError):
                connection.sendall(greeting + b"\n")
            word, said = homesocket.read_remark(connection.recv(4096))
            assert (word, "own user" in said["message"]) == ("refused", True)
        finally:
            broker.close()


@as_root
@pytest.mark.slow
def test_a_socket_of_another_user_is_told_nothing_and_the_relay_goes_by_http(serve, launch):
    broker = serve(CONFIG)
    (broker.home / "mcp.sock").unlink()
    with socket.socket(socket.AF_UNIX) as listener, homesocket.address_in(str(broker.home)) as address:
        listener.bind(address)
        with as_nobody():
            listener.listen()
        assert launch(broker, "legacy").call("echo", a=1) == {"a": 1}
        with listener.accept()[0] as connection:
            assert connection.recv(1) == b""


@pytest.mark.slow
def test_a_home_too_long_for_an_address_has_its_socket_also_after_a_crash(tmp_path, launch):
    broker = Broker(tmp_path / ("long-é-" * 25), CONFIG)
    try:
        broker.start().kill()
        assert (broker.home / "mcp.sock").is_socket()
        assert launch(broker.start(), "legacy", cwd=tmp_path).call("whoami")["cwd"] == str(tmp_path)
    finally:
        broker.close()
    assert not (broker.home / "mcp.sock").exists()


@pytest.mark.slow
def test_a_door_that_is_off_has_no_socket(serve, launch):
    broker = serve(CONFIG | {"doors": {"mcp": "off"}})
    assert "door is off" in launch(broker, "legacy").response(1)["error"]["message"]


@pytest.mark.slow
def test_relays_start_one_broker_which_stays_stopped_until_a_call_needs_it(stopped, launch):
    clients = legacy, modern, _ = [launch(stopped, era) for era in ("legacy", "modern", "legacy")]
    assert [client.call("count") for client in clients] == [{"count": 1}] * 3
    assert (stopped.home / "broker.log").read_text().count(" is ready") == 1

    stopped.run("stop")
    assert legacy.response(legacy.send("ping"))["result"] == {}
    assert "No broker is running" in legacy.response(legacy.send("tools/list"))["error"]["message"]
    assert autostart.running(Home(stopped.home)) is None

    for client in (modern, legacy):
        assert text_of(client.response(client.begin("count"))).startswith("STATE_LOST: ")
        assert client.call("count") == {"count": 1}
    assert legacy.told("notifications/tools/list_changed")


@pytest.mark.slow
def test_a_broker_that_cannot_start_is_explained_to_the_client_and_tried_again(stopped, launch):
    stopped.configure(CONFIG | {"mcpServer": {}})
    legacy, modern = launch(stopped, "legacy"), launch(stopped, "modern")
    for error in (legacy.response(1)["error"], modern.response(modern.send("tools/list"))["error"]):
        assert (error["data"]["reason"], "mcpServer" in error["message"]) == ("CANNOT_START", True)
    assert legacy.end().count("The broker did not start") == 1

    stopped.configure(CONFIG)
    eventually(lambda: "result" in modern.response(modern.send("tools/list")))


@pytest.mark.slow
def test_a_client_that_does_not_read_holds_up_nobody_and_loses_nothing(broker, launch):
    size, count = 2**21, 40
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "talk__big", "arguments": {"size": size}}}
    with subprocess.Popen([BIN / "substrate", "stdio", "--as", "ada"], env=broker.env, **pipes) as relay:
        relay.stdin.write(b"".join(json.dumps(call | {"id": number}).encode() + b"\n" for number in range(count)))
        relay.stdin.flush()
        done = "select count(*) from calls where tool = 'talk.big' and state = 'succeeded'"
        eventually(lambda: broker.sql(done)[0][0] == count)
        assert launch(broker, "legacy").call("echo", a=1) == {"a": 1}
        assert psutil.Process(relay.pid).memory_info().rss < 4 * LARGEST_BACKLOG < size * count
        responses = [json.loads(relay.stdout.readline()) for _ in range(count)]
    assert {one["id"]: len(text_of(one)) for one in responses} == dict.fromkeys(range(count), size)
