"""A real broker serves clients' files as they are."""

import socket

import pytest

from tests.adapters.mcp.clients.samples import ENVIRONMENT, LITERAL, SAMPLES, TOKEN, token_of_local, write
from tests.adapters.mcp.upstream.servers.unruly_http import UnrulyHttp
from tests.adapters.mcp.upstream.support import reaches, unruly


def names(broker):
    return {provider["name"] for provider in broker.admin("status")["providers"]}


def test_a_clients_file_is_served_and_left_alone(serve):
    broker = serve(start=False, env=ENVIRONMENT)
    broker.config = SAMPLES["codex"].write(broker.folder)
    broker.start()
    assert token_of_local(broker.client()) == TOKEN
    assert broker.provider("off")["state"] == "disabled"
    assert "include:" in broker.run("wrap", "more", "--", "true", status=2).stderr
    assert "plain `substrate serve`" in broker.run("import", broker.config, "--yes", status=2).stderr
    assert broker.config.read_text() == SAMPLES["codex"].text
    broker.stop()
    assert str(broker.home / "substrate.yaml") in broker.run("wrap", "more", "--", "true").stdout


def test_the_flags_of_serve_say_whose_file_it_is_and_which_url_is_our_own(serve):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    broker = serve(start=False, env=ENVIRONMENT, args=["--client", "gemini", "--http", address])
    servers = {"local": unruly(env={"TOKEN": "$TOKEN"}), "loop": {"httpUrl": f"http://{address}/mcp"}}
    broker.config = write(broker.folder / "plain.json", {"mcpServers": servers})
    broker.start().run("reload")
    assert names(broker) == {"local"}
    assert token_of_local(broker.client()) == TOKEN


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(env=ENVIRONMENT)


def test_included_files_are_hashed_and_read_again_on_a_reload(broker):
    file = write(broker.folder / ".mcp.json", {"mcpServers": {"first": unruly()}})
    broker.configure({"include": [".mcp.json", {"path": "absent.json", "optional": True}]})
    before = broker.json("reload")["config_hash"]
    pids = reaches(broker, "first", "ready")["pids"]

    write(file, {"mcpServers": {"first": unruly(), "second": unruly(), "us": {"url": f"{broker.http}/mcp"}}})
    assert broker.json("reload")["config_hash"] != before
    assert names(broker) == {"first", "second"}
    assert broker.provider("first")["pids"] == pids

    write(file, '{"mcpServers": {\n"first": {"command": "x"}\n"second": {}}}')
    assert f"{file}:3: this is not JSON" in broker.run("reload", status=2).stderr
    file.unlink()
    assert f"substrate.yaml:3: include[0]: Cannot read {file}" in broker.run("reload", status=2).stderr
    assert names(broker) == {"first", "second"}


def test_of_two_servers_with_one_name_the_configs_own_wins_and_then_the_first_included(broker):
    for name in ("one", "two"):
        write(
            broker.folder / f"{name}.json", {"mcpServers": dict.fromkeys(("own", "both"), unruly(env={"FROM": name}))}
        )
    broker.configure({"mcpServers": {"own": unruly(env={"FROM": "config"})}, "include": ["one.json", "two.json"]})
    warnings = broker.run("reload").stderr
    origins = [broker.client().call(f"{name}.whoami", {}).value["env"]["FROM"] for name in ("own", "both")]
    assert origins == ["config", "one"]
    for said in (warnings, broker.run("config", "check", broker.config).stderr):
        assert f"mcpServers.both: left out, because both in {broker.folder / 'one.json'} comes first" in said


def test_an_included_server_that_is_named_like_an_agent_is_reported_and_the_rest_start(broker):
    broker.enrol("github")
    file = write(broker.folder / ".mcp.json", {"mcpServers": {"GitHub": unruly(), "plain": unruly()}})
    broker.configure({"include": ".mcp.json"})
    assert f"{file}:3: mcpServers.GitHub: left out, because an agent" in broker.run("reload").stderr
    reaches(broker, "plain", "ready")
    assert names(broker) == {"plain"}
    broker.configure({"mcpServers": {"GitHub": unruly()}})
    assert "an agent is or was called GitHub" in broker.run("reload", status=2).stderr


