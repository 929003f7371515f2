"""Keys, DIDs, signatures and tokens. This package knows nothing of the broker."""

from substrate_identity.dsse import Signed, pae
from substrate_identity.errors import BadSignature, IdentityError, TokenExpired
from substrate_identity.keyfile import load_key, save_key
from substrate_identity.keys import Key, PublicKey

__all__ = [
    "BadSignature",
    "IdentityError",
    "Key",
    "PublicKey",
    "Signed",
    "TokenExpired",
    "load_key",
    "pae",
    "save_key",
]
