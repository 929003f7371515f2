"""Recognises arguments that are no longer kept. It is keyed, so the store alone lets nobody guess short ones."""

import hmac

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate_identity import Key


def arguments_digest(broker_key: Key, call_id: str, arguments: JsonObject) -> bytes:
    derivation = HKDF(SHA256(), length=32, salt=None, info=b"substrate arguments 1 " + call_id.encode())
    secret = derivation.derive(broker_key.ed25519.private_bytes_raw())
    return hmac.digest(secret, strictjson.canonical(arguments), "sha256")
