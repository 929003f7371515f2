"""OIDC and logins as an MCP client meets them."""

import json
import time

import httpx2
import pytest

from tests.adapters.mcp.oauth.identity import AUDIENCE, TOOLS, IdentityProvider
from tests.adapters.mcp.oauth.world import AuthorizationServer, ProtectedServer, log_in
from tests.harness import PATIENCE

WELL_KNOWN = "/.well-known/oauth-protected-resource"
INITIALIZE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@pytest.fixture(scope="module")
def corp():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def tickets():
    with AuthorizationServer() as authority, ProtectedServer(authority) as server:
        yield server


@pytest.fixture(scope="module")
def config(corp, tickets, tmp_path_factory):
    (tools := tmp_path_factory.mktemp("tools") / "tools.py").write_text(TOOLS)
    issuer = {"issuer": corp.url, "audience": AUDIENCE, "enrol": True, "member_of": "staff", "scopes": "mcp openid"}
    return {
        "functions": {"wiki": tools, "billing": tools},
        "mcpServers": {"tickets": {"url": tickets.mcp}},
        "outgoing": {"allow": tickets.authority.url},
        "groups": {"staff": {"allow": "*"}},
        "oidc": {"corp": issuer},
    }


@pytest.fixture(scope="module")
def broker(serve_for_module, config):
    return serve_for_module(config)


@pytest.fixture
def web(broker):
    with httpx2.Client(base_url=broker.http, trust_env=False, timeout=PATIENCE) as client:
        yield client


def ask(web, path, token, method, **params):
    headers = {"accept": "application/json"} | ({"authorization": f"Bearer {token}"} if token else {})
    return web.post(path, headers=headers, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


@pytest.mark.parametrize("path", ["/mcp", "/mcp/wiki", "/mcp/no-such-provider"])
def test_a_stranger_is_led_to_the_issuer(web, broker, corp, path):
    refused = ask(web, path, None, "initialize", **INITIALIZE)
    assert (refused.status_code, refused.headers["www-authenticate"]) == (
        401,
        f'Bearer realm="substrate", resource_metadata="{broker.http}{WELL_KNOWN}{path}", scope="mcp openid"',
    )
    metadata = web.get(WELL_KNOWN + path).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (broker.http + path, [corp.url])
    assert 'error="invalid_token"' in ask(web, path, corp.token(exp=1), "tools/list").headers["www-authenticate"]


def test_the_metadata_gives_the_public_url_and_is_absent_without_an_issuer(web, broker, config):
    assert web.get(f"{WELL_KNOWN}/elsewhere").status_code == web.get("/oauth/client.json").status_code == 404
    try:
        broker.configure(config | {"public_url": "https://broker.test"})
        broker.admin("reload")
        assert web.get(WELL_KNOWN).json()["resource"] == "https://broker.test"
        assert f'"https://broker.test{WELL_KNOWN}/mcp"' in web.post("/mcp").headers["www-authenticate"]
        assert web.get("/oauth/client.json").json()["client_id"] == "https://broker.test/oauth/client.json"
        broker.configure(config | {"oidc": {}})
        broker.admin("reload")
        assert web.get(f"{WELL_KNOWN}/mcp").status_code == 404
        assert web.post("/mcp").headers["www-authenticate"] == 'Bearer realm="substrate"'
    finally:
        broker.configure(config)
        broker.admin("reload")


def test_a_token_limited_to_one_server_is_limited_on_the_combined_endpoint_too(web, corp):
    token = corp.token(aud=f"{AUDIENCE}/wiki")
    assert ask(web, "/mcp/wiki", token, "tools/call", name="hello").json()["result"]["content"][0]["text"] == "hello"
    assert [tool["name"] for tool in ask(web, "/mcp", token, "tools/list").json()["result"]["tools"]] == ["wiki__hello"]
    assert "NOT_ALLOWED" in ask(web, "/mcp", token, "tools/call", name="billing__hello").text


def test_a_stream_at_the_door_ends_when_its_token_expires(web, corp):
    token = corp.token(sub="brief")
    session = ask(web, "/mcp", token, "initialize", **INITIALIZE).headers["mcp-session-id"]
    brief = corp.token(sub="brief", exp=(expiry := time.time() + 3))
    headers = {"authorization": f"Bearer {brief}", "mcp-session-id": session, "accept": "text/event-stream"}
    assert web.get("/mcp", headers=headers).headers["content-type"].startswith("text/event-stream")
    assert time.time() > expiry


def test_a_user_of_the_issuer_logs_in_upstream_with_its_token_which_stays_in_the_broker(web, broker, corp, tickets):
    token = corp.token(sub="ada")
    assert "substrate login tickets --as corp-ada" in ask(web, "/mcp/tickets", token, "tools/call", name="whoami").text
    log_in(broker, "tickets", "--as", "corp-ada", user="lovelace", SUBSTRATE_TOKEN=token)
    result = ask(web, "/mcp", token, "tools/call", name="tickets__whoami").json()["result"]
    assert result["content"][0]["text"] == "lovelace", json.dumps(result)
    assert "tickets__" not in ask(web, "/mcp", corp.token(sub="bob"), "tools/list").text
    assert token not in str(tickets.seen + tickets.authority.seen)
    assert "Ended the login of corp-ada" in broker.run("logout", "tickets", "--as", "corp-ada").stdout
