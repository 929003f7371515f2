import queue
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from hypothesis import given
from hypothesis import strategies as st

import substrate
from substrate import SubstrateError
from substrate.daemon.config import parse_config
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.vouched import rights_within
from substrate.policy.oidc import issuer as keys
from substrate.policy.oidc.settings import Issuer
from substrate.store.outgoing.guard import Guard
from substrate.v1 import broker_pb2, broker_pb2_grpc
from tests.adapters.mcp.oauth.identity import AUDIENCE, TOOLS, IdentityProvider
from tests.adapters.mcp.oauth.sites import Site
from tests.harness import PATIENCE


@pytest.fixture(scope="module")
def corp():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def partner():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def config(corp, partner, tmp_path_factory):
    (tools := tmp_path_factory.mktemp("tools") / "tools.py").write_text(TOOLS)
    return {
        "functions": {"wiki": tools, "billing": tools},
        "groups": {"staff": {"allow": "wiki.*"}, "finance": {"allow": "billing.*"}, "admins": {"allow": "admin.*"}},
        "agents": {"deployer": {"allow": "billing.*"}},
        "oidc": {
            "corp": {
                "issuer": corp.url,
                "audience": AUDIENCE,
                "enrol": True,
                "require": {"hd": "corp.test"},
                "member_of": "staff",
                "groups_claim": "realm.roles",
                "groups": {"Accounts Team": "finance"},
                "scopes": "mcp",
            },
            "partner": {"issuer": partner.url, "audience": AUDIENCE, "subjects": {"ci": "deployer"}},
        },
    }


@pytest.fixture(scope="module")
def broker(serve_for_module, config):
    return serve_for_module(config)


def call(broker, token, tool="wiki.hello"):
    with substrate.Client(home=broker.home, token=token) as client:
        return client.call(tool)


def refusal(broker, token, tool="wiki.hello"):
    with pytest.raises(SubstrateError) as caught:
        call(broker, token, tool)
    return caught.value


def test_a_newcomer_is_enrolled_once_and_the_record_names_the_credential(broker, corp):
    token = corp.token(sub="1001", preferred_username="ada@corp.test")
    assert "corp-ada-corp-test" not in str(broker.admin("agent_list"))
    with ThreadPoolExecutor(5) as pool:
        assert {done.agent for done in pool.map(lambda _: call(broker, token), range(5))} == {"corp-ada-corp-test"}
    renamed = call(broker, corp.token("ES256", sub="1001", preferred_username="lovelace"))
    assert (renamed.agent, renamed.receipt.claims["credential"]) == ("corp-ada-corp-test", "oidc:corp:1001")
    assert broker.run("audit", "log", "--notes", "--json").stdout.count('"agent_enrolled"') == 1
    broker.run("audit", "verify")
    assert not any(token.encode() in content for content in broker.files().values())


def test_groups_come_from_the_token_at_hand_and_only_through_the_config(broker, corp):
    assert call(broker, corp.token(sub="bo", realm={"roles": ["Accounts Team"]}), "billing.hello").text == "hello"
    for tool in ("billing.hello", "admin.status"):
        assert (
            refusal(broker, corp.token(sub="bo", realm={"roles": ["finance", "admins"]}), tool).reason == "NOT_ALLOWED"
        )


@pytest.mark.parametrize("wish", ["operator", "deployer", "wiki", "taken", "TAKEN", "", "../x", "李", "x" * 250, ["a"]])
def test_no_claim_takes_over_an_existing_agent(broker, corp, wish):
    call(broker, corp.token(sub="first", preferred_username="taken"))
    before = {agent["name"].lower() for agent in broker.admin("agent_list")["agents"]}
    agent = call(broker, corp.token(sub=str(wish) or "?", preferred_username=wish)).agent
    assert agent.startswith("corp-") and agent.lower() not in before


def test_a_listed_subject_acts_as_its_agent_and_only_with_its_own_issuer(broker, corp, partner):
    assert call(broker, partner.token(sub="ci"), "billing.hello").agent == "deployer"
    assert call(broker, corp.token(sub="ci")).agent == "corp-ci"
    assert "oidc.partner.subjects" in refusal(broker, partner.token(sub="other")).message
    assert "not signed by" in refusal(broker, corp.token(sub="ci", iss=partner.url)).message


@pytest.mark.parametrize(
    ("claims", "said"),
    [
        ({"aud": "https://other.test"}, "meant for another service"),
        ({"aud": None}, "meant for another service"),
        ({"iss": "http://127.0.0.1/unlisted"}, "does not trust the issuer"),
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "when it expires"),
        ({"exp": float("nan")}, "when it expires"),
        ({"nbf": 2**35}, "not yet valid"),
        ({"sub": None}, "whose it is"),
        ({"hd": "elsewhere.test"}, "`hd` does not admit"),
        ({"algorithm": "none"}, "must be signed with"),
        ({"algorithm": "HS256", "key": "k" * 32, "kid": "RS256"}, "must be signed with"),
        ({"algorithm": "ES256", "kid": "RS256"}, "not signed by"),
        ({"algorithm": "ES256", "key": ec.generate_private_key(ec.SECP256R1())}, "not signed by"),
    ],
)
def test_a_token_with_a_fault_is_refused_by_cause(broker, corp, claims, said):
    refused = refusal(broker, corp.token(**claims))
    assert refused.reason in ("UNAUTHENTICATED", "CREDENTIAL_EXPIRED") and said in refused.message


