"""An issuer's JWT that lists many groups can be long. gRPC by default refuses long metadata at random."""

import json

import grpc
import httpx2
import pytest

import substrate
from substrate import SubstrateError
from substrate.v1 import broker_pb2, broker_pb2_grpc
from tests.adapters.mcp.oauth.identity import AUDIENCE, TOOLS, IdentityProvider
from tests.harness import PATIENCE

LIMIT = 2**16
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "wiki__hello"}}


@pytest.fixture(scope="module")
def corp():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def broker(serve_for_module, corp, tmp_path_factory):
    (tools := tmp_path_factory.mktemp("tools") / "tools.py").write_text(TOOLS)
    issuer = {"issuer": corp.url, "audience": AUDIENCE, "subjects": {"ada": "ada"}}
    return serve_for_module({"functions": {"wiki": tools}, "agents": {"ada": {"allow": "*"}}, "oidc": {"corp": issuer}})


def of_length(corp, length):
    token = corp.token(sub="ada", padding="x" * ((length - len(corp.token(sub="ada")) - 30) * 3 // 4))
    assert length - 40 < len(token) <= length
    return token


def over_http(broker, token):
    headers = {"authorization": f"Bearer {token}", "accept": "application/json"}
    return httpx2.post(f"{broker.http}/mcp", headers=headers, json=CALL, trust_env=False, timeout=PATIENCE)


@pytest.mark.parametrize("length", [15_000, LIMIT])
def test_a_long_token_works_every_time(broker, corp, length):
    token = of_length(corp, length)
    for _ in range(8):
        with substrate.Client(home=broker.home, token=token) as client:
            assert client.call("wiki.hello").text == "hello"
    assert over_http(broker, token).json()["result"]["content"][0]["text"] == "hello"


@pytest.mark.slow
def test_the_command_line_and_the_bridge_take_the_longest(broker, corp):
    env = {"SUBSTRATE_TOKEN": of_length(corp, LIMIT)}
    assert "hello" in broker.run("call", "wiki.hello", env=env).stdout
    for where in ((), ("--url", broker.http)):
        said = broker.run("stdio", *where, input=json.dumps(CALL) + "\n", env=env).stdout
        assert json.loads(said)["result"]["content"][0]["text"] == "hello"


def test_a_token_past_the_limit_is_refused_by_name(broker, corp):
    token, words = of_length(corp, 2 * LIMIT), "the limit is 65,536"
    with pytest.raises(SubstrateError, match=words):
        substrate.Client(home=broker.home, token=token).info()
    refused = over_http(broker, token)
    assert (refused.status_code, words in refused.text) == (401, True)
    with grpc.insecure_channel(broker.address) as channel, pytest.raises(grpc.RpcError) as caught:
        stub, metadata = broker_pb2_grpc.BrokerServiceStub(channel), [("authorization", f"Bearer {token}")]
        stub.ListTools(broker_pb2.ListToolsRequest(), metadata=metadata, timeout=PATIENCE)
    assert (caught.value.code(), words in caught.value.details()) == (grpc.StatusCode.UNAUTHENTICATED, True)
