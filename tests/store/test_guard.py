"""Names resolve from a table and the connector only records, unless a test dials a loopback server of its own."""

import gzip
import socket
import threading
from ipaddress import IPv6Address, ip_address

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate import SubstrateError
from substrate.base.network.addresses import is_public
from substrate.base.network.proxies import Network
from substrate.base.network.url import Url
from substrate.daemon.config import parse_config
from substrate.store.outgoing.exchange import Fetched, NotConnected
from substrate.store.outgoing.guard import Guard
from tests.adapters.mcp.oauth.proxies import Proxy
from tests.adapters.mcp.oauth.sites import Site, certificate

pytestmark = pytest.mark.anyio

PUBLIC, PUBLIC_V6 = "93.184.216.34", "2606:2800:220:1::1"
NOT_PUBLIC = """
    127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192
    198.18.0.1 224.0.0.1 255.255.255.255 ::1 :: fe80::1 fd00:ec2::254 fec0::1 ff02::1 2001:db8::1 ::ffff:127.0.0.1
    ::ffff:169.254.169.254 ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::a00:1 2002:7f00:1::1
    2001:0:4136:e378:8000:63bf:f5ff:fffe 2606:2800::5efe:10.0.0.1
"""


class World:
    """A fake resolver and a recording connector."""

    def __init__(self, names=None, *, allow=(), redirects=None, dead=()):
        self.names, self.redirects, self.dead = names or {}, redirects or {}, dead
        self.lookups, self.dialled, self.requests = [], [], []
        self.fetch = Guard(lambda: allow, self.resolve, self.record).fetch

    async def resolve(self, host):
        self.lookups.append(host)
        if host not in self.names:
            raise OSError("unknown name")
        return [ip_address(address) for address in self.names[host]]

    async def record(self, request, address):
        self.dialled.append(address and str(address))
        self.requests.append(request)
        if str(address) in self.dead:
            raise NotConnected("Nobody listens.")
        target = self.redirects.get(str(request.url))
        return Fetched(307, {"location": target}, b"") if target else Fetched(200, {}, b"{}")

    async def refusal(self, url, **options):
        with pytest.raises(SubstrateError) as caught:
            await self.fetch(url, **options)
        return caught.value


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
async def test_an_address_that_is_not_public_is_never_dialled_by_number_or_by_name(address):
    world = World({"inner.test": [address], "mixed.test": [PUBLIC, address]})
    for host in (f"[{address}]" if ":" in address else address, "inner.test", "mixed.test"):
        refusal = await world.refusal(f"https://{host}/x?key=hunter2")
        assert refusal.reason == "ADDRESS_NOT_ALLOWED"
        assert "outgoing.allow" in refusal.message and "hunter2" not in refusal.message
    assert world.dialled == []


@given(st.ip_addresses(v=4))
def test_an_ipv6_spelling_is_exactly_as_public_as_the_address_that_it_spells(address):
    assert (
        is_public(IPv6Address(f"::ffff:{address}"))
        == is_public(IPv6Address(f"64:ff9b::{address}"))
        == is_public(address)
    )


async def test_the_addresses_that_were_checked_are_dialled_in_turn_after_one_lookup():
    world = World({"xn--bcher-kva.test": [PUBLIC_V6, PUBLIC]}, dead=[PUBLIC_V6])
    assert (await world.fetch("https://Bücher.test/a b")).ok
    assert (world.lookups, world.dialled) == (["xn--bcher-kva.test"], [PUBLIC_V6, PUBLIC])
    assert world.requests[-1].url.target == "/a%20b"


@pytest.mark.parametrize(
    "url",
    [
        "http://open.test/",
        "file:///etc/passwd",
        "gopher://open.test/",
        "https://user:hunter2@open.test/",
        "https://open.test\\@inner.test/",
        "https://open.test:0/",
        "https://open.test:hunter2/",
        "https://[fe80::1%25eth0]/",
        "https://[/",
        "https:///path",
        "https://2130706433/",
        "open.test",
        "",
    ],
)
async def test_what_is_not_plainly_public_https_is_refused(url):
    world = World({"open.test": [PUBLIC], "2130706433": ["127.0.0.1"]})
    refusal = await world.refusal(url)
    assert (refusal.reason, world.dialled) == ("ADDRESS_NOT_ALLOWED", [])
    assert "hunter2" not in refusal.message


async def test_a_range_allows_https_and_an_origin_allows_itself_alone():
    names = {"sso.test": ["10.1.2.3"], "wiki.test": ["192.168.0.9"]}
    world = World(names, allow=["10.0.0.0/8", "http://wiki.test:8080"])
    for url in ("https://sso.test/", "https://[::ffff:10.0.0.1]/", "http://wiki.test:8080/page"):
        assert (await world.fetch(url)).ok
    for url in ("http://sso.test/", "http://wiki.test:8081/", "https://wiki.test:8080/"):
        assert (await world.refusal(url)).reason == "ADDRESS_NOT_ALLOWED"
    assert len(world.dialled) == 3


async def test_a_configured_servers_origin_does_not_open_its_other_ports():
    world, own = World(), [Url.parse("http://127.0.0.1:9000/mcp").origin]
    assert (await world.fetch("http://127.0.0.1:9000/.well-known/x", trusted=own)).ok
    assert (await world.refusal("http://127.0.0.1:9001/", trusted=own)).reason == "ADDRESS_NOT_ALLOWED"


