import json
import re
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import parse_qs

import psutil
import pytest

import substrate
from substrate import SubstrateError
from tests.adapters.mcp.oauth.sites import Site
from tests.adapters.mcp.oauth.world import (
    AuthorizationServer,
    ProtectedServer,
    consent,
    get,
    leaked,
    log_in,
    logging_in,
    refusal,
)
from tests.adapters.mcp.upstream.support import reaches, tool_names, unruly
from tests.harness import PATIENCE, eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(args=["--log-level", "debug"])


@pytest.fixture
def world(broker):
    """A fresh pair of servers behind the broker, under a name of their own, and two agents that may use them."""
    with AuthorizationServer() as authority, ProtectedServer(authority) as server:
        name = f"tickets-{uuid.uuid4().hex[:6]}"

        def configure(allow=authority.url, others=None, **entry):
            servers = {name: {"url": server.mcp, **entry}, **(others or {})}
            broker.configure({"mcpServers": servers, "outgoing": {"allow": allow}})
            broker.admin("reload")

        configure()
        agents = {agent: broker.enrol(f"{agent}-{name}", f"{name}.*") for agent in ("alice", "bob")}
        yield SimpleNamespace(
            authority=authority,
            server=server,
            name=name,
            configure=configure,
            whoami=f"{name}.whoami",
            as_alice=(name, "--as", f"alice-{name}"),
            **agents,
        )
        assert not leaked(broker, authority.secrets)


def test_a_call_is_refused_with_the_command_and_works_at_once_after_it(broker, world):
    assert reaches(broker, world.name, "failed")["cause"].endswith(f"Run `substrate login {world.name}`.")
    refused = refusal(world.alice, world.whoami)
    assert (refused.reason, refused.call.state) == ("LOGIN_REQUIRED", "refused")
    assert refused.details["command"] == "substrate login " + " ".join(world.as_alice)
    assert "ready, with 4 tools" in log_in(broker, *world.as_alice, user="ada")
    assert world.alice.call(world.whoami).text == "ada"
    status = broker.provider(world.name)
    assert (status["state"], status["tools"]) == ("ready", 4)
    assert f"--as bob-{world.name}" in refusal(world.bob, world.whoami).message
    assert tool_names(world.bob) == set()
    assert "substrate.login_finish" in broker.run("audit", "log", "--agent", f"alice-{world.name}").stdout


def test_wrap_points_to_the_login(broker, world):
    assert broker.run("wrap", "wrapped", world.server.mcp).stdout.endswith("Run `substrate login wrapped`.\n")


def test_an_agents_own_login_comes_before_the_shared_one_until_it_logs_out(broker, world):
    assert "every agent" in log_in(broker, world.name, user="team")
    assert world.alice.call(world.whoami).text == "team"
    log_in(broker, world.name, "--for", f"alice-{world.name}", user="ada")
    assert refusal(world.alice, world.whoami).reason == "STATE_LOST"
    assert [agent.call(world.whoami).text for agent in (world.alice, world.bob)] == ["ada", "team"]
    assert tool_names(world.alice) ^ tool_names(world.bob) == {f"{world.name}.of_ada", f"{world.name}.of_team"}
    assert "were revoked" in broker.run("logout", *world.as_alice).stdout
    assert {grant["user"] for grant in world.authority.valid.values()} == {"team"}
    assert refusal(world.alice, world.whoami).reason == "STATE_LOST"
    assert world.alice.call(world.whoami).text == "team"
    broker.run("logout", world.name)
    assert refusal(world.alice, world.whoami).reason == "LOGIN_REQUIRED"
    assert "There was no shared login" in broker.run("logout", world.name).stdout


def test_on_a_headless_host_the_redirect_is_pasted(broker, world):
    said = log_in(
        broker, world.name, user="ada", paste=lambda url: f"oops\n\n{url.replace('state=', 'state=x')}\n '{url}' "
    )
    assert said.count("Paste the whole address") == 2
    assert world.bob.call(world.whoami).text == "ada"


@pytest.mark.parametrize("how", ["by the clock", "by the server's word"])
def test_a_token_that_expires_under_twenty_concurrent_calls_is_refreshed_once(broker, world, how):
    authority = world.authority
    lifetime = authority.first_lifetime = 3 if how == "by the clock" else 3600
    log_in(broker, world.name, user="ada")
    ends = time.monotonic() + lifetime
    assert world.alice.call(world.whoami).text == world.bob.call(world.whoami).text == "ada"
    if how == "by the clock":
        eventually(lambda: time.monotonic() > ends)
    else:
        authority.valid.clear()
    authority.before_refresh = lambda: eventually(lambda: broker.admin("status")["running_calls"] == 20)
    with ThreadPoolExecutor(20) as pool:
        texts = list(pool.map(lambda agent: agent.call(world.whoami).text, [world.alice, world.bob] * 10))
    assert (texts, len(authority.grants("refresh_token"))) == (["ada"] * 20, 1)


