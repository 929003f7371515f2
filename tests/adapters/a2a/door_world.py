"""What the A2A door's test files share."""

import json
import uuid

import jwt
from a2a.types import TaskState
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import MessageToDict

from substrate_identity import PublicKey
from tests.harness import ROOT

CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py", "desk": ROOT / "tests/adapters/a2a/door_tools.py"},
    "rules": [{"name": "ask", "tools": "lab.order", "then": "hold", "message": "Ask Carol."}],
}


def enrol(broker, *allow):
    """A new agent's name and token."""
    name = f"agent-{uuid.uuid4().hex[:8]}"
    broker.enrol(name, *allow)
    return name, broker.admin("token_create", name=name)["token"]


def skill(name):
    return {"metadata": {"skill": name}}


def state(task):
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def news(task):
    return task.status.message.parts[0].text


def data(task):
    """The JSON in a task's artifact."""
    part = task.artifacts[0].parts[-1]
    return MessageToDict(part.data) if part.HasField("data") else json.loads(part.text)


def verifier(did):
    def key_for(kid, jku):
        if kid.partition("#")[0] != did:
            raise jwt.InvalidKeyError(kid)
        return PublicKey.from_did(did).ed25519

    return create_signature_verifier(key_for, ["EdDSA"])
