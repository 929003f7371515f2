"""A number that a double would round arrives with every digit, and is judged by them."""

import json
import sys
from decimal import Decimal

import pytest

import substrate
from substrate.base import strictjson
from tests.adapters.a2a import caller as a2a
from tests.adapters.a2a.scripted import Http, scripted, task
from tests.adapters.bridges import accountant
from tests.adapters.bridges.accountant import read, written
from tests.adapters.didcomm.support import LOOPBACK, fresh
from tests.adapters.mcp.door.callers import Legacy, Response
from tests.features.connected.support import providing
from tests.features.workflows.support import run
from tests.harness import eventually

LONG = Decimal("1.123456789012345678901")
NUMBERS = [LONG, Decimal("12345678901234567.89"), Decimal("1e-400"), Decimal("-0.10000000000000001"), Decimal("0.1")]
SENT = {"value": [*NUMBERS, None, 2**70]}
BODY = written(SENT).encode()
RULES = [
    {"name": "five", "tools": "stdio.echo", "when": "has(args.account) && args.account == 5", "then": "deny"},
    {"name": "over", "tools": "stdio.echo", "when": "has(args.sum) && decimal(args.sum) > 1", "then": "deny"},
    {"name": "review", "tools": "stdio.echo", "when": "has(args.review)", "then": "hold"},
]


@pytest.fixture(scope="module")
def agent():
    with scripted() as server:
        yield server


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, agent):
    with accountant.over_http() as url:
        stdio = {"command": sys.executable, "args": [accountant.__file__], "isolation": "shared"}
        config = LOOPBACK | {
            "mcpServers": {"stdio": stdio, "web": {"url": url}},
            "functions": {"function": accountant.__file__, "filtered": accountant.__file__},
            "a2aAgents": {"remote": {"url": agent.url}},
            "rules": RULES,
            "filters": [{"name": "private", "tools": "filtered.*", "find": "email", "then": "redact"}],
        }
        broker = serve_for_module(config, store=new_store())
        with providing(broker.enrol("connected", "substrate.provide"), accountant.echo):
            eventually(lambda: all(one["state"] == "ready" for one in broker.admin("status")["providers"]))
            yield broker


@pytest.fixture(scope="module")
def ada(broker):
    return broker.enrol("ada", "*", "substrate.*")


@pytest.fixture(scope="module")
def token(broker, ada):
    return broker.admin("token_create", name="ada")["token"]


def ask(client, tool, arguments, **options):
    return client.call(tool, written(arguments).encode(), **options)


def both_forms(result):
    """What a result says as data, and as text."""
    return result["structuredContent"], read(result["content"][0]["text"])


def data_of(call):
    data, text = both_forms(read(call.result_bytes))
    assert data == text
    return data


@pytest.mark.parametrize("provider", ["stdio", "web", "function", "connected"])
def test_each_provider_gets_and_gives_every_digit(broker, ada, provider):
    call = ada.call(f"{provider}.echo", BODY)
    assert data_of(call) == SENT
    call.verify(broker.did)
    assert data_of(ada.call(f"{provider}.echo", call.value)) == SENT


def test_a_function_gets_the_type_that_it_declares(ada):
    given = {"amount": LONG, "count": Decimal("9007199254740993.0"), "weight": LONG}
    assert ask(ada, "function.spell", given).value == f"{LONG} 9007199254740993 {float(LONG)}"


def test_the_mcp_door_and_its_bridge_keep_them(broker, token):
    request = {"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": {"name": "web__echo", "arguments": SENT}}
    mcp = Legacy(f"{broker.http}/mcp", token)
    said = mcp.post(written(request).encode()).http.read()
    mcp.close()
    assert both_forms(read(said[said.index(b"{") :])["result"]) == (SENT, SENT)

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    lines = [{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}, request]
    said = broker.run("stdio", "--as", "ada", input="".join(f"{written(line)}\n" for line in lines)).stdout
    [answer] = [one for one in map(read, said.splitlines()) if one.get("id") == 9]
    assert both_forms(answer["result"]) == (SENT, SENT)


