"""examples/review, and what else an MCP client meets in a conversation."""

import subprocess
import sys
from contextlib import ExitStack

import httpx2
import jsonschema_rs
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness import NODE_MODULES, PATIENCE, ROOT, program, unavailable

EXAMPLE = ROOT / "examples" / "review"


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module((EXAMPLE / "substrate.yaml").read_text())


def test_an_mcp_client_a_python_agent_and_a_node_agent_complete_one_review(broker):
    if not (NODE_MODULES / "@grpc" / "grpc-js").exists():
        unavailable("the npm packages of tests/node are not installed")
    node, key = program("node"), broker.folder / "checker.pem"
    with ExitStack() as running:

        def start(*command, **variables):
            env = broker.env | {"NODE_PATH": str(NODE_MODULES)} | variables
            process = running.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
            running.callback(process.kill)
            return process

        did = start(node, EXAMPLE.parent / "node" / "agent.js", key).communicate(timeout=PATIENCE)[0].strip()
        broker.admin("agent_add", name="checker", did=did)
        token, url = broker.admin("token_create", name="author")["token"], f"{broker.http}/mcp"
        players = [
            start(sys.executable, EXAMPLE / "author.py", SUBSTRATE_TOKEN=token, SUBSTRATE_MCP_URL=url),
            start(sys.executable, EXAMPLE / "editor.py"),
            start(node, EXAMPLE / "checker.js", key, broker.address),
        ]
        author, editor, checker = (player.communicate(timeout=2 * PATIENCE)[0] for player in players)

    assert "are substrate__conversation_open, substrate__conversation_move, substrate__conversation_wait\n" in author
    assert "you may now make: submit" in author and "author: success" in author
    assert editor.endswith("editor: accept\neditor: {'text': 'Version 2.1 retries failed uploads.'}\n")
    assert checker.split()[1::2] == ["revise", "accept", "accept", "success"]
    broker.run("conversation", "transcript", author.split()[-1], "-o", "review.json")
    verified = broker.json("conversation", "verify", "review.json", "--signer", f"checker={did}")
    assert verified["replayed"] and {
        one["agent"]: (one["signed"], one["attested"]) for one in verified["speakers"]
    } == {
        "author": (0, 4),
        "editor": (3, 0),
        "checker": (3, 0),
    }


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_every_tool_is_described_and_answers_within_its_output_schema(broker, mode):
    broker.enrol(name := f"model-{mode}", "substrate.conversation_*", "substrate.protocol_*")
    headers = {"Authorization": f"Bearer {broker.admin('token_create', name=name)['token']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(f"{broker.http}/mcp", http_client=http), mode=mode) as client,
    ):
        tools, used = {tool.name: tool for tool in (await client.list_tools()).tools}, set()

        async def use(tool, **arguments):
            used.add(full := f"substrate__{tool}")
            result = await client.call_tool(full, arguments)
            jsonschema_rs.validate(tools[full].output_schema, result.structured_content)
            return result.structured_content

        assert await use("conversation_wait", wait=0) == {"brief": None}
        await use("protocol_list"), await use("protocol_get", name="review")
        id = (await use("conversation_open", protocol="review", roles={"author": name, "reviewer": "operator"}))["id"]
        brief = (await use("conversation_wait"))["brief"]
        refused = await client.call_tool("substrate__conversation_move", {"id": id, "move": "submit", "body": "Hi"})
        await use("conversation_move", id=id, move="submit", body={"text": "Hi"})
        for tool in ("cancel", "wait", "transcript"):
            await use(f"conversation_{tool}", id=id)
        await use("conversation_list", ended=True)

    assert refused.is_error and "you may now make: submit" in refused.content[0].text
    assert refused.meta["substrate/call"]["error"]["details"]["moves"] == brief["moves"]
    assert used == tools.keys()
    for tool in (tool for tool in tools.values() if "conversation" in tool.name):
        assert tool.description and tool.input_schema["type"] == "object"
        assert [name for name, one in tool.input_schema["properties"].items() if "description" not in one] == []
