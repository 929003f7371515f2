"""Ed25519 keys, named by did:key.

libsodium signs and verifies, in half of OpenSSL's time. `ed25519` is the same key as cryptography has it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

import base58
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from nacl.bindings import crypto_sign, crypto_sign_BYTES, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from substrate_identity.errors import BadSignature, IdentityError

_DID_PREFIX = "did:key:z"
_ED25519_MULTICODEC = b"\xed\x01"
_DID_LENGTH = 56
_FIELD_PRIME = 2**255 - 19
_ORDER_8_Y = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
# Anyone can forge signatures for the eight points of small order, and OpenSSL accepts them as keys.
_SMALL_ORDER_Y = frozenset({0, 1, _FIELD_PRIME - 1, _ORDER_8_Y, _FIELD_PRIME - _ORDER_8_Y})


@dataclass(frozen=True, slots=True)
class PublicKey:
    """The public half of an identity."""

    did: str
    ed25519: Ed25519PublicKey = field(compare=False, repr=False)

    @staticmethod
    @lru_cache(maxsize=4096)
    def from_did(did: str) -> PublicKey:
        raw = _decode_did(did)
        y = int.from_bytes(raw, "little") & ~(1 << 255)
        if y >= _FIELD_PRIME or y in _SMALL_ORDER_Y:
            raise IdentityError(f"{did} is a weak key that anyone could sign for. Generate a new one.")
        return PublicKey(did, Ed25519PublicKey.from_public_bytes(raw))

    @property
    def raw(self) -> bytes:
        return self.ed25519.public_bytes_raw()

    def verify(self, signature: bytes, message: bytes) -> None:
        try:
            if len(signature) != crypto_sign_BYTES:  # or bytes could be moved between the two
                raise BadSignatureError
            crypto_sign_open(signature + message, self.raw)
        except BadSignatureError:
            raise BadSignature(f"The signature was not made by {self.did} over these bytes.") from None


class Key:
    """A private key. Its repr shows only the DID."""

    __slots__ = ("_secret", "did", "ed25519", "public")

    def __init__(self, private: Ed25519PrivateKey) -> None:
        public = private.public_key()
        self.ed25519 = private
        self._secret = crypto_sign_seed_keypair(private.private_bytes_raw())[1]
        self.did = _DID_PREFIX + base58.b58encode(_ED25519_MULTICODEC + public.public_bytes_raw()).decode()
        self.public = PublicKey(self.did, public)

    @classmethod
    def generate(cls) -> Key:
        return cls(Ed25519PrivateKey.generate())

    @classmethod
    def from_seed(cls, seed: bytes) -> Key:
        return cls(Ed25519PrivateKey.from_private_bytes(seed))

    def sign(self, message: bytes) -> bytes:
        return crypto_sign(message, self._secret)[:crypto_sign_BYTES]

    def __repr__(self) -> str:
        return f"Key({self.did})"


def _decode_did(did: str) -> bytes:
    # The length is checked first because base58 takes quadratic time.
    if len(did) == _DID_LENGTH and did.startswith(_DID_PREFIX):
        try:
            decoded = base58.b58decode(did.removeprefix(_DID_PREFIX))
        except ValueError:
            decoded = b""
        if len(decoded) == 34 and decoded.startswith(_ED25519_MULTICODEC):
            return decoded[2:]
    raise IdentityError(
        f"{did[:80]!r} is not an Ed25519 did:key, which begins with did:key:z6Mk and has {_DID_LENGTH} characters."
    )
