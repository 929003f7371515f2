"""Tools through the door: nothing is lost on the way, and whatever the broker adds can be relied on."""

import json
import re
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import pytest

from substrate import Receipt
from tests.adapters.mcp.door.callers import ERAS, META, WITH_RECEIPT, Legacy, RpcError, text, versatile
from tests.adapters.mcp.upstream.servers.unruly import ODD_TOOL
from tests.adapters.mcp.upstream.servers.unruly_http import UnrulyHttp
from tests.adapters.mcp.upstream.support import unruly
from tests.harness import eventually

pytestmark = pytest.mark.slow

LIMIT = 6 * 2**20


@pytest.fixture(scope="module")
def remote():
    with UnrulyHttp() as remote:
        yield remote


@pytest.fixture(scope="module")
def broker(serve_for_module, remote):
    servers = {era: versatile(era) for era in ERAS} | {
        "one": unruly("names"),
        "two": unruly("names"),
        "many": unruly("many"),
        "odd": unruly("odd", env={"REMOTE_SCHEMA": f"{remote.url}/schema"}),
        "remote": {"url": f"{remote.url}/mcp", "protocol": "legacy"},
        "few": versatile("legacy", include_tools=["echo", "hang", "crash"], exclude_tools=["crash"], call_timeout=0.1),
    }
    return serve_for_module({"mcpServers": servers, "caps": {"body": LIMIT}})


def names(client):
    return [tool["name"] for tool in client.request("tools/list")["tools"]]


def test_a_stand_in_has_its_servers_identity_and_the_combined_path_the_brokers(agent, era, server):
    alone, combined = (user := agent(f"{server}.echo")).caller(era, server).about, user.caller(era).about
    assert (alone["serverInfo"]["name"], combined["serverInfo"]["name"]) == (f"versatile-{server}", "substrate")
    assert alone["instructions"] == f"Use the {server} server well."
    assert re.findall(r"Use the (\w+) server", combined["instructions"]) == [server]


def test_a_right_that_matches_nothing_of_a_server_does_not_show_its_instructions(agent, era):
    assert "instructions" not in agent("*.search").caller(era).about


def test_clients_that_use_one_id_at_once_each_get_their_own_reply(agent, era, server):
    clients = [user.caller(era, server) for user in (agent(), agent()) for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: clients[n].begin("echo", n=n).last(), range(8)))
    assert len({reply["id"] for reply in replies}) == 1
    assert [reply["result"]["structuredContent"]["n"] for reply in replies] == list(range(8))


def test_names_on_the_combined_path_are_distinct_stable_and_fit_every_model(agent, era):
    client = agent("one.*", "two.*").caller(era)
    listed = names(client)
    assert len(set(listed)) == 8
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in listed)
    assert sorted(client.value(name)["called"] for name in listed) == sorted(["search", "a.b", "a_b", "n" * 70] * 2)
    [alone] = names(agent("one.a.b").caller(era))
    assert alone in listed


def test_unknown_fields_and_schemas_pass_unchanged(agent, era, remote):
    client = agent().caller(era, "odd")
    assert ODD_TOOL in client.request("tools/list")["tools"]
    result = {"content": [{"type": "x-new", "x": None}], "x-vendor": [1.5], "_meta": {"x/y": 1}}
    answered = client.call("odd", {"result": result})
    assert {key: answered[key] for key in result} == result | {"_meta": answered["_meta"] | {"x/y": 1}}
    assert client.value("remote", x=1) == {"called": "remote"}
    assert "/schema" not in [request["path"] for request in remote.requests]


def test_an_error_result_of_a_tool_with_an_output_schema_keeps_its_text(agent, kind):
    result = {"content": [{"type": "text", "text": "No such order."}], "isError": True}
    answered = agent().caller(kind, "odd").call("odd", {"result": result})
    assert (answered["isError"], text(answered)) == (True, "No such order.")


def test_all_of_250_tools_are_listed(agent, era):
    user = agent("many.*")
    assert len(set(names(user.caller(era, "many")))) == len(set(names(user.caller(era)))) == 250


