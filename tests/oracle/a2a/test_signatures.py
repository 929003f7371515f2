"""a2a-sdk 0.3 hashes a card in a form of its own, and verifies the door's."""

import json
import subprocess
from pathlib import Path

import pytest

from substrate_identity import PublicKey
from tests.adapters.a2a.door_world import CONFIG, enrol
from tests.adapters.a2a.scripted import scripted
from tests.harness import PATIENCE
from tests.oracle.programs import python_of

pytestmark = pytest.mark.xdist_group("a2a-signatures")

# What canonical forms differ over: letters beyond ASCII, numbers, and values that are empty.
PARAMS = {"whole": 2, "half": 0.5, "zero": 0, "no": False, "none": None, "empty": [{}, ""], "unit": "°C 🌍"}


@pytest.fixture(scope="module")
def broker(serve_for_module):
    with scripted() as agent:
        agent.card["capabilities"]["extensions"] = [{"uri": "urn:example:units", "params": PARAMS}]
        agent.card["skills"] = [{"id": "forecast", "name": "Prévision", "description": "", "tags": []}]
        yield serve_for_module(CONFIG | {"a2aAgents": {"sky": {"url": agent.url}}})


@pytest.mark.parametrize("transport", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize(("provider", "skill"), [("desk", "shout"), ("sky", "forecast")])
def test_a_client_of_0_3_goes_from_a_strangers_card_to_the_extended_one(broker, provider, skill, transport):
    token, key = enrol(broker, "desk.shout", "sky.send")[1], PublicKey.from_did(broker.did).raw.hex()
    script = [python_of("a2a03"), Path(__file__).parent / "programs" / "verify_card.py"]
    command = [*script, f"{broker.http}/a2a/{provider}", transport, token, key]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env={"OTEL_SDK_DISABLED": "true"})
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"skills": [["unlisted"], [skill], [skill]], "altered": "refused"}
