"""Whatever the parsers are given, they answer or raise their own error, and damage never changes what is proved."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import replace

import did_peer_4
from hypothesis import given, settings
from hypothesis import strategies as st

from substrate_adapters.didcomm.dids import DidError, Service, multikey, parse_document
from substrate_adapters.didcomm.envelopes import jwe, jws, wire
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.unseal import prior_of
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.resolver import resolve_offline
from tests.adapters.didcomm.wallets import NOW, Wallet, new_key, offline

thorough = settings(max_examples=int(os.environ.get("EXAMPLES", 250)))

alice, bob = Wallet("X25519", "P-256", services=[Service("https://a.test")]), Wallet("X25519", "P-256")
MESSAGE = Message(type="t", id="1", body={"a": 1}, sender=alice.did, to=(bob.did,), thid="2", expires_time=NOW)
SIGNED = jws.sign(MESSAGE.to_bytes(), alice.method(1))
ENVELOPES = [
    SIGNED,
    jwe.encrypt(SIGNED, [bob.method(2)], "XC20P"),
    jwe.encrypt(SIGNED, [bob.method(3)], "A256GCM"),
    jwe.encrypt(MESSAGE.to_bytes(), [bob.method(2)], sender=alice.method(2)),
    jwe.encrypt(MESSAGE.to_bytes(), [bob.method(3)], sender=alice.method(3)),
]
ENCRYPTED = [json.loads(data) for data in ENVELOPES[1:]]
SERVICE = {
    "id": "#s",
    "type": "DIDCommMessaging",
    "serviceEndpoint": [{"uri": "https://a.test", "routingKeys": ["#b"]}],
}
DOCUMENT = {
    "verificationMethod": [
        {"id": "#a", "type": "Ed25519VerificationKey2020", "publicKeyMultibase": multikey(new_key("Ed25519"))},
        {"id": "#b", "type": "JsonWebKey2020", "publicKeyJwk": new_key("P-256").as_dict(private=False)},
    ],
    "authentication": ["#a", "#b"],
    "keyAgreement": [{"id": "#c", "type": "JsonWebKey2020", "publicKeyJwk": new_key("X25519").as_dict(private=False)}],
    "service": [SERVICE],
}
DIDS = [alice.did, did_peer_4.encode(DOCUMENT), "did:web:a.test%3A8443:users:alice"]
DIDS += [f"did:key:{multikey(new_key(curve))}" for curve in ["Ed25519", "X25519", "P-256", "P-521"]]
WORDS = """
    alg enc typ cty kid skid apu apv epk jwk jku x5c x5u kty crv x y d use key_ops header unprotected protected aad
    payload signature signatures ciphertext type id from to EC OKP RSA P-256 P-384 X25519 Ed25519 ES256 none sig AAAA
