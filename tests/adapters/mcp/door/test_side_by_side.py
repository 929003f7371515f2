"""On `/mcp`, where several servers share one set of names, URIs and instructions, each stays whole."""

import hashlib
import json
import subprocess
from math import inf, nan

import pytest

from tests.adapters.mcp.door.callers import RpcError, text
from tests.harness import PATIENCE, ROOT, program
from tests.oracle.support import mirror

LONG, VERY_LONG = "search_all_repositories_by_owner_topic_and_language", "x" * 70
WORDY = "a-provider-with-the-longest-name-there-may-be-48"
LINKS = {
    "unlisted": "made://report/1",
    "shared": "made://out.txt",
    "listed": "notes://b/listed",
    "templated": "notes://b/by-id/7",
    "nested": "substrate://b/notes://b/listed",
}
INSTRUCTIONS = {"a": "Alpha. " * 400 + "Last of a.", "b": "Beta. " * 500 + "Last of b."}
OBJECT = {"type": "object"}
FIELDS = [{"$ref": "#/gone"}, {"required": True}, {"pattern": r"[\w-.]"}, {"nullable": True}, True]
FIELDS += [{"minimum": 1, "exclusiveMinimum": True}, {"$ref": "urn:example:other"}]
SLIPS = [
    {"description": None, "annotations": {"readOnlyHint": "yes", "title": "Kept"}},
    {"inputSchema": {"type": ["object", "null"], "required": None, "properties": []}},
    {"inputSchema": OBJECT | {"properties": {"any": True, "none": False}}},
    {"outputSchema": None},
    *({"outputSchema": OBJECT | {"properties": {"a": field}}} for field in FIELDS),
]
SLOPPY = [{"name": f"slip{number}", "inputSchema": OBJECT} | slip for number, slip in enumerate(SLIPS)]
SLOPPY += [{"name": "sound", "inputSchema": OBJECT, "outputSchema": OBJECT | {"properties": {"a": {"minimum": 1}}}}]
LIST_WITH_THE_SDK = """
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const [url, token] = process.argv.slice(1), client = new Client({ name: "test", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }))
  .then(() => client.listTools()).then(({ tools }) => console.log(JSON.stringify(tools))).then(() => client.close());
"""


def tools(*names):
    return [{"name": name, "inputSchema": {"type": "object"}} for name in names]


def server(name, pages, templates=()):
    embedded = {"type": "resource", "resource": {"uri": f"made://embedded/{name}", "text": "old"}}
    prompt = {"role": "user", "content": {"type": "resource_link", "name": "p", "uri": f"made://prompt/{name}"}}
    readable = [*LINKS.values(), embedded["resource"]["uri"], prompt["content"]["uri"], f"made://part/{name}"]
    methods = {f"resources/read {uri}": {"contents": [{"uri": uri, "text": name}]} for uri in readable}
    methods |= {
        f"resources/read notes://{name}/folder": {"contents": [{"uri": f"made://part/{name}", "text": "old"}]},
        "resources/templates/list": {"resourceTemplates": [{"name": "t", "uriTemplate": one} for one in templates]},
        "prompts/list": {"prompts": [{"name": "review"}]},
        "prompts/get": {"messages": [prompt]},
    }
    results = {tool: {"content": [{"type": "resource_link", "name": tool, "uri": uri}]} for tool, uri in LINKS.items()}
    return mirror(
        tools=tools(*LINKS, "embedded", LONG, VERY_LONG),
        results=results | {"embedded": {"content": [embedded]}},
        methods=methods | pages,
        about={"capabilities": {"tools": {}, "resources": {}, "prompts": {}}, "instructions": INSTRUCTIONS[name]},
    )


def page(uri, **more):
    return {"resources": [{"name": uri, "uri": uri}], **more}