def test_they_cross_to_a_paired_broker_and_back(broker, serve):
    near, name = serve(LOOPBACK), fresh("near")
    url = broker.admin("didcomm_invite", name=name, allow=["stdio.*", "substrate.provide"])["url"]
    near.admin("didcomm_accept", name="far", url=url, allow=["substrate.provide"])
    eventually(lambda: any(tool["name"] == "far.stdio.echo" for tool in near.client().tools()))
    assert data_of(near.client().call("far.stdio.echo", BODY)) == SENT


def test_the_a2a_door_takes_them_as_text_and_refuses_them_as_data(broker, token):
    def send(part):
        message = {"messageId": fresh("m"), "role": "ROLE_USER", "parts": [part], "metadata": {"skill": "echo"}}
        request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
        headers = {"authorization": f"Bearer {token}", "a2a-version": "1.0", "content-type": "application/json"}
        return read(Response(f"{broker.http}/a2a/stdio/", written(request).encode(), headers).http.read())

    done = send({"text": written({"value": LONG}), "mediaType": "application/json"})["result"]["task"]
    assert [read(part["text"]) for part in done["artifacts"][0]["parts"]] == [{"value": LONG}]
    refusal = send({"data": {"value": LONG}})["error"]
    assert (refusal["code"], "as a text part" in refusal["message"]) == (-32602, True)
    printed_by_c = send({"data": {"value": Decimal("0.10000000000000001")}})["result"]["task"]
    assert [part["data"] for part in printed_by_c["artifacts"][0]["parts"]] == [{"value": Decimal("0.1")}]
    assert a2a.call(broker.http, token, "stdio.echo", {"value": 0.1 + 0.2}).value == {"value": 0.1 + 0.2}


def test_an_a2a_agent_is_sent_text_and_its_data_is_read_in_full(ada, agent):
    done = task("COMPLETED") | {"artifacts": [{"artifactId": "a", "parts": [{"data": SENT}]}]}
    event = written({"jsonrpc": "2.0", "id": 1, "result": {"task": done}})
    agent.script = {
        "SendStreamingMessage": Http(200, f"data: {event}\n\n".encode(), {"content-type": "text/event-stream"})
    }
    assert data_of(ask(ada, "remote.send", {"data": {"value": LONG}})) == SENT
    [part] = agent.received("SendStreamingMessage")[-1]["params"]["message"]["parts"]
    assert read(part["text"]) == {"value": LONG}


def test_mail_keeps_them(broker, ada):
    bob = broker.enrol("bob")
    ask(ada, "substrate.send", {"to": "bob", "body": SENT})
    [message] = data_of(bob.call("substrate.receive"))["messages"]
    assert message["body"] == SENT


def test_memory_keeps_them_through_an_update_and_on_the_command_line(broker):
    broker.run("memory", "put", "books/sums", BODY.decode())
    broker.client().memory.update("books/sums", lambda value: value | {"seen": True})
    assert read(broker.run("memory", "get", "books/sums").stdout) == SENT | {"seen": True}
    assert read(broker.run("memory", "get", "books/sums", "--json").stdout)["value"] == SENT | {"seen": True}


def test_a_call_that_the_command_line_saved_has_them_and_verifies(broker):
    saved = broker.run("call", "stdio.echo", BODY.decode(), "--json").stdout
    assert both_forms(read(saved)["result"]) == (SENT, SENT)
    (broker.folder / "call.json").write_text(saved)
    broker.run("audit", "verify", "--receipt", "call.json")
    (broker.folder / "call.json").write_text(saved.replace(str(LONG), f"{LONG}1", 2))
    assert "not what the broker signed" in broker.run("audit", "verify", "--receipt", "call.json", status=1).stderr


