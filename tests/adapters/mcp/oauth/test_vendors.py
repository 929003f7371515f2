"""Logins at authorization servers that depart from the standards, and the checks that hold there all the same."""

import datetime
import uuid
from contextlib import ExitStack
from urllib.parse import parse_qsl, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from substrate_adapters.mcp.oauth.flow import seal
from substrate_adapters.mcp.oauth.settings import OAuth
from tests.adapters.mcp.oauth import vendors
from tests.adapters.mcp.oauth.sites import Site, pem
from tests.adapters.mcp.oauth.vendors import TENANT
from tests.adapters.mcp.oauth.world import AuthorizationServer, ProtectedServer, consent, leaked, log_in, refusal
from tests.adapters.mcp.upstream.support import reaches

CLIENT = {"client_id": "ours", "client_secret": "made~up.secret-51"}


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module()


class World:
    """A server under a name of its own, which names `issuer` and suggests `scopes`."""

    def __init__(self, broker, authority, server, issuer, scopes):
        self.broker, self.authority, self.server = broker, authority, server
        self.name = f"tickets-{uuid.uuid4().hex[:6]}"
        authority.audience = server.mcp
        authority.clients["ours"] = CLIENT["client_secret"]
        server.metadata |= {"authorization_servers": [issuer], "scopes_supported": scopes}
        server.names_scope = False
        self.configure()

    def configure(self, client=CLIENT, **oauth):
        entry = {"url": self.server.mcp, "oauth": client | oauth, "pin": False}
        self.broker.configure({"mcpServers": {self.name: entry}, "outgoing": {"allow": "127.0.0.1"}})
        self.broker.admin("reload")
        self.operator = self.broker.client()

    def log_in(self, returning=""):
        """Returns the outcome, or the words of its refusal. `returning` is added to the redirect."""
        started = self.operator.call("admin.login_start", {"provider": self.name, "port": 1}, check=False)
        if started.error:
            return started.error.message
        self.asked = dict(parse_qsl(urlsplit(started.value["url"]).query))
        redirect = seal(urlsplit(consent(started.value["url"], "ada")).query + returning, started.value["public_key"])
        done = self.operator.call("admin.login_finish", {"provider": self.name, "redirect": redirect}, check=False)
        return done.error.message if done.error else done.value

    def whoami(self):
        return self.operator.call(f"{self.name}.whoami").text

    def lasts(self):
        """Whether the login works, and goes on working through two refreshes."""
        for _ in range(2):
            assert self.whoami() == "ada"
            self.authority.valid.clear()
        return self.whoami() == "ada"


@pytest.fixture
def meet(broker):
    with ExitStack() as stack:

        def make(kind, path=None, scopes=("read",)):
            authority = stack.enter_context(kind())
            issuer = authority.metadata["issuer"] if path is None else authority.url + path
            return World(broker, authority, stack.enter_context(ProtectedServer(authority)), issuer, list(scopes))

        yield make


@pytest.fixture
def entra(meet):
    world = meet(vendors.Entra, "/organizations/v2.0")
    world.server.metadata["scopes_supported"] = [f"{world.authority.service}/read"]
    return world


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


def test_the_command_logs_in_at_entra_with_pkce_and_without_resource(broker, entra):
    assert "ready, with 4 tools" in log_in(broker, entra.name, user="ada")
    assert entra.lasts()
    assert [form["scope"] for form in entra.authority.refreshes] == [
        f"{entra.authority.service}/read offline_access"
    ] * 2
    assert not leaked(broker, entra.authority.secrets)


@pytest.mark.slow
def test_a_long_token_is_sent_renewed_and_masked(entra):
    new = entra.authority._new
    entra.authority._new = lambda kind: new(kind) + "x" * 60_000 * (kind == "access")
    assert entra.log_in()["state"] == "ready" and entra.lasts()
    assert entra.operator.call(f"{entra.name}.leak", {"in": "a result"}).text == "You sent [hidden]"