def test_five_mebibytes_and_large_integers_pass_both_ways(agent, kind, server):
    arguments = {"text": "x" * 5 * 2**20, "numbers": [1, 9007199254740993, 1.0]}
    echoed = agent().caller(kind, server).value("echo", **arguments)
    assert echoed["text"] == arguments["text"]
    assert json.dumps(echoed["numbers"]) == "[1, 9007199254740993, 1.0]"


def test_a_request_over_the_limit_is_told_the_limit(agent, era):
    client, fitting = agent().caller(era, "one"), LIMIT - len('{"x":""}')
    assert client.value("search", x="x" * fitting) == {"called": "search"}
    assert re.match(r"TOO_LARGE: .*6 ?MiB \(caps.body\)", text(client.call("search", {"x": "x" * (fitting + 1)})))
    far_over = client.begin("search", x="x" * (LIMIT + 2**17))
    assert (far_over.status, far_over.last()["error"]["data"]["limit"]) == (413, "caps.body")


def test_an_agent_limited_to_one_server_is_refused_the_others_on_every_path(agent, era):
    user = agent("one.search")
    client = user.caller(era)
    assert names(client) == ["one__search"]
    hidden, missing = (client.call(f"{provider}__search") for provider in ("two", "ten"))
    assert hidden["isError"]
    assert text(hidden).startswith("NOT_ALLOWED: ")
    assert text(hidden).replace("two", "ten") == text(missing)
    client.url += "/two"
    assert client.send("tools/list").status == 404


def test_the_callers_token_and_session_never_reach_a_server(agent, era, remote):
    client = (user := agent()).caller(era)
    assert client.value("remote__echo", n=1) == {"n": 1}
    seen = str([(request["headers"].items(), request["body"]) for request in remote.requests])
    seen += str(client.value("odd__whoami")["env"])
    assert user.token not in seen
    assert client.headers.get("mcp-session-id", user.token) not in seen


def test_a_servers_protocol_error_stays_one(agent, era, server):
    with pytest.raises(RpcError, match="Out of paper") as refused:
        agent().caller(era, server).call("refuse", {"error": {"code": 7, "message": "Out of paper", "data": [1]}})
    assert (refused.value.code, refused.value.data) == (7, [1])


def test_the_receipt_verifies_against_the_stored_result_and_cannot_be_a_servers(agent, broker, era, server):
    user, forged = agent(), {"content": [], "_meta": {"substrate/receipt": "mine", "substrate/call": "mine"}}
    meta = user.caller(era, server).call("reply", {"result": forged}, **WITH_RECEIPT)["_meta"]
    call = meta["substrate/call"]
    stored = user.sdk.call("substrate.call_get", {"id": call["id"]}).value["result"].encode()
    claims = Receipt.from_json(meta["substrate/receipt"]).verify(
        broker.did, salt=b64decode(call["salt"]), result=stored
    )
    assert json.loads(stored) == forged
    assert [claims[name] for name in ("id", "agent", "tool")] == [call["id"], user.name, f"{server}.reply"]
    assert claims["assurance"] == "attested"


@pytest.mark.parametrize("failed", [False, True])
def test_unless_asked_the_broker_adds_only_the_id_by_which_the_receipt_is_fetched(agent, broker, failed):
    user = agent()
    result = {"content": [], "isError": failed, "_meta": {"substrate/receipt": "mine", "mine": 1}}
    meta = user.caller("legacy", "legacy").call("reply", {"result": result})["_meta"]
    call_id = meta["substrate/call"]["id"]
    assert meta == {"mine": 1, "substrate/call": {"id": call_id}}
    assert user.sdk.wait(call_id, check=False).verify(broker.did)["tool"] == "legacy.reply"


def test_a_url_or_a_session_asks_for_every_receipt_and_the_narrower_word_wins(agent, broker):
    def receipted(query, session, request):
        client = Legacy(f"{broker.http}/mcp/legacy{query}", user.token, **session)
        result = client.call("received", {"method": "tools/call"}, **request)
        assert "substrate/receipt" not in json.dumps(result["structuredContent"])
        return "substrate/receipt" in result["_meta"]

    user, url, yes, no = agent(), "?receipts=true", WITH_RECEIPT, {"substrate/receipt": False}
    assert all([receipted(url, {}, {}), receipted("", yes, {}), receipted("", no, yes)])
    assert not any([receipted("", {}, {}), receipted(url, no, {}), receipted(url, yes, no)])


