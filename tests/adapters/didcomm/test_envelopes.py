"""Packing, unpacking and routing, and each check that refuses."""

import json
from dataclasses import replace

import did_peer_4
import pytest

from substrate_adapters.didcomm.dids import Document, Method, Service, multikey, short_form
from substrate_adapters.didcomm.envelopes import jwe, jws, wire
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.seal import FORWARD, Route, route, sign
from substrate_adapters.didcomm.envelopes.unseal import prior_of, unpack
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.resolver import peer2, resolve_offline
from tests.adapters.didcomm.wallets import NOW, Wallet, new_key, offline

pytestmark = pytest.mark.anyio

CURVES = ["X25519", "P-256", "P-384", "P-521", "secp256k1"]
MALFORMED, UNTRUSTED, BAD_DID, UNTIMELY = "e.m.msg", "e.m.trust.crypto", "e.m.did", "e.m.req.time"
alice, bob, eve = Wallet(), Wallet(), Wallet()
NOTE = Message(type="https://example.org/notes/1.0/note", body={"text": "é", "n": 2**80})
ADDRESSED = replace(NOTE, sender=alice.did, to=(bob.did,))


def plain(**changes):
    return replace(ADDRESSED, **changes).to_bytes()


def anon(data):
    return jwe.encrypt(data, [bob.method(2)])


def auth(data, sender=alice):
    return jwe.encrypt(data, [bob.method(2)], sender=sender.method(2))


def signed(data, signer=alice):
    return jws.sign(data, signer.method(1))


def edited(data, **members):
    return json.dumps(json.loads(data) | members).encode()


def with_header(data, **members):
    header = json.loads(wire.decode(json.loads(data)["protected"], "")) | members
    return edited(data, protected=wire.encode(json.dumps(header).encode()))


async def refusal(attempt):
    with pytest.raises(EnvelopeError) as caught:
        await attempt
    return caught.value


def test_a_message_keeps_every_header_and_exact_integers():
    message = replace(
        ADDRESSED, thid="t", pthid="p", created_time=1, attachments=({"id": "a"},), headers={"lang": "en"}
    )
    assert Message.parse(message.to_bytes()) == message
    assert (message.thread, NOTE.thread) == ("t", NOTE.id)
    bare = Message.parse(b'{"id": "1", "type": "t", "thid": null, "created_time": 5.5}')
    assert bare.to_bytes() == b'{"id":"1","typ":"%s","type":"t","created_time":5,"body":{}}' % wire.PLAIN.encode()


@pytest.mark.parametrize(
    ("name", "value"),
    [("id", None), ("id", "a\0"), ("type", 1), ("typ", "JWT"), ("body", []), ("to", "did:a:b"), ("from", "did:a:b#c"),
     ("thid", "x" * 513), ("created_time", True), ("expires_time", "5"), ("attachments", [1]), ("from_prior", {})],
    ids=lambda value: str(value)[:12].strip("\0"),
)  # fmt: skip
def test_a_malformed_header_is_named(name, value):
    with pytest.raises(EnvelopeError, match=f"`{name}` must be"):
        Message.parse(edited(plain(), **{name: value}))


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("enc", ["A256CBC-HS512", "A256GCM", "XC20P"])
@pytest.mark.parametrize("mode", ["anoncrypt", "authcrypt", "hidden"])
@pytest.mark.parametrize("signs", [False, True])
async def test_each_nesting_round_trips_on_each_curve_and_cipher(curve, enc, mode, signs):
    one, other = Wallet(curve), Wallet(curve)
    message, sender = replace(NOTE, sender=one.did, to=(other.did,)), None if mode == "anoncrypt" else one.did
    data = await one.pack(message, other.did, sender=sender, sign=signs, hide_sender=mode == "hidden", enc=enc)
    opened = await other.unpack(data)
    assert (opened.message, opened.recipient, opened.curve) == (message, other.did, curve)
    assert (opened.encrypted, opened.signed, opened.authcrypted) == (True, signs, bool(sender))
    assert opened.sender == (one.did if sender or signs else None)
    header = json.loads(wire.decode(json.loads(data)["protected"], ""))
    assert ("skid" in header, header["enc"]) == ((True, jwe.CBC) if mode == "authcrypt" else (False, enc))


@pytest.mark.parametrize("curve", ["Ed25519", "P-256", "secp256k1"])
async def test_a_signature_is_checked_in_the_general_form_and_the_flattened(curve):
    signer = Wallet(signing=curve)
    general = json.loads(await sign(NOTE, sender=signer.did, resolver=offline(), secrets=signer))
    for form in [general, {"payload": general["payload"], **general["signatures"][0]}]:
        opened = await bob.unpack(json.dumps(form).encode())
        assert (opened.sender, opened.signed, opened.encrypted) == (signer.did, True, False)
        error = await refusal(bob.unpack(json.dumps(form | {"payload": wire.encode(plain())}).encode()))
        assert (error.code, error.sender) == (UNTRUSTED, None)


