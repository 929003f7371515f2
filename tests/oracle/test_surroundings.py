"""An imported server runs where, and with what, its client would have run it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from substrate.base.home import Home
from substrate.client import autostart
from tests.oracle.client import ERAS
from tests.oracle.support import mirror

DESKTOP = {"DISPLAY": ":7", "SSH_AUTH_SOCK": "/nowhere/agent", "DOCKER_HOST": "unix:///nowhere/docker", "EMPTY": ""}


def surroundings(client, *variables):
    return json.loads(client.text("surroundings", variables=variables))


@pytest.mark.parametrize("file", [".mcp.json", "~/.claude.json", ".cursor/mcp.json", "~/.cursor/mcp.json"])
def test_each_window_gives_its_own_folder_and_variables_and_the_entrys_win(oracle, file):
    def scenario(route):
        (other := route.place / "größere Sache").mkdir()
        first = route.connect(env=DESKTOP | {"MODE": "the client's"})
        second = route.connect(folder=other, env={"DISPLAY": ":8"})
        return [surroundings(client, *DESKTOP, "MODE", "HOME", "PATH") for client in (first, second)]

    first, second = oracle.compare(
        mirror() | {"env": {"MODE": "the entry's"}}, scenario, routes=["imported"], file=file
    )
    assert (first["folder"], first["env"]["DISPLAY"], first["env"]["MODE"]) == (
        str(oracle.project),
        ":7",
        "the entry's",
    )
    assert (second["env"]["DISPLAY"], second["env"]["DOCKER_HOST"]) == (":8", None)


def test_nothing_of_the_brokers_own_environment_reaches_the_server(oracle):
    def scenario(route):
        del route.env["TZ"], route.env["https_proxy"]
        return surroundings(route.connect(), "TZ", "https_proxy", "SUBSTRATE_HOME")["env"]

    env = {"TZ": "UTC", "https_proxy": "http://127.0.0.1:9"}
    assert set(oracle.compare(mirror(), scenario, routes=["imported"], env=env).values()) == {None}


def test_a_copy_of_a_projects_file_serves_the_copy(oracle):
    def scenario(route):
        copy = shutil.copytree(route.project, route.place / "copy")
        route.file = copy / route.file.name
        return surroundings(route.connect(folder=copy))["folder"]

    assert oracle.compare(mirror(), scenario, routes=["imported"]).endswith("/copy")


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("~/.cursor/mcp.json", ["${workspaceFolder}/data", "${env:STAGE}", "${workspaceFolderBasename}"]),
        ("~/.claude.json", ["./data", "${STAGE}", "${UNSET:-project}"]),
    ],
)
def test_references_get_the_values_that_the_client_has(oracle, file, words):
    def scenario(route):
        return [surroundings(route.connect(env={"STAGE": stage}), "COPY") for stage in ("test", "live")]

    server = mirror()
    server |= {"args": server["args"] + words, "env": {"COPY": words[1]}}
    test, live = oracle.compare(server, scenario, routes=["imported"], file=file)
    assert (test["args"][1:], live["env"]) == (["test", "project"], {"COPY": "live"})


@pytest.mark.parametrize("era", ERAS)
def test_the_server_is_told_the_era_name_capabilities_and_roots_of_each_client(oracle, era):
    def scenario(route):
        bare, able = route.connect(era=era), route.connect(era=era, roots=[route.project], answers={"sampling": {}})
        for client in (bare, able):
            for part in ("protocolVersion", "capabilities", "clientInfo"):
                client.call("greeting", {"part": part})
        return [client.text("ask", kind="roots") for client in (bare, able)]

    bare, able = oracle.compare(mirror(), scenario, routes=["imported"])
    assert "default is used" in bare
    assert oracle.project.as_uri() in able


@pytest.mark.parametrize("era", ERAS)
def test_at_the_door_too_a_server_is_told_only_what_its_caller_can_do(oracle, era):
    def scenario(route):
        bare, able = route.connect(era=era), route.connect(era=era, answers={"elicitation": {"action": "cancel"}})
        bare.call("greeting", {"part": "protocolVersion"})
        return [client.text("ask", kind="elicitation") for client in (bare, able)]

    bare, able = oracle.compare(mirror(), scenario, routes=["door", "combined"])
    assert "default is used" in bare
    assert "cancel" in able


def test_ten_windows_open_at_once_after_a_reboot(oracle):
    def scenario(route):
        if route.broker:
            route.broker.kill()
            route.cleanup.callback(autostart.stop, Home(route.broker.home))
        with ThreadPoolExecutor(10) as pool:
            windows = list(pool.map(lambda _: route.connect(), range(10)))
        route.transcript.clear()  # whose greeting came first is a matter of timing
        for number, window in enumerate(windows):
            window.call("remember", {"window": number})
        return [json.loads(window.text("remember"))["window"] for window in windows]

    config = {"grpc": "127.0.0.1:0", "http": "127.0.0.1:0"}
    assert oracle.compare(mirror(), scenario, routes=["imported"], config=config) == list(range(10))
