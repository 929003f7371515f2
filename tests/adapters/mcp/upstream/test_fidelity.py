"""What passes between an agent and a stdio server passes unchanged, however odd."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.adapters.mcp.upstream.servers.unruly import ODD_TOOL
from tests.adapters.mcp.upstream.servers.unruly_http import UnrulyHttp
from tests.adapters.mcp.upstream.support import noted, reaches, tool_names, unruly
from tests.harness import eventually

MIB = 2**20


@pytest.fixture(scope="module")
def schema_host():
    with UnrulyHttp() as server:
        yield server


@pytest.fixture(scope="module")
def broker(serve_for_module, folder, schema_host):
    servers = {
        "plain": unruly("odd", journal=folder / "plain", env={"REMOTE_SCHEMA": f"{schema_host.url}/schema.json"}),
        "modern": unruly("modern", journal=folder / "modern"),
        "shared": unruly(isolation="shared"),
        "noisy": unruly("noisy"),
        "late": unruly("answers-late", journal=folder / "late"),
        "many": unruly("many"),
        "one": unruly("names"),
        "two": unruly("names"),
    }
    broker = serve_for_module({"mcpServers": servers, "caps": {"result": "6MiB"}})
    broker.admin("status", wait=True)
    return broker


def test_agents_that_share_a_process_each_get_their_own_answers(agent):
    clients = [agent(), agent()]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: clients[n % 2].call("shared.echo", {"n": n}).value["n"], range(100)))
    assert answers == list(range(100))


def test_integers_are_exact_both_ways(agent):
    value = agent().call("plain.echo", {"small": 1, "large": 9007199254740993, "real": 1.0}).value
    assert repr(value) == "{'small': 1, 'large': 9007199254740993, 'real': 1.0}"


def test_a_definition_with_recursion_and_unknown_keywords_is_passed_on_equal(agent):
    assert next(tool for tool in agent().tools() if tool["name"] == "plain.odd") == ODD_TOOL | {"name": "plain.odd"}


def test_unknown_fields_of_a_result_are_passed_on_equal(agent):
    result = {"content": [{"type": "hologram", "depth": 3}], "x-extra": [None], "_meta": {"vendor/key": 1}}
    assert agent().call("plain.reply", {"result": result}).result == result


def test_a_remote_reference_in_a_schema_is_never_fetched(agent, schema_host):
    assert agent().call("plain.remote", {"x": 1}, check=False).state.final
    assert schema_host.requests == []


def test_infinity_in_a_definition_does_not_cost_its_tool(agent):
    assert {tool["name"]: tool["inputSchema"] for tool in agent().tools()}["plain.infinite"] == {"maximum": None}


def test_an_error_result_keeps_its_text_although_the_tool_has_an_output_schema(agent):
    result = {"isError": True, "content": [{"type": "text", "text": "No such order."}]}
    call = agent().call("plain.odd", {"result": result}, check=False)
    assert (call.state, call.result) == ("failed", result)


def test_a_json_rpc_error_fails_the_call_and_is_carried_whole(agent):
    error = {"code": -32602, "message": "Not like that.", "data": {"hint": [1]}}
    call = agent().call("plain.refuse", {"error": error}, check=False)
    assert (call.state, call.error.reason, call.error.message) == ("failed", "PROVIDER_ERROR", "Not like that.")
    assert call.error.details == {"jsonrpc": error}


@pytest.mark.parametrize(
    ("tool", "arguments", "state"),
    [
        ("garble", {}, "unknown"),
        ("reply", {"result": [1]}, "unknown"),
        ("reply", {"result": {"resultType": "input_required"}}, "failed"),
    ],
)
def test_an_answer_that_cannot_be_used_ends_the_call_instead_of_leaving_it_waiting(agent, tool, arguments, state):
    call = agent().call(f"plain.{tool}", arguments, check=False)
    assert (call.state, call.error.reason) == (state, "PROVIDER_ERROR")


def test_all_250_tools_are_listed_from_pages_of_100(agent):
    assert {name for name in tool_names(agent()) if name.startswith("many.")} == {f"many.tool{n}" for n in range(250)}


@pytest.mark.parametrize("name", ["search", "a.b", "a_b", "n" * 70])
def test_awkward_names_stay_distinct_within_and_between_servers(agent, name):
    client = agent()
    assert {f"one.{name}", f"two.{name}"} <= tool_names(client)
    assert client.call(f"two.{name}", {}).value == {"called": name}


def test_five_mebibytes_on_one_line_travel_intact_both_ways(agent):
    text = "ab" * (5 * MIB // 2)
    assert agent().call("plain.echo", {"text": text}).value == {"text": text}


@pytest.mark.parametrize("id_last", [False, True])
def test_a_result_over_the_limit_fails_by_naming_it_and_spares_the_process(agent, id_last):
    client = agent()
    client.call("plain.count", {})
    call = client.call("plain.big", {"size": 7 * MIB, "id_last": id_last}, check=False)
    assert (call.state, call.error.reason) == ("failed", "TOO_LARGE")
    assert "6 MiB (caps.result)" in call.error.message
    assert client.call("plain.count", {}).value == {"count": 2}


def test_junk_on_standard_output_is_skipped_and_shown_to_operators(agent, broker):
    assert agent().call("noisy.echo", {"a": 1}).value == {"a": 1}
    assert any("not JSON" in line for line in broker.provider("noisy")["stderr"])


@pytest.mark.parametrize("name", ["plain", "modern"])
def test_progress_arrives_in_order_before_the_result(agent, name):
    events = []
    agent().call(f"{name}.steps", {"count": 200}, on_event=events.append)
    assert [event.data for event in events] == [{"progress": step, "total": 200} for step in range(1, 201)]


@pytest.mark.parametrize("name", ["plain", "modern"])
def test_the_server_is_told_to_cancel_when_the_deadline_passes(agent, folder, name):
    client = agent()
    pid = client.call(f"{name}.whoami", {}).value["pid"]
    call = client.call(f"{name}.hang", {}, timeout=0.2, check=False)
    assert (call.state, call.error.reason) == ("unknown", "TIMEOUT")
    [told] = eventually(lambda: [one for one in noted(folder / name, "notifications/cancelled") if one["pid"] == pid])
    assert told["params"]["requestId"] == noted(folder / name, "tools/call")[-1]["id"]


def test_an_answer_after_a_cancel_is_kept_in_the_ledger_and_changes_no_outcome(agent, broker, folder):
    client = agent()
    call = client.call("late.hang", {}, wait=False)
    eventually(lambda: noted(folder / "late", "tools/call"))
    client.cancel(call.id)
    eventually(lambda: "late_answer" in broker.run("audit", "export").stdout)
    assert client.wait(call.id, check=False).state == "unknown"


def test_a_ping_is_answered_and_other_requests_are_declined(agent):
    client = agent()
    assert client.call("plain.ask", {"method": "ping"}).value["answer"]["result"] == {}
    assert client.call("plain.ask", {"method": "roots/list"}).value["answer"]["error"]["code"] == -32601


@pytest.mark.parametrize("name", ["plain", "modern"])
def test_a_tool_that_appears_in_one_agents_child_is_that_agents_alone(agent, name):
    owner, other = agent(), agent()
    owner.call(f"{name}.grow", {"name": "mine"})
    eventually(lambda: f"{name}.mine" in tool_names(owner))
    assert owner.call(f"{name}.mine", {}).value == {"called": "mine"}
    assert other.call(f"{name}.mine", {}, check=False).error.reason == "NOT_ALLOWED"


def test_a_tool_that_appears_in_a_shared_child_is_everyones(agent, broker):
    before = reaches(broker, "shared", "ready")["tools"]
    other = agent()
    agent().call("shared.grow", {"name": "ours"})
    eventually(lambda: "shared.ours" in tool_names(other))
    assert broker.provider("shared")["tools"] == before + 1