@pytest.mark.parametrize("tenant", ["common", "corp.test", TENANT])
@pytest.mark.slow
def test_entra_is_found_under_each_name_of_a_tenant(entra, tenant):
    entra.server.metadata["authorization_servers"] = [f"{entra.authority.url}/{tenant}/v2.0"]
    assert entra.log_in()["state"] == "ready"


@pytest.mark.parametrize(("named", "chosen"), [(TENANT, None), ("common/", None), ("common", f"{TENANT}/v2.0")])
@pytest.mark.slow
def test_a_server_may_name_entra_without_a_version(entra, named, chosen):
    entra.server.metadata["authorization_servers"] = [f"{entra.authority.url}/{named}"]
    if chosen:
        entra.configure(issuer=f"{entra.authority.url}/{chosen}")
    assert entra.log_in()["state"] == "ready" and entra.lasts()


@pytest.mark.slow
def test_a_redirect_from_entra_may_name_a_tenant_and_no_other_issuer(entra):
    for stranger in (f"{entra.server.url}/{TENANT}/v2.0", f"{entra.authority.url}/a/b/v2.0", ""):
        assert "as its issuer" in entra.log_in(f"&iss={stranger}")
    assert entra.log_in(f"&iss={entra.authority.url}/{TENANT}/v2.0")["state"] == "ready"


@pytest.mark.slow
def test_a_client_of_one_tenant_is_told_to_name_it(entra):
    entra.authority.single_tenant = True
    assert "Set `oauth.issuer`" in entra.log_in()
    entra.configure(issuer=f"{entra.server.url}/{TENANT}/v2.0")
    assert "Check its `oauth.issuer`" in entra.log_in()
    entra.configure(issuer=f"{entra.authority.url}/{TENANT}/v2.0", redirect_uri="http://localhost")
    assert (entra.log_in()["state"], entra.asked["redirect_uri"]) == ("ready", "http://localhost:1")


@pytest.mark.slow
def test_a_server_at_entra_may_go_by_its_application_uri_and_suggest_no_scope(entra):
    entra.server.metadata |= {"resource": entra.authority.service, "scopes_supported": []}
    assert entra.log_in()["scopes"] == [f"{entra.authority.service}/.default", "offline_access"]
    assert entra.whoami() == "ada"


@pytest.mark.parametrize("scope", ["Mail.Read", "https://graph.test/.default", f"{TENANT}/.default"])
def test_a_server_gets_no_token_from_entra_for_another_service_unless_an_operator_says_so(entra, scope):
    entra.server.metadata["scopes_supported"] = ["openid", scope]
    assert entra.log_in().endswith(f"set its `oauth.scopes` to: openid {scope}")
    entra.configure(scopes=[scope])
    assert entra.log_in()["scopes"] == [scope, "offline_access"]


@pytest.mark.slow
def test_a_scope_on_the_servers_own_origin_needs_no_setting(entra):
    entra.authority.service = entra.server.url
    entra.server.metadata["scopes_supported"] = [f"{entra.server.url}/.default"]
    assert entra.log_in()["state"] == "ready"


@pytest.mark.slow
def test_client_credentials_at_entra_ask_for_the_default_scope_with_a_secret_or_a_certificate(entra, key, tmp_path):
    name, now = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "robot")]), datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1))
    certificate = entra.authority.certificates["robot"] = builder.sign(key, hashes.SHA256())
    (path := tmp_path / "robot.pem").write_bytes(certificate.public_bytes(serialization.Encoding.PEM) + pem(key))
    for client in (CLIENT, {"client_id": "robot", "private_key": f"${{file:{path}}}"}):
        entra.configure(client, grant="client_credentials", issuer=f"{entra.authority.url}/{TENANT}/v2.0")
        reaches(entra.broker, entra.name, "ready")
        assert entra.whoami() == client["client_id"]