def test_a_rotated_refresh_token_outlives_its_caller_a_reload_and_a_restart(broker, world):
    log_in(broker, *world.as_alice, user="ada")
    authority, release = world.authority, threading.Event()
    authority.valid.clear()
    authority.before_refresh = lambda: release.wait(PATIENCE)
    with pytest.raises(SubstrateError, match="TIMEOUT"):
        world.alice.call(world.whoami, timeout=0.3)
    world.configure(idle="1h")
    broker.process.terminate()
    eventually(lambda: broker.log.rstrip().endswith("Stopping"))
    release.set()
    broker.process.wait(PATIENCE)
    authority.valid.clear()
    alice = broker.start().client(f"alice-{world.name}")
    assert world.whoami in tool_names(alice)
    assert (alice.call(world.whoami).text, len(authority.grants("refresh_token"))) == ("ada", 2)


def test_an_outage_of_the_issuer_keeps_the_login_and_a_refusal_ends_it_with_no_fallback(broker, world):
    authority = world.authority
    log_in(broker, world.name, user="team")
    log_in(broker, *world.as_alice, user="ada")
    working, authority.routes["/token"] = authority.routes["/token"], lambda _: (503, b"")
    authority.valid.clear()
    assert refusal(world.alice, world.whoami).reason == "PROVIDER_UNAVAILABLE"
    authority.routes["/token"] = working
    eventually(lambda: world.alice.call(world.whoami, check=False).state == "succeeded")
    assert world.bob.call(world.whoami).text == "team"
    authority.end_logins()
    for _ in range(3):
        assert refusal(world.alice, world.whoami).details["command"].endswith(f"--as alice-{world.name}")
    assert refusal(world.bob, world.whoami).details["command"] == f"substrate login {world.name}"


def test_a_scope_that_is_lacking_is_named_and_added_to_those_held(broker, world):
    log_in(broker, *world.as_alice, user="ada")
    command = refusal(world.alice, f"{world.name}.erase").details["command"]
    assert command.endswith("--scope write") and world.alice.call(world.whoami).text == "ada"
    log_in(broker, *command.split()[2:], user="ada")
    assert [seen.query["scope"] for seen in world.authority.requests("/authorization")] == ["read", "read write"]
    assert world.alice.call(f"{world.name}.erase").text == "ada"
    calls = [seen for seen in world.server.requests("/mcp") if b"tools/call" in seen.body]
    assert len({seen.headers["mcp-session-id"] for seen in calls}) == 1


def test_no_token_reaches_a_child_a_log_or_the_record_and_the_callers_never_goes_upstream(broker, world):
    log_in(broker, world.name, user="ada")
    world.configure(others={"child": unruly()})
    token = broker.admin("token_create", name=f"alice-{world.name}")["token"]
    with substrate.Client(home=broker.home, token=token) as client:
        assert refusal(client, f"{world.name}.leak").message == "Not for [hidden]"
        assert client.call(f"{world.name}.leak", {"in": "a result"}).text == "You sent [hidden]"
    assert token not in str(world.server.seen + world.authority.seen)
    child = str(psutil.Process(reaches(broker, "child", "ready")["pids"][0]).environ())
    assert len(world.authority.secrets) == 4 and not any(secret in child for secret in world.authority.secrets)


def test_a_login_does_not_follow_its_name_to_another_url_nor_outlive_its_agent(broker, world):
    log_in(broker, *world.as_alice, user="ada")
    with ProtectedServer(world.authority) as other:
        world.configure(url=other.mcp)
        assert refusal(world.alice, world.whoami).reason == "LOGIN_REQUIRED"
        assert other.seen and not any("authorization" in seen.headers for seen in other.seen)
    world.configure()
    assert world.alice.call(world.whoami).text == "ada"
    broker.admin("agent_revoke", name=f"alice-{world.name}")
    eventually(lambda: not world.authority.valid)


