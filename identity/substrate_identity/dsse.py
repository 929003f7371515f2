"""Signatures that are bound to a type, so that one kind of statement can never pass for another (DSSE 1.0)."""

from __future__ import annotations

from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

from substrate_identity.errors import IdentityError
from substrate_identity.keys import Key, PublicKey


def pae(payload_type: str, payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding: the bytes that are really signed."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


@dataclass(frozen=True, slots=True)
class Signed:
    """Exact bytes and a signature over them. It holds no type: the verifier says which one it expects."""

    payload: bytes
    signature: bytes

    @classmethod
    def by(cls, key: Key, payload_type: str, payload: bytes) -> Signed:
        return cls(payload, key.sign(pae(payload_type, payload)))

    def verify(self, signer: PublicKey, payload_type: str) -> bytes:
        """Return the payload, or raise `BadSignature`."""
        signer.verify(self.signature, pae(payload_type, self.payload))
        return self.payload

    def to_json(self, payload_type: str) -> dict[str, Any]:
        """The standard JSON form of a DSSE envelope."""
        return {
            "payloadType": payload_type,
            "payload": b64encode(self.payload).decode(),
            "signatures": [{"sig": b64encode(self.signature).decode()}],
        }

    @classmethod
    def from_json(cls, envelope: Any) -> Signed:
        try:
            (signature,) = envelope["signatures"]
            return cls(b64decode(envelope["payload"], validate=True), b64decode(signature["sig"], validate=True))
        except (KeyError, TypeError, ValueError):
            raise IdentityError("This is not a DSSE envelope with a base64 payload and one signature.") from None