def test_a_login_at_google_outlasts_its_hour_also_for_a_user_who_has_consented_before(meet):
    world = meet(vendors.Google, "/", ["read", "offline_access"])
    world.authority.consented.add("ada")
    assert world.log_in()["renewable"] and world.lasts()
    world.configure(offline=False)
    assert not world.log_in()["renewable"]


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (vendors.GitHub, None),
        (vendors.Slack, None),
        (vendors.Cognito, None),
        (vendors.Okta, None),
        (vendors.Atlassian, "/AppId"),
    ],
)
@pytest.mark.slow
def test_a_login_lasts_until_the_issuer_ends_it(meet, kind, path):
    world = meet(kind, path)
    assert world.log_in()["state"] == "ready" and world.lasts()
    world.authority.end_logins()
    assert refusal(world.operator, f"{world.name}.whoami").reason == "LOGIN_REQUIRED"
    assert "has ended the login" in refusal(world.operator, f"{world.name}.whoami").message


@pytest.mark.slow
def test_an_assertion_for_okta_names_its_endpoint(meet, key):
    world = meet(vendors.Okta)
    world.authority.clients["signer"] = key.public_key()
    world.configure({"client_id": "signer", "private_key": pem(key).decode()})
    assert world.log_in()["state"] == "ready"


@pytest.mark.slow
def test_parameters_give_auth0_its_audience_in_either_grant(meet):
    world = meet(vendors.Auth0)
    assert world.log_in()["state"] == "failed"
    world.configure(parameters={"audience": world.server.mcp})
    assert world.log_in()["state"] == "ready" and world.lasts()
    world.configure(parameters={"audience": world.server.mcp}, grant="client_credentials")
    reaches(world.broker, world.name, "ready")
    assert world.whoami() == "ours"
    with pytest.raises(ValueError, match="cannot hold `code_challenge`"):
        OAuth(parameters={"code_challenge": "fixed"})


@pytest.mark.slow
def test_a_realm_that_allows_no_offline_tokens_is_met_with_the_setting(meet):
    world = meet(vendors.Keycloak)
    assert "Set `oauth.offline` to false" in world.log_in()
    assert world.asked["prompt"] == "consent"
    world.configure(offline=False)
    assert world.log_in()["state"] == "ready" and world.lasts()


@pytest.mark.slow
def test_resource_is_left_out_or_replaced_only_at_an_operators_word(meet):
    world = meet(vendors.Cognito)
    world.authority.objection = lambda asked: {"error": "invalid_target"} if "/mcp" in asked.get("resource", "") else {}
    assert "Set `oauth.resource`" in world.log_in()
    world.configure(resource=False)
    assert world.log_in()["state"] == "ready" and world.lasts()
    assert "resource" not in world.asked | world.authority.refreshes[-1]
    world.server.metadata["resource"] = "api://tickets"
    assert "another resource" in world.log_in()
    world.configure(resource="api://tickets")
    assert (world.log_in()["state"], world.asked["resource"]) == ("ready", "api://tickets")


def test_metadata_that_speaks_for_an_issuer_elsewhere_is_replaced_by_that_issuers_own(meet):
    world = meet(AuthorizationServer)
    with Site() as front:
        copy = world.authority.metadata | {"authorization_endpoint": f"{front.url}/own-page"}
        front.routes["/.well-known/oauth-authorization-server"] = lambda _: copy
        world.server.metadata["authorization_servers"] = [front.url]
        assert world.log_in()["issuer"] == world.authority.url and world.lasts()
        copy["token_endpoint"] = f"{front.url}/token"
        assert "another issuer" in world.log_in()
    assert {seen.path for seen in front.seen if not seen.path.startswith("/.well-known/")} == set()


@pytest.mark.slow
def test_a_server_with_no_metadata_is_tried_at_the_usual_addresses_but_gets_no_secret(meet):
    world = meet(AuthorizationServer)
    authority, server = world.authority, world.server
    server.routes = {"/mcp": server.routes["/mcp"]}
    server.names_metadata, server.names_scope = False, True
    world.configure({})
    assert "does not say where to log in" in world.log_in()
    authority.url = server.url
    for usual, own in {"/authorize": "/authorization", "/token": "/token", "/register": "/registration"}.items():
        server.routes[usual] = authority.routes[own]
    assert world.log_in()["state"] == "ready" and world.lasts()
    world.configure()
    assert "does not say where to log in" in world.log_in()