def test_a_refusal_has_a_receipt_too(agent, broker, era):
    meta = agent("one.search").caller(era).call("two__search", **WITH_RECEIPT)["_meta"]
    assert Receipt.from_json(meta["substrate/receipt"]).verify(broker.did)["state"] == "refused"
    assert meta["substrate/call"]["error"]["reason"] == "NOT_ALLOWED"


def test_an_idempotency_key_makes_a_call_once_across_clients(agent):
    user, key = agent(), {"substrate/idempotencyKey": "once"}
    legacy, modern = (user.caller(era, "odd") for era in ERAS)
    assert [client.call("count", {}, **key)["structuredContent"] for client in (legacy, modern)] == [{"count": 1}] * 2
    assert text(modern.call("count", {"by": 2}, **key)).startswith("IDEMPOTENCY_CONFLICT")
    assert legacy.value("count") == {"count": 2}


def test_a_callers_own_meta_reaches_the_server_and_the_brokers_does_not(agent, era, server):
    client = agent().caller(era, server)
    client.call("echo", {}, **{"x/y": 1, "substrate/idempotencyKey": "k", "substrate/timeoutMs": 9000})
    meta = client.value("received", method="tools/call")["messages"][0]["params"]["_meta"]
    assert meta["x/y"] == 1
    assert not [key for key in meta if key.startswith("substrate/")]


def test_structured_content_that_is_no_object_becomes_text_for_a_legacy_client_alone(agent):
    user, arguments = agent(), {"result": {"content": [], "structuredContent": [1, "ä"]}}
    legacy, modern = (user.caller(era, "modern").call("reply", arguments) for era in ERAS)
    assert (text(legacy), "structuredContent" in legacy, modern["structuredContent"]) == ('[1, "ä"]', False, [1, "ä"])


def test_a_servers_tool_filters_and_timeout_hold(agent, era):
    client = agent().caller(era, "few")
    assert names(client) == ["echo", "hang"]
    assert text(client.call("crash")).startswith("NOT_ALLOWED")
    assert re.match(r"TIMEOUT: .* 0.1s", text(client.call("hang")))
    assert re.match(r"TIMEOUT: .* 0.05s", text(client.call("hang", **{"substrate/timeoutMs": 50})))


def test_progress_arrives_in_order_under_the_clients_own_token_and_only_if_asked_for(agent, era, server):
    client = agent().caller(era, server)
    client.call("steps", {"count": 3})
    client.call("steps", {"count": 3}, progressToken="mine")
    expected = [{"progressToken": "mine", "progress": step, "total": 3} for step in (1, 2, 3)]
    assert [message["params"] for message in client.heard] == expected


@pytest.mark.parametrize(("level", "count"), [("debug", 3), ("warning", 1), (None, None)])
def test_logs_arrive_from_the_level_that_the_client_set(agent, era, server, level, count):
    client, levels = agent().caller(era, server), ["debug", "info", "error"]
    if level and era == "legacy":
        client.request("logging/setLevel", {"level": level})
    client.call("log", {"levels": levels}, **({f"{META}logLevel": level} if level and era == "modern" else {}))
    count = count or {"legacy": 3, "modern": 0}[era]
    assert [message["params"]["level"] for message in client.heard] == levels[3 - count :]


def test_a_cancel_reaches_the_server(agent, era, server):
    client = (user := agent()).caller(era, server)
    response = client.begin("hang")
    call_id, request_id = user.hanging(server)
    client.cancel(response)
    assert eventually(lambda: user.outcome(call_id)) == ("unknown", "CANCELLED")
    [cancel] = client.value("received", method="notifications/cancelled")["messages"]
    assert cancel["params"]["requestId"] == request_id
    assert era == "modern" or list(response) == []


def test_the_search_path_lists_no_servers_tool_and_calls_any_that_the_agent_may(agent, era):
    client = agent("one.*").caller(era)
    client.url += "?tools=search"
    assert set(names(client)) - {"substrate__find_tools"} == {"call_tool"}
    assert client.value("call_tool", name="one.a.b", arguments={"x": 1}) == {"called": "a.b"}
    assert text(client.call("call_tool", {"name": "two__search"})).startswith("NOT_ALLOWED")