def test_a_token_for_one_server_is_good_for_no_other(broker, corp):
    token = corp.token(aud=f"{AUDIENCE}/billing", realm={"roles": "Accounts Team"})
    assert call(broker, token, "billing.hello").text == "hello"
    assert refusal(broker, token, "wiki.hello").reason == "NOT_ALLOWED"


@given(
    st.lists(st.sampled_from(["*", "?", "a", "b", ".", "[ab]", "admin.", ":a"]), min_size=1, max_size=5).map("".join)
)
def test_narrowing_rights_to_a_provider_keeps_exactly_that_providers(pattern):
    for provider in ("a", "ab", "admin"):
        for tool in ("a.a", "a.b", "a.ab", "ab.a", "b.a", "a.a.b", "admin.a"):
            expected = Rights([pattern]).allows(tool, "a") and tool.startswith(f"{provider}.")
            assert rights_within((pattern,), (provider,)).allows(tool, "a") == expected


def ending(broker, token, cause=lambda: None):
    """Open a stream, do something, and return the reason for which the broker ends the stream."""
    frames = queue.Queue()
    frames.put(broker_pb2.ConnectRequest(messages=[{"ref": 1, "watch": {"id": "none"}}]))
    with grpc.insecure_channel(broker.address) as channel:
        connect = broker_pb2_grpc.BrokerServiceStub(channel).Connect
        stream = connect(iter(frames.get, None), metadata=[("authorization", f"Bearer {token}")], timeout=PATIENCE)
        try:
            next(stream)
            cause()
            with pytest.raises(grpc.RpcError) as caught:
                list(stream)
        finally:
            frames.put(None)
    return dict(caught.value.trailing_metadata())["substrate-reason"]


def test_a_stream_ends_when_its_token_expires_or_its_agent_is_revoked(broker, corp):
    call(broker, corp.token(sub="leaver"))
    assert ending(broker, corp.token(sub="leaver", exp=time.time() + 3)) == "CREDENTIAL_EXPIRED"
    assert (
        ending(broker, corp.token(sub="leaver"), lambda: broker.admin("agent_revoke", name="corp-leaver")) == "REVOKED"
    )
    assert refusal(broker, corp.token(sub="leaver", preferred_username="newcomer")).reason == "REVOKED"


def test_a_reload_withdraws_an_issuer_and_hands_nobody_a_name_that_it_declares(serve, config, corp, partner):
    broker = serve(config)
    call(broker, corp.token(sub="squatter", preferred_username="payroll"))
    agents = config["agents"] | {"corp-payroll": {"allow": "*"}}
    broker.configure(config | {"agents": agents, "oidc": {"corp": config["oidc"]["corp"]}})
    assert ending(broker, partner.token(sub="ci"), lambda: broker.admin("reload")) == "REVOKED"
    assert "now declares" in refusal(broker, corp.token(sub="squatter"), "billing.hello").message


@pytest.mark.anyio
async def test_keys_are_cached_and_unknown_ones_cause_few_fetches():
    now = 0
    with IdentityProvider() as site:
        known = keys.KeySet(Issuer(issuer=site.url, audience="a"), Guard(lambda: ()), lambda: now)
        assert await known.matching("RS256") and await known.matching("ES256")
        site.keys = {"EdDSA": ed25519.Ed25519PrivateKey.generate()}
        assert await known.matching("EdDSA")
        assert not any([await known.matching(f"unknown-{n}") for n in range(50)] + [await known.matching("RS256")])
        assert len(site.requests("/keys")) == 2

        site.routes["/keys"] = lambda _: (503, b"")
        now = keys.FRESH_SECONDS
        assert await known.matching("EdDSA") and await known.matching("EdDSA")
        assert len(site.requests("/keys")) == 3
        now = keys.USABLE_SECONDS
        with pytest.raises(SubstrateError, match="cannot get the keys"):
            await known.matching("EdDSA")


@pytest.mark.anyio
async def test_keys_are_not_fetched_from_where_the_guard_does_not_reach(caplog):
    with IdentityProvider() as site, Site() as elsewhere:
        site.routes["/keys"] = lambda _: (302, b"", {"location": f"{elsewhere.url}/keys"})
        with pytest.raises(SubstrateError):
            await keys.KeySet(Issuer(issuer=site.url, audience="a"), Guard(lambda: ())).matching("RS256")
    assert "outgoing.allow" in caplog.text and not elsewhere.seen


@pytest.mark.parametrize(
    ("entry", "said"),
    [("issuer: https://a.test", "audience.*required"), ("issuer: http://a.test, audience: a", "must begin with https")],
)
def test_an_unsafe_issuer_is_a_fault_of_the_config(tmp_path, entry, said):
    with pytest.raises(SubstrateError, match=said):
        parse_config(f"oidc: {{corp: {{{entry}}}}}".encode(), tmp_path / "c.yaml")
