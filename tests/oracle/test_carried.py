"""What a broker is apt to drop or add: members beside a list, links, NaN, long names, pins and proxies."""

import json
import socket
import subprocess
import sys
from math import nan

import pytest

from tests.adapters.mcp.upstream.support import SERVERS, listening
from tests.harness import PATIENCE, ROOT, unavailable
from tests.oracle.client import ERAS
from tests.oracle.support import mirror, survey
from tests.oracle.test_messages import OBJECT, TEXT, journal

EVERY_ROUTE = ("imported", "door", "combined")
EVERYTHING = {"capabilities": {"tools": {}, "prompts": {}, "resources": {}}}
CALL_WITH_THE_SDK = """
import asyncio, json, sys
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

async def main():
    entry = StdioServerParameters(**json.load(open(sys.argv[1]))["mcpServers"]["subject"])
    async with stdio_client(entry) as streams, ClientSession(*streams) as session:
        await session.initialize()
        print((await session.call_tool("mean")).content[0].text)

asyncio.run(main())
"""
# The mirror, with `required` in the order that a variable gives.
SHUFFLING = """
import json, os, runpy, sys
names = os.environ.get("ORDER", "a b").split()
schema = {"type": "object", "properties": {"a": {}, "b": {}}, "required": names}
sys.argv = [sys.argv[1], json.dumps({"tools": [{"name": "pair", "inputSchema": schema}]})]
runpy.run_path(sys.argv[0])
"""


@pytest.mark.parametrize("era", ERAS)
def test_what_stands_beside_a_list_passes_both_ways(oracle, era):
    def scenario(route):
        client = survey(route.connect(era=era))
        client.request("prompts/list", _meta={"example.com/language": "de"})
        client.note("sent", journal(client, "prompts/list")[-1]["_meta"]["example.com/language"])
        return client.request("tools/list")["_meta"]["example.com/groups"]

    beside = {"_meta": {"example.com/groups": ["files"]}, "x-vendor": True}
    lists = {"tools/list": {"tools": [{"name": "journal", "inputSchema": OBJECT}]}, "prompts/list": {"prompts": []}}
    entry = mirror(methods={method: page | beside for method, page in lists.items()}, about=EVERYTHING)
    assert oracle.compare(entry, scenario) == ["files"]


@pytest.mark.parametrize("era", ERAS)
def test_a_link_to_an_unlisted_uri_can_be_read(oracle, era):
    def scenario(route):
        client = route.connect(era=era)
        return client.read(client.call("make")["content"][0]["uri"])["contents"][0]["text"]

    uri = "made://report 1/größe?page=2#top"
    entry = mirror(
        tools=[{"name": "make", "inputSchema": OBJECT}],
        results={"make": {"content": [{"type": "resource_link", "name": "report", "uri": uri}]}},
        methods={f"resources/read {uri}": {"contents": [{"uri": uri, "text": "All is well."}]}},
        about=EVERYTHING,
    )
    assert oracle.compare(entry, scenario, routes=EVERY_ROUTE) == "All is well."


@pytest.mark.parametrize("sdk", ["sdk1", "sdk2"])
def test_a_client_that_checks_output_gets_the_text_of_a_result_with_nan(oracle, sdk):
    python = ROOT / ".venvs" / sdk / "bin" / "python"
    if not python.exists():
        unavailable("`make oracle` installs the Python SDKs")

    def scenario(route):
        command = [python, "-c", CALL_WITH_THE_SDK, route.file]
        done = subprocess.run(command, env=route.env, stdout=subprocess.PIPE, text=True, timeout=PATIENCE, check=True)
        return route.connect().note("text", done.stdout)

    tool = {"name": "mean", "inputSchema": OBJECT, "outputSchema": OBJECT | {"properties": {"of": {"type": "number"}}}}
    entry = mirror(tools=[tool], results={"mean": {"content": TEXT, "structuredContent": {"of": nan}}})
    assert oracle.compare(entry, scenario, routes=["imported"]) == "fine\n"


def test_a_tool_whose_name_is_too_long_for_cursor_is_listed_shorter_and_does_the_same(oracle):
    def scenario(route):
        client = route.connect()
        name = client.request("tools/list", recorded=False)["tools"][-1]["name"]
        assert route.name == "direct" or len(f"substrate:{name}") <= 60
        asked = {"name": name.removeprefix(route.prefix), "arguments": {"n": 1}}
        return client.note("said", client.request("tools/call", asked, recorded=False)["content"][0]["text"])

    entry = mirror(tools=[{"name": "search_all_repositories_by_owner_topic_and_language", "inputSchema": OBJECT}])
    assert json.loads(oracle.compare(entry, scenario, routes=["combined"])) == {"n": 1}


def test_a_tool_that_comes_back_with_required_in_another_order_is_the_same_tool(oracle):
    def scenario(route):
        return [survey(route.connect(env={"ORDER": order})).text("pair", a=1, b=2) for order in ("a b", "b a")]

    entry = {"command": sys.executable, "args": ["-S", "-c", SHUFFLING, mirror()["args"][1]]}
    assert oracle.compare(entry, scenario, routes=["imported"]) == ['{"a": 1, "b": 2}'] * 2


def test_a_server_on_loopback_is_reached_although_a_socks_proxy_is_set(oracle, tmp_path):
    def scenario(route):
        return route.connect().text("steps", count=1)

    with socket.socket() as deaf, listening([sys.executable, SERVERS / "modern.py"], tmp_path) as url:
        deaf.bind(("127.0.0.1", 0))
        env = {"ALL_PROXY": f"socks5://127.0.0.1:{deaf.getsockname()[1]}"}
        assert oracle.compare({"type": "http", "url": f"{url}/mcp"}, scenario, env=env) == "done"
