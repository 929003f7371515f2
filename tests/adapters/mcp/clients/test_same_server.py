"""A client that launches a pointer gets the process that it would have got from the server's own entry."""

import json
import shutil
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from substrate.daemon.config import load_config
from tests.adapters.mcp.clients.importing import CONFIG, launch, window
from tests.adapters.mcp.clients.samples import SCRIPT, write
from tests.adapters.mcp.oauth.proxies import Proxy
from tests.adapters.mcp.upstream.servers.unruly_http import UnrulyHttp
from tests.adapters.mcp.upstream.support import unruly

pytestmark = pytest.mark.usefixtures("commands_in_this_process")

WHERE = ("mcpServers", "a")


def server(*args, **keys):
    return {"command": sys.executable, "args": ["-S", SCRIPT, "legacy", *args], **keys}


def copy_of(broker, name="a"):
    return load_config(broker.config).sections["mcpServers"][name]


def test_a_copied_file_works_in_the_second_checkout(broker, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    write(first / "bin" / "server", f'#!/bin/sh\nexec {sys.executable} -S {SCRIPT} legacy "$0"\n').chmod(0o755)
    file = write(first / ".mcp.json", {"mcpServers": {"a": {"command": "bin/server"}}})
    assert broker.json("import", file, "--yes")["untried"] == []
    assert broker.client().call("a.whoami").value["cwd"] == str(first)
    shutil.move(first, second)
    words, folder, variables = launch(second / ".mcp.json", WHERE, second, variables={"DISPLAY": ":7"})
    assert (words[-1], folder, variables["DISPLAY"]) == (str(second / "bin" / "server"), str(second), ":7")


@pytest.mark.parametrize(
    ("path", "where", "entry", "values"),
    [
        (
            "~/.cursor/mcp.json",
            WHERE,
            server("${workspaceFolder}/docs", "${workspaceFolderBasename}", env={"KEY": "<${env:ONLY_THERE}>"}),
            {"${workspaceFolder}": "/src/shop", "${workspaceFolderBasename}": "shop", "${env:ONLY_THERE}": "k"},
        ),
        (
            ".vscode/mcp.json",
            ("servers", "a"),
            server("${input:a-b}", "${input:a.b}", "${command:pick}", cwd="${workspaceFolder}/sub"),
            {"${input:a-b}": "one", "${input:a.b}": "two", "${command:pick}": "three", "${workspaceFolder}": "."},
        ),
        (
            ".mcp.json",
            WHERE,
            server("${A:-x}", "${A:-y}", "${UNSET}", "."),
            {"${A:-x}": "x", "${A:-y}": "y"},
        ),
        ("~/.gemini/settings.json", WHERE, server(".", cwd="sub", env={"KEY": "${API_KEY}"}), {"${API_KEY}": "k"}),
        (
            ".roo/mcp.json",
            WHERE,
            server("${workspaceFolder}", "${userHome}", env={"KEY": "${env:KEY}"}),
            {"${workspaceFolder}": "/src/shop", "${env:KEY}": "k"},
        ),
        (
            "opencode.json",
            ("mcp", "a"),
            {"type": "local", "command": [sys.executable, *server("{file:key}")["args"]], "cwd": "sub"}
            | {"environment": {"KEY": "{env:KEY}", "TEXT": "${HOME}"}},
            {"{file:key}": "of this checkout", "{env:KEY}": "k"},
        ),
    ],
    ids=["cursor", "vscode", "claude-code", "gemini", "roo", "opencode"],
)
def test_the_client_still_decides_the_folder_and_the_values(broker, tmp_path, monkeypatch, path, where, entry, values):
    monkeypatch.setitem(broker.env, "HOME", str(tmp_path / "user"))
    file = tmp_path / "user" / path[2:] if path.startswith("~") else tmp_path / "first" / path
    write(file, {where[0]: {"a": entry}})
    for checkout in ("first", "second"):
        (tmp_path / checkout / "sub").mkdir(parents=True)
    direct = launch(file, where, tmp_path / "second", values=values, variables={"SSH_AUTH_SOCK": "/run/agent"})
    assert broker.json("import", file, "--yes")["moved"] == ["a"]
    assert launch(file, where, tmp_path / "second", values=values, variables={"SSH_AUTH_SOCK": "/run/agent"}) == direct


def test_each_checkout_has_its_own_env_file(broker, tmp_path):
    file = write(tmp_path / "first" / ".cursor" / "mcp.json", {"mcpServers": {"a": server(envFile=".env")}})
    for checkout in ("first", "second"):
        write(tmp_path / checkout / ".env", f"DATABASE={checkout}\n")
    broker.run("import", file, "--yes")
    _, _, variables = launch(file, WHERE, tmp_path, values={"${workspaceFolder}": tmp_path / "second"})
    assert variables["DATABASE"] == "second"


def test_a_project_that_is_named_holds_for_every_session_and_at_the_next_import(broker, tmp_path):
    file = write(tmp_path / ".cursor" / "mcp.json", {"mcpServers": {"a": server("${workspaceFolder}")}})
    (project := tmp_path / "shop").mkdir()
    broker.run("import", file, "--yes", "--workspace", project)
    words, folder, _ = launch(file, WHERE, tmp_path, values={"${workspaceFolder}": tmp_path})
    assert words[-1] == folder == str(project)
    assert broker.json("import", file, "--yes")["planned"] == []


def test_codex_is_told_to_pass_on_the_variables_of_a_servers_headers(broker, tmp_path, monkeypatch):
    monkeypatch.setitem(broker.env, "WEB_TOKEN", "of-the-shell")
    with UnrulyHttp() as web:
        text = (
            f'[mcp_servers.a]\nurl = "{web.url}"\nbearer_token_env_var = "WEB_TOKEN"\nenv_http_headers = {{X = "B"}}\n'
        )
        file = write(tmp_path / ".codex" / "config.toml", text)
        broker.run("import", file, "--yes")
        assert {request["headers"]["authorization"] for request in web.requests} == {"Bearer of-the-shell"}
    assert {"WEB_TOKEN", "B", "HTTPS_PROXY"} <= set(tomllib.loads(file.read_text())["mcp_servers"]["a"]["env_vars"])


@pytest.mark.parametrize("path", [".roo/mcp.json", "cline_mcp_settings.json"])
def test_a_client_that_passes_on_few_variables_hands_over_its_proxy(broker, tmp_path, monkeypatch, path):
    with UnrulyHttp() as web, Proxy(port := urlsplit(web.url).port) as proxy:
        monkeypatch.setitem(broker.env, "http_proxy", proxy.address)
        file = write(tmp_path / path, {"mcpServers": {"a": {"url": web.url.replace("127.0.0.1", "tools.test")}}})
        broker.run("import", file, "--yes")
        proxy.take()
        with window(file, WHERE, tmp_path, values={"${env:http_proxy}": proxy.address}):
            assert {(asked.host, asked.port) for asked in proxy.take()} == {("tools.test", port)}


def test_a_shell_that_manages_another_broker_does_not_divert_a_pointer(broker, tmp_path):
    file = write(tmp_path / ".mcp.json", {"mcpServers": {"a": server()}})
    broker.run("import", file, "--yes")
    assert launch(file, WHERE, tmp_path, variables={"SUBSTRATE_URL": "not this one"})[1] == str(tmp_path)


def test_the_trial_pins_nothing_for_the_client(broker, tmp_path):
    source = Path(SCRIPT).read_text().replace('"inputSchema": {}', '"inputSchema": {"maxProperties": len(os.environ)}')
    file = write(
        tmp_path / ".mcp.json", {"mcpServers": {"a": {"command": sys.executable, "args": ["-S", "fickle.py"]}}}
    )
    write(tmp_path / "fickle.py", source)
    assert broker.json("import", file, "--yes")["untried"] == []
    assert launch(file, WHERE, tmp_path)[1] == str(tmp_path)


def test_the_clients_own_settings_stay_with_it_and_are_not_applied_twice(broker, tmp_path):
    own = {"timeout": 120, "disabledTools": ["crash"], "alwaysAllow": ["echo"], "watchPaths": ["server.py"]}
    file = write(tmp_path / ".roo" / "mcp.json", {"mcpServers": {"a": unruly() | own}})
    broker.run("import", file, "--yes")
    assert own.items() <= json.loads(file.read_text())["mcpServers"]["a"].items()
    assert (copy_of(broker).call_timeout, copy_of(broker).exclude_tools) == (None, ())


def test_two_clients_share_one_copy_and_each_brings_its_folder_only_while_it_is_imported(broker, tmp_path):
    files = [write(tmp_path / name, {"mcpServers": {"a": unruly()}}) for name in (".cursor/mcp.json", ".roo/mcp.json")]
    assert [broker.json("import", file, "--yes")["moved"] for file in files] == [["a"], ["a"]]
    assert copy_of(broker).imported_for == ("cursor", "roo")
    broker.run("import", "--undo", files[0], "--yes")
    assert copy_of(broker).imported_for == ("roo",)
    assert launch(files[1], WHERE, tmp_path / ".roo")[1] == str(tmp_path / ".roo")
    broker.run("import", "--undo", files[1], "--yes")
    assert broker.config.read_text() == CONFIG


def test_what_is_changed_in_a_pointer_reaches_the_server_and_outlives_an_undo(broker, tmp_path):
    file = write(tmp_path / ".cursor" / "mcp.json", {"mcpServers": {"a": unruly(env={"KEY": "old", "B": "b"})}})
    broker.run("import", file, "--yes")
    pointer = json.loads(file.read_text())["mcpServers"]["a"]
    write(file, {"mcpServers": {"a": pointer | {"env": {"KEY": "rotated"}, "cwd": ".cursor"}}})
    assert "changed since the import" in broker.run("doctor").stdout
    assert "rotated" not in broker.run("import", file, "--yes").stdout + file.read_text()
    _, folder, variables = launch(file, WHERE, tmp_path)
    assert (folder, variables["KEY"]) == (str(file.parent), "rotated")
    broker.run("import", "--undo", file, "--yes")
    assert json.loads(file.read_text())["mcpServers"]["a"] == unruly(env={"KEY": "rotated", "B": "b"}, cwd=".cursor")
    assert broker.config.read_text() == CONFIG
