"""Proxy and certificate variables, with curl as the oracle. Every connection here ends on loopback."""

import json
import socket
import subprocess

import httpx2
import pytest

import substrate
from substrate import SubstrateError
from substrate.base.network.proxies import Network, NoRoute
from substrate.store.outgoing.exchange import transport_for
from tests.adapters.mcp.oauth.identity import AUDIENCE, IdentityProvider
from tests.adapters.mcp.oauth.proxies import Asked, Proxy
from tests.adapters.mcp.oauth.sites import Site, certificate
from tests.adapters.mcp.oauth.world import AuthorizationServer, ProtectedServer
from tests.doors.telemetry.collector import Collector
from tests.harness import PATIENCE, program

pytestmark = pytest.mark.anyio

VARIABLES = [name for stem in ("http", "https", "all", "no") for name in (f"{stem}_proxy", f"{stem}_proxy".upper())]
UNSET = dict.fromkeys(VARIABLES, "")


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("roots"), "tools.test", "localhost")


@pytest.fixture(scope="module")
def sites(roots):
    with Site() as plain, Site(roots) as secure:
        plain.routes["/"] = secure.routes["/"] = lambda seen: {"host": seen.headers["host"]}
        yield {"http": plain, "https": secure}


@pytest.fixture(scope="module")
def proxies(sites, roots):
    ports = [site.port for site in sites.values()]
    with Proxy(*ports, certificate=roots) as one, Proxy(*ports, login="ada@corp:p:/w") as locked, Proxy(*ports) as two:
        yield {"A": one, "B": two, "LOCKED": locked}


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Every name is loopback to this process."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: resolve("127.0.0.1", *rest, **more))


def curl(environment, *args):
    command = [program("curl"), "--disable", "--silent", "--show-error", "--fail", *args]
    return subprocess.run(command, env=environment, capture_output=True, timeout=PATIENCE, text=True)


async def get(environment, url):
    async with httpx2.AsyncClient(transport=transport_for(Network.of(environment)), timeout=PATIENCE) as client:
        return (await client.get(url)).json()


CHOICES = [
    *((f"{name}=A", f"{scheme}://tools.test") for name in VARIABLES[:6] for scheme in ("http", "https")),
    ("https_proxy=A;HTTPS_PROXY=B", "https://tools.test"),
    ("https_proxy=;HTTPS_PROXY=B", "https://tools.test"),
    ("all_proxy=A;HTTPS_PROXY=B", "https://tools.test"),
    ("all_proxy=A;ALL_PROXY=B;HTTP_PROXY=B", "http://tools.test"),
    ("ALL_PROXY=A;no_proxy=other.test;NO_PROXY=tools.test", "http://tools.test"),
    ("ALL_PROXY=A;no_proxy=;NO_PROXY=tools.test", "http://tools.test"),
    ("ALL_PROXY=gopher://nonsense;NO_PROXY=tools.test", "http://tools.test"),
    ("ALL_PROXY=gopher://nonsense;http_proxy=A", "http://tools.test"),
    *(
        (f"ALL_PROXY=A;NO_PROXY={exceptions}", f"http://{host}")
        for exceptions, hosts in {
            "*": ["tools.test", "192.0.2.1"],
            "*,other.test": ["tools.test"],
            "*.tools.test": ["a.tools.test"],
            "tools.test": ["tools.test", "a.b.tools.test", "mytools.test", "tools.test.", "TOOLS.test"],
            ".tools.test": ["tools.test", "a.tools.test", "mytools.test"],
            "TOOLS.Test.": ["tools.test"],
            "tools.test:80": ["tools.test"],
            "http://tools.test": ["tools.test"],
            "other.test , tools.test,,": ["tools.test", "other.test", "third.test"],
            "192.0.2.1": ["192.0.2.1", "192.0.2.10"],
            "2.1": ["192.0.2.1"],
            "192.0.2.9/25": ["192.0.2.1", "192.0.2.200", "tools.test"],
            "192.0.2.0/33": ["192.0.2.1"],
            "2001:db8::1": ["[2001:db8::1]", "[2001:db8::2]"],
        }.items()
        for host in hosts
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("variables", "url"), CHOICES)
def test_the_proxy_that_is_chosen_is_curls(sites, proxies, variables, url):
    pairs = (pair.split("=") for pair in variables.split(";"))
    environment = {name: proxies[value].address if value in proxies else value for name, value in pairs}
    parts = httpx2.URL(url)
    done = curl(environment, "--insecure", "--connect-to", f"::127.0.0.1:{sites[parts.scheme].port}", url)
    assert done.returncode == 0, done.stderr
    chosen = Network.of(environment).proxy_for(parts.scheme, parts.host)
    assert [proxy.port for proxy in proxies.values() if proxy.take()] == ([chosen.port] if chosen else [])


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1:{A}",
        "HTTP://127.0.0.1:{A}/",
        "https://localhost:{A}",
        *(f"{kind}://127.0.0.1:{{A}}" for kind in ("socks", "socks4", "socks4a", "socks5", "socks5h")),
        *(f"{kind}ada%40corp:p%3A%2Fw@127.0.0.1:{{LOCKED}}" for kind in ("", "http://", "socks5h://")),
    ],
)
async def test_each_kind_of_proxy_is_asked_what_curl_asks_it(sites, proxies, roots, scheme, address):
    port, proxy = sites[scheme].port, proxies["LOCKED" if "LOCKED" in address else "A"]
    environment = {"ALL_PROXY": address.format(A=proxy.port, LOCKED=proxy.port), "SSL_CERT_FILE": str(roots)}
    url = f"{scheme}://tools.test:{port}/"
    done = curl(environment, "--resolve", f"tools.test:{port}:127.0.0.1", "--proxy-cacert", roots, url)
    assert done.returncode == 0, done.stderr
    of_curl = proxy.take()
    assert await get(environment, url) == json.loads(done.stdout)
    assert proxy.take() == of_curl != []
    assert "proxy-authorization" not in sites[scheme].seen[-1].headers or of_curl[0].how == "forward"


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.", "a.localhost", "127.3.2.1", "::1", "::ffff:127.0.0.1"])
def test_loopback_is_direct_whatever_the_variables_say(host):
    assert Network.of(dict.fromkeys(VARIABLES[:6], "gopher://nonsense")).proxy_for("https", host) is None


