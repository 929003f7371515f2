"""The examples for agent frameworks, each run in its own venv."""

import json

import pytest

from tests.harness import ROOT
from tests.peers.support import TOOLS, installed, output, run

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("framework", ["langgraph", "openai-agents"])
def test_a_frameworks_model_reads_results_and_a_refusal(broker, token, framework):
    python = installed(ROOT / ".venvs" / framework) / "bin" / "python"
    before = broker.client().call("billing.balances").value["A-1003"]

    done = run(broker, python, ROOT / "examples" / framework / "agent.py", f"{broker.http}/mcp", SUBSTRATE_TOKEN=token)

    tools, time, refusal, refund, answer = (line.partition(": ")[2] for line in output(done).splitlines())
    assert tools.split(", ") == TOOLS
    assert json.loads(time)["timezone"] == "Europe/Lisbon"
    assert refusal.startswith("BAD_ARGUMENTS")
    assert "/amount" in refusal
    assert json.loads(refund) == {"order": "A-1003", "refunded": 10, "left": before - 10, "by": "support"}
    assert (answer, done.stderr) == ("Refunded.", "")
