"""Public keys in the encodings that DID documents use. Whatever reads one raises `ValueError` for a bad one."""

from typing import Literal, TypeAlias

import base58
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, OKPKey

from substrate_adapters.didcomm.dids.syntax import DidError

Key: TypeAlias = ECKey | OKPKey

SIGNING_CURVES = ("Ed25519", "P-256", "P-384", "P-521", "secp256k1")
AGREEMENT_CURVES = ("X25519", "P-256", "P-384", "P-521", "secp256k1")

_WEIERSTRASS: dict[str, ec.EllipticCurve] = {
    "P-256": ec.SECP256R1(),
    "P-384": ec.SECP384R1(),
    "P-521": ec.SECP521R1(),
    "secp256k1": ec.SECP256K1(),
}
_MULTICODECS = {
    "Ed25519": b"\xed\x01",
    "X25519": b"\xec\x01",
    "secp256k1": b"\xe7\x01",
    "P-256": b"\x80\x24",
    "P-384": b"\x81\x24",
    "P-521": b"\x82\x24",
}
_LONGEST_BASE58 = 200


def derive_key(seed: bytes, curve: Literal["Ed25519", "X25519", "P-256", "P-384", "P-521"]) -> Key:
    """The same private key for the same seed and curve. One seed gives unrelated keys on different curves."""
    if len(seed) != 32:
        raise ValueError("a seed has 32 bytes")

    def stretched(length: int) -> bytes:
        return HKDF(SHA256(), length, salt=None, info=f"substrate didcomm key {curve}".encode()).derive(seed)

    if curve == "Ed25519":
        return OKPKey.import_key(Ed25519PrivateKey.from_private_bytes(stretched(32)))
    if curve == "X25519":
        return OKPKey.import_key(X25519PrivateKey.from_private_bytes(stretched(32)))
    group = _WEIERSTRASS[curve]
    # Far more bits than any group's order has, so that the remainder is as good as uniform (FIPS 186-5, A.2.1).
    scalar = int.from_bytes(stretched(96)) % (group.group_order - 1) + 1
    return ECKey.import_key(ec.derive_private_key(scalar, group))


def multikey(key: Key) -> str:
    """The public half of a key, as it is written in did:key and did:peer:2."""
    if isinstance(key, ECKey):
        raw = key.public_key.public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
    else:
        raw = key.public_key.public_bytes_raw()
    return "z" + base58.b58encode(_MULTICODECS[key.curve_name] + raw).decode()


def from_multibase(text: str, curve: str | None = None) -> Key:
    """Where the method's type gives the `curve`, the multicodec prefix may be missing."""
    if not text.startswith("z"):
        raise ValueError("not base58")
    data = _base58(text[1:])
    if curve and len(data) == 32:
        return _from_bytes(data, curve)
    for name, prefix in _MULTICODECS.items():
        if data.startswith(prefix) and curve in (None, name):
            return _from_bytes(data.removeprefix(prefix), name)
    raise ValueError("unknown kind of key")


def from_base58(text: str, curve: str) -> Key:
    return _from_bytes(_base58(text), curve)


def from_jwk(jwk: object) -> Key:
    """Reads only the public coordinates, and refuses a point that is not on its curve."""
    if not isinstance(jwk, dict):
        raise ValueError("not a JWK")
    public = {name: jwk[name] for name in ("kty", "crv", "x", "y") if isinstance(jwk.get(name), str)}
    if public.get("crv") not in _MULTICODECS or any(len(value) > 100 for value in public.values()):
        raise ValueError("unknown kind of key")
    kind: type[Key] = ECKey if public["crv"] in _WEIERSTRASS else OKPKey
    if public.get("kty") != kind.key_type:
        raise ValueError("the key's type does not fit its curve")
    try:
        return kind.import_key(public)
    except JoseError:
        raise ValueError("malformed key") from None


def x25519_of(ed25519: OKPKey) -> Key:
    try:
        from nacl.bindings import crypto_sign_ed25519_pk_to_curve25519
    except ImportError:
        raise DidError("An Ed25519 did:key needs PyNaCl: pip install 'substrate-broker[didcomm]'.") from None
    try:
        return _from_bytes(crypto_sign_ed25519_pk_to_curve25519(ed25519.public_key.public_bytes_raw()), "X25519")
    except RuntimeError:
        raise ValueError("not a point of the prime-order group") from None


def _base58(text: str) -> bytes:
    if len(text) > _LONGEST_BASE58:
        raise ValueError("too long for a key of a known kind")
    return base58.b58decode(text)


def _from_bytes(raw: bytes, curve: str) -> Key:
    if curve == "Ed25519":
        return OKPKey.import_key(Ed25519PublicKey.from_public_bytes(raw))
    if curve == "X25519":
        return OKPKey.import_key(X25519PublicKey.from_public_bytes(raw))
    return ECKey.import_key(ec.EllipticCurvePublicKey.from_encoded_point(_WEIERSTRASS[curve], raw))
