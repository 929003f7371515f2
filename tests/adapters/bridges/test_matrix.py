"""Every kind of caller reaches every kind of provider, under one identity and with one kind of receipt."""

import sys
from dataclasses import dataclass

import pytest

import substrate
from substrate.model.call import text_of
from tests.adapters.a2a import caller as a2a
from tests.adapters.a2a.agent import serving
from tests.adapters.bridges import parrot
from tests.adapters.didcomm import tools as didcomm
from tests.adapters.didcomm.peers import Peers
from tests.adapters.didcomm.support import LOOPBACK, fresh
from tests.adapters.mcp.door.callers import Modern
from tests.features.connected.support import providing
from tests.harness import eventually

TOOLS = {
    "mcp-server": "server.say",
    "function": "function.say",
    "grpc-agent": "connected.say",
    "a2a-agent": "remote.send",
    "didcomm-peer": "peer.say",
}
DOORS = {"grpc": "signed", "mcp": "attested", "a2a": "attested", "didcomm": "attested", "embedded": "signed"}


@dataclass
class Heard:
    text: str
    reason: str | None
    receipt: substrate.Receipt

    @classmethod
    def of(cls, call):
        return cls(call.text, call.error and call.error.reason, call.receipt)

    @classmethod
    def of_mcp(cls, result):
        error = result["_meta"]["substrate/call"].get("error")
        receipt = substrate.Receipt.from_json(result["_meta"]["substrate/receipt"])
        return cls(text_of(result), error and error["reason"], receipt)


def say_by_didcomm(body):
    text = body["arguments"]["text"]
    return didcomm.text("Told to fail.", isError=True) if text == "fail" else didcomm.text(text)


@pytest.fixture(scope="module")
def peers():
    with Peers() as running:
        yield running


@pytest.fixture(scope="module")
def broker(serve_for_module, postgres, peers):
    with serving() as agent:
        config = LOOPBACK | {
            "mcpServers": {"server": {"command": sys.executable, "args": [parrot.__file__], "isolation": "shared"}},
            "functions": {"function": parrot.__file__},
            "a2aAgents": {"remote": {"url": agent.url}},
            "rules": [{"name": "taboo", "tools": [*TOOLS.values()], "when": "args.text == 'taboo'", "then": "deny"}],
            "store": (store := postgres.new_store()),
        }
        broker = serve_for_module(config, store=store)
        didcomm.providing(broker, peers, {"say": say_by_didcomm}, name="peer")
        with providing(broker.enrol("connected", "substrate.provide"), parrot.say):
            yield broker


@pytest.fixture(scope="module")
def embedded(broker, tmp_path_factory):
    """A second node, in this process."""
    with substrate.Broker(broker.config, home=broker.sibling(tmp_path_factory.mktemp("embedded")).home) as node:
        yield node


@pytest.fixture
def caller(door, broker, embedded, peers, provider):
    """A new agent's name, and a function by which it calls through one door."""
    name, tool = fresh("caller"), TOOLS[provider]
    if door == "didcomm":
        peer = didcomm.calling(broker, peers, tool, name=name)
        return name, lambda tool, text: Heard.of(peer.call(tool, {"text": text}))
    client, token = broker.enrol(name, tool), broker.admin("token_create", name=name)["token"]
    if door == "mcp":
        mcp = Modern(f"{broker.http}/mcp?receipts=true", token)
        return name, lambda tool, text: Heard.of_mcp(mcp.call(tool.replace(".", "__"), {"text": text}))
    if door == "a2a":
        return name, lambda tool, text: Heard.of(a2a.call(broker.http, token, tool, {"text": text}))
    client = embedded.client(name) if door == "embedded" else client
    return name, lambda tool, text: Heard.of(client.call(tool, {"text": text}, check=False))


@pytest.mark.parametrize("provider", TOOLS)
@pytest.mark.parametrize("door", DOORS)
def test_a_result_an_error_and_a_refusal_each_come_with_a_receipt_that_names_the_caller(door, provider, broker, caller):
    (name, call), tool = caller, TOOLS[provider]
    eventually(lambda: broker.provider(tool.partition(".")[0])["state"] == "ready")

    result, error, refusal = call(tool, "héllo, 世界"), call(tool, "fail"), call(tool, "taboo")

    assert (result.text, result.reason) == ("héllo, 世界", None)
    assert ("Told to fail." in error.text, error.reason) == (True, "TOOL_ERROR")
    assert refusal.reason == "DENIED"
    for heard, state in ((result, "succeeded"), (error, "failed"), (refusal, "refused")):
        claims = heard.receipt.verify(broker.did)
        assert (claims["agent"], claims["tool"], claims["state"]) == (name, tool, state)
        assert (claims["door"], claims["assurance"]) == (door, DOORS[door])
        assert broker.admin("call_get", id=claims["id"])["receipt"] == heard.receipt.to_json()
