"""Long numbers and the extensions header, between a client and a wrapped agent, by each binding of the door."""

import json
import uuid
from decimal import Decimal

import grpc
import httpx2
import pytest
from a2a.types import SendMessageResponse
from google.protobuf.json_format import MessageToDict

from tests.adapters.a2a.caller import message
from tests.adapters.a2a.door_world import enrol
from tests.adapters.a2a.scripted import Http, scripted, task
from tests.harness import PATIENCE

NUMBERS = '{"id": 18446744073709551617, "rate": 1.00000000000000000001}'
UNITS = "urn:example:units"
# DATA and ID are to be filled in.
NEW = '{"message": {"messageId": "ID", "role": "ROLE_USER", "parts": [{"data": DATA}], "metadata": DATA}}'
OLD = '{"message": {"messageId": "ID", "role": "user", "parts": [{"kind": "data", "data": DATA}], "metadata": DATA}}'
OLD_REST = NEW.replace('"parts": [{"data": DATA}]', '"content": [{"data": {"data": DATA}}]')


def rpc(method, params):
    return f'{{"jsonrpc": "2.0", "id": 9007199254740993, "method": "{method}", "params": {params}}}'


# The path, the version header and the body.
REQUESTS = {
    "SendMessage": ("", "1.0", rpc("SendMessage", NEW)),
    "SendStreamingMessage": ("", "1.0", rpc("SendStreamingMessage", NEW)),
    "message:send": ("/message:send", "1.0", NEW),
    "message/send": ("", "", rpc("message/send", OLD)),
    "message/stream": ("", "", rpc("message/stream", OLD)),
    "v1/message:stream": ("/v1/message:stream", "", OLD_REST),
}


@pytest.fixture(scope="module")
def agent():
    done = task("COMPLETED") | {"artifacts": [{"artifactId": "a", "parts": [{"data": "DATA"}]}]}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"task": done}}).replace('"DATA"', NUMBERS)
    with scripted() as agent:
        agent.card["capabilities"] = {}
        agent.script["SendMessage"] = Http(200, body.encode(), {"a2a-extensions": UNITS})
        yield agent


@pytest.fixture(scope="module")
def broker(serve_for_module, agent):
    return serve_for_module({"a2aAgents": {"sky": {"url": agent.url}}})


@pytest.fixture(scope="module")
def bearer(broker):
    return f"Bearer {enrol(broker, 'sky.send')[1]}"


@pytest.mark.parametrize("operation", REQUESTS)
def test_over_http_long_numbers_keep_their_digits_and_extensions_are_confirmed(broker, agent, bearer, operation):
    path, version, body = REQUESTS[operation]
    extensions = "a2a-extensions" if version else "x-a2a-extensions"
    headers = {"authorization": bearer, "a2a-version": version, extensions: UNITS}
    content = body.replace("DATA", NUMBERS).replace("ID", uuid.uuid4().hex)
    url = f"{broker.http}/a2a/sky{path}"
    response = httpx2.post(url, content=content, headers=headers, trust_env=False, timeout=PATIENCE)
    heard, exact = agent.received("SendMessage")[-1], json.loads(NUMBERS, parse_float=Decimal)
    said = json.loads(heard["body"], parse_float=Decimal)["params"]["message"]
    assert said["parts"][0]["data"] == said["metadata"] == exact
    answer = response.text.replace(" ", "")
    assert '"id":18446744073709551617' in answer and '"rate":1.00000000000000000001' in answer
    assert path or '"id":9007199254740993' in answer
    assert heard["headers"]["a2a-extensions"] == response.headers[extensions] == UNITS


def test_over_grpc_they_are_the_nearest_doubles(broker, agent, bearer):
    metadata = [("authorization", bearer), ("substrate-provider", "sky"), ("a2a-extensions", UNITS)]
    with grpc.insecure_channel(broker.address.removeprefix("grpc://"), [("grpc.enable_http_proxy", 0)]) as channel:
        send = channel.unary_unary("/lf.a2a.v1.A2AService/SendMessage", None, SendMessageResponse.FromString)
        answer, call = send.with_call(message({"id": 2.0**70}).SerializeToString(), PATIENCE, metadata)
    heard = agent.received("SendMessage")[-1]
    assert heard["params"]["message"]["parts"][0]["data"] == {"id": 2.0**70}
    assert MessageToDict(answer.task.artifacts[0].parts[0].data) == {"id": 2.0**64, "rate": 1}
    assert heard["headers"]["a2a-extensions"] == dict(call.initial_metadata())["a2a-extensions"] == UNITS
