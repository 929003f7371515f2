"""docs/reference/envelope.md agrees with our code, and with a reading of it that shares none of our code."""

import dataclasses
import hashlib
import json
import re
from base64 import b64decode, urlsafe_b64decode
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from substrate import Key, Receipt, SubstrateError
from substrate.model.envelope import Draft, Envelope, Header
from substrate_identity.tokens import sign_jwt
from tests.harness import ROOT

DOC = (ROOT / "docs/reference/envelope.md").read_text(encoding="utf-8")
TYPES = dict(re.findall(r"^\| ([a-z ]+) \| the \w+ \| `(application/.+)` \|$", DOC, re.MULTILINE))
BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


@pytest.fixture(scope="module")
def vector():
    lines = DOC.partition("```vector\n")[2].partition("```")[0].splitlines()
    values = dict(line.split(maxsplit=1) for line in lines)
    binary = ("seed", "key", "salt", "signature")
    return SimpleNamespace(
        **{name: bytes.fromhex(text) if name.endswith(binary) else text.encode() for name, text in values.items()}
    )


def names_under(heading):
    section = DOC.partition(f"### {heading}\n")[2].partition("\n#")[0]
    return set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))


def key_in(did):
    number = 0
    for digit in did.removeprefix("did:key:z"):
        number = number * 58 + BASE58.index(digit)
    raw = number.to_bytes(34, "big")
    assert raw[:2] == b"\xed\x01"
    return Ed25519PublicKey.from_public_bytes(raw[2:])


def encoded(statement, payload):
    return f"DSSEv1 {len(TYPES[statement])} {TYPES[statement]} {len(payload)} ".encode() + payload


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def test_our_code_reproduces_the_vector(vector):
    agent, broker = Key.from_seed(vector.agent_seed), Key.from_seed(vector.broker_seed)
    draft = Draft("billing.refund", vector.body, idempotency_key="ticket-7", timeout_ms=5000, detach=True)
    now_ms = json.loads(vector.header)["created_ms"]
    common = {"agent": "ada", "broker": broker.did, "now_ms": now_ms, "salt": vector.salt}

    signed = Envelope.seal(draft, agent, **common)
    attested = Envelope.seal(draft, broker, on_behalf_of=agent.did, **common)

    assert (agent.did.encode(), broker.did.encode()) == (vector.agent_did, vector.broker_did)
    assert sign_jwt(agent, broker.did, now_ms / 1000).encode() == vector.jwt
    assert signed == Envelope(vector.header, vector.signature, vector.body, vector.salt)
    assert attested == Envelope(vector.header, vector.attested_signature, vector.body, vector.salt)


def test_our_code_accepts_the_receipt_of_the_vector(vector):
    receipt = Receipt(vector.receipt_payload, vector.receipt_signature)
    assert receipt.verify(vector.broker_did.decode(), salt=vector.salt, result=vector.result)["state"] == "succeeded"


def test_bytes_cannot_be_moved_from_the_result_into_the_salt(vector):
    receipt = Receipt(vector.receipt_payload, vector.receipt_signature)
    with pytest.raises(SubstrateError, match="BAD_RECEIPT"):
        receipt.verify(vector.broker_did.decode(), salt=vector.salt + vector.result[:11], result=vector.result[11:])


def test_the_dids_name_the_keys_of_the_seeds(vector):
    for did, seed in (vector.agent_did, vector.agent_seed), (vector.broker_did, vector.broker_seed):
        assert key_in(did.decode()) == Ed25519PrivateKey.from_private_bytes(seed).public_key()
    assert key_in(vector.agent_did.decode()).public_bytes_raw() == vector.agent_public_key


def test_the_jwt_is_as_described(vector):
    header, claims, signature = (urlsafe_b64decode(part + b"==") for part in vector.jwt.split(b"."))
    claims = json.loads(claims)

    key_in(claims["iss"]).verify(signature, vector.jwt.rpartition(b".")[0])
    assert json.loads(header) == {"alg": "EdDSA", "typ": "substrate-auth+jwt"}
    assert (claims["iss"].encode(), claims["aud"].encode()) == (vector.agent_did, vector.broker_did)
    assert claims["exp"] - claims["iat"] == 300


def test_both_requests_are_as_described(vector):
    header = json.loads(vector.header)

    key_in(header["did"]).verify(vector.signature, encoded("request", vector.header))
    key_in(header["broker"]).verify(vector.attested_signature, encoded("attested request", vector.header))
    assert encoded("request", vector.header) == vector.signed_prefix + b" " + vector.header
    assert header["body_hash"] == sha256(vector.salt + vector.body)


def test_the_receipt_is_as_described(vector):
    key_in(vector.broker_did.decode()).verify(vector.receipt_signature, encoded("receipt", vector.receipt_payload))
    claims = json.loads(vector.receipt_payload)

    assert claims["request_hash"] == sha256(vector.header)
    assert claims["result_hash"] == sha256(vector.salt + vector.result)


def test_every_member_of_the_header_is_documented():
    assert names_under("Header members") == {field.name for field in dataclasses.fields(Header)}


def test_a_real_attested_call_verifies_as_described(serve, vector):
    broker = serve({"functions": {"billing": ROOT / "examples" / "billing.py"}})
    client = broker.client(token=broker.admin("token_create", name="operator")["token"])
    call = client.call("billing.balances")
    stored = client.call("substrate.call_get", {"id": call.id}).value
    tool = next(tool for tool in client.tools() if tool["name"] == call.tool) | {"name": "balances"}
    header, claims = stored["header"].encode(), json.loads(call.receipt.payload)

    key_in(broker.did).verify(b64decode(stored["signature"]), encoded("attested request", header))
    key_in(broker.did).verify(call.receipt.signature, encoded("receipt", call.receipt.payload))
    assert claims.keys() == json.loads(vector.receipt_payload).keys() <= names_under("Claims")
    assert claims["assurance"] == "attested"
    assert claims["request_hash"] == sha256(header)
    assert claims["body_hash"] == sha256(call.salt + stored["body"].encode())
    assert claims["result_hash"] == sha256(call.salt + call.result_bytes)
    assert claims["tool_hash"] == sha256(json.dumps(tool, sort_keys=True, separators=(",", ":")).encode())
    assert claims["config_hash"] == sha256(broker.config.read_bytes())
