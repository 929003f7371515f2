"""Private keys on disk: PKCS#8 in PEM, which OpenSSL and every language's crypto library read, with mode 0600."""

import json
import os
import stat
import tempfile
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from substrate_identity.errors import IdentityError
from substrate_identity.keys import Key


def save_key(key: Key, path: Path) -> None:
    """Write the key whole or not at all, and never over another."""
    pem = key.ed25519.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".new-") as draft:
            draft.write(pem)
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
        _sync_folder(path.parent)
    except FileExistsError:
        raise IdentityError(f"{path} already exists, and a key is never overwritten. Move it away first.") from None
    except OSError as error:
        raise IdentityError(f"Cannot write the key {path}: {error.strerror}.") from None


def load_key(path: Path) -> Key:
    try:
        mode, pem = stat.S_IMODE(path.stat().st_mode), path.read_bytes()
    except OSError as error:
        raise IdentityError(f"Cannot read the key {path}: {error.strerror}.") from None
    key = key_in(pem, str(path))
    if mode & 0o077:
        raise IdentityError(f"Other users can reach the key {path} (mode {mode:04o}). Run `chmod 600 {path}`.")
    return key


def key_in(pem: bytes, path: str) -> Key:
    """The key in the contents of a file. `path` only names that file in an error."""
    try:
        private = serialization.load_pem_private_key(_as_ascii(pem), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        private = None
    if not isinstance(private, Ed25519PrivateKey):
        raise IdentityError(
            f"{path} is not an unencrypted Ed25519 private key in PEM. Make one with `substrate key new FILE`."
        )
    return Key(private)


def _as_ascii(pem: bytes) -> bytes:
    """Undo what an editor or a shell's redirection may have done to the file."""
    text = pem.decode(json.detect_encoding(pem))
    return "\n".join(line.strip() for line in text.splitlines()).encode()


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
