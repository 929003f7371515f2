"""Over HTTPS, with one certificate for the server and its issuer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from substrate_adapters.mcp.oauth.challenge import Challenge
from tests.adapters.mcp.oauth.sites import certificate, pem
from tests.adapters.mcp.oauth.world import AuthorizationServer, ProtectedServer, leaked, refusal
from tests.adapters.mcp.upstream.support import reaches

SECRET, WRONG = "right-secret-5f1c", "wrong-secret-77ab"


@pytest.fixture(scope="module")
def world(serve_for_module, tmp_path_factory):
    folder, key = tmp_path_factory.mktemp("tls"), ec.generate_private_key(ec.SECP256R1())
    (folder / "client.pem").write_bytes(pem(key))
    trusted, untrusted = certificate(folder, "localhost"), certificate(tmp_path_factory.mktemp("tls"), "localhost")
    with ExitStack() as stack:
        authority = stack.enter_context(AuthorizationServer(trusted))
        authority.clients = {"robot": SECRET, "signer": key.public_key()}
        server, impostor = (stack.enter_context(ProtectedServer(authority, each)) for each in (trusted, untrusted))

        def entry(url=server.mcp, client_id="robot", **oauth):
            return {
                "url": url,
                "oauth": {"grant": "client_credentials", "issuer": authority.url, "client_id": client_id, **oauth},
            }

        servers = {
            "secret": entry(client_secret="${SECRET}"),
            "capped": entry(client_secret="${SECRET}", scopes="read"),
            "signed": entry(client_id="signer", private_key=f"${{file:{folder / 'client.pem'}}}"),
            "wrong": entry(client_secret=WRONG),
            "unset": entry(client_secret="${UNSET}"),
            "nokey": entry(private_key="not a key"),
            "impostor": entry(impostor.mcp, client_secret="${SECRET}"),
        }
        broker = serve_for_module({"mcpServers": servers}, env={"SECRET": SECRET, "SSL_CERT_FILE": str(trusted)})
        broker.admin("status", wait=True)
        yield broker, authority
        assert not leaked(broker, [SECRET, WRONG, *authority.secrets])


def test_a_secret_or_a_private_key_gets_tokens_with_nobody_present(world):
    broker, _ = world
    assert [broker.client().call(f"{name}.whoami").text for name in ("secret", "signed")] == ["robot", "signer"]


def test_twenty_calls_share_one_new_token(world):
    broker, authority = world
    client, before = broker.client(), len(authority.secrets)
    authority.valid.clear()
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda _: client.call("secret.whoami").text, range(20))) == ["robot"] * 20
    assert len(authority.valid) == 1 and len(authority.secrets) == before + 2


def test_scopes_grow_on_demand_unless_the_config_fixes_them(world):
    broker, _ = world
    assert broker.client().call("secret.erase").text == "robot"
    assert refusal(broker.client(), "capped.erase").call.state == "refused"
    assert "more scopes than its token has: write" in broker.provider("capped")["cause"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("wrong", "invalid_client"),
        ("unset", "UNSET, used in `oauth.client_secret`"),
        ("nokey", "`oauth.private_key` must be"),
        ("impostor", "CERTIFICATE_VERIFY_FAILED"),
    ],
)
def test_a_server_that_cannot_get_a_token_is_reported_by_cause(world, name, said):
    assert said in reaches(world[0], name, "failed")["cause"]


def test_a_challenge_is_read_among_others_and_with_its_quoting():
    header = r'Basic realm="a, Bearer scope=no", BEARER Error=insufficient_scope,scope = "a b\"c d", DPoP scope="e"'
    assert Challenge.parse(header) == Challenge(True, "insufficient_scope", ("a", "d"))
    assert Challenge.parse('Basic realm="Bearer"') == Challenge.parse("") == Challenge()