def test_nothing_but_a_servers_own_command_is_run(broker):
    mark = broker.folder / "ran"
    helped = {"type": "http", "url": "http://127.0.0.1:9/mcp", "headersHelper": f"touch {mark}"}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]}
    file = write(broker.folder / ".mcp.json", {"mcpServers": {"helped": helped, "plain": unruly()}, "hooks": hooks})
    broker.configure({"include": ".mcp.json"})
    broker.run("reload")
    reaches(broker, "plain", "ready")
    assert reaches(broker, "helped", "failed")["cause"].startswith(f"{file}:6: mcpServers.helped.headersHelper: ")
    assert not mark.exists()


def test_headers_come_from_files_and_a_reload_takes_up_a_new_secret(broker):
    write(broker.folder / "secrets.env", f"KEY={LITERAL}\n")
    with UnrulyHttp() as server:
        headers = {"Authorization": "Bearer ${file:token}", "X-Key": "${KEY}"}
        broker.configure({"mcpServers": {"web": {"url": server.url, "headers": headers, "env_file": "secrets.env"}}})
        for token in ("first-token", "second-token"):
            write(broker.folder / "token", f"{token}\n")
            broker.run("reload")
            reaches(broker, "web", "ready")
            sent = {(request["headers"]["authorization"], request["headers"]["x-key"]) for request in server.requests}
            assert (f"Bearer {token}", LITERAL) in sent
        broker.configure({})
        broker.run("reload")


def test_secrets_from_files_are_hidden_and_a_bad_file_is_named(broker):
    write(broker.folder / "good.env", f"PLAIN={LITERAL}\n")
    write(broker.folder / "bad.env", "A=1\n\nnot a pair\n")
    write(broker.folder / "token", "token-in-a-file")
    leak = {"command": "sh", "args": ["-c", "echo $PLAIN $0 >&2; exit 1", "${file:token}"], "env_file": "good.env"}
    servers = {"leak": leak, "bad": unruly(env_file="bad.env"), "folder": unruly(env={"A": "${file:home}"})}
    broker.configure({"mcpServers": servers})
    broker.run("reload")
    assert reaches(broker, "leak", "failed")["stderr"][-1] == "[hidden] [hidden]"
    assert "bad.env:3: write this line like NAME=value" in reaches(broker, "bad", "failed")["cause"]
    assert "`env.A`: Cannot read" in reaches(broker, "folder", "failed")["cause"]
    assert LITERAL not in broker.log


def test_a_projects_servers_that_the_user_declined_in_claude_code_are_not_started(serve, tmp_path):
    project = tmp_path / "project"
    servers = {name: unruly() for name in ("wanted", "local", "shared", "everywhere", "answered", "toggled")}
    write(project / ".mcp.json", {"mcpServers": servers})
    write(project / ".claude" / "settings.local.json", {"disabledMcpjsonServers": ["local"]})
    write(project / ".claude" / "settings.json", {"disabledMcpjsonServers": ["shared"]})
    write(tmp_path / ".claude" / "settings.json", {"disabledMcpjsonServers": ["everywhere"]})
    projects = {
        str(project): {"disabledMcpjsonServers": ["answered"], "disabledMcpServers": ["toggled"]},
        "/elsewhere": {"disabledMcpjsonServers": ["wanted"]},
    }
    write(tmp_path / ".claude.json", {"projects": projects})
    broker = serve({"include": [str(project / ".mcp.json")]}, env={"HOME": str(tmp_path)})
    reaches(broker, "wanted", "ready")
    assert {name for name in servers if broker.provider(name)["state"] != "disabled"} == {"wanted"}