def test_a_workflow_passes_them_on_and_works_with_them_and_replays(broker):
    text = f"""
    steps:
      a: {{call: stdio.echo, with: {{value: "${{{{ input.value }}}}", written: {LONG}}}}}
      x: {{value: "${{{{ steps.a.value.value[0] }}}}"}}
    output:
      passed: ${{{{ steps.a.value }}}}
      worked: ${{{{ [-steps.x.value, steps.x.value * 2, input.value[1] + 0.01, input.value[2] > 0] }}}}
      text: x is ${{{{ steps.x.value }}}}
    """
    assert data_of(run(broker.client(), text, **strictjson.parse(BODY))) == {
        "passed": SENT | {"written": LONG},
        "worked": [-LONG, 2 * LONG, Decimal("12345678901234567.9"), True],
        "text": f"x is {LONG}",
    }


def test_a_conversation_keeps_them_and_its_transcript_verifies(broker, ada):
    rita = broker.enrol("rita")
    roles = {"author": "ada", "reviewer": "rita"}
    talk = ada.call("substrate.conversation_open", {"protocol": "review", "roles": roles}).value["id"]
    ask(ada, "substrate.conversation_move", {"id": talk, "move": "submit", "body": {"text": "Sums"}})
    comment = {"comment": "They come to this.", "data": SENT}
    ask(rita, "substrate.conversation_move", {"id": talk, "move": "revise", "body": comment})
    transcript = ada.conversations.join(talk).transcript()
    assert read(transcript["entries"][2]["entry"])["event"]["body"] == comment
    assert substrate.verify_transcript(json.loads(json.dumps(transcript)), broker.did).replayed


def test_an_approver_sees_what_will_run_and_a_near_twin_is_another_call(broker, ada):
    one, other = ({"review": number} for number in (LONG, LONG + Decimal("1e-21")))
    held, twin = (ask(ada, "stdio.echo", given, wait=False) for given in (one, other))
    assert held.id != twin.id
    ada.cancel(twin.id)
    assert str(LONG) in broker.run("approvals").stdout
    assert [call["arguments"] for call in data_of(broker.client().call("admin.approvals"))["approvals"]] == [one]
    broker.admin("approve", id=held.id)
    assert data_of(ada.wait(held.id)) == one


def test_an_idempotency_key_tells_near_twins_apart(ada):
    ask(ada, "stdio.echo", {"value": LONG}, idempotency_key="once")
    twin = ask(ada, "stdio.echo", {"value": float(LONG)}, idempotency_key="once", check=False)
    assert twin.error.reason == "IDEMPOTENCY_CONFLICT"


@pytest.mark.parametrize(
    ("tool", "name", "number", "refusal"),
    [
        ("echo", "sum", "1.00000000000000000001", "The rule over denies"),
        ("echo", "sum", "0.99999999999999999999", None),
        ("echo", "account", "5.00000000000000000001", "digits that a tool which reads doubles would drop"),
        ("echo", "account", "6.00000000000000000001", None),
        ("echo", "value", "1e-5000", "more than 4300 decimal places"),
        ("capped", "value", "1.00000000000000000002", None),
        ("capped", "value", "1.00000000000000000003", "maximum"),
        ("capped", "value", "1e-400", None),
        ("whole", "value", "1.00000000000000000001", "integer"),
    ],
)
def test_rules_and_schemas_judge_every_digit(ada, tool, name, number, refusal):
    call = ask(ada, f"stdio.{tool}", {name: Decimal(number)}, check=False)
    if refusal:
        assert (call.state, refusal in call.error.message) == ("refused", True), call.error
    else:
        assert data_of(call) == {name: Decimal(number)}


def test_a_filter_that_rewrites_a_value_leaves_its_numbers(ada):
    def holding(address):
        return {"value": [LONG, address, written([LONG, address])]}

    assert data_of(ask(ada, "filtered.echo", holding("ada@example.com"))) == holding("[redacted:email]")
