"""What `import` and `connect` write is run as a client would run it."""

import json
import sys

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.adapters.mcp.clients.samples import write
from tests.harness import ROOT


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module("doors: {mcp: '127.0.0.1:0'}\n")


def launched(entry):
    """With the few variables that the SDK passes on, so the entry alone must lead to the broker."""
    return StdioServerParameters(command=entry["command"], args=entry["args"], cwd="/")


@pytest.mark.anyio
async def test_an_imported_entry_and_both_snippets_reach_the_same_server(broker, tmp_path):
    server = {"command": sys.executable, "args": ["-S", str(ROOT / "tests/adapters/mcp/door/talkative.py")]}
    file = write(tmp_path / ".cursor" / "mcp.json", {"mcpServers": {"local": server}})
    broker.run("import", file, "--yes")
    async with Client(launched(json.loads(file.read_text())["mcpServers"]["local"]), mode="legacy") as client:
        assert "count" in [tool.name for tool in (await client.list_tools()).tools]
        result = await client.call_tool("count")
        assert result.structured_content == {"count": 1} and "substrate/call" in result.meta

    by_command = broker.json("connect", "cursor", "--as", "cursor")["mcpServers"]["substrate"]
    async with Client(launched(by_command)) as client:
        assert (await client.call_tool("local__count")).structured_content == {"count": 1}

    by_url = broker.json("connect", "cursor", "--as", "cursor", "--http", "--server", "local")["mcpServers"]["local"]
    token = broker.admin("token_create", name="cursor")["token"]
    headers = {name: text.replace("${env:SUBSTRATE_TOKEN_CURSOR}", token) for name, text in by_url["headers"].items()}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False) as http,
        Client(streamable_http_client(by_url["url"], http_client=http)) as client,
    ):
        assert (await client.call_tool("count")).structured_content == {"count": 1}

    # To serve that snippet would be for the broker to wrap itself.
    write(broker.folder / ".mcp.json", {"mcpServers": {"loop": by_url}})
    broker.configure(broker.config.read_text() + "include: [.mcp.json]\n")
    broker.admin("reload")
    assert [provider["name"] for provider in broker.admin("status")["providers"]] == ["local"]


def test_a_door_that_is_off_is_named_by_connect_and_by_the_bridge(serve):
    broker = serve({"doors": {"mcp": "off"}})
    broker.enrol("ada")
    for options in ([], ["--http"]):
        assert "door is off" in broker.run("connect", "cursor", "--as", "ada", *options, status=2).stderr
    done = broker.run("stdio", "--as", "ada", input='{"jsonrpc": "2.0", "id": 1, "method": "ping"}')
    assert "door is off" in json.loads(done.stdout)["error"]["message"] and "door is off" in done.stderr
