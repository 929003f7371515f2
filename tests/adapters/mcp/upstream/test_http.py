"""Legacy HTTP, against a server that forgets, redirects and hangs up."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.adapters.mcp.upstream.servers.unruly_http import UnrulyHttp
from tests.adapters.mcp.upstream.support import reaches
from tests.harness import eventually

TOKEN, URL_KEY = "token-from-a-variable", "key-in-the-query"


@pytest.fixture(scope="module")
def elsewhere():
    with UnrulyHttp() as server:
        yield server


@pytest.fixture(scope="module")
def server(elsewhere):
    with UnrulyHttp() as server:
        server.redirects = {"/old": "/mcp", "/away": f"{elsewhere.url}/mcp"}
        yield server


@pytest.fixture(scope="module")
def broker(serve_for_module, server):
    headers = {"Authorization": "Bearer ${UPSTREAM_TOKEN}"}
    servers = {
        "web": {"url": f"{server.url}/mcp", "headers": headers},
        "shared": {"url": f"{server.url}/mcp", "isolation": "shared"},
        "brief": {"url": f"{server.url}/mcp", "idle": "200ms"},
        "moved": {"url": f"{server.url}/old"},
        "away": {"url": f"{server.url}/away", "headers": headers},
        "sse": {"type": "sse", "url": f"{server.url}/sse", "protocol": "legacy", "isolation": "shared"},
        "sse-away": {"type": "sse", "url": f"{server.url}/sse-away", "headers": headers},
        "locked": {"url": f"{server.url}/locked?key={URL_KEY}", "headers": headers},
    }
    config = {"mcpServers": servers, "caps": {"result": "2MiB"}}
    return serve_for_module(config, env={"UPSTREAM_TOKEN": TOKEN})


@pytest.mark.parametrize(("name", "sessions"), [("web", 2), ("shared", 1)])
def test_each_agent_has_a_session_of_its_own_unless_the_server_is_shared(agent, name, sessions):
    clients = [agent(), agent()]
    assert len({client.call(f"{name}.session", {}).value["session"] for client in clients * 2}) == sessions


def test_a_request_carries_the_configured_headers_and_nothing_of_the_caller(agent, server):
    agent().call("web.echo", {"mark": "headers"})
    [request] = [one for one in server.requests if '"mark": "headers"' in json.dumps(one["body"])]
    assert request["headers"].get_all("authorization") == [f"Bearer {TOKEN}"]
    assert request["headers"]["mcp-protocol-version"] == "2025-11-25"
    assert request["body"]["params"].keys() == {"name", "arguments", "_meta"}
    assert request["body"]["params"]["_meta"].keys() <= {"progressToken", "traceparent"}


def test_a_session_that_the_server_forgets_is_told_to_its_caller(agent, server):
    client = agent()
    server.sessions.remove(client.call("web.session", {}).value["session"])
    assert client.call("web.echo", {"forgotten": 1}, check=False).error.reason == "STATE_LOST"
    assert {"forgotten": 1} not in server.ran
    assert client.call("web.echo", {"a": 1}).value == {"a": 1}


def test_after_a_restart_of_the_server_a_new_session_runs_each_tool_once(broker, server):
    with broker.enrol("returner", "*") as earlier:
        server.sessions.remove(earlier.call("web.session", {}).value["session"])
    client = broker.client("returner")
    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda n: client.call("web.echo", {"again": n}).value["again"], range(10)))
    assert answers == list(range(10))
    assert sorted(arguments["again"] for arguments in server.ran if "again" in arguments) == answers


def test_a_stream_that_breaks_is_resumed_from_its_last_event(agent, server):
    assert agent().call("web.drop", {"resumable": True}).value == {"resumed": True}
    assert server.ran.count({"resumable": True}) == 1


def test_the_older_transport_resumes_its_one_stream_too(agent):
    client = agent()
    assert [client.call("sse.echo", {"n": n}).value["n"] for n in range(3)] == [0, 1, 2]


def test_a_stream_that_cannot_be_resumed_makes_the_call_unknown(agent, server):
    call = agent().call("web.drop", {"resumable": False}, check=False)
    assert (call.state, call.error.reason) == ("unknown", "PROVIDER_LOST")
    assert server.ran.count({"resumable": False}) == 1


@pytest.mark.parametrize(
    ("status", "state"),
    [(401, "refused"), (429, "refused"), *((status, "unknown") for status in (302, 408, 409, 500, 503))],
)
def test_an_http_error_is_a_refusal_only_if_the_tool_cannot_have_run(agent, broker, status, state):
    call = agent().call("web.status", {"status": status}, check=False)
    assert call.state == state
    assert call.error.details.get("retry_after") == (7 if state == "refused" else None)
    assert f"HTTP {status}" in broker.provider("web")["cause"]


@pytest.mark.parametrize(
    ("status", "answer", "state"),
    [
        (504, {"error": {"code": -32000, "message": "The upstream did not answer."}}, "unknown"),
        (200, {"result": 7}, "unknown"),
        (400, {"error": {"code": -32000, "message": "Paid, but the bank's session has expired."}}, "failed"),
    ],
    ids=["a gateway's error", "no result", "a tool's own session"],
)
def test_an_odd_answer_does_not_have_the_tool_run_again(agent, server, status, answer, state):
    arguments = {"status": status, "answer": answer}
    assert agent().call("web.status", arguments, check=False).state == state
    assert server.ran.count(arguments) == 1


@pytest.mark.parametrize("streamed", [False, True])
def test_a_large_answer_arrives_and_one_over_the_limit_names_it(agent, streamed):
    client = agent()
    assert len(client.call("web.big", {"size": 1_500_000, "streamed": streamed}).value["text"]) == 1_500_000
    call = client.call("web.big", {"size": 3_000_000, "streamed": streamed}, check=False)
    assert (call.error.reason, call.error.details["limit"]) == ("TOO_LARGE", "caps.result")


def test_the_server_is_told_to_cancel_and_its_late_answer_is_kept(agent, broker, server):
    assert agent().call("web.hang", {}, timeout=0.3, check=False).state == "unknown"
    eventually(server.cancelled.is_set)
    eventually(lambda: "late_answer" in broker.run("audit", "export").stdout)


def test_an_idle_session_is_ended_at_the_server(agent, server):
    with agent() as client:
        session = client.call("brief.session", {}).value["session"]
    eventually(lambda: session not in server.sessions)


def test_an_address_that_a_server_gives_is_followed_only_within_the_origin(agent, broker, elsewhere):
    assert agent().call("moved.echo", {"a": 1}).value == {"a": 1}
    assert f"another origin, {elsewhere.url}" in reaches(broker, "away", "failed")["cause"]
    assert f"another origin, {elsewhere.url}" in reaches(broker, "sse-away", "failed")["cause"]
    assert elsewhere.requests == []


def test_a_refused_credential_is_reported_without_being_shown(broker):
    status = reaches(broker, "locked", "failed")
    assert status["cause"] == "It answered HTTP 401 Unauthorized. Check its `headers`."
    assert TOKEN not in broker.log
    assert URL_KEY not in broker.log


def test_a_call_to_a_server_that_has_gone_away_is_refused_because_it_cannot_have_run(serve):
    with UnrulyHttp() as server:
        broker = serve({"mcpServers": {"web": {"url": server.url}}})
        broker.client().call("web.echo", {})
        # Bound but no longer listening, the port stays ours and refuses connections.
        server.shutdown()
        server.socket.shutdown(socket.SHUT_RDWR)
        call = broker.client().call("web.echo", {}, check=False)
        assert (call.state, call.error.reason) == ("refused", "PROVIDER_UNAVAILABLE")
        assert "Cannot connect to 127.0.0.1" in broker.provider("web")["cause"]
