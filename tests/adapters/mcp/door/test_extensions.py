"""MCP Apps, and methods and capabilities that MCP does not define."""

import json

import pytest

from substrate.kernel.providers.methods import is_extension
from tests.adapters.mcp.door.callers import ERAS, META, RpcError, text
from tests.adapters.mcp.door.test_tasks import between_calls, extended

PAGE = "ui://app/index.html"
SHOWS_APPS = {"extensions": {f"{META}ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}


@pytest.fixture(scope="module")
def broker(serve_for_module):
    servers = {era: extended(era) for era in ERAS} | {"own": extended("legacy", "own", isolation="per-session")}
    rules = [{"name": "private", "tools": "legacy.resources/read:file:///private*", "then": "deny"}]
    filters = [{"name": "words", "tools": "legacy.*", "patterns": {"w": "swordfish"}, "then": "redact"}]
    return serve_for_module({"mcpServers": servers, "rules": rules, "filters": filters})


def host(user, era, server=""):
    """A client that shows apps."""
    client = user.caller(era, server)
    client.capabilities |= SHOWS_APPS
    if era == "legacy":
        del client.headers["mcp-session-id"]
        greeted = client.send("initialize", {"protocolVersion": "2025-11-25", "capabilities": client.capabilities})
        client.result(greeted)
        client.headers["mcp-session-id"] = greeted.http.headers["mcp-session-id"]
    return client


def tools_of(client):
    return {tool["name"]: tool for tool in client.request("tools/list")["tools"]}


def page(client, uri):
    [content] = client.request("resources/read", {"uri": uri})["contents"]
    assert content["uri"] == uri
    return content["text"]


def received(client, method):
    return client.value("received", method=method)["params"]


def test_an_app_is_negotiated_and_its_unlisted_page_read(agent, era):
    client = host(agent(), era, era)
    assert f"{META}ui" in client.about["capabilities"]["extensions"]
    assert json.loads(text(client.call("show"))) == SHOWS_APPS
    assert page(client, tools_of(client)["show"]["_meta"]["ui"]["resourceUri"]) == f"<p>{era}</p>"


def test_beside_other_servers_a_page_calls_its_tools_by_their_own_names(agent, era):
    user = agent("modern.*", "legacy.resources/read", "legacy.release")
    client = host(user, era)
    assert f"{META}ui" in client.about["capabilities"]["extensions"]
    assert {"modern__show", "refresh-modern", "reset"} <= tools_of(client).keys()
    assert page(client, PAGE) == "<p>modern</p>"
    assert [text(client.call(name)) for name in ("reset", "maybe")] == ["reset of modern", "maybe of modern"]
    plain = user.caller(era)
    assert "modern__reset" in tools_of(plain)
    assert plain.call("reset")["isError"]


@pytest.mark.slow
def test_two_apps_with_the_same_names_are_never_taken_for_each_other(agent, era):
    client = host(agent("legacy.*", "modern.*"), era)
    tools = tools_of(client)
    for server in ERAS:
        meta = tools[f"{server}__show"]["_meta"]
        assert meta["ui/resourceUri"] == meta["ui"]["resourceUri"] == f"ui://substrate/{server}/{PAGE}"
        assert page(client, meta["ui/resourceUri"]) == f"<p>{server}</p>"
        assert text(client.call(f"refresh-{server}")) == f"refresh-{server} of {server}"
    with pytest.raises(RpcError, match="Connect to /mcp/legacy and /mcp/modern"):
        client.call("reset")


def test_a_search_for_tools_leaves_out_those_for_apps_alone(agent):
    user = agent("legacy.*")
    found = {query: user.sdk.call("substrate.find_tools", {"query": query}).value for query in ("reset", "release")}
    assert {query: one["matched"] for query, one in found.items()} == {"reset": 0, "release": 1}


def test_a_method_outside_mcp_is_a_recorded_call(agent, era, server):
    user = agent()
    client = user.caller(era, server)
    assert client.about["capabilities"]["weather"] == {"units": "metric"}
    result = client.request("acme/echo", {"n": 1})
    assert (result["server"], result["params"]) == (server, {"n": 1})
    assert user.outcome(result["_meta"]["substrate/call"]["id"]) == ("succeeded", None)
    with pytest.raises(RpcError) as raised:
        client.request("acme/unknown")
    assert (raised.value.code, str(raised.value)) == (-32601, "Method not found")
    assert client.post({"jsonrpc": "2.0", "method": "notifications/acme/seen", "params": {"n": 2}}).status == 202
    assert [params["n"] for params in received(client, "notifications/acme/seen")] == [2]


@pytest.mark.slow
def test_on_mcp_a_method_goes_to_the_one_server_that_could_be_meant(agent, era):
    client = agent("legacy.*", "modern.*").caller(era)
    offered = client.about["capabilities"]
    assert (offered["experimental"], "weather" in offered) == ({"legacy/chat": {}, "modern/chat": {}}, False)
    assert client.request("modern/echo")["server"] == "modern"
    assert client.request("acme/echo", **{"substrate/provider": "legacy"})["server"] == "legacy"
    with pytest.raises(RpcError, match="Several servers"):
        client.request("acme/echo")


def test_the_right_names_the_methods(agent, era):
    with pytest.raises(RpcError, match=r"the right legacy\.extensions/call") as raised:
        agent("legacy.release").caller(era, "legacy").request("acme/echo")
    assert raised.value.code == -32601
    client = agent("legacy.extensions/call:acme/*", "legacy.received").caller(era, "legacy")
    assert client.request("acme/echo")["server"] == "legacy"
    with pytest.raises(RpcError, match="You may not"):
        client.request("other/echo")
    assert client.post({"jsonrpc": "2.0", "method": "other/seen"}).status == 202
    assert received(client, "other/echo") == received(client, "other/seen") == []


@pytest.mark.parametrize(
    "method",
    [
        "tools/call",
        "Tools/Call",
        "tools.call",
        "tools//call/",
        "tools/batch",
        "resources/read",
        "tasks/result",
        "",
        "a b",
        "initialize",
        "notifications/cancelled",
        "notifications/tools/list_changed",
        "sampling/createMessage",
    ],
)
def test_mcps_own_methods_are_no_extensions(method):
    assert not is_extension(method)


def test_an_extension_is_no_way_round_a_guard(agent):
    user = agent("legacy.extensions/call", "legacy.received")

    def extend(method, **params):
        return user.sdk.call("legacy.extensions/call", {"method": method, "params": params}, check=False)

    assert (extend("tools/call", name="release").state, extend("tasks/list").state) == ("refused", "refused")
    assert extend("resources/echo", uri="file:///private/a").state == "refused"
    assert extend("resources/echo", uri="file:///public/a").state == "succeeded"
    assert "swordfish" not in extend("acme/echo", word="swordfish", _meta={"progressToken": 1}).value["params"]["word"]
    calls = user.sdk.call("legacy.received", {"method": "tools/call"}).value["params"]
    assert [params["name"] for params in calls] == ["received"]


@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.slow
def test_a_server_sends_its_own_messages_to_a_caller_with_the_right(agent, era, allowed):
    user = agent("legacy.tell", "legacy.ask", f"legacy.extensions/call:{'*acme/*' if allowed else 'other/*'}")
    client = user.caller(era, "legacy")
    client.answer_to = lambda request: {"got": request["params"]}
    client.call("tell", {"method": "notifications/acme/news", "params": {"word": "swordfish"}})
    news = {"jsonrpc": "2.0", "method": "notifications/acme/news", "params": {"word": "[redacted:w]"}}
    assert client.heard == [news] * allowed
    answer = json.loads(text(client.call("ask", {"method": "acme/question", "params": {"n": 1}})))
    assert answer.get("result") == ({"got": {"n": 1}} if allowed and era == "legacy" else None)


@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.slow
def test_a_sessions_own_server_sends_them_between_calls_too(agent, allowed, tmp_path):
    client = agent("own.extensions/call" if allowed else "own.extensions/call:acme/later").caller("legacy", "own")
    client.answer_to = lambda request: {"got": request["params"]}
    stream = client.listen()

    def until_logged():
        while (message := next(stream))["method"] != "notifications/message":
            client.take(message)
        return message["params"]["data"]

    between_calls(client, tmp_path, "notifications/acme/news")
    until_logged()
    assert ("notifications/acme/news" in [message["method"] for message in client.heard]) == allowed
    between_calls(client, tmp_path, "acme/question", ask=True)
    assert until_logged() == ({"got": {"n": 1}} if allowed else "refused")


def test_a_modern_client_listens_with_an_extensions_filter(agent):
    wanted = {"acme/topics": ["hidden", "news"], "acme/declined": True}
    client = agent("modern.extensions/call:acme/*", "modern.extensions/call:*/news").caller("modern", "modern")
    stream = client.send("subscriptions/listen", {"notifications": wanted})
    assert next(stream)["params"]["notifications"] == {"acme/topics": ["hidden", "news"]}
    news = next(stream)
    assert (news["method"], news["params"]["n"]) == ("notifications/acme/news", 1)


def test_a_server_asks_only_after_the_client_tasks_that_it_began(agent):
    client = agent().caller("legacy", "legacy", sampling=None)
    answers = {"sampling/createMessage": {"task": {"taskId": "ours"}}, "tasks/get": {"status": "working"}}
    answers["tasks/list"] = {"tasks": [{"taskId": "ours"}, {"taskId": "theirs"}]}
    client.answer_to = lambda request: answers[request["method"]]

    def ask(method, **params):
        return json.loads(text(client.call("ask", {"method": method, "params": params}))).get("result")

    assert ask("sampling/createMessage", task={}) == {"task": {"taskId": "ours"}}
    assert (ask("tasks/get", taskId="ours"), ask("tasks/get", taskId="theirs")) == ({"status": "working"}, None)
    assert ask("tasks/list") == {"tasks": [{"taskId": "ours"}]}


def test_a_server_with_no_subscriptions_announces_updates_to_those_that_may_read(agent):
    client = agent("legacy.tell", "legacy.resources/read:memo://open").caller("legacy", "legacy")
    stream, updated = client.listen(), "notifications/resources/updated"
    for uri in ("memo://secret", "memo://open"):
        client.call("tell", {"method": updated, "params": {"uri": uri}})
    assert stream.until(updated)[-1]["params"] == {"uri": "memo://open"}


@pytest.mark.slow
def test_one_rule_keeps_every_servers_extensions_from_agents(serve, enrol):
    rules = [{"name": "no-extensions", "tools": "*.extensions/call", "then": "deny"}]
    client = enrol(serve({"mcpServers": {"modern": extended("modern")}, "rules": rules})).caller("modern", "modern")
    with pytest.raises(RpcError, match="no-extensions"):
        client.request("acme/echo")
    stream = client.send("subscriptions/listen", {"notifications": {"acme/topics": ["news"]}})
    assert next(stream)["params"]["notifications"] == {}
    assert text(client.call("maybe")) == "maybe of modern"
