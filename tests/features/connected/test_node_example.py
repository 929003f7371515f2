"""The Node agent of examples/ serves a tool that a Python agent and an MCP client both call."""

import json
import subprocess
import sys
from base64 import b64encode

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

import substrate
from tests.features.connected.support import PROVIDE, running
from tests.harness import NODE_MODULES, PATIENCE, ROOT, program, unavailable

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def support(broker):
    """The caller, once the Node agent is providing."""
    if not (NODE_MODULES / "@grpc" / "grpc-js").exists():
        unavailable("the npm packages of tests/node are not installed")
    broker.enrol("courier", PROVIDE)
    command = program("node"), EXAMPLES / "node" / "provider.js", broker.home / "keys" / "courier.pem", broker.address
    with running(broker, *command, env={"NODE_PATH": str(NODE_MODULES)}):
        yield broker.enrol("support", "courier.*")


def output_of(broker, *command):
    return subprocess.run(command, env=broker.env, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout


def test_the_python_agent_calls_it_and_verifies_its_signature(broker, support):
    assert output_of(broker, sys.executable, EXAMPLES / "buyer.py").splitlines() == [
        "courier offers ['courier.quote']",
        "progress: {'progress': 1, 'total': 2}",
        "progress: {'progress': 2, 'total': 2}",
        "quote: {'cents': 1400, 'for': 'support'}",
        "signed by courier: True",
    ]


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_an_mcp_client_calls_it(broker, support, mode):
    headers = {"Authorization": f"Bearer {broker.admin('token_create', name='support')['token']}"}
    progress = []

    async def on_progress(done, total, message):
        progress.append(done)

    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(f"{broker.http}/mcp?receipts=true", http_client=http), mode=mode) as client,
    ):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["courier__quote"]
        result = await client.call_tool("courier__quote", {"kilos": [3]}, progress_callback=on_progress)

    assert (result.structured_content, progress) == ({"cents": 850, "for": "support"}, [1])
    claims = substrate.Receipt.from_json(result.meta["substrate/receipt"]).verify(broker.did)
    assert claims["provider_did"] == substrate.load_key(broker.home / "keys" / "courier.pem").did
    assert claims["result_assurance"] == "signed"


def test_it_confirms_a_cancel(support):
    call = support.call("courier.quote", {"kilos": [1] * 1000}, wait=False)
    next(support.watch(call.id))
    assert support.cancel(call.id).state == "cancelled"


def test_the_node_verifier_checks_a_providers_signature(broker, support):
    claims = support.call("courier.quote", {"kilos": []}).receipt.claims
    cases = [claims, claims | {"id": "0" * 32}, claims | {"result_signature": b64encode(bytes(64)).decode()}]
    script = (
        "for (const claims of JSON.parse(process.argv[2])) console.log(require(process.argv[1]).signedResult(claims))"
    )

    said = output_of(broker, program("node"), "-e", script, EXAMPLES / "node" / "signing.js", json.dumps(cases))

    assert said.split() == ["true", "false", "false"]