async def test_plaintext_proves_nobody_whatever_it_claims():
    opened = await bob.unpack(plain())
    assert (opened.message, opened.sender, opened.recipient, opened.encrypted) == (ADDRESSED, None, None, False)


async def test_a_shared_curve_is_found_and_each_of_the_recipients_keys_on_it_opens_the_message():
    one, other = Wallet("P-521", "P-256"), Wallet("X25519", "P-256", "P-256")
    data, keys = await one.pack(NOTE, other.did), other.keys
    for kid in [f"{other.did}#key-3", f"{other.did}#key-4"]:
        other.keys = {kid: keys[kid]}
        assert (await other.unpack(data)).curve == "P-256"
    assert "share no curve" in str(await refusal(one.pack(NOTE, bob.did)))


@pytest.mark.slow
async def test_sixteen_mebibytes_fit_in_all_three_layers():
    message = replace(ADDRESSED, body={"text": "x" * 2**24})
    assert (await bob.unpack(await alice.pack(message, bob.did, sign=True, hide_sender=True))).message == message


async def test_the_two_forms_of_a_peer4_did_are_the_same_party():
    key = new_key("X25519")
    long = did_peer_4.encode({"keyAgreement": [{"id": "#k", "type": "Multikey", "publicKeyMultibase": multikey(key)}]})
    data = jwe.encrypt(plain(sender=short_form(long)), [bob.method(2)], sender=Method(f"{long}#k", key))
    assert (await bob.unpack(data)).sender == long


