"""Each example, and the code in docs/start/python.md, run as a user runs it."""

import json
import re
import subprocess
import sys
from base64 import b64decode
from dataclasses import asdict

import pytest

import substrate
from tests.harness import NODE_MODULES, PATIENCE, ROOT, program, unavailable

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def broker(serve_for_module):
    program("mcp-server-time")
    broker = serve_for_module(start=False)
    broker.config = EXAMPLES / "substrate.yaml"
    return broker.start()


@pytest.fixture(scope="module")
def node(broker):
    if not (NODE_MODULES / "@grpc" / "grpc-js").exists():
        unavailable("the npm packages of tests/node are not installed")
    executable = program("node")
    return lambda *arguments, **options: run(broker, executable, *arguments, NODE_PATH=str(NODE_MODULES), **options)


@pytest.fixture(scope="module")
def courier(broker, node):
    """The Node agent, enrolled by the DID that it made for itself."""
    command = EXAMPLES / "node" / "agent.js", broker.folder / "courier.pem"
    broker.admin("agent_add", name="courier", did=node(*command).stdout.strip(), allow=["billing.refund"])
    return lambda tool, arguments, **options: node(*command, broker.address, tool, json.dumps(arguments), **options)


def run(broker, *command, status=0, **variables):
    done = subprocess.run(
        command, cwd=broker.folder, env=broker.env | variables, capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_the_python_agent_refunds_once_however_often_it_runs(broker):
    first, second = (run(broker, sys.executable, EXAMPLES / "agent.py").stdout for _ in range(2))

    assert "Europe/Lisbon" in first
    assert "receipt: support called billing.refund, signed, succeeded" in first
    assert first.count("progress:") == 3
    assert "refused: NOT_ALLOWED" in first
    assert re.findall("refund: .*'refunded': 40.*", first) == re.findall("refund: .*", second) != []


def test_the_embedded_broker_applies_the_same_rights(broker):
    assert run(broker, sys.executable, EXAMPLES / "embedded.py").stdout.splitlines() == [
        "refund: {'order': 'A-1002', 'refunded': 25, 'left': 50, 'by': 'support'}",
        "receipt: embedded",
        "operator: succeeded 27.5",
        "support: refused NOT_ALLOWED",
    ]


def test_the_node_agent_signs_its_call_and_verifies_the_receipt(broker, courier):
    answer = json.loads(courier("billing.refund", {"order": "A-1002", "amount": 5}).stdout)

    assert answer["result"]["structuredContent"]["by"] == "courier"
    assert answer["receipt"]["assurance"] == "signed"
    assert answer["receipt"]["did"] == substrate.load_key(broker.folder / "courier.pem").did
    assert broker.admin("call_get", id=answer["receipt"]["id"])["state"] == "succeeded"


def test_the_node_agent_reports_a_tools_error_with_its_receipt(courier):
    answer = json.loads(courier("billing.refund", {"order": "Å-1", "amount": 5}, status=1).stdout)

    assert answer["result"]["content"][0]["text"] == "There is no order Å-1."
    assert answer["receipt"]["state"] == "failed"


def test_the_node_agent_is_refused_beyond_its_rights(courier):
    assert "PERMISSION_DENIED" in courier("billing.write_off", {"order": "A-1002"}, status=1).stderr


def test_the_node_agent_will_not_work_with_another_broker_than_the_pinned_one(courier):
    refused = courier("billing.refund", {}, status=1, BROKER_DID=substrate.Key.generate().did)
    assert "meant for another broker" in refused.stderr


def test_the_node_verifier_catches_each_alteration(broker, node):
    client = broker.client("support")
    call = client.call("billing.balances")
    header = client.call("substrate.call_get", {"id": call.id}).value["header"].encode()
    genuine = {"header": header, "salt": call.salt, "result": call.result_bytes, **asdict(call.receipt)}
    cases = [genuine, *(genuine | {part: content[:-1] + bytes([content[-1] ^ 1])} for part, content in genuine.items())]
    script = """
        const [, signing, broker, cases] = process.argv;
        for (const parts of JSON.parse(cases, (_, v) => (typeof v === "string" ? Buffer.from(v, "hex") : v))) {
          try { console.log(require(signing).verifyReceipt(broker, parts, { receipt: parts, ...parts }).state); }
          catch { console.log("caught"); }
        }
    """
    done = node("-e", script, EXAMPLES / "node" / "signing.js", broker.did, json.dumps(cases, default=bytes.hex))

    assert done.stdout.split() == ["succeeded", *["caught"] * len(genuine)]


def test_grpcurl_calls_with_a_token(broker):
    program("grpcurl")
    token = broker.admin("token_create", name="support")["token"]

    call = json.loads(run(broker, "sh", EXAMPLES / "grpcurl.sh", broker.address, SUBSTRATE_TOKEN=token).stdout)["call"]

    receipt = substrate.Receipt(b64decode(call["receipt"]["payload"]), b64decode(call["receipt"]["signature"]))
    claims = receipt.verify(broker.did, salt=b64decode(call["salt"]), result=b64decode(call["result"]))
    assert (claims["agent"], claims["assurance"], claims["state"]) == ("support", "attested", "succeeded")


def test_the_code_in_the_python_manual_runs(broker):
    manual = (ROOT / "docs/start/python.md").read_text(encoding="utf-8")
    script = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))

    assert run(broker, sys.executable, "-c", script).stdout.count("progress {") == 3
