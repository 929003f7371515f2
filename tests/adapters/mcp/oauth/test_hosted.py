"""Clients that are given only the door's URL, and log in at the broker's issuer with the official SDKs' own OAuth."""

import asyncio
import json
import subprocess
from dataclasses import replace

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth
from mcp.client.streamable_http import streamable_http_client

from tests.adapters.mcp.oauth.identity import TOOLS, IdentityProvider
from tests.adapters.mcp.oauth.world import AuthorizationServer, get
from tests.harness import NODE_MODULES, PATIENCE, environment, program, unavailable

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

PATHS = [("/mcp", "wiki__hello"), ("/mcp/wiki", "hello"), ("/mcp/?receipts=true", "wiki__hello")]


class Issuer(AuthorizationServer, IdentityProvider):
    """Ada is at the browser, and consents. An access token is a JWT whose audience is the `resource` asked for."""

    def __init__(self):
        super().__init__()
        self.metadata |= {"jwks_uri": f"{self.url}/keys", "response_types_supported": ["code"]}

    def _authorization(self, seen):
        return 302, b"", super()._authorization(replace(seen, query=seen.query | {"user": "ada"}))

    def _token(self, seen):
        if isinstance(answer := super()._token(seen), dict):
            grant = self.valid[answer["access_token"]]
            answer["access_token"] = self.token(sub=grant["user"], aud=grant["resource"], scope=grant.get("scope"))
        return answer


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as site:
        site.clients["robot"] = "secret"
        yield site


@pytest.fixture(scope="module")
def broker(serve_for_module, issuer, tmp_path_factory):
    (tools := tmp_path_factory.mktemp("tools") / "tools.py").write_text(TOOLS)
    config = {"functions": {"wiki": tools, "billing": tools}, "groups": {"staff": {"allow": "wiki.*"}}}
    broker = serve_for_module(config)
    corp = {"issuer": issuer.url, "audience": f"{broker.http}/mcp", "scopes": "mcp", "require": {"scope": "mcp"}}
    broker.configure(config | {"oidc": {"corp": corp | {"enrol": True, "member_of": "staff"}}})
    broker.admin("reload")
    return broker


def direct(**options):
    return httpx2.AsyncClient(timeout=PATIENCE, trust_env=False, **options)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize(("path", "tool"), PATHS)
async def test_the_python_sdk_logs_a_person_in(broker, issuer, mode, path, tool):
    browsing = []

    async def open_url(url):
        browsing.append(asyncio.create_task(asyncio.to_thread(get, url)))

    auth = BrowserAuth("hosted", open_url=open_url, http_client_factory=direct)
    async with (
        direct(auth=auth) as http,
        Client(streamable_http_client(broker.http + path, http_client=http), mode=mode) as client,
    ):
        assert [listed.name for listed in (await client.list_tools()).tools] == [tool]
        assert (await client.call_tool(tool)).content[0].text == "hello"
    assert len(await asyncio.gather(*browsing)) == 1
    assert "corp-ada" in [agent["name"] for agent in broker.admin("agent_list")["agents"]]


async def test_the_python_sdk_gets_in_with_client_credentials(broker, issuer):
    url, robot = f"{broker.http}/mcp", {"client_id": "robot", "client_secret": "secret"}
    auth = ClientCredentialsAuth(url, issuer=issuer.url, scopes=["mcp"], http_client_factory=direct, **robot)
    async with direct(auth=auth) as http, Client(streamable_http_client(url, http_client=http)) as client:
        assert (await client.call_tool("wiki__hello")).content[0].text == "hello"
        assert "NOT_ALLOWED" in (await client.call_tool("billing__hello")).content[0].text


@pytest.mark.parametrize(
    ("kind", "where"), [("v1", PATHS[0]), ("v1", PATHS[2]), ("legacy", PATHS[1]), ("auto", PATHS[0])]
)
def test_the_typescript_sdk_logs_in_and_refreshes_within_its_session(broker, issuer, kind, where):
    if not (NODE_MODULES / "@modelcontextprotocol" / "client").exists():
        unavailable("the TypeScript clients are not installed")
    before, expired = len(issuer.grants("refresh_token")), issuer.token(sub="ada", aud=f"{broker.http}/mcp", exp=1)
    command = [program("node"), NODE_MODULES.parent / "oauth_client.mjs", kind, broker.http + where[0], where[1]]
    env = environment(EXPIRED_TOKEN=expired)
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["hello", "hello"]
    assert len(issuer.grants("refresh_token")) > before


async def test_an_opaque_token_is_named_as_such_and_its_holder_is_led_to_the_issuer(broker):
    async with direct() as http:
        refused = await http.post(f"{broker.http}/mcp", headers={"authorization": "Bearer 5f1c77ab"}, json={})
    assert (refused.status_code, "opaque" in refused.text) == (401, True)
    assert "resource_metadata" in refused.headers["www-authenticate"]
