"""The published vectors of DIDComm v2.1 and did:key."""

import json

import pytest
from joserfc.jwk import import_key

from substrate_adapters.didcomm.dids import parse_document
from substrate_adapters.didcomm.envelopes.unseal import unpack
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.resolver import resolve_offline
from tests.harness import vectors

pytestmark = pytest.mark.anyio

WHILE_VALID = 1516269100


def load(name, folder="didcomm-v2"):
    return json.loads((vectors(folder) / name).read_text())


class Bob:
    async def resolve(self, did):
        return parse_document(did, load(f"{did.removeprefix('did:example:')}-diddoc.json"))

    async def private_key(self, kid):
        return next((import_key(jwk) for jwk in load("bob-secrets.json") if jwk["kid"] == kid), None)


@pytest.mark.parametrize("number", range(9))
async def test_each_message_of_the_specification_unpacks_until_it_expires(number):
    case = load("index.json")[number]
    data = (vectors("didcomm-v2") / case["file"]).read_bytes()
    curves = [layer["crv"] for layer in case["layers"] if "crv" in layer]
    senders = [kid for layer in case["layers"] if (kid := layer.get("skid") or layer.get("kid"))]

    opened = await unpack(data, Bob(), Bob(), now=WHILE_VALID)

    assert opened.message.to_json() == load(case["expected"])
    assert (opened.sender, opened.sender_kid) == (("did:example:alice", senders[0]) if senders else (None, None))
    assert (opened.recipient, opened.curve) == (("did:example:bob", curves[-1]) if curves else (None, None))
    assert (opened.encrypted, opened.signed) == (bool(curves), "kid" in case["layers"][-1])
    with pytest.raises(EnvelopeError, match="expired"):
        await unpack(data, Bob(), Bob(), now=WHILE_VALID + 10**6)


def public(methods):
    return [(method.id, method.key.as_dict(private=False)) for method in methods]


@pytest.mark.parametrize("name", ["ed25519-x25519", "nist-curves", "secp256k1", "x25519"])
def test_a_did_key_resolves_to_the_keys_of_its_published_document(name):
    cases = load(f"{name}.json", "did-key")
    documents = cases.get("didDocument") or {did: case["didDocument"] for did, case in cases.items()}
    assert len(documents) >= 3
    for did, document in documents.items():
        for method in document["verificationMethod"]:
            if method["type"] == "P256Key2021":  # a suite that was withdrawn
                method["type"] = "Multikey"
                method["publicKeyMultibase"] = did.removeprefix("did:key:")
        expected, found = parse_document(did, document), resolve_offline(did)
        assert found.key_agreement
        assert public(found.key_agreement) == public(expected.key_agreement)
        assert public(found.authentication) == public(expected.authentication)
