"""The A2A door's cards, credentials and limits, and a client that shares no code with it."""

import json
import logging
import subprocess
import time
from pathlib import Path

import httpx2
import pytest
from a2a.types import AgentCard
from a2a.utils.signing import InvalidSignaturesError
from google.protobuf.json_format import ParseDict

import substrate
from substrate.model.receipt import Receipt
from substrate_adapters.a2a.door.endpoints import Endpoints
from substrate_identity.tokens import sign_jwt
from tests.adapters.a2a import caller
from tests.adapters.a2a.door_world import CONFIG, enrol, verifier
from tests.adapters.mcp.oauth.identity import AUDIENCE, IdentityProvider
from tests.harness import NODE_MODULES, PATIENCE, eventually, program, unavailable

CARD = ".well-known/agent-card.json"


@pytest.fixture(scope="module")
def corp():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def broker(serve_for_module, corp):
    issuer = {"issuer": corp.url, "audience": AUDIENCE, "enrol": True, "member_of": "staff"}
    more = {"oidc": {"corp": issuer}, "groups": {"staff": {"allow": "lab.echo"}}}
    return serve_for_module(CONFIG | more | {"caps": {"body": "8KiB", "calls_in_flight": 1}})


@pytest.fixture(scope="module")
def token(broker):
    return enrol(broker, "lab.*", "desk.shout", "desk.successor")[1]


def ask(base, path, token=None, body=None, timeout=PATIENCE, **headers):
    headers |= {"a2a-version": "1.0"} | ({"authorization": f"Bearer {token}"} if token else {})
    content = json.dumps(body) if isinstance(body, dict) else body
    options = {"headers": headers, "content": content, "trust_env": False, "timeout": timeout}
    return httpx2.request("GET" if body is None else "POST", f"{base}/a2a/{path}", **options)


def sending(skill, arguments):
    return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": arguments}]}, "metadata": skill}


def test_a_card_tells_a_stranger_nothing_and_neither_an_agent_without_rights(broker):
    def card(name, token=None):
        unsigned = ask(broker.http, f"{name}/{CARD}", token).json() | {"signatures": None}
        return json.loads(json.dumps(unsigned).replace(name, "NAME"))

    outsider = enrol(broker, "lab.*")[1]
    assert card("desk") == card("absent") == card("desk", outsider) == card("absent", outsider)
    assert "shout" not in json.dumps(card("desk"))


def test_an_agents_card_has_a_skill_and_a_schema_for_each_of_its_tools(broker, token):
    card = ask(broker.http, f"desk/{CARD}", token).json()
    schemas = card["capabilities"]["extensions"][0]["params"]["inputSchemas"]
    assert [(one["id"], one["description"], one["inputModes"]) for one in card["skills"]] == [
        ("shout", "Say it louder.", ["application/json", "text/plain"]),
        ("successor", "successor", ["application/json"]),
    ]
    assert json.loads(schemas["successor"])["properties"] == {"number": {"type": "integer"}}
    assert card["capabilities"]["pushNotifications"] is True
    extended = ask(broker.http, "desk/extendedAgentCard", token).json()
    assert extended["supportedInterfaces"].pop()["protocolBinding"] == "GRPC"
    assert extended | {"signatures": None} == card | {"signatures": None}


@pytest.mark.parametrize(("asked", "given"), [("127.0.0.1",) * 2, ("localhost",) * 2, ("192.0.2.1", "127.0.0.1")])
def test_the_first_card_stays_on_its_own_origin_and_signs_no_address_of_a_strangers_choice(broker, asked, given):
    port = broker.http.rpartition(":")[2]
    interfaces = ask(broker.http, f"lab/{CARD}", host=f"{asked}:{port}").json()["supportedInterfaces"]
    assert {one["url"] for one in interfaces} == {f"http://{given}:{port}/a2a/lab"}


def test_cards_verify_from_the_brokers_did_unless_altered(broker, token):
    for reader in (None, token):
        card = ParseDict(ask(broker.http, f"desk/{CARD}", reader).json(), AgentCard())
        verifier(broker.did)(card)
        card.supported_interfaces[0].url += "x"
        with pytest.raises(InvalidSignaturesError):
            verifier(broker.did)(card)


def test_a_card_can_be_revalidated_and_is_never_anothers(broker):
    name, token = enrol(broker, "desk.shout")
    public, own = (ask(broker.http, f"desk/{CARD}", reader) for reader in (None, token))
    assert [one.headers["cache-control"].split(", ")[:2] for one in (public, own)] == [
        ["private", "max-age=300"],
        ["private", "max-age=0"],
    ]
    holding = {"if-none-match": f'"other", W/{own.headers["etag"]}'}
    again = ask(broker.http, f"desk/{CARD}", token, **holding)
    assert (again.status_code, again.content, again.headers["etag"]) == (304, b"", own.headers["etag"])
    assert again.headers["vary"] == own.headers["vary"] == "Authorization, A2A-Version"
    extended = {"if-none-match": ask(broker.http, "desk/extendedAgentCard", token).headers["etag"]}
    assert ask(broker.http, "desk/extendedAgentCard", token, **extended).status_code == 304
    assert ask(broker.http, f"desk/{CARD}", **holding).json() == public.json()
    broker.run("agent", "allow", name, "desk.successor")
    assert len(ask(broker.http, f"desk/{CARD}", token, **holding).json()["skills"]) == 2
    broker.admin("agent_revoke", name=name)
    assert ask(broker.http, f"desk/{CARD}", token, **holding).status_code == 401


