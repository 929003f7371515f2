"""Signatures, on a message or on a JWT. No I/O."""

from __future__ import annotations

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ec import SECP256K1
from joserfc.jws import JWSRegistry

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate_adapters.didcomm.dids import Method
from substrate_adapters.didcomm.envelopes import wire
from substrate_adapters.didcomm.envelopes.wire import MALFORMED, UNTRUSTED, EnvelopeError

ALGORITHMS = {"Ed25519": "EdDSA", "P-256": "ES256", "secp256k1": "ES256K"}
"""By curve: the key chooses the algorithm, and a header only has to agree."""


@dataclass(frozen=True, slots=True, repr=False)
class Signed:
    kid: str
    algorithm: str
    protected: str
    payload: str
    signature: bytes

    @classmethod
    def parse(cls, members: JsonObject) -> Signed:
        """The general form or the flattened one."""
        match members.get("signatures", [members]):
            case [dict(entry)]:
                protected = wire.text(entry, "protected")
            case _:
                raise EnvelopeError(MALFORMED, "`signatures` must hold exactly one signature, the sender's.")
        header = wire.parse_header(protected)
        unprotected = entry["header"] if isinstance(entry.get("header"), dict) else {}
        kid = wire.key_id(header.get("kid", unprotected.get("kid")), "signature's `kid`")
        if (algorithm := wire.text(header, "alg")) not in ALGORITHMS.values():
            raise EnvelopeError(MALFORMED, f"A signature's `alg` must be one of {', '.join(ALGORITHMS.values())}.")
        signature = wire.decode(wire.text(entry, "signature"), "signature")
        return cls(kid, algorithm, protected, wire.text(members, "payload"), signature)

    @classmethod
    def parse_compact(cls, token: str) -> Signed:
        parts = token.split(".", 3)
        if len(parts) != 3:
            raise EnvelopeError(MALFORMED, "A JWT has three parts, joined by '.'.")
        return cls.parse(dict(zip(("protected", "payload", "signature"), parts, strict=True)))

    def verify(self, signer: Method) -> bytes:
        """Returns the payload."""
        covered = f"{self.protected}.{self.payload}".encode()
        model = JWSRegistry.algorithms[self.algorithm]
        if ALGORITHMS.get(signer.curve) != self.algorithm or not model.verify(covered, self.signature, signer.key):
            raise EnvelopeError(UNTRUSTED, "The signature does not match the message and the key that it names.")
        return wire.decode(self.payload, "payload")


def sign(payload: bytes, signer: Method) -> bytes:
    """The `signer`'s key is private."""
    protected, encoded, signature = _parts({"typ": wire.SIGNED}, payload, signer)
    entry = {"protected": protected, "signature": signature, "header": {"kid": signer.id}}
    return wire.check_size(strictjson.dump({"payload": encoded, "signatures": [entry]}))


def sign_jwt(claims: JsonObject, signer: Method) -> str:
    return ".".join(_parts({"typ": "JWT", "kid": signer.id}, strictjson.dump(claims), signer))


def _parts(header: JsonObject, payload: bytes, signer: Method) -> tuple[str, str, str]:
    algorithm = ALGORITHMS[signer.curve]
    protected = wire.encode(strictjson.dump(header | {"alg": algorithm}))
    encoded = wire.encode(payload)
    signature = JWSRegistry.algorithms[algorithm].sign(f"{protected}.{encoded}".encode(), signer.key)
    if algorithm == "ES256K":
        signature = _with_low_s(signature)
    return protected, encoded, wire.encode(signature)


def _with_low_s(signature: bytes) -> bytes:
    """Both s and -s are valid, but most secp256k1 libraries accept only the smaller."""
    s = int.from_bytes(signature[32:])
    return signature[:32] + min(s, SECP256K1().group_order - s).to_bytes(32)
