"""Logins to an imported server, whose address, secret and proxy only its client's session knows."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.adapters.mcp.oauth.proxies import Proxy
from tests.adapters.mcp.oauth.world import AuthorizationServer, ProtectedServer, leaked, log_in, refusal
from tests.nursery import talking_to

pytestmark = pytest.mark.slow

SECRET = "made-up-secret-90c2"
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@pytest.fixture
def world(serve):
    """`tickets` needs the variables in `env`. `plain` needs none."""
    with AuthorizationServer() as issuer, ProtectedServer(issuer) as server, ProtectedServer(issuer) as plain:
        issuer.clients["ours"] = SECRET
        server.url, login = f"http://tools.test:{server.port}", f"http://login.test:{issuer.port}"
        server.mcp = server.metadata["resource"] = f"{server.url}/mcp"
        issuer.metadata["token_endpoint"] = f"{login}/token"
        imported = {"isolation": "per-session", "imported_for": ["editor"]}
        tickets = {"url": "${TICKETS}", "oauth": {"client_id": "ours", "client_secret": "${SECRET}"}}
        servers = {"tickets": imported | tickets, "plain": imported | {"url": plain.mcp}}
        broker = serve({"mcpServers": servers, "outgoing": {"allow": [issuer.url, login]}})
        broker.run("agent", "add", "editor", "--allow", "tickets.*", "--allow", "plain.*")
        with Proxy(issuer.port, server.port) as proxy:
            env = {"TICKETS": server.mcp, "SECRET": SECRET, "http_proxy": proxy.address, "no_proxy": "other.test"}
            yield SimpleNamespace(broker=broker, issuer=issuer, plain=plain, proxy=proxy, env=env)
        assert not leaked(broker, [SECRET, *issuer.secrets])


@contextmanager
def window(world, server="tickets"):
    """A client's session. Yields a function that makes a request, and keeps the notifications in its `heard`."""
    with talking_to(["stdio", "--as", "editor", "--server", server], env=world.broker.env | world.env) as bridge:

        def ask(method, **params):
            print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=bridge.stdin)
            bridge.stdin.flush()
            for line in bridge.stdout:
                if line.startswith("{") and "id" in (message := json.loads(line)):
                    return json.dumps(message)
                ask.heard += line
            raise AssertionError(ask.heard)

        ask.heard = ""
        ask.greeting = ask("initialize", **HELLO)
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=bridge.stdin)
        yield ask


def test_a_login_is_made_with_the_terminals_variables_and_renewed_with_the_sessions(world):
    assert "ready, with 4 tools" in log_in(world.broker, "tickets", user="ada", **world.env)
    assert {asked.host for asked in world.proxy.take()} == {"tools.test", "login.test"}
    world.issuer.valid.clear()
    with window(world) as ask:
        assert '"ada"' in ask("tools/call", name="whoami")
    assert {asked.host for asked in world.proxy.take()} == {"tools.test", "login.test"}
    assert "were revoked" in world.broker.run("logout", "tickets", env=world.env).stdout


@pytest.mark.parametrize("whose", [(), ("--as", "editor")])
def test_an_open_session_lends_its_variables_to_a_login_and_has_the_tools_at_once(world, whose):
    assert "variables are set" in world.broker.run("login", "tickets", *whose, status=1).stderr
    with window(world) as ask:
        assert "substrate login tickets" in ask("tools/call", name="whoami")
        assert "ready, with 4 tools" in log_in(world.broker, "tickets", *whose, user="ada")
        assert '"ada"' in ask("tools/call", name="whoami")
        assert "of_ada" in ask("tools/list") and "notifications/tools/list_changed" in ask.heard
        world.broker.run("logout", "tickets", *whose)
        assert "substrate login tickets" in ask("tools/call", name="whoami")


def test_a_server_that_import_left_behind_for_a_login_gets_one_through_the_terminals_proxy(world, tmp_path):
    broker, file = world.broker, tmp_path / ".mcp.json"
    file.write_text(json.dumps({"mcpServers": {"moving": {"url": world.env["TICKETS"]}}}))
    env = world.env | {"HOME": str(tmp_path), "CLAUDE_CONFIG_DIR": str(tmp_path)}
    assert "`substrate login moving" in broker.json("import", file, "--yes", status=1, env=env)["failed"]["moving"]
    assert "ready, with 4 tools" in log_in(broker, "moving", user="ada", **env)
    assert broker.json("import", file, "--yes", env=env)["moved"] == ["moving"]
    broker.run("import", "--undo", file, "--yes", env=env)
    assert not any("moving.*" in agent["allow"] for agent in broker.admin("agent_list")["agents"])


def test_an_agent_has_no_use_of_anothers_session(world):
    stranger = world.broker.enrol("stranger", "tickets.*")
    with window(world):
        assert refusal(stranger, "substrate.login_start", {"provider": "tickets", "port": 1}).reason == "NOT_FOUND"


def test_a_server_that_waits_for_a_session_takes_a_login_for_any_agent_until_it_is_removed(world):
    world.issuer.metadata["token_endpoint"] = f"{world.issuer.url}/token"
    bob = world.broker.enrol("bob", "plain.*")
    assert "ready, with 4 tools" in log_in(world.broker, "plain", "--for", "bob", user="robert")
    assert bob.call("plain.whoami").text == "robert"
    world.broker.configure({})
    world.broker.admin("reload")
    assert "No server called" in world.broker.run("login", "plain", status=1).stderr
