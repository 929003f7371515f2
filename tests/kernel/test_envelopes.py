import hashlib
import json
import time

import pytest

import substrate
from substrate.model.envelope import ATTESTED_TYPE
from substrate.v1 import broker_pb2 as pb
from tests.raw import Raw, grpc_reason


@pytest.fixture
def raw(broker, agent, name):
    return Raw(broker, name)


def altered(envelope, **fields):
    envelope.MergeFrom(pb.Envelope(**fields))
    return envelope


def minutes(count):
    return int(time.time() * 1000) + count * 60_000


def shifted_salt(raw, body):
    envelope = raw.envelope("lab.mark", b" " + body)
    return altered(envelope, salt=envelope.salt + b" ", body=body)


def retargeted(raw, body):
    envelope = raw.envelope("lab.echo", body)
    return altered(envelope, header=envelope.header.replace(b"lab.echo", b"lab.mark"))


FAULTS = {
    "forged": ("BAD_SIGNATURE", lambda raw, body: raw.envelope("lab.mark", body, key=substrate.Key.generate())),
    "header altered": ("BAD_SIGNATURE", retargeted),
    "header garbled": ("BAD_SIGNATURE", lambda raw, body: altered(raw.envelope("lab.mark", body), header=b"\xff")),
    "signed as another type": ("BAD_SIGNATURE", lambda raw, body: raw.envelope("lab.mark", body, kind=ATTESTED_TYPE)),
    "body altered": ("BODY_ALTERED", lambda raw, body: altered(raw.envelope("lab.mark"), body=body)),
    "salt shifted": ("BODY_ALTERED", shifted_salt),
    "expired": (
        "ENVELOPE_EXPIRED",
        lambda raw, body: raw.envelope("lab.mark", body, created_ms=minutes(-3), expires_ms=minutes(-1)),
    ),
    "long-lived": ("BAD_ENVELOPE", lambda raw, body: raw.envelope("lab.mark", body, expires_ms=minutes(6))),
    "from the future": (
        "BAD_ENVELOPE",
        lambda raw, body: raw.envelope("lab.mark", body, created_ms=minutes(9), expires_ms=minutes(10)),
    ),
    "unknown member": ("BAD_ENVELOPE", lambda raw, body: raw.envelope("lab.mark", body, only_if="x")),
    "mistyped member": ("BAD_ENVELOPE", lambda raw, body: raw.envelope("lab.mark", body, timeout_ms="5s")),
    "endless": ("BAD_ENVELOPE", lambda raw, body: raw.envelope("lab.mark", body, timeout_ms=2**50)),
    "false cause": ("BAD_ENVELOPE", lambda raw, body: raw.envelope("lab.mark", body, cause="0" * 32)),
    "misaddressed": ("WRONG_BROKER", lambda raw, body: raw.envelope("lab.mark", body, broker=raw.key.did)),
    "another agent's": ("WRONG_SENDER", lambda raw, body: Raw(raw.broker, "operator").envelope("lab.mark", body)),
    "in another's name": ("WRONG_SENDER", lambda raw, body: raw.envelope("lab.mark", body, agent="operator")),
    "duplicate key": ("BAD_ARGUMENTS", lambda raw, body: raw.envelope("lab.mark", body[:-1] + b"," + body[1:])),
    "not an object": ("BAD_ARGUMENTS", lambda raw, body: raw.envelope("lab.mark", b"[]")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_envelope_is_refused_with_its_own_reason_and_recorded(broker, raw, name, marks, fault):
    reason, make = FAULTS[fault]
    envelope = make(raw, json.dumps({"path": str(marks)}).encode())
    assert grpc_reason(lambda: raw.send(envelope)) == reason
    assert marks.read_text() == ""
    (entry,) = broker.admin("audit_log", agent=name)["entries"]
    assert (entry["state"], entry["reason"]) == ("refused", reason)


def test_an_envelope_of_a_retired_key_is_refused_as_revoked(broker, raw, name):
    old = raw.envelope()
    broker.run("agent", "rotate", name)
    assert grpc_reason(lambda: Raw(broker, name).send(old)) == "REVOKED"


def test_the_very_same_envelope_is_never_admitted_twice(raw, marks):
    envelope = raw.envelope("lab.mark", json.dumps({"path": str(marks)}).encode())
    assert raw.send(envelope) == raw.send(envelope)
    assert marks.read_text() == "x\n"


def test_the_receipt_binds_request_result_tool_and_config(broker, raw, agent, name):
    envelope = raw.envelope(body=b'{"value": 7}')
    call = raw.send(envelope)
    claims = substrate.Receipt(call.receipt.payload, call.receipt.signature).verify(broker.did)
    definition = next(tool for tool in agent.tools() if tool["name"] == "lab.echo") | {"name": "echo"}

    def sha256(content):
        return hashlib.sha256(content).hexdigest()

    assert claims["request_hash"] == sha256(envelope.header)
    assert claims["body_hash"] == sha256(envelope.salt + envelope.body)
    assert claims["result_hash"] == sha256(envelope.salt + call.result)
    assert claims["tool_hash"] == sha256(json.dumps(definition, sort_keys=True, separators=(",", ":")).encode())
    assert claims["config_hash"] == sha256(broker.config.read_bytes())
    assert (claims["agent"], claims["did"], claims["assurance"]) == (name, raw.key.did, "signed")

    stored = agent.call("substrate.call_get", {"id": call.id}).value
    assert [stored[part].encode() for part in ("header", "body", "result")] == [
        envelope.header,
        envelope.body,
        call.result,
    ]


def test_a_draft_is_attested_by_the_broker_and_names_its_token(broker, agent, name):
    token = broker.admin("token_create", name=name)
    call = broker.client(token=token["token"]).call("lab.echo")
    claims = call.verify(broker.did)
    assert (claims["agent"], claims["assurance"], claims["credential"]) == (name, "attested", f"token:{token['id']}")
