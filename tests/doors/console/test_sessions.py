"""A session is no wider than the credential behind it, and lasts no longer."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from substrate_identity.tokens import sign_jwt
from tests.adapters.mcp.oauth.identity import AUDIENCE, IdentityProvider
from tests.doors.console.test_door import log_in, new_link, post, send
from tests.features.workflows.support import run
from tests.harness import eventually
from tests.raw import LAB

LINK = "substrate.console_link"


@pytest.fixture(scope="module")
def corp():
    with IdentityProvider() as provider:
        yield provider


def config(corp, **more):
    issuer = {"issuer": corp.url, "audience": AUDIENCE, "enrol": True, "member_of": "staff", **more}
    rule = {"name": "careful", "tools": LINK, "when": "agent.name == 'corp-watched'", "then": "hold"}
    return LAB | {"groups": {"staff": {"allow": "*"}}, "oidc": {"corp": issuer}, "rules": [rule]}


@pytest.fixture(scope="module")
def broker(serve_for_module, corp):
    return serve_for_module(config(corp))


def test_a_session_cannot_renew_itself(broker):
    answer = post(broker, f"call?tool={LINK}", log_in(broker, new_link(broker)))
    assert b"#link=" not in answer.body and json.loads(answer.body)["error"]["reason"] == "NOT_ALLOWED"


def test_a_step_of_a_workflow_gets_no_link(broker):
    ended = run(broker.client(), f"steps: {{link: {{call: {LINK}}}}}")
    assert ended.state != "succeeded" and "#link=" not in str(ended.result)


def test_a_model_with_every_right_is_neither_shown_the_tool_nor_given_a_link(broker):
    broker.enrol("model", "*")
    token = broker.admin("token_create", name="model")["token"]

    def ask(method, **params):
        headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        headers |= {"authorization": f"Bearer {token}"} | ({"mcp-session-id": session} if session else {})
        return send(
            broker,
            "POST",
            "/mcp",
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
            **headers,
        )

    session = None
    hello = ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "x", "version": "1"})
    session = hello.headers.get("mcp-session-id")
    listing, called = ask("tools/list").body, ask("tools/call", name="substrate__console_link").body
    assert b"#link=" not in called, called
    assert b"substrate__usage" in listing and b"console_link" not in listing


def test_a_link_is_not_given_late_when_the_credential_may_have_expired(broker, corp):
    with substrate.Client(home=broker.home, token=corp.token(sub="watched")) as watched, ThreadPoolExecutor() as pool:
        asking = pool.submit(watched.call, LINK, check=False)
        broker.admin("approve", id=eventually(lambda: broker.admin("approvals")["approvals"])[0]["id"])
    assert asking.result().error.reason == "NOT_ALLOWED"


def test_a_short_lived_jwt_signed_by_a_key_opens_no_session(broker):
    key = substrate.load_key(broker.home / "keys" / "operator.pem")
    jwt = sign_jwt(key, broker.did, time.time())
    assert post(broker, "login", f"Bearer {jwt}").status == 401
    with substrate.Client(home=broker.home, token=jwt) as bearer:
        assert bearer.call(LINK, check=False).error.reason == "NOT_ALLOWED"


def test_a_session_from_an_issuers_token_ends_with_it(broker, corp):
    with substrate.Client(home=broker.home, token=corp.token(sub="ada", exp=time.time() + 3)) as ada:
        session = log_in(broker, "Link " + ada.call(LINK).value["url"].partition("#link=")[2])
    assert post(broker, "tools", session).status == 200
    [(stored,)] = broker.sql("SELECT caller FROM console_secrets WHERE agent = 'corp-ada'")
    assert json.loads(stored)["vouched"]["expires_ms"] < (time.time() + 120) * 1000


def test_a_session_ends_when_its_issuers_settings_change(broker, corp):
    token = f"Bearer {corp.token(sub='bo')}"
    session = log_in(broker, token)
    broker.run("reload")
    assert post(broker, "tools", session).status == 200
    broker.configure(config(corp, require={"hd": "elsewhere.test"}))
    broker.run("reload")
    assert post(broker, "login", token).status == post(broker, "tools", session).status == 401