@pytest.fixture(scope="module")
def broker(serve_for_module):
    paged = {"resources/list": page("notes://a/folder", nextCursor=""), "resources/list ": page("notes://a/second")}
    again = dict.fromkeys(["resources/list", "resources/list "], page("notes://b/listed", nextCursor=""))
    servers = {"a": server("a", paged), "b": server("b", again, ["notes://b/by-id/{id}"])}
    servers[WORDY] = mirror(tools=tools(LONG), results={LONG: {"content": [], "from": "wordy"}})
    odd = {"content": [{"type": "text", "text": "No data."}], "structuredContent": {"of": [nan, -inf, 0.5]}}
    only_page = {key: {"tools": tools("mean"), "nextCursor": ""} for key in ["tools/list", "tools/list "]}
    servers["stats"] = mirror(results={"mean": odd}, methods=only_page)
    typed = {"strict": "number", "lax": ["number", "null"], "careless": "number"}
    schemas = {name: OBJECT | {"properties": {"of": {"type": kind}}} for name, kind in typed.items()}
    servers["typed"] = mirror(
        tools=[{"name": name, "inputSchema": OBJECT, "outputSchema": schema} for name, schema in schemas.items()],
        results={name: odd | {"structuredContent": {"of": None if name == "careless" else nan}} for name in typed},
    )
    servers["sloppy"] = mirror(methods={"tools/list": {"tools": SLOPPY}})
    shared = {name: entry | {"isolation": "shared"} for name, entry in servers.items()}
    return serve_for_module({"mcpServers": shared})


def read(client, uri):
    [content] = client.request("resources/read", {"uri": uri})["contents"]
    assert content["uri"] == uri
    return content["text"]


def link(client, tool):
    return client.call(tool)["content"][0]["uri"]


def test_a_link_to_an_unlisted_uri_is_unchanged_and_can_be_read(agent, era):
    client, other = (agent().caller(era) for _ in range(2))
    assert link(client, "a__unlisted") == LINKS["unlisted"]
    assert read(client, LINKS["unlisted"]) == "a"
    with pytest.raises(RpcError, match="No one provider"):
        read(other, LINKS["unlisted"])


def test_so_can_an_embedded_resource_a_link_in_a_prompt_and_a_part_of_a_resource(agent):
    client = agent().caller("modern")
    client.call("b__embedded")
    client.request("prompts/get", {"name": "a__review"})
    client.request("resources/read", {"uri": "notes://a/folder"})
    assert [read(client, f"made://{uri}") for uri in ("embedded/b", "prompt/a", "part/a")] == ["b", "a", "a"]


def test_two_servers_that_link_to_one_uri_are_kept_apart(agent):
    client = agent().caller("legacy")
    uris = [link(client, f"{name}__shared") for name in "aba"]
    assert uris == [LINKS["shared"], f"substrate://b/{LINKS['shared']}", LINKS["shared"]]
    assert [read(client, uri) for uri in uris] == ["a", "b", "a"]


@pytest.mark.parametrize("tool", ["listed", "templated"])
def test_a_link_takes_over_no_other_servers_resource(agent, tool):
    client = agent().caller("modern")
    assert read(client, link(client, f"a__{tool}")) == "a"
    assert read(client, LINKS[tool]) == "b"
    assert link(client, f"b__{tool}") == LINKS[tool]


def test_a_link_that_looks_like_the_brokers_own_stays_its_servers(agent):
    client = agent().caller("modern")
    assert read(client, link(client, "a__nested")) == "a"


def test_a_link_gives_no_right_and_its_uri_is_not_shown_to_another_server(agent):
    client = agent("a.unlisted", "a.resources/read:notes://*", "b.*").caller("modern")
    with pytest.raises(RpcError, match=r"may not call a\.resources/read"):
        read(client, link(client, "a__unlisted"))


def test_an_empty_cursor_is_a_cursor_and_repeats_nothing_where_it_means_the_end(agent, era):
    listed = agent().caller(era).request("resources/list")["resources"]
    assert [item["uri"] for item in listed] == ["notes://a/folder", "notes://a/second", "notes://b/listed"]
    alone = agent().caller(era, "a")
    assert alone.request("resources/list")["nextCursor"] == ""
    assert alone.request("resources/list", {"cursor": ""})["resources"][0]["uri"] == "notes://a/second"