REFUSED = {
    "from is not the encrypter": (auth(plain(), eve), UNTRUSTED, "`from`", eve),
    "from is not the signer": (signed(plain(), eve), UNTRUSTED, "`from`", None),
    "signature moved to a DID that lists the same key": (
        signed(plain()).replace(alice.did.encode(), peer2([alice.method(1).key], [eve.method(2).key]).encode()),
        UNTRUSTED,
        "`from`",
        None,
    ),
    "from is missing": (auth(plain(sender=None)), UNTRUSTED, "`from`", alice),
    "signer is not the encrypter": (auth(signed(plain()), eve), UNTRUSTED, "same DID", eve),
    "to is another": (auth(plain(to=(eve.did,))), MALFORMED, "`to`", alice),
    "signed without to": (anon(signed(plain(to=()))), MALFORMED, "`to`", alice),
    "expired": (auth(plain(expires_time=NOW - 61)), UNTIMELY, "expired", alice),
    "from the future": (anon(plain(created_time=NOW + 301)), UNTIMELY, "future", None),
    "not a message": (auth(b"[]"), MALFORMED, "JSON object", alice),
    "duplicate member": (auth(b'{"id": "1", "id": "2"}'), MALFORMED, "twice", alice),
    "deep": (b"[" * 5000, MALFORMED, "nested", None),
    "anoncrypt twice": (anon(anon(plain())), MALFORMED, "layers", None),
    "authcrypt twice": (auth(auth(plain())), MALFORMED, "layers", alice),
    "authcrypt around anoncrypt": (auth(anon(plain())), MALFORMED, "layers", alice),
    "signature around anoncrypt": (signed(anon(plain())), MALFORMED, "layers", None),
    "signed twice": (signed(signed(plain())), MALFORMED, "layers", None),
    "two signatures": (edited(signed(plain()), signatures=[{}, {}]), MALFORMED, "exactly one", None),
    "apu is not skid": (with_header(auth(plain()), skid=eve.method(2).id), MALFORMED, "`apu`", None),
    "wrong apv": (with_header(anon(plain()), apv="AAAA"), MALFORMED, "`apv`", None),
    "compressed": (with_header(anon(plain()), zip="DEF"), MALFORMED, "`zip`", None),
    "critical header": (with_header(anon(plain()), crit=["x"]), MALFORMED, "`crit`", None),
    "other algorithm": (with_header(anon(plain()), alg="dir"), MALFORMED, "`alg`", None),
    "authcrypt with GCM": (with_header(auth(plain()), enc="A256GCM"), MALFORMED, "`enc`", None),
    "long header": (with_header(anon(plain()), x="x" * 2**15), MALFORMED, "larger", None),
    "many recipients": (edited(anon(plain()), recipients=[{}] * 65), MALFORMED, "1 to 64", None),
    "point off its curve": (
        with_header(anon(plain()), epk={"kty": "EC", "crv": "P-256", "x": "AQ" * 21 + "A", "y": "AQ" * 21 + "A"}),
        MALFORMED,
        "`epk`",
        None,
    ),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_a_faulty_envelope_is_refused_and_only_a_proved_sender_is_named(case):
    data, code, words, proved = REFUSED[case]
    error = await refusal(bob.unpack(data))
    assert (error.code, error.sender) == (code, proved and proved.did)
    assert words in str(error)


async def test_a_little_skew_is_borne_and_a_late_message_is_named_for_its_problem_report():
    data = auth(plain(created_time=NOW + 300, expires_time=NOW - 60))
    assert (await bob.unpack(data)).sender == alice.did
    error = await refusal(bob.unpack(data, now=NOW + 1))
    assert (error.sender, error.recipient, error.message_id) == (alice.did, bob.did, NOTE.id)


async def test_a_key_serves_only_the_purpose_that_its_document_gives_it():
    one, other = Wallet("P-256", signing="P-256"), Wallet("P-256", signing="P-256")
    data = plain(sender=one.did, to=(other.did,))
    for words, faulty in {
        "`authentication`": jws.sign(data, one.method(2)),
        "`keyAgreement`": jwe.encrypt(data, [other.method(2)], sender=one.method(1)),
        "cannot be decrypted": jwe.encrypt(data, [other.method(1)], sender=one.method(2)),
    }.items():
        error = await refusal(other.unpack(faulty))
        assert (error.code, error.sender) == (UNTRUSTED, None)
        assert words in str(error)


async def test_every_failure_to_decrypt_looks_the_same():
    ours, good = bob.method(2), auth(plain())
    faulty = [
        jwe.encrypt(plain(), [eve.method(2)]),
        jwe.encrypt(plain(), [Method(f"{bob.did}#key-9", ours.key)]),
        jwe.encrypt(plain(), [Method(ours.id, new_key("X25519"))]),
        jwe.encrypt(plain(), [Method(ours.id, new_key("P-256"))]),
        jwe.encrypt(plain(), [ours], sender=Method(alice.method(2).id, eve.method(2).key)),
        with_header(good, epk={"kty": "OKP", "crv": "X25519", "x": wire.encode(bytes(32))}),
        *(edited(good, **{name: value}) for name in ["tag", "iv", "ciphertext"] for value in ["", "A" * 43, "?.?"]),
    ]
    errors = [await refusal(bob.unpack(data)) for data in faulty]
    assert {(error.code, str(error), error.sender, error.recipient) for error in errors} == {
        (UNTRUSTED, "The message cannot be decrypted. Encrypt it to the recipient's current keys.", None, None)
    }


async def test_a_sender_that_does_not_resolve_learns_nothing_of_our_keys_or_our_network():
    stranger = Method("did:web:nowhere.test#k", new_key("X25519"))
    one, other = [await refusal(bob.unpack(jwe.encrypt(plain(), [to.method(2)], sender=stranger))) for to in [bob, eve]]
    assert (one.code, one.transient, str(one)) == (BAD_DID, True, str(other))
    assert "does not resolve" not in str(one)


async def test_a_protected_header_with_spaces_and_no_skid_is_read(monkeypatch):
    def spaced(header):
        return wire.encode(json.dumps({name: header[name] for name in header if name != "skid"}).encode()).encode()

    for module in ["message", "json"]:
        monkeypatch.setattr(f"joserfc._rfc7516.{module}.json_b64encode", spaced)
    data = auth(plain())
    monkeypatch.undo()
    assert (await unpack(data, offline(), bob, now=NOW)).sender == alice.did


async def test_a_message_is_not_packed_to_say_what_its_envelope_contradicts():
    assert "`from`" in str(await refusal(eve.pack(ADDRESSED, bob.did)))
    assert "`to`" in str(await refusal(alice.pack(ADDRESSED, eve.did)))
    assert "`from`" in str(await refusal(alice.pack(NOTE, bob.did, sender=None, sign=True)))
    assert (await refusal(alice.pack(NOTE, "did:example:bob"))).code == BAD_DID


def rotation(signer=eve, **claims):
    header = wire.encode(json.dumps({"typ": "JWT", "alg": "EdDSA", "kid": signer.method(1).id}).encode())
    payload = wire.encode(json.dumps({"iss": eve.did, "sub": alice.did, "iat": NOW} | claims).encode())
    signature = signer.method(1).key.private_key.sign(f"{header}.{payload}".encode())
    return replace(ADDRESSED, from_prior=f"{header}.{payload}.{wire.encode(signature)}")


async def test_from_prior_gives_the_old_did_only_if_that_did_vouches_for_this_sender():
    assert await prior_of(ADDRESSED, offline(), now=NOW) is None
    assert await prior_of(rotation(), offline(), now=NOW) == eve.did
    unsigned = rotation().from_prior.rpartition(".")[0]
    for words, message in [
        ("`iss`", rotation(signer=alice)),
        ("`sub`", rotation(sub=bob.did)),
        ("`sub`", rotation(signer=alice, iss=alice.did)),
        ("expired", rotation(exp=NOW - 100)),
        ("future", rotation(nbf=NOW + 1000)),
        ("numbers", rotation(exp="soon")),
        ("three parts", replace(ADDRESSED, from_prior=unsigned)),
        ("signature", replace(ADDRESSED, from_prior=f"{unsigned}.")),
    ]:
        assert words in str(await refusal(prior_of(message, offline(), now=NOW)))


async def test_forwards_lead_through_each_mediator_in_turn():
    outer, inner = Wallet("P-256"), Wallet()
    mediator = Wallet(services=[Service("wss://m.test"), Service("https://m.test", (outer.did,))])
    unusable = [Service("didcomm:transport/queue"), Service("did:example:gone")]
    carol = Wallet(services=[*unusable, Service(mediator.did, (inner.method(2).id,)), Service("https://carol.test")])
    packed = await alice.pack(NOTE, carol.did)

    mediated, direct = await route(packed, carol.did, offline())

    assert (mediated.uri, direct) == ("https://m.test", Route("https://carol.test", packed))
    data = mediated.data
    for holder, onward in [(outer, mediator.did), (mediator, inner.method(2).id), (inner, carol.did)]:
        opened = await holder.unpack(data)
        assert (opened.sender, opened.message.type, opened.message.body) == (None, FORWARD, {"next": onward})
        data = json.dumps(opened.message.attachments[0]["data"]["json"]).encode()
    assert (await carol.unpack(data)).sender == alice.did


async def test_a_routing_key_may_name_a_did_key_by_its_signing_key():
    name = multikey(new_key("Ed25519"))
    carol = Wallet(services=[Service("https://m.test", (f"did:key:{name}#{name}",))])
    [found] = await route(anon(plain()), carol.did, offline())
    assert list(jwe.Encrypted.parse(json.loads(found.data)).wrapped_keys) == [
        resolve_offline(f"did:key:{name}").key_agreement[0].id
    ]


async def test_no_service_gives_no_route_and_a_circle_of_mediators_an_error():
    class Circle:
        async def resolve(self, did):
            return Document(did, services=(Service(did),))

    assert await route(anon(plain()), bob.did, offline()) == []
    assert "more than 5 mediators" in str(await refusal(route(anon(plain()), bob.did, Circle())))


def with_own_epk(*recipients, sender=None):
    """As joserfc writes it for several recipients: each has an ephemeral key of its own, in its own header."""
    header = {"alg": jwe.AUTHCRYPT if sender else jwe.ANONCRYPT, "enc": jwe.CBC}
    header |= {"apv": jwe._apv(one.id for one in recipients)}
    header |= {"apu": wire.encode(sender.id.encode())} if sender else {}
    draft = jwe.jwe.GeneralJSONEncryption(header, plain(to=tuple(one.did for one in recipients)))
    for one in recipients:
        draft.add_recipient({"kid": one.id}, one.key)
    return jwe.jwe.encrypt_json(draft, None, registry=jwe._REGISTRY, sender_key=sender and sender.key)


async def test_anoncrypt_may_give_each_recipient_its_own_epk_which_is_checked_as_any_other():
    other = Wallet("P-256")
    sealed = with_own_epk(other.method(2), bob.method(2))
    assert [(await one.unpack(json.dumps(sealed).encode())).curve for one in (bob, other)] == ["X25519", "P-256"]

    genuine = sealed["recipients"][1]["header"]["epk"]
    for epk, code in [
        (new_key("X25519").as_dict(private=False), UNTRUSTED),
        (genuine | {"x": wire.encode(bytes(32))}, UNTRUSTED),
        (genuine | {"d": genuine["x"]}, MALFORMED),
        ({"kty": "EC", "crv": "P-256", "x": "AQ" * 21 + "A", "y": "AQ" * 21 + "A"}, MALFORMED),
        (None, MALFORMED),
    ]:
        sealed["recipients"][1]["header"]["epk"] = epk
        assert (await refusal(bob.unpack(json.dumps(sealed).encode()))).code == code


async def test_a_recipients_header_overrides_nothing_and_authcrypt_needs_its_epk_protected():
    sealed = json.loads(anon(plain()))
    sealed["recipients"][0]["header"] |= {"epk": new_key("X25519").as_dict(private=False), "alg": "dir", "apu": "eA"}
    assert (await bob.unpack(json.dumps(sealed).encode())).message == ADDRESSED
    loose = with_own_epk(bob.method(2), eve.method(2), sender=alice.method(2))
    assert "`epk`" in str(await refusal(bob.unpack(json.dumps(loose).encode())))