"""

words = st.sampled_from(WORDS.split())
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | words | st.sampled_from(DIDS)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3), max_leaves=4
)


@st.composite
def spliced(draw, text):
    start = draw(st.integers(0, len(text)))
    filler = st.binary(max_size=2) if isinstance(text, bytes) else st.text("Az19.:%#=_S\né", max_size=2)
    return text[:start] + draw(filler) + text[start + draw(st.integers(0, 2)) :]


@st.composite
def mutated(draw, value):
    """The value with one part of it, at any depth, replaced, damaged, added or removed."""
    if isinstance(value, str) and draw(st.booleans()):
        return draw(spliced(value))
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 9)) == 9:
        return draw(values)
    copy = value.copy()
    place = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    match draw(st.sampled_from(["change", "change", "add", "remove"])):
        case "remove":
            del copy[place]
        case "add" if isinstance(copy, dict):
            copy[draw(words)] = draw(values)
        case _:
            copy[place] = draw(mutated(copy[place]))
    return copy


def dumped(value):
    return json.dumps(value).encode()


@st.composite
def with_mutated_header(draw, envelope):
    header = json.loads(wire.decode(envelope["protected"], ""))
    header = draw(mutated(header) | mutated(header["epk"]).map(lambda epk: header | {"epk": epk}))
    return envelope | {"protected": wire.encode(dumped(header))}


def outcome(data, wallet=bob):
    try:
        return asyncio.run(wallet.unpack(data))
    except EnvelopeError as error:
        assert error.code.startswith("e.m.") and len(str(error).encode()) < 500
        return error


@thorough
@given(
    st.sampled_from(DIDS).flatmap(spliced)
    | st.builds(str.__add__, st.sampled_from(["", "did:key:z", "did:peer:2.", "did:peer:4", "did:web:"]), st.text())
    | mutated(SERVICE).map(lambda service: f"{bob.did}.S{wire.encode(dumped(service))}")
    | mutated(DOCUMENT).map(lambda document: did_peer_4.encode(document, validate=False))
)
def test_any_text_resolves_to_its_own_document_or_is_refused(did):
    with suppress(DidError):
        document = asyncio.run(offline().resolve(did))
        assert document.id == did
        assert all(method.did == did for method in document.authentication + document.key_agreement)


@thorough
@given(mutated(DOCUMENT).filter(lambda document: isinstance(document, dict)))
def test_a_damaged_document_never_lists_a_key_for_a_purpose_that_it_cannot_serve(data):
    document = parse_document("did:a:b", data | {"id": "did:a:b"})
    assert all(method.curve != "X25519" for method in document.authentication)
    assert all(method.curve != "Ed25519" for method in document.key_agreement)


@given(
    st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=40),
    st.lists(st.sampled_from(DIDS), max_size=2),
)
def test_any_service_comes_back_from_a_peer2_did(uri, routing_keys):
    service = Service(uri, tuple(routing_keys))
    assert resolve_offline(Wallet(services=[service]).did).services == (service,)


@thorough
@given(
    st.binary()
    | values.map(dumped)
    | st.sampled_from(ENVELOPES).flatmap(spliced)
    | st.sampled_from(ENVELOPES).map(json.loads).flatmap(mutated).map(dumped)
)
def test_damage_to_an_envelope_is_refused_or_changes_nothing_that_is_proved(data):
    opened = outcome(data)
    if isinstance(opened, EnvelopeError):
        assert opened.sender is None
    elif opened.sender or opened.encrypted:
        assert (opened.sender, opened.message) == (alice.did, MESSAGE)


@thorough
@given(st.sampled_from(ENCRYPTED).flatmap(with_mutated_header).map(dumped))
def test_a_changed_protected_header_gets_the_same_answer_whether_or_not_the_key_is_ours(data):
    ours, theirs = outcome(data, bob), outcome(data, alice)
    assert (ours.code, str(ours), ours.sender) == (theirs.code, str(theirs), None)


@thorough
@given(mutated(MESSAGE.to_json()).map(dumped))
def test_whatever_a_proved_sender_writes_is_a_message_from_it_or_is_refused_in_its_name(plaintext):
    opened = outcome(jwe.encrypt(plaintext, [bob.method(2)], sender=alice.method(2)))
    assert opened.sender == alice.did
    if not isinstance(opened, EnvelopeError):
        assert opened.message.sender == alice.did
        assert Message.parse(opened.message.to_bytes()) == opened.message


@thorough
@given(
    mutated({"alg": "EdDSA", "kid": bob.method(1).id}).map(lambda header: (header, {"iss": bob.did, "sub": alice.did}))
    | mutated({"iss": bob.did, "sub": alice.did, "iat": NOW, "nbf": NOW, "exp": NOW}).map(
        lambda claims: ({"alg": "EdDSA", "kid": bob.method(1).id}, claims)
    )
)
def test_a_from_prior_names_its_signer_or_is_refused(parts):
    covered = ".".join(wire.encode(dumped(part)) for part in parts)
    token = f"{covered}.{wire.encode(bob.method(1).key.private_key.sign(covered.encode()))}"
    with suppress(EnvelopeError):
        assert asyncio.run(prior_of(replace(MESSAGE, from_prior=token), offline(), now=NOW)) == bob.did