def test_every_kind_of_credential_is_taken(broker, corp, token):
    broker.enrol("keyed", "lab.echo")
    own = sign_jwt(substrate.load_key(broker.home / "keys" / "keyed.pem"), broker.did, time.time())
    calls = [caller.call(broker.http, one, "lab.echo") for one in (own, token, corp.token())]
    assert [call.verify(broker.did)["credential"].partition(":")[0] for call in calls] == ["key", "token", "oidc"]


@pytest.mark.parametrize("name", ["lab", "absent"])
def test_a_stranger_is_turned_away(broker, name):
    for refused in (
        ask(broker.http, name, body={"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}),
        ask(broker.http, f"{name}/tasks"),
        ask(broker.http, f"{name}/extendedAgentCard"),
        ask(broker.http, f"{name}/{CARD}", "sbt_wrong"),
    ):
        assert (refused.status_code, refused.headers["www-authenticate"]) == (401, 'Bearer realm="substrate"')
        assert refused.json()["error"]["message"].startswith("UNAUTHENTICATED")


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "said"),
    [
        ("lab/message:send", sending({}, {"value": "x" * 80_000}), {}, 413, "caps.body"),
        ("lab", '{"id": 1, "id": 2}', {}, 400, "appears twice"),
        ("lab/message:send", '{"message": NaN}', {}, 400, "finite"),
        ("lab", "[" * 200 + "]" * 200, {}, 400, "TOO_DEEP"),
        ("lab", {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": "hunter2"}}, {}, 200, "602"),
        ("lab", {"jsonrpc": "2.0", "id": 1, "method": "message/sned"}, {}, 200, "-32601"),
        ("lab/message:send", sending({"skill": "echo", "substrate/timeoutMs": "1"}, {}), {}, 200, "BAD_ENVELOPE"),
        ("lab/message:send", sending({"skill": "e\0"}, {}), {}, 200, "REJECTED"),
        ("lab/nowhere", None, {}, 404, "agent-card.json"),
        (f"not a name/{CARD}", None, {}, 404, "/a2a/NAME"),
        ("lab/tasks", None, {"origin": "https://elsewhere.example"}, 403, "allowed_origins"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_requests_are_told_why_and_leave_nothing_in_the_log(broker, token, path, body, headers, status, said):
    response = ask(broker.http, path, token, body, **headers)
    assert (response.status_code, said in response.text) == (status, True), response.text
    assert "Traceback" not in broker.log and "hunter2" not in broker.log


def test_a_program_that_embeds_the_door_still_hears_its_own_a2a_server(caplog):
    Endpoints(host=None)
    logging.getLogger("a2a.server.routes.jsonrpc_dispatcher").error("Its own trouble.")
    assert caplog.messages == ["Its own trouble."]


@pytest.mark.parametrize("path", ["message:send", "message:stream"])
def test_a_wait_that_leaves_no_record_ends_with_its_connection(broker, path):
    token = enrol(broker)[1]

    def listens():
        try:
            ask(broker.http, f"substrate/{path}", token, sending({"skill": "listen"}, {}), timeout=0.15)
        except httpx2.ReadTimeout:
            return True
        return False

    for _ in range(6):  # it may have 4 open
        eventually(listens, timeout=5)


def test_the_door_can_have_its_own_listener_and_a_public_address(serve):
    broker = serve({"doors": {"a2a": "127.0.0.1:0"}, "public_url": "https://broker.example/at"})
    own = broker.client().call("substrate.doors").value["doors"]["a2a"].removesuffix("/a2a")
    assert ask(broker.http, f"lab/{CARD}").status_code == 404
    interfaces = ask(own, f"lab/{CARD}").json()["supportedInterfaces"]
    assert {one["url"] for one in interfaces} == {"https://broker.example/at/a2a/lab"}


@pytest.mark.parametrize("binding", caller.BINDINGS)
def test_the_javascript_sdk_verifies_the_card_and_uses_the_agent(broker, binding, tmp_path):
    if not (NODE_MODULES / "@a2a-js" / "sdk").exists():
        unavailable("@a2a-js/sdk is not installed")
    name, token = enrol(broker, "lab.echo", "lab.five_steps", "lab.until")
    script = [program("node"), Path(__file__).with_name("door_client.mjs")]
    command = [*script, f"{broker.http}/a2a/lab", binding, token, broker.did, tmp_path / "gate"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    echo = seen.pop("echo")
    assert echo["artifacts"][0]["parts"][-1]["data"] == {"result": 42}
    assert Receipt.from_json(echo["metadata"]["substrate/receipt"]).verify(broker.did)["agent"] == name
    assert "no task with the id" in seen.pop("missing")
    assert seen == {
        "skills": ["echo", "until", "five_steps"],
        "altered": "refused",
        "streamed": ["task", *["statusUpdate"] * 5, "artifactUpdate", "statusUpdate"],
        "cancelled": "TASK_STATE_CANCELED",
        "refused": "TASK_STATE_REJECTED",
        "listed": 4,
    }
