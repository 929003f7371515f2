"""Carries the browser's redirect to the broker. A call's body is stored, so the code in it travels under HPKE."""

from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
_INFO = b"substrate login"


def new_keys() -> tuple[str, str]:
    """A private key for one login, and its public key."""
    key = X25519PrivateKey.generate()
    return b64encode(key.private_bytes_raw()).decode(), b64encode(key.public_key().public_bytes_raw()).decode()


def seal(text: str, public_key: str) -> str:
    key = X25519PublicKey.from_public_bytes(b64decode(public_key))
    return b64encode(_SUITE.encrypt(text.encode(), key, _INFO)).decode()


def unseal(sealed: str, private_key: str) -> str | None:
    key = X25519PrivateKey.from_private_bytes(b64decode(private_key))
    try:
        return _SUITE.decrypt(b64decode(sealed), key, _INFO).decode()
    except (InvalidTag, ValueError):
        return None
