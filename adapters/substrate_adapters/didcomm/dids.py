"""DIDs, their public keys, and the part of their documents that DIDComm can use. No I/O.

A function that reads a key raises `ValueError` for a bad one. A document leaves out what cannot be used.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, TypeAlias, TypeGuard

import base58
import did_peer_4
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, OKPKey

from substrate.base.strictjson import JsonObject

LONGEST = 8192
"""A peer DID holds a whole document, and base58 takes quadratic time to read."""

# DID Core has no "=", but early did:peer:2 agents pad their services with it.
_DID = re.compile(r"did:[a-z0-9]+:(?:[A-Za-z0-9._:=-]|%[0-9A-Fa-f]{2})+(?<!:)")
_DID_URL = re.compile(_DID.pattern + r"(?:[/?#][!-~]*)?")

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

PROFILE = "didcomm/v2"
MOST_KEYS = 32
"""For each purpose."""
MOST_SERVICES = 8
MOST_ROUTING_KEYS = 5

_SUITES = {
    "Ed25519VerificationKey2018": "Ed25519",
    "Ed25519VerificationKey2020": "Ed25519",
    "X25519KeyAgreementKey2019": "X25519",
    "X25519KeyAgreementKey2020": "X25519",
    "EcdsaSecp256k1VerificationKey2019": "secp256k1",
}


class DidError(Exception):
    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient
        """Whether the same DID may resolve later."""


def is_did(text: object) -> TypeGuard[str]:
    return isinstance(text, str) and len(text) <= LONGEST and _DID.fullmatch(text) is not None


def is_did_url(text: object) -> TypeGuard[str]:
    """A DID, with or without a path, a query or a fragment."""
    return isinstance(text, str) and len(text) <= LONGEST + 256 and _DID_URL.fullmatch(text) is not None


def check_did(text: str) -> None:
    if not is_did(text):
        raise DidError(f"{shown(text)} is not a DID: write did:METHOD:ID, in at most {LONGEST} characters.")


def did_of(url: str) -> str:
    return re.split(r"[/?#]", url, maxsplit=1)[0]


def short_form(did: str) -> str:
    """The short form of a long did:peer:4, and any other DID unchanged. Only resolving it checks its hash."""
    return did.rpartition(":")[0] if did_peer_4.LONG_PATTERN.fullmatch(did) else did


def same_did(one: str, other: str) -> bool:
    """Whether two DIDs or DID URLs name the same party."""
    return short_form(did_of(one)) == short_form(did_of(other))


def digest_of(url: str) -> str:
    """The same for a DID, for its URLs, and for both forms of a did:peer:4."""
    return hashlib.sha256(short_form(did_of(url)).encode()).hexdigest()


def shown(text: str) -> str:
    """Somebody else's text, made fit for a sentence in a log."""
    return ascii(text if len(text) <= 80 else f"{text[:50]}...{text[-24:]}")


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


@dataclass(frozen=True, slots=True)
class Method:
    id: str
    """An absolute DID URL."""
    key: Key

    @property
    def curve(self) -> str:
        return self.key.curve_name

    @property
    def did(self) -> str:
        return did_of(self.id)


@dataclass(frozen=True, slots=True)
class Service:
    uri: str
    """An address, or the DID of a mediator."""
    routing_keys: tuple[str, ...] = ()
    accept: tuple[str, ...] = (PROFILE,)


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    authentication: tuple[Method, ...] = ()
    key_agreement: tuple[Method, ...] = ()
    services: tuple[Service, ...] = ()


def parse_document(did: str, data: object) -> Document:
    if not isinstance(data, dict) or data.get("id") != did:
        raise DidError(f"The document of {shown(did)} must be a JSON object whose `id` is that DID.")
    return Document(
        did,
        _methods(did, data, "authentication", SIGNING_CURVES),
        _methods(did, data, "keyAgreement", AGREEMENT_CURVES),
        tuple(islice(_services(did, data), MOST_SERVICES)),
    )


def _methods(did: str, data: JsonObject, purpose: str, curves: tuple[str, ...]) -> tuple[Method, ...]:
    declared = {
        _absolute(did, entry.get("id")): entry
        for section in ("keyAgreement", "authentication", "assertionMethod", "verificationMethod")
        for entry in _objects(data.get(section))
    }
    found: dict[str, Method] = {}
    for item in _listed(data.get(purpose))[:MOST_KEYS]:
        entry = item if isinstance(item, dict) else declared.get(_absolute(did, item), {})
        url = _absolute(did, entry.get("id"))
        # A document speaks only for its own DID, whatever ids it gives to its keys.
        if url and url.startswith(f"{did}#"):
            with suppress(ValueError):
                if (key := _key(entry)).curve_name in curves:
                    found.setdefault(url, Method(url, key))
    return tuple(found.values())


def _key(entry: JsonObject) -> Key:
    curve = _SUITES.get(kind) if isinstance(kind := entry.get("type"), str) else None
    match entry:
        case {"publicKeyJwk": jwk}:
            return from_jwk(jwk)
        case {"publicKeyMultibase": str(text)}:
            return from_multibase(text, curve)
        case {"publicKeyBase58": str(text)} if curve:
            return from_base58(text, curve)
    raise ValueError("unknown kind of key")


def _services(did: str, data: JsonObject) -> Iterator[Service]:
    for entry in _objects(data.get("service")):
        if "DIDCommMessaging" not in _listed(entry.get("type")):
            continue
        for endpoint in _listed(entry.get("serviceEndpoint")):
            # Before v2.0 was final, the endpoint was a string with `accept` and `routingKeys` beside it.
            fields = endpoint if isinstance(endpoint, dict) else {"uri": endpoint}
            if service := _service(did, entry | fields):
                yield service


def _service(did: str, fields: JsonObject) -> Service | None:
    uri = fields.get("uri")
    accept = _listed(fields.get("accept")) or [PROFILE]
    hops = _listed(fields.get("routingKeys"))
    if not (isinstance(uri, str) and 0 < len(uri) <= LONGEST and uri.isprintable()):
        return None
    if PROFILE not in accept or len(hops) > MOST_ROUTING_KEYS:
        return None
    routing_keys = tuple(url for hop in hops if (url := _absolute(did, hop)))
    if len(routing_keys) != len(hops):
        return None
    return Service(uri, routing_keys, tuple(profile for profile in accept if isinstance(profile, str)))


def _absolute(did: str, reference: object) -> str | None:
    if isinstance(reference, str) and reference.startswith("#"):
        reference = did + reference
    return reference if is_did_url(reference) else None


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _objects(value: Any) -> list[JsonObject]:
    """Each costs a pass over the DID, which may be long."""
    return [item for item in _listed(value) if isinstance(item, dict)][: 4 * MOST_KEYS]
