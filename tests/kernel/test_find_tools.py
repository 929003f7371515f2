import asyncio
import json
import sys
import urllib.request
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate import CallError
from substrate.features.providers.ranking import Entry, Index, Ranking
from substrate.features.providers.search import FindingTools
from substrate.kernel.agents.rights import Rights
from substrate.kernel.providers.handle import Listing, Listings
from substrate.model.provider import Tool
from substrate.policy.grants.chain import AnyOf
from tests.harness import PATIENCE, eventually

CATALOGUE = {
    "files.read_file": {"description": "Read the whole of a file."},
    "files.read_file_lines": {"title": "Read file", "description": "Like read_file, but read a part of the file."},
    "files.list_directories": {"description": "List what a folder holds."},
    "forge.createPullRequest": {"description": "Propose a change on GitHub."},
    "forge.list_repositories": {"description": "List what an owner has."},
    "forge.list_branch": {"description": "List the commits."},
    "web.parseHTTPHeaders": {"annotations": {"title": "Résumé of a response"}},
    "web.shorten": {"description": "Make URLs short, in a sandbox."},
    "web.tq": {"description": "查询天气预报"},
    "db.dump": {"description": "Write the config of every cache and box."},
}
MANY = """
import json, sys
verbs, things = ["list", "create", "update", "delete", "export"], [f"widget{n}x" for n in range(1000)]
schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
tools = [
    {"name": f"{verb}_{thing}", "description": f"{verb} records of {thing}.", "inputSchema": schema}
    for verb in verbs for thing in things
]
tools.append({"name": "payroll/run", "description": "Pay the salaries.", "inputSchema": schema, "_meta": {"a": 1}})
for request in map(json.loads, sys.stdin):
    answer = {
        "initialize": {
            "protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "m", "version": "1"}
        },
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": f"ran {request.get('params', {}).get('name')}"}]},
    }.get(request["method"])
    if "id" in request:
        reply = {"result": answer} if answer else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def ranked(query, catalogue=CATALOGUE):
    ranking, index = Ranking(query), Index()
    for name, definition in catalogue.items():
        index.add(Entry.of(name, definition))
    for entry in ranking.candidates(index):
        ranking.consider(entry)
    return ranking.best(50)


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("pull requests", "forge.createPullRequest"),
        ("create_pull", "forge.createPullRequest"),
        ("listDirectory", "files.list_directories"),
        ("http", "web.parseHTTPHeaders"),
        ("github", "forge.createPullRequest"),
        ("repo", "forge.list_repositories"),
        ("configuration", "db.dump"),
        ("branches", "forge.list_branch"),
        ("boxes", "db.dump"),
        ("url", "web.shorten"),
        ("RESUME", "web.parseHTTPHeaders"),
        ("天气", "web.tq"),
        ("I want to list the folders of my laptop", "files.list_directories"),
    ],
)
def test_words_match_however_they_are_spelled(query, first):
    assert ranked(query)[0] == first


@pytest.mark.parametrize("query", ["read_file", "files.read_file", " Files__read_file "])
def test_an_exact_name_comes_before_a_tool_that_says_its_words_more_often(query):
    assert ranked("read file")[0] == "files.read_file_lines"
    assert ranked(query)[:2] == ["files.read_file", "files.read_file_lines"]


def test_a_rare_word_counts_for_more_than_a_common_one():
    catalogue = {f"p.{name}": {"description": "common"} for name in "bcd"} | {"p.z": {"description": "rare"}}
    assert ranked("common rare", catalogue)[0] == "p.z"


def test_a_name_counts_for_more_than_prose_and_a_whole_word_for_more_than_a_prefix():
    catalogue = {"p.b": {"description": "mail"}, "p.mailbox_size": {}, "p.send_mail": {}, "p.other": {}}
    assert ranked("mail", catalogue) == ["p.send_mail", "p.mailbox_size", "p.b"]


def test_filler_alone_does_not_make_a_match_and_no_words_match_everything():
    assert ranked("the weather in a town") == []
    assert ranked("*") == sorted(CATALOGUE)


@given(st.text(min_size=1).filter(lambda name: name == name.strip()), st.none() | st.text() | st.lists(st.integers()))
def test_any_tool_is_found_by_its_name_whatever_its_definition_holds(name, junk):
    odd = {f"odd.{name}": dict.fromkeys(("title", "description", "annotations"), junk)}
    assert ranked(f"odd.{name}", CATALOGUE | odd)[0] == f"odd.{name}"


@pytest.mark.anyio
async def test_a_large_search_lets_other_work_run_and_reads_each_tool_once(monkeypatch):
    tools, read, seen_between = [(f"p.t{n}", Tool({"name": f"t{n}"})) for n in range(5000)], [], set()
    real = Entry.of
    monkeypatch.setattr(Entry, "of", lambda *tool: read.append(tool) or real(*tool))
    listings = [Listing(dict(tools), ())]
    finding = FindingTools(lambda _: SimpleNamespace(listings=lambda _: asyncio.sleep(0, listings)))
    for _ in range(2):
        search = asyncio.ensure_future(finding.find_tools(SimpleNamespace(caller=None), "t4999"))
        while not search.done():
            seen_between.add(len(read))
            await asyncio.sleep(0)
        assert search.result().tools[0] == {"name": "p.t4999"}
    assert len(read) == 5000
    assert len(seen_between) >= 100


@pytest.fixture(scope="module")
def broker(serve_for_module):
    server = {"command": sys.executable, "args": ["-c", MANY], "isolation": "shared"}
    rights = {"wide": ["erp.*", "hr.*"], "narrow": ["erp.list_widget7x"]}
    agents = {name: {"allow": allow} for name, allow in rights.items()}
    broker = serve_for_module({"mcpServers": {"erp": server, "hr": server}, "agents": agents})
    eventually(lambda: all(broker.provider(name)["tools"] == 5001 for name in ("erp", "hr")))
    return broker


def find(broker, agent, query, **options):
    return broker.client(agent).call("substrate.find_tools", {"query": query, **options}).value


def door(broker, agent, path):
    headers = {"Authorization": f"Bearer {broker.admin('token_create', name=agent)['token']}"}

    def ask(method, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        with urllib.request.urlopen(urllib.request.Request(broker.http + path, body, headers), timeout=PATIENCE) as got:
            return json.load(got)["result"]

    return ask


def test_the_best_of_thousands_come_with_their_whole_definitions(broker):
    found = find(broker, "wide", "export Widget512x", provider="hr", limit=3)

    assert (found["tools"][0]["name"], len(found["tools"]), found["matched"]) == ("hr.export_widget512x", 3, 1004)
    listed = [tool for tool in broker.client("wide").tools() if tool["name"].endswith("payroll/run")]
    assert find(broker, "wide", "salary") == {"tools": listed, "matched": 2}


def test_a_hidden_tool_or_provider_is_like_one_that_does_not_exist(broker):
    nothing = {"tools": [], "matched": 0}

    assert find(broker, "narrow", "hr.payroll/run") == find(broker, "narrow", "admin agent") == nothing
    assert find(broker, "narrow", "", provider="hr") == find(broker, "narrow", "", provider="absent") == nothing
    assert find(broker, "narrow", "records")["matched"] == 1


def test_a_search_follows_a_change_of_rights(broker):
    broker.enrol("mover", "hr.payroll/*")
    assert find(broker, "mover", "salaries")["matched"] == 1
    broker.admin("agent_disallow", name="mover", allow=["hr.payroll/*"])
    assert find(broker, "mover", "salaries")["matched"] == 0


def test_a_limit_out_of_range_is_refused_by_name(broker):
    with pytest.raises(CallError, match=r"BAD_ARGUMENTS.*limit"):
        find(broker, "wide", "list", limit=0)


def test_an_agent_with_one_right_sees_one_tool(broker):
    assert [tool["name"] for tool in door(broker, "narrow", "/mcp")("tools/list")["tools"]] == ["erp__list_widget7x"]
    assert [tool["name"] for tool in broker.client("narrow").tools()] == ["erp.list_widget7x"]


def test_a_model_finds_and_calls_one_of_thousands_through_two_tools(broker):
    ask = door(broker, "wide", "/mcp?tools=search&receipts=true")
    assert [tool["name"] for tool in ask("tools/list")["tools"]] == ["substrate__find_tools", "call_tool"]

    found = ask("tools/call", name="substrate__find_tools", arguments={"query": "pay a salary"})
    name = json.loads(found["content"][0]["text"])["tools"][0]["name"]
    called = ask("tools/call", name="call_tool", arguments={"name": name, "arguments": {"id": 1}})

    assert called["content"][0]["text"] == "ran payroll/run"
    assert "substrate/receipt" in called["_meta"]
    refused = door(broker, "narrow", "/mcp?tools=search")("tools/call", name="call_tool", arguments={"name": name})
    assert refused["content"][0]["text"].startswith("NOT_ALLOWED")


def test_the_command_line_searches(broker):
    shown = broker.run("tools", "hr.*", "--search", "delete widget9x", "--limit", 2, "--as", "wide")

    assert shown.stdout.splitlines()[1].split()[:2] == ["hr.delete_widget9x", "id"]
    assert "The best 2 of 1004" in shown.stderr
    assert broker.json("tools", "--search", "salaries", "--as", "narrow") == []
    assert "Try other words" in broker.run("tools", "--search", "zebra").stderr
    assert "only name a provider" in broker.run("tools", "hr.del*", "--search", "x", status=2).stderr


def test_a_remembered_listing_follows_the_tools_the_rights_and_what_is_withheld():
    listings, tools, pins = Listings("p"), {name: Tool({"name": name}) for name in ("a", "b")}, set()

    def listed(rights, tools=tools, withheld=pins):
        return listings.of(rights, tools, lambda name, tool: None if name in withheld else tool, withheld)

    assert listed(Rights(["p.*"])) is listed(Rights(["p.*"]))
    assert list(listed(Rights(["p.a"])).tools) == ["p.a"]
    assert list(listed(Rights(["p.*"]), {"c": Tool({"name": "c"}), "a": tools["a"]}).tools) == ["p.c", "p.a"]
    assert list(listed(Rights(["p.*"]), withheld={"p.a"}).tools) == ["p.b"]
    assert [list(listed(AnyOf(Rights([right]))).tools) for right in ("p.a", "p.b")] == [["p.a"], ["p.b"]]
