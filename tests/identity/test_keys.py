import json
import stat
import time

import base58
import jwt
import pytest

from substrate_identity import (
    BadSignature,
    IdentityError,
    Key,
    PublicKey,
    Signed,
    TokenExpired,
    load_key,
    pae,
    save_key,
)
from substrate_identity.tokens import JWT_TYPE, sign_jwt, verify_jwt
from tests.harness import vectors

BROKER = "did:key:broker"


def test_seeds_give_the_dids_of_the_published_vectors():
    cases = json.loads((vectors("did-key") / "ed25519-x25519.json").read_text())
    assert len(cases) == 5
    for did, case in cases.items():
        key = Key.from_seed(bytes.fromhex(case["seed"]))
        assert key.did == did
        PublicKey.from_did(did).verify(key.sign(b"hello"), b"hello")


@pytest.mark.parametrize("file", ["x25519.json", "secp256k1.json", "nist-curves.json"])
def test_published_dids_of_other_key_types_are_refused(file):
    cases = json.loads((vectors("did-key") / file).read_text())
    dids = list(cases.get("didDocument", cases))
    assert dids
    for did in dids:
        with pytest.raises(IdentityError, match="not an Ed25519 did:key"):
            PublicKey.from_did(did)


@pytest.mark.parametrize(
    "point",
    [
        "01" + "00" * 31,
        "00" * 32,
        "ec" + "ff" * 30 + "7f",
        "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
        "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac03fa",
    ],
)
def test_a_key_of_small_order_is_refused(point):
    with pytest.raises(IdentityError, match="weak"):
        PublicKey.from_did("did:key:z" + base58.b58encode(b"\xed\x01" + bytes.fromhex(point)).decode())


def test_pae_matches_the_example_of_the_dsse_specification():
    assert (
        pae("http://example.com/HelloWorld", b"hello world")
        == b"DSSEv1 29 http://example.com/HelloWorld 11 hello world"
    )


def test_a_signature_of_one_type_does_not_pass_for_another():
    key = Key.generate()
    signed = Signed.by(key, "request", b"{}")
    assert Signed.from_json(signed.to_json("request")).verify(key.public, "request") == b"{}"
    with pytest.raises(BadSignature):
        signed.verify(key.public, "receipt")


def test_a_key_file_is_private_and_never_overwritten(tmp_path):
    key, path = Key.generate(), tmp_path / "keys" / "a.pem"
    save_key(key, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(IdentityError, match="already exists"):
        save_key(Key.generate(), path)
    assert load_key(path).did == key.did
    assert [file.name for file in path.parent.iterdir()] == ["a.pem"]

    path.chmod(0o644)
    with pytest.raises(IdentityError, match="chmod 600"):
        load_key(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_file_that_went_through_windows_still_loads(tmp_path, encoding):
    key, path = Key.generate(), tmp_path / "a.pem"
    save_key(key, path)
    path.write_bytes(path.read_text().replace("\n", " \r\n").encode(encoding))
    assert load_key(path).did == key.did


def test_our_jwt_is_read_by_an_independent_library():
    key = Key.generate()
    token = sign_jwt(key, BROKER, time.time())
    assert jwt.decode(token, key.public.ed25519, ["EdDSA"], audience=BROKER)["iss"] == key.did
    assert verify_jwt(token, BROKER, time.time()).did == key.did


@pytest.mark.parametrize(
    ("claims", "typ", "complaint"),
    [
        ({"aud": "did:key:other"}, JWT_TYPE, "another broker"),
        ({"aud": [BROKER, "did:key:other"]}, JWT_TYPE, "another broker"),
        ({"exp": 1301}, JWT_TYPE, "at most"),
        ({"iat": 2000, "exp": 2100}, JWT_TYPE, "future"),
        ({"exp": "never"}, JWT_TYPE, "numbers"),
        ({"exp": float("nan")}, JWT_TYPE, "out of range"),
        ({"iss": Key.from_seed(bytes(32)).did}, JWT_TYPE, "Signature"),
        ({}, "JWT", "typ"),
    ],
)
def test_a_jwt_that_breaks_a_rule_is_refused(claims, typ, complaint):
    key = Key.generate()
    good = {"iss": key.did, "aud": BROKER, "iat": 1000, "exp": 1300}
    with pytest.raises(IdentityError, match=complaint):
        verify_jwt(jwt.encode(good | claims, key.ed25519, "EdDSA", {"typ": typ}), BROKER, 1000)


def test_an_unsigned_or_expired_jwt_is_refused():
    key = Key.generate()
    unsigned = jwt.encode({"iss": key.did, "aud": BROKER, "iat": 1000, "exp": 1300}, None, "none", {"typ": JWT_TYPE})
    with pytest.raises(IdentityError, match="alg"):
        verify_jwt(unsigned, BROKER, 1000)
    with pytest.raises(TokenExpired):
        verify_jwt(sign_jwt(key, BROKER, 1000), BROKER, 1300)