@pytest.mark.parametrize("address", ["ftp://a:secret@b", "a:secret@b:port", "a:secret@", "socks5h://localhost/secret"])
def test_a_variable_that_will_not_do_is_named_and_not_quoted(address):
    with pytest.raises(NoRoute, match=r"^HTTPS_PROXY will not do: write it like") as caught:
        Network.of({"HTTPS_PROXY": address}).proxy_for("https", "tools.test")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("kind", "words"), [("http", "407 Proxy Authentication"), ("socks5h", "not allowed")])
async def test_a_proxy_that_refuses_is_named_and_never_gone_around(sites, proxies, kind, words):
    site, proxy = sites["https"], proxies["LOCKED"]
    before = len(site.seen)
    with pytest.raises(httpx2.ProxyError, match=f"the proxy {proxy.address} in ALL_PROXY: .*{words}") as caught:
        await get({"ALL_PROXY": f"{kind}://ada:secret@{proxy.address}"}, f"https://tools.test:{site.port}")
    assert ("secret" in str(caught.value), len(site.seen), len(proxy.take())) == (False, before, 1)


async def test_each_environment_trusts_its_own_certificates(sites, roots, tmp_path):
    url, other = f"https://tools.test:{sites['https'].port}", str(certificate(tmp_path, "tools.test"))
    for environment in (
        {"SSL_CERT_FILE": str(roots), "NODE_EXTRA_CA_CERTS": str(tmp_path / "missing")},
        {"NODE_EXTRA_CA_CERTS": str(roots)},
    ):
        assert await get(environment, url)
    with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        await get({"SSL_CERT_FILE": other}, url)
    with pytest.raises(httpx2.ProxyError, match="SSL_CERT_FILE must name a file"):
        await get({"SSL_CERT_FILE": str(tmp_path / "missing")}, url)
    assert await get({"SSL_CERT_FILE": str(tmp_path / "missing")}, sites["http"].url)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["http", "socks5h"])
def test_a_broker_reaches_servers_issuers_and_opa_through_the_proxy(serve, kind):
    with AuthorizationServer() as issuer, ProtectedServer(issuer) as server, IdentityProvider() as corp, Site() as opa:
        opa.routes["/v1/data/allow"] = lambda _: {"result": True}
        issuer.clients["broker"] = "secret"
        issuer.metadata["token_endpoint"] = f"http://login.test:{issuer.port}/token"
        server.mcp = server.metadata["resource"] = f"http://tools.test:{server.port}/mcp"
        server.url = server.mcp.removesuffix("/mcp")
        oauth = {"grant": "client_credentials", "client_id": "broker", "client_secret": "secret"}
        config = {
            "mcpServers": {"tickets": {"url": server.mcp, "oauth": oauth}},
            "outgoing": {"allow": [issuer.url, f"http://login.test:{issuer.port}"]},
            "oidc": {"corp": {"issuer": corp.url, "audience": AUDIENCE, "subjects": {"ada": "ada"}}},
            "agents": {"ada": {"allow": "tickets.*"}},
            "opa": {"url": f"http://opa.test:{opa.port}/v1/data/allow"},
        }
        with Proxy(issuer.port, server.port, opa.port) as proxy:
            broker = serve(config, env=UNSET | {"ALL_PROXY": f"{kind}://{proxy.address}"})
            assert broker.client(token=corp.token(sub="ada")).call("tickets.whoami").text == "broker"
    assert {asked.host for asked in proxy.asked} == {"tools.test", "login.test", "opa.test"}