def test_nan_does_not_cost_a_result_its_text(agent, kind):
    result = agent().caller(kind, "stats").call("mean")
    assert (text(result), result["structuredContent"]) == ("No data.", {"of": [None, None, 0.5]})
    assert not result.get("isError")


def test_a_result_comes_as_text_only_where_null_for_nan_would_fail_its_clients_check(agent, era):
    user = agent()
    client = user.caller(era, "typed")
    result = client.call("strict")
    first, second = (block["text"] for block in result["content"])
    assert (first, result["isError"], "structuredContent" in result) == ("No data.", True, False)
    assert second.startswith("The tool ran") and second.endswith('{"of": null}')
    assert user.outcome(result["_meta"]["substrate/call"]["id"]) == ("succeeded", None)
    for result in map(client.call, ("lax", "careless")):
        assert (result["structuredContent"], result.get("isError")) == ({"of": None}, None)
        assert "substrate/notFinite" not in result["_meta"]


@pytest.mark.slow
def test_one_servers_slips_do_not_make_the_typescript_sdk_reject_every_tool(broker, agent):
    user = agent("sloppy.*", "stats.*")
    command = [program("node"), "-e", LIST_WITH_THE_SDK, f"{broker.http}/mcp", user.token]
    done = subprocess.run(command, cwd=ROOT / "tests" / "node", capture_output=True, check=True, timeout=PATIENCE)
    listed = {tool["name"]: tool for tool in json.loads(done.stdout)}
    assert listed.keys() == {"stats__mean", *(f"sloppy__{tool['name']}" for tool in SLOPPY)}
    assert listed["sloppy__sound"] == SLOPPY[-1] | {"name": "sloppy__sound"}
    assert listed["sloppy__slip0"]["annotations"] == {"title": "Kept"}
    assert user.caller("modern", "sloppy").request("tools/list")["tools"] == SLOPPY


def test_a_server_without_resources_or_prompts_has_no_such_methods(agent):
    client = agent().caller("legacy", "stats")
    for method, params in (("resources/read", {"uri": "a:b"}), ("prompts/get", {"name": "p"})):
        with pytest.raises(RpcError, match="Method not found"):
            client.request(method, params)


def test_names_fit_sixty_characters_with_the_servers_and_longer_ones_still_work(agent):
    client = agent().caller("legacy")
    listed = [tool["name"] for tool in client.request("tools/list")["tools"]]
    assert max(len(f"substrate:{name}") for name in listed) == 60 and len(set(listed)) == len(listed)
    digest = hashlib.sha256(VERY_LONG.encode()).hexdigest()[:8]
    shown = [name for name in listed if name.startswith(("a__search", "a__x"))]
    for name in (*shown, f"a__{LONG}", f"a__{'x' * 52}_{digest}"):
        assert json.loads(text(client.call(name, {"n": 1}))) == {"n": 1}
    [wordy] = [name for name in listed if name.startswith(WORDY[:10]) and "__search" in name]
    assert (len(shown), client.call(wordy)["from"]) == (2, "wordy")


def test_instructions_that_may_be_cut_begin_with_the_way_to_the_rest(agent, era):
    client = agent().caller(era)
    told = client.about["instructions"]
    assert all(own in told for own in INSTRUCTIONS.values()) and "Last of b." not in told[:4096]
    assert "read_instructions" in told[:400]
    [tool] = [tool for tool in client.request("tools/list")["tools"] if tool["name"] == "read_instructions"]
    providers = tool["inputSchema"]["properties"]["provider"]["enum"]
    assert {name: text(client.call("read_instructions", {"provider": name})) for name in providers} == INSTRUCTIONS


def test_instructions_that_fit_add_no_tool_and_others_are_not_shown(agent):
    client = agent("a.*").caller("legacy")
    assert client.about["instructions"] == f"# a (its tools begin with a__)\n\n{INSTRUCTIONS['a']}"
    assert all(tool["name"].startswith("a__") for tool in client.request("tools/list")["tools"])
    refused = client.call("read_instructions", {"provider": "b"})
    assert refused["isError"] and "Beta" not in text(refused)