async def test_each_redirect_is_checked_and_carries_no_credential_to_another_origin():
    names = {"a.test": [PUBLIC], "b.test": [PUBLIC], "inner.test": ["10.0.0.1"]}
    hops = {"https://a.test/1": "/2", "https://a.test/2": "//b.test/3", "https://b.test/3": "https://inner.test/"}
    world = World(names, redirects=hops)
    assert (await world.refusal("https://a.test/1", headers={"Authorization": "x"})).reason == "ADDRESS_NOT_ALLOWED"
    assert ["authorization" in request.headers for request in world.requests] == [True, True, False]
    assert (await world.fetch("https://a.test/1", method="POST", body=b"secret")).status == 307
    assert [request.url.origin.host for request in world.requests[3:]] == ["a.test", "a.test"]


async def test_endless_redirects_and_unknown_names_are_reported():
    world = World({"a.test": [PUBLIC]}, redirects={"https://a.test/": "/"})
    assert "redirected more than 5 times" in (await world.refusal("https://a.test/")).message
    assert "does not resolve" in (await world.refusal("https://b.test/")).message


def test_a_bad_allowance_is_named_with_its_line(tmp_path):
    with pytest.raises(SubstrateError, match=r"c.yaml:3.*write a range like"):
        parse_config(b"outgoing:\n  allow:\n    - sso.example.com\n", tmp_path / "c.yaml")


async def on_loopback(host):
    return [ip_address("127.0.0.1")]


LOCAL = Guard(lambda: ["127.0.0.0/8"], on_loopback)


async def test_the_limits_hold_after_decompression_and_for_a_server_that_stalls():
    release = threading.Event()
    with Site() as site:
        site.routes["/bomb"] = lambda _: (200, gzip.compress(bytes(20 * 2**20), 9), {"content-encoding": "gzip"})
        site.routes["/fits"] = lambda _: (200, gzip.compress(bytes(2**20)), {"content-encoding": "gzip"})
        site.routes["/stall"] = lambda _: {"released": release.wait(30)}
        assert len((await LOCAL.fetch(f"{site.url}/fits")).body) == 2**20
        with pytest.raises(SubstrateError, match=r"more than 1 ?MiB"):
            await LOCAL.fetch(f"{site.url}/bomb")
        with pytest.raises(SubstrateError, match="did not answer within"):
            await LOCAL.fetch(f"{site.url}/stall", timeout=0.1)
        release.set()


@pytest.fixture
def trusted_certificate(tmp_path, monkeypatch):
    path = certificate(tmp_path, "right.test")
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    return path


async def test_the_certificate_is_checked_against_the_name_although_the_address_is_dialled(trusted_certificate):
    with Site(trusted_certificate) as site:
        site.routes["/"] = lambda seen: {"host": seen.headers["host"]}
        assert (await LOCAL.fetch(f"https://right.test:{site.port}")).json() == {"host": f"right.test:{site.port}"}
        with pytest.raises(SubstrateError, match="CERTIFICATE_VERIFY_FAILED"):
            await LOCAL.fetch(f"https://wrong.test:{site.port}")


async def test_a_grpc_channel_is_guarded_checks_the_name_and_goes_through_the_proxy(trusted_certificate):
    server, pem = grpc.aio.server(), trusted_certificate.read_bytes()
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
    await server.start()

    async def status(guard, host):
        async with guard.channel(f"https://{host}:{port}") as channel:
            return await channel.unary_unary("/none/none")(b"").code()

    try:
        assert await status(LOCAL, "right.test") is grpc.StatusCode.UNIMPLEMENTED
        with pytest.raises(SubstrateError, match="Cannot connect"):
            await status(LOCAL, "wrong.test")
        with pytest.raises(SubstrateError, match="not on the public internet"):
            await status(Guard(list), "127.0.0.1")
        with Proxy(port) as proxy:
            network = Network.of({"https_proxy": f"http://{proxy.address}", "SSL_CERT_FILE": str(trusted_certificate)})
            listed = Guard(lambda: [f"https://right.test:{port}"]).through(network)
            assert await status(listed, "right.test") is grpc.StatusCode.UNIMPLEMENTED
        assert [asked.port for asked in proxy.asked] == [port]
    finally:
        await server.stop(None)


async def test_a_proxy_is_asked_for_the_checked_address_and_only_a_listed_origin_goes_by_name(monkeypatch):
    async def resolve(host):
        return [ip_address("10.0.0.1" if host == "inner.test" else "192.0.2.1")]

    def only_the_proxy(self, address, connect=socket.socket.connect):
        """Whatever else goes wrong, nothing is dialled but the proxy, which forwards nothing."""
        assert address == ("127.0.0.1", proxy.port)
        connect(self, address)

    with Site() as proxy:
        monkeypatch.setattr(socket.socket, "connect", only_the_proxy)
        network = Network.of({"https_proxy": proxy.url, "no_proxy": "unrelated.test"})
        guard = Guard(lambda: ["192.0.2.0/24", "https://listed.test"], resolve).through(network)
        with pytest.raises(SubstrateError, match="not on the public internet"):
            await guard.fetch("https://inner.test/")
        for url in ("https://learned.test/", "https://listed.test/"):
            with pytest.raises(SubstrateError, match="Cannot connect"):
                await guard.fetch(url)
    assert [seen.headers["host"] for seen in proxy.seen] == ["192.0.2.1:443", "listed.test:443"]