@pytest.mark.slow
def test_a_server_that_no_proxy_names_is_reached_directly(serve):
    with AuthorizationServer() as issuer, ProtectedServer(issuer) as server, Proxy() as proxy:
        issuer.valid["token"] = {"resource": server.mcp, "scope": "read", "user": "ada"}
        # The resolver makes 127.0.0.1 of 127.1, which is only a name to the choice of a proxy.
        hosts = {"named": "127.1", "local": "localhost", "other": "tools.test"}
        entry = {"headers": {"Authorization": "Bearer token"}}
        servers = {name: entry | {"url": f"http://{host}:{server.port}/mcp"} for name, host in hosts.items()}
        variables = {"ALL_PROXY": f"socks5h://{proxy.address}", "NO_PROXY": "127.1"}
        broker = serve({"mcpServers": servers}, env=UNSET | variables)
        assert [broker.client().call(f"{name}.whoami").text for name in ("named", "local")] == ["ada", "ada"]
        assert f"through the proxy {proxy.address} in ALL_PROXY" in broker.provider("other")["cause"]
    assert {asked.host for asked in proxy.asked} == {"tools.test"}


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("host", ["collector.test", "127.0.0.1"])
def test_spans_go_through_the_proxy_unless_their_collector_is_on_loopback(serve, protocol, host):
    with Collector() as collector:
        env = collector.env(protocol)
        port = httpx2.URL(env["OTEL_EXPORTER_OTLP_ENDPOINT"]).port
        with Proxy(port, login="ada:p/w") as proxy:
            address = f"socks5h://ada:p%2Fw@{proxy.address}" if host.endswith("test") else f"http://{proxy.address}"
            env |= UNSET | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{host}:{port}", "http_proxy": address}
            assert collector.of(serve(env=env).client().call("substrate.memory_put", {"key": "private/k", "value": 1}))
    assert {asked.host for asked in proxy.asked} == {host} - {"127.0.0.1"}


@pytest.fixture(scope="module")
def remote(serve_for_module, roots):
    return serve_for_module({"tls": {"cert": roots, "key": roots}, "allowed_hosts": ["tools.test"]})


@pytest.fixture
def no_variables(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "how"), [("http", "tunnel"), ("https", "tunnel in TLS"), ("socks5h", "socks5")])
def test_the_sdk_the_command_line_and_the_bridge_go_through_the_proxy(
    remote, roots, no_variables, monkeypatch, kind, how
):
    port, web_port = int(remote.address.rpartition(":")[2]), int(remote.http.rpartition(":")[2])
    with Proxy(port, web_port, login="ada:secret", certificate=roots) as proxy:
        variables = {"HTTPS_PROXY": f"{kind}://ada:secret@localhost:{proxy.port}", "SSL_CERT_FILE": str(roots)}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with substrate.Client("operator", home=remote.home, url=f"tools.test:{port}", ca=roots) as client:
            client.call("substrate.memory_put", {"key": f"private/{kind}", "value": "x" * 50_000})
            assert "x" * 50_000 in client.call("substrate.memory_get", {"key": f"private/{kind}"}).text
        with pytest.raises(SubstrateError, match=r"other\.test"):
            substrate.Client("operator", home=remote.home, url=f"other.test:{port}", ca=roots).info()
        assert proxy.take()[0] == Asked(how, "tools.test", port, "ada:secret")

        remote.run("status", "--url", f"tools.test:{port}", "--ca", roots, env=UNSET | variables)
        assert proxy.take() == [Asked(how, "tools.test", port, "ada:secret")]

        ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}) + "\n"
        door = f"https://tools.test:{web_port}/mcp"
        said = remote.run("stdio", "--as", "operator", "--url", door, input=ping, env=UNSET | variables).stdout
        assert "tools" in json.loads(said)["result"]
        assert set(proxy.take()) == {Asked(how, "tools.test", web_port, "ada:secret")}

        remote.run("status", env=UNSET | variables)
        assert proxy.take() == []


@pytest.mark.slow
def test_the_sdk_says_which_proxy_failed(remote, no_variables, monkeypatch):
    with Proxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.address)
        with pytest.raises(SubstrateError, match=f"through the proxy {proxy.address} in http_proxy: it answered 403"):
            substrate.Client("operator", home=remote.home, url=f"grpc://tools.test:{proxy.port}").info()