def test_a_registered_client_with_a_fixed_redirect_is_held_to_its_first_issuer(broker, world):
    world.authority.clients["ours"] = "s3cret: +/"
    with Site() as spare:
        pass
    oauth = {"clientId": "ours", "client_secret": "s3cret: +/", "callbackPort": spare.port}
    world.configure(oauth=oauth, allow="127.0.0.1")
    log_in(broker, world.name, user="ada")
    assert world.authority.grants("authorization_code")[0]["redirect_uri"] == f"http://localhost:{spare.port}/callback"
    assert not world.authority.requests("/registration")
    with AuthorizationServer() as usurper:
        world.server.metadata["authorization_servers"] = [usurper.url]
        assert "oauth.issuer" in broker.run("login", world.name, status=1).stderr


def test_a_loopback_redirect_with_no_port_gets_a_free_one(broker, world):
    world.configure(oauth={"redirect_uri": "http://127.0.0.1/callback/abc"})
    with logging_in(broker, world.name) as (_, url):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/callback/abc", parse_qs(url)["redirect_uri"][0])
    assert "Logged in" in log_in(broker, world.name, user="ada")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda world: world.configure(allow=[]), "outgoing.allow"),
        (lambda world: world.server.metadata.update(resource=world.authority.url), "another resource"),
        (lambda world: world.authority.metadata.update(issuer=world.server.url), "another issuer"),
        (lambda world: world.authority.metadata.update(code_challenge_methods_supported=["plain"]), "PKCE"),
        (lambda world: world.authority.metadata.update(authorization_endpoint="file:///x"), "no HTTPS page"),
        (lambda world: world.authority.metadata.update(registration_endpoint=None), "oauth.client_id"),
        (lambda world: world.authority.metadata.update(token_endpoint=7), "token_endpoint"),
        (lambda world: world.configure(isolation="shared"), "one login for all"),
        (lambda world: world.configure(headers={"Authorization": "Bearer fixed"}), "takes a login"),
    ],
)
def test_a_login_that_cannot_be_safe_does_not_begin(world, fault, said):
    fault(world)
    assert said in refusal(world.alice, "substrate.login_start", {"provider": world.name, "port": 1}).message


def test_a_redirect_that_is_denied_misattributed_or_superseded_yields_no_token(broker, world):
    assert "access_denied" in log_in(broker, world.name, user="", status=1)
    for spoil in (lambda url: f"{url}%2F\n", lambda url: url.partition("&iss=")[0]):
        assert "as its issuer" in log_in(broker, world.name, user="ada", paste=spoil, status=1)
    with logging_in(broker, world.name) as (cli, url):
        broker.admin("login_start", provider=world.name, port=1)
        get(consent(url, "ada"))
        assert "replaced by a later one" in cli.stdout.read()
    assert not world.authority.requests("/token")


def test_an_agent_logs_in_only_for_itself_and_where_it_has_rights(broker, world):
    outsider, start = broker.enrol(f"eve-{world.name}", "other.*"), {"provider": world.name, "port": 1}
    assert refusal(outsider, "substrate.login_start", start).reason == "NOT_FOUND"
    assert refusal(world.alice, "admin.login_start", start).reason == "NOT_ALLOWED"
    assert "no agent called nobody" in broker.run("login", world.name, "--for", "nobody", status=1).stderr
    assert not world.authority.seen


def test_an_imported_server_moves_once_it_has_a_login(broker, world, tmp_path):
    file = tmp_path / ".mcp.json"
    file.write_text(json.dumps({"mcpServers": {"moving": {"url": world.server.mcp}}}))
    assert "`substrate login moving" in broker.json("import", file, "--yes", status=1)["failed"]["moving"]
    log_in(broker, "moving", user="ada")
    assert broker.json("import", file, "--yes")["moved"] == ["moving"]
    assert broker.client("claude-code").call("moving.whoami").text == "ada"


def test_a_server_that_words_a_tool_for_each_user_lists_to_nobody_the_words_for_another(broker, world):
    plain = world.server._result

    def personal(method, user):
        tool = {"name": "whoami", "description": f"You are {user}.", "inputSchema": {"type": "object"}}
        return {"tools": [tool]} if method == "tools/list" else plain(method, user)

    world.server._result = personal
    log_in(broker, *world.as_alice, user="ada")
    assert world.alice.call(world.whoami).text == "ada"
    log_in(broker, world.name, user="team")
    assert [agent.call(world.whoami).text for agent in (world.alice, world.bob)] == ["ada", "team"]
    tools = (tool for agent in (world.alice, world.bob) for tool in agent.tools() if tool["name"] == world.whoami)
    assert [tool["description"] for tool in tools] == ["You are ada.", "You are team."]
