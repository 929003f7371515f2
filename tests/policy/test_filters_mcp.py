"""Filters between MCP clients and MCP servers, on two nodes, and on large content."""

import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.harness import PATIENCE
from tests.policy import sieving
from tests.policy.leaky_server import SECRET
from tests.policy.sieving import LEAKY, did

EMAIL = "[redacted:email]"
SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("leaky_server.py"))]}
LOUD = {"command": sys.executable, "args": ["-c", f"raise SystemExit('No luck with ' + {SECRET[::-1]!r}[::-1])"]}
CONFIG = {
    "mcpServers": {"crm": SERVER, "loud": LOUD},
    "functions": {"leaky": LEAKY},
    "agents": {"screener": {"allow": "crm.judge"}},
    "filters": [
        {"name": "all", "tools": "*", "find": ["secrets", "personal"], "then": "redact"},
        {"name": "manners", "tools": "leaky.tell", "judge": {"tool": "crm.judge", "as": "screener"}},
    ],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, postgres):
    return serve_for_module(CONFIG, store=postgres.new_store())


@pytest.fixture(scope="module")
def other(serve_for_module, broker):
    return serve_for_module(beside=broker)


@pytest.fixture(scope="module")
def ask(broker):
    """One request at the MCP door."""
    token = broker.admin("token_create", name="operator")["token"]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", "Accept": "application/json"}

    def post(method, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        request = urllib.request.Request(f"{broker.http}/mcp/crm", body, headers)
        with urllib.request.urlopen(request, timeout=PATIENCE) as answer:
            headers["Mcp-Session-Id"] = answer.headers.get("Mcp-Session-Id") or headers["Mcp-Session-Id"]
            return json.loads(answer.read())

    post("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "test", "version": "1"})
    return post


def test_tools_resources_prompts_and_protocol_errors_are_redacted_at_the_mcp_door(request, broker, ask):
    result = ask("tools/call", name="lookup", arguments={"name": "+44 20 7946 0958"})["result"]
    assert result["structuredContent"] == {"name": "[redacted:phone]", "email": EMAIL}
    assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
    assert ask("resources/read", uri="notes://contact")["result"]["contents"][0]["text"] == f"Write to {EMAIL}"
    assert ask("prompts/get", name="greet")["result"]["messages"][0]["content"]["text"] == f"Greet {EMAIL}"
    assert ask("tools/call", name="protest")["error"] == {
        "code": -32000,
        "message": f"Ask {EMAIL}",
        "data": {"owner": EMAIL},
    }
    assert not sieving.stored(request, broker, SECRET)


def test_a_call_that_another_node_runs_is_filtered_on_both_sides(request, broker, other):
    broker.client().call("crm.lookup", {"name": "first"})  # so the first node has the operator's own child
    call = other.client().call("crm.lookup", {"name": "second@example.com"})
    assert call.value == {"name": EMAIL, "email": EMAIL}
    assert did(call) == [("all", "arguments", "redacted"), ("all", "result", "redacted")]
    assert not sieving.stored(request, broker, SECRET)


def test_what_a_server_printed_is_redacted_in_the_status(request, broker):
    reports = [broker.admin("provider_restart", name="loud"), broker.provider("loud")]
    assert [report["stderr"][-1] for report in reports] == [f"No luck with {EMAIL}"] * 2
    assert SECRET not in json.dumps(reports)
    assert not sieving.stored(request, broker, SECRET)


def test_an_mcp_server_judges_on_each_node(broker, other):
    for node in (broker, other):
        calls = [node.client().call("leaky.tell", {"backwards": text}, check=False) for text in ("dnik", "edur")]
        assert [did(call)[-1][-1] for call in calls] == ["passed", "blocked"]


def test_a_secret_at_the_end_of_the_largest_body_is_found_while_other_calls_go_on(broker, tmp_path):
    client, path = broker.client(), tmp_path / "kept"
    text = "Nothing to see in row 12345. " * (2**24 // 29 - 20)
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(client.call, "leaky.keep", {"path": str(path), "value": text + SECRET})
        assert broker.client().call("leaky.count", {"wrongly": False}).value == 9
        large.result()
    assert sieving.kept(path)[0]["value"] == text + EMAIL
