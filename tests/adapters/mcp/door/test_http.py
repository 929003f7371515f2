"""The door as HTTP: credentials, sessions, malformed requests, hosts, origins and listeners."""

import json
import socket

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.adapters.mcp.door.callers import ERAS, META, Response, RpcError, versatile
from tests.harness import eventually

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(
        {
            "mcpServers": {era: versatile(era) for era in ERAS},
            "public_url": "https://broker.example.com/base",
            "allowed_hosts": ["*.internal.example", "exact.example:8443"],
            "allowed_origins": ["https://*.chat.example"],
        }
    )


def script(user, body, path="/mcp", **headers):
    return Response(user.broker.http + path, body, {"authorization": f"Bearer {user.token}"} | headers)


def rpc(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


@pytest.mark.parametrize("authorization", [None, "Bearer nonsense", "Basic eDp5"])
def test_a_stranger_is_challenged(agent, authorization):
    response = script(agent(), PING, authorization=authorization)
    assert (response.status, response.http.headers["www-authenticate"].split()[0]) == (401, "Bearer")


def test_a_script_needs_no_handshake_and_is_never_asked(agent):
    offer = {f"{META}clientCapabilities": {"elicitation": {}}}
    rounds = [{"q": {"method": "elicitation/create", "params": {}}}]
    [reply] = script(agent(), rpc("a", "tools/call", name="modern__ask", arguments={"rounds": rounds}, _meta=offer))
    assert reply["result"]["_meta"]["substrate/call"]["error"]["reason"] == "UNANSWERED"


@pytest.mark.parametrize(("wanted", "agreed"), [("2025-03-26", "2025-03-26"), ("1999-01-01", "2025-11-25")])
def test_initialize_agrees_on_the_clients_version_or_offers_the_newest(agent, wanted, agreed):
    assert script(agent(), rpc(1, "initialize", protocolVersion=wanted)).last()["result"]["protocolVersion"] == agreed


def test_an_unknown_version_in_the_header_is_answered_with_the_supported_one(agent):
    response = script(agent(), PING, **{"mcp-protocol-version": "2099-01-01"})
    assert (response.status, response.last()["error"]["data"]["supported"]) == (400, ["2026-07-28"])


@pytest.mark.parametrize("what", ["agent", "token"])
def test_a_revocation_ends_open_streams_calls_and_subscriptions(agent, era, what):
    client = (user := agent()).caller(era, "legacy")
    stream, hanging = client.listen("legacy://host/docs"), client.begin("hang")
    call_id, _ = user.hanging("legacy")
    user.operator.call(f"admin.{what}_revoke", {"name": user.name} if what == "agent" else {"id": user.token_id})
    assert stream.last()["error"]["data"] == {"reason": "REVOKED"}
    assert hanging.last().get("result", {"isError": True})["isError"]
    assert eventually(lambda: user.outcome(call_id)) == ("unknown", "CANCELLED")
    assert client.send("tools/list").status == 401
    if what == "token":
        client.headers["authorization"] = f"Bearer {user.admin('token_create')['token']}"
        eventually(lambda: client.value("subscriptions") == {"uris": []})


def test_a_session_serves_only_its_agent_at_its_path_until_it_is_deleted(agent):
    client = (user := agent()).caller("legacy", "legacy")
    session = {"mcp-session-id": client.headers["mcp-session-id"]}
    attempts = [(agent(), "/mcp/legacy"), (user, "/mcp/modern"), (user, "/mcp"), (user, "/mcp/legacy")]
    assert [script(who, PING, path, **session).status for who, path in attempts] == [404, 404, 404, 200]
    stream, _ = client.listen(), client.begin("hang")
    call_id, _ = user.hanging("legacy")
    assert client.post(None, verb="DELETE").status == 200
    assert (list(stream), client.post(PING).status) == ([], 404)
    assert eventually(lambda: user.outcome(call_id)) == ("unknown", "CANCELLED")


def test_a_call_in_a_session_outlives_its_connection_and_keeps_its_id(agent):
    client = (user := agent()).caller("legacy", "legacy", elicitation=lambda params: {"action": "accept"})
    response = client.begin("ask", rounds=[{"q": {"method": "elicitation/create", "params": {}}}])
    question, [call] = next(response), user.running()
    response.hang_up()
    assert "open request" in client.post(PING | {"id": response.id}).last()["error"]["message"]
    client.take(question)
    assert eventually(lambda: user.outcome(call["id"])) == ("succeeded", None)


def test_a_session_cannot_be_used_to_store_much(agent):
    reply = script(agent(), rpc(1, "initialize", capabilities={"experimental": {"x": "x" * 10_000}})).last()
    assert "Declare less" in reply["error"]["message"]


def test_each_request_of_a_batch_is_answered_and_no_notification(agent):
    user, note = agent(), {"jsonrpc": "2.0", "method": "notifications/initialized"}
    [replies] = script(user, [rpc(1, "tools/call", name="legacy__echo", arguments={"n": 1}), note, rpc(2, "nonsense")])
    assert [reply["id"] for reply in replies] == [1, 2]
    assert (replies[0]["result"]["structuredContent"], replies[1]["error"]["code"]) == ({"n": 1}, -32601)
    assert [script(user, batch).status for batch in ([note], [], [PING] * 101)] == [202, 400, 400]
    assert script(user, [PING], **{"mcp-protocol-version": "2026-07-28"}).status == 400


def test_what_is_not_json_rpc_is_a_bad_request(agent):
    user = agent()
    unparsable = [b"", b"{", b"\xff", b'{"id": 1, "id": 2}', b'{"id": NaN}', b'"\\ud800"', b"9" * 5000]
    invalid = [b"[" * 100_000, 1, [1], {}, {"jsonrpc": "2.0"}, PING | {"id": None}, PING | {"id": 1.5}]
    invalid += [PING | {"method": 1}, PING | {"params": [1]}, PING | {"params": {"_meta": 1}}]
    responses = [script(user, body) for body in unparsable + invalid]
    assert {response.status for response in responses} == {400}
    codes = [response.last()["error"]["code"] for response in responses]
    assert codes == [-32700] * len(unparsable) + [-32600] * len(invalid)


WORDS = ["", "\0", "ä\n", "x" * 300, "echo", "legacy__echo", "modern__x_0123abcd", "greet", "legacy__greet", "a.b/c"]
WORDS += ["legacy://host/docs", "substrate://modern/x", "substrate://none/x", "ref/prompt", "a.1.0.ff", "debug"]
ODD = st.sampled_from([None, True, -1, 0.5, 2**70, [], [{}], {}, {"a": None}, {"name": {}}]) | st.sampled_from(WORDS)
FIELDS = [
    "arguments",
    "cursor",
    "argument",
    "context",
    "level",
    "requestState",
    "inputResponses",
    "capabilities",
    "protocolVersion",
]
KEYS = ["progressToken", "traceparent", "substrate/idempotencyKey", "substrate/timeoutMs", "substrate/rootsVersion"]
KEYS += [f"{META}logLevel", f"{META}clientCapabilities"]
ODD_PARAMS = st.fixed_dictionaries(
    {"name": ODD, "uri": ODD, "ref": st.fixed_dictionaries({"type": ODD, "name": ODD, "uri": ODD})}
)
EVERY_METHOD = [
    "initialize",
    "server/discover",
    "tools/list",
    "tools/call",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "prompts/list",
    "prompts/get",
    "completion/complete",
    "logging/setLevel",
]


def test_odd_parameters_get_an_answer_and_never_an_error_of_the_brokers_own(agent):
    user = agent()
    clients = [user.caller(era, path) for era in ERAS for path in ("", *ERAS)]

    @settings(max_examples=60, suppress_health_check=[HealthCheck.too_slow])
    @given(
        st.sampled_from(clients),
        ODD_PARAMS,
        st.dictionaries(st.sampled_from(FIELDS), ODD, max_size=2),
        st.dictionaries(st.sampled_from(KEYS), ODD, max_size=1),
    )
    def check(client, params, more, meta):
        for method in EVERY_METHOD:
            response = client.send(method, params | more, **meta)
            assert "error of its own" not in json.dumps(response.last())
            assert response.status < 500

    check()


def test_other_verbs_and_paths_are_turned_away_with_advice(agent):
    client = agent().caller("modern")
    assert [client.post(None, verb=verb).status for verb in ("GET", "DELETE", "PUT")] == [405] * 3
    client.url += "/legcy"
    with pytest.raises(RpcError, match="no provider legcy"):
        client.request("tools/list")


def test_only_known_hosts_are_answered(agent):
    user = agent()
    known = ["localhost:1", "[::1]:7451", "Broker.Example.com", "a.internal.example:80", "exact.example:8443"]
    unknown = [
        "evil.example",
        "localhost.evil.example",
        "exact.example",
        "evil.example/.internal.example",
        "a@localhost",
    ]
    assert {host: script(user, PING, host=host).status for host in known + unknown} == (
        dict.fromkeys(known, 200) | dict.fromkeys(unknown, 421)
    )
    assert Response(f"{user.broker.http}/healthz", None, {"host": "evil.example"}, "GET").status == 200


def test_only_allowed_pages_are_answered_and_get_cors_headers(agent):
    user = agent()
    for origin in (user.broker.http, "http://localhost:6274", "https://broker.example.com", "https://a.chat.example"):
        response = script(user, PING, origin=origin)
        assert (response.status, response.http.headers["access-control-allow-origin"]) == (200, origin)
        assert "mcp-session-id" in response.http.headers["access-control-expose-headers"]
    for origin in ("null", "https://evil.example", "http://a.chat.example", "http://localhost.evil.example"):
        response = script(user, PING, origin=origin)
        assert (response.status, response.http.headers["access-control-allow-origin"]) == (403, None)


def test_a_preflight_needs_no_credential(broker):
    asked = {"method": "POST", "headers": "authorization, mcp-param-region", "private-network": "true"}
    headers = {f"access-control-request-{name}": value for name, value in asked.items()}
    response = Response(f"{broker.http}/mcp", None, headers | {"origin": "https://a.chat.example"}, "OPTIONS")
    assert (response.status, response.http.headers["access-control-allow-headers"]) == (200, asked["headers"])


@pytest.mark.parametrize("own", [False, True])
def test_the_door_can_be_off_or_on_a_listener_of_its_own(serve, enrol, own):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    user = enrol(serve({"doors": {"mcp": address if own else "off"}}))
    assert script(user, PING).status == 404
    assert Response(f"{user.broker.http}/healthz", verb="GET").status == 200
    if own:
        assert Response(f"http://{address}/mcp", PING, {"authorization": f"Bearer {user.token}"}).status == 200
