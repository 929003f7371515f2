"""Resources, prompts and completion: covered by rights, recorded, and the same for every kind of caller."""

import json

import pytest

from substrate import Receipt
from tests.adapters.mcp.door.callers import WITH_RECEIPT, RpcError


def listed(client, method, key, field):
    page = client.request(method)
    items = page[key]
    while "nextCursor" in page:
        items += (page := client.request(method, {"cursor": page["nextCursor"]}))[key]
    return [item[field] for item in items]


def read(client, uri):
    [content] = client.request("resources/read", {"uri": uri})["contents"]
    assert content["uri"] == uri
    return content["text"]


def reason(client, method, **params):
    with pytest.raises(RpcError) as refused:
        client.request(method, params)
    return refused.value.data["reason"]


def test_listings_show_only_what_the_rights_cover(agent, kind, server):
    client = agent(f"{server}.resources/read:{server}://host/docs/*", f"{server}.prompts/get:gr*").caller(kind, server)
    assert listed(client, "resources/list", "resources", "uri") == [f"{server}://host/docs/a"]
    templates = listed(client, "resources/templates/list", "resourceTemplates", "uriTemplate")
    assert templates == [f"{server}://host/docs/{{page}}"]
    assert listed(client, "prompts/list", "prompts", "name") == ["greet"]


def test_an_agent_with_a_right_to_tools_alone_sees_no_resource_or_prompt(agent, era, server):
    user = agent(f"{server}.echo")
    for client in (user.caller(era, server), user.caller(era)):
        assert client.request("resources/list")["resources"] == client.request("prompts/list")["prompts"] == []
    assert reason(user.caller(era, server), "resources/read", uri=f"{server}://host/docs") == "NOT_ALLOWED"


def test_a_read_cannot_leave_the_folder_that_the_right_names(agent, kind, server):
    client = agent(f"{server}.resources/read:{server}://host/docs/*", f"{server}.received").caller(kind, server)
    assert read(client, f"{server}://host/docs/b") == f"{server} has {server}://host/docs/b"
    for path in ("secret", "docs/../secret", "docs/%2e%2e/secret", "docs/..%2Fsecret", "docs/a/..\\..\\secret"):
        assert reason(client, "resources/read", uri=f"{server}://host/{path}") == "NOT_ALLOWED"
    assert len(client.value("received", method="resources/read")["messages"]) == 1


def test_prompts_and_completion_follow_the_right_to_each_name_or_template(agent, kind, server):
    client = agent(f"{server}.prompts/get:greet", f"{server}.resources/read:{server}://host/docs/*").caller(
        kind, server
    )
    [message] = client.request("prompts/get", {"name": "greet", "arguments": {"who": "Ada"}})["messages"]
    assert json.loads(message["content"]["text"]) == ["greet", {"who": "Ada"}]
    assert reason(client, "prompts/get", name="top.secret") == "NOT_ALLOWED"
    argument = {"name": "who", "value": ""}
    for type, field, allowed, hidden in [
        ("ref/prompt", "name", "greet", "top.secret"),
        ("ref/resource", "uri", f"{server}://host/docs/{{page}}", f"{server}://host/{{anything}}"),
    ]:
        completed = client.request("completion/complete", {"ref": {"type": type, field: allowed}, "argument": argument})
        assert completed["completion"]["values"] == [allowed]
        ref = {"type": type, "name": "greet", "uri": f"{server}://host/docs/a", field: hidden}
        assert reason(client, "completion/complete", ref=ref, argument=argument) == "NOT_ALLOWED"


def test_reads_and_prompts_have_receipts(agent, broker, kind, server):
    client = (user := agent()).caller(kind, server)
    for method, params in [("resources/read", {"uri": "both://host/readme"}), ("prompts/get", {"name": "greet"})]:
        meta = client.request(method, params, **WITH_RECEIPT)["_meta"]
        claims = Receipt.from_json(meta["substrate/receipt"]).verify(broker.did)
        assert (claims["agent"], claims["tool"], claims["state"]) == (user.name, f"{server}.{method}", "succeeded")
        assert json.loads(user.sdk.call("substrate.call_get", {"id": claims["id"]}).value["body"]) == params


def test_a_modern_client_is_told_of_a_missing_resource_with_its_own_eras_code(agent, server):
    with pytest.raises(RpcError, match="No such resource") as refused:
        read(agent().caller("modern", server), f"{server}://host/missing")
    assert refused.value.code == -32602


def test_a_method_is_not_a_tool(agent, era):
    client = agent().caller(era, "legacy")
    assert not [tool for tool in client.request("tools/list")["tools"] if "/" in tool["name"]]
    with pytest.raises(RpcError, match="not a tool"):
        client.call("resources/read", {"uri": "both://host/readme"})


def test_every_resource_on_the_combined_path_is_read_from_the_server_that_listed_it(agent, era):
    client = agent().caller(era)
    uris = listed(client, "resources/list", "resources", "uri")
    assert len(set(uris)) == 10
    assert {"legacy://host/docs", "substrate://legacy/both://host/readme"} < set(uris)
    assert [read(client, uri).split()[0] for uri in uris] == ["legacy"] * 5 + ["modern"] * 5


def test_an_unlisted_uri_goes_by_its_template_and_an_unclear_one_to_no_server(agent, era):
    client = agent().caller(era)
    for uri in ("both://host/readme", "other://host/x"):
        with pytest.raises(RpcError, match="substrate://PROVIDER/URI"):
            read(client, uri)
    assert read(client, "modern://host/docs/z").startswith("modern has")
    assert client.value("legacy__received", method="resources/read") == {"messages": []}


def test_a_uri_that_the_rights_allow_on_one_server_alone_goes_there(agent, era):
    client = agent("legacy.resources/read:other://*", "modern.resources/read:modern://*").caller(era)
    assert read(client, "other://host/x") == "legacy has other://host/x"


def test_prompts_on_the_combined_path_are_named_like_tools(agent, era):
    client = agent("modern.*").caller(era)
    greet, _, changed = listed(client, "prompts/list", "prompts", "name")
    assert (greet, changed[:-8]) == ("modern__greet", "modern__top_secret_")
    [message] = client.request("prompts/get", {"name": changed})["messages"]
    assert json.loads(message["content"]["text"]) == ["top.secret", None]
    asked = {"ref": {"type": "ref/prompt", "name": changed}, "argument": {"name": "who", "value": ""}}
    assert client.request("completion/complete", asked)["completion"]["values"] == ["top.secret"]
