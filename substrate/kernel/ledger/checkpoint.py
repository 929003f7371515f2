"""Checkpoints as c2sp.org/tlog-checkpoint defines them, signed as a c2sp.org/signed-note with Ed25519."""

from __future__ import annotations

import re
from base64 import b64decode
from dataclasses import dataclass
from hashlib import sha256

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.ledger.records import to_base64
from substrate.model.lineage import Lineage
from substrate_identity import BadSignature, Key, PublicKey

_ED25519 = b"\x01"
_KEY_ID_BYTES = 4
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_TEXT = re.compile(r"(?P<origin>.+)\n(?P<size>0|[1-9][0-9]{0,18})\n(?P<root>[A-Za-z0-9+/]{43}=)\n(?:.+\n)*")
_SIGNATURE = re.compile(rf"— (?P<name>[^\s+]+) (?P<signature>{_BASE64})")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The ledger's Merkle root at one size."""

    size: int
    root: bytes

    def sign(self, key: Key) -> str:
        name = origin(key.did)
        text = f"{name}\n{self.size}\n{to_base64(self.root)}\n"
        return f"{text}\n— {name} {to_base64(_key_id(key.public) + key.sign(text.encode()))}\n"

    @classmethod
    def verified(cls, note: str, lineage: Lineage, source: str) -> Checkpoint:
        """Read a note that the key of its size signed. Other signatures, such as a witness's, are ignored."""
        text, signatures = _split(note)
        fields = _TEXT.fullmatch(text)
        if not fields or not signatures:
            raise SubstrateError(
                Reason.BAD_FILE, f"{source} is not a checkpoint. Save one with `substrate audit checkpoint`."
            )
        size = int(fields["size"])
        broker, retired = lineage.key_at(size), lineage.retirement(fields["origin"].removeprefix(origin("")))
        if retired and retired.position < size:
            raise SubstrateError(
                Reason.LEDGER_BROKEN,
                f"{source} claims {size} entries for a key that was retired at entry {retired.position}. "
                "Either someone still signs with that key, or the store was restored from a backup.",
            )
        if fields["origin"] != origin(broker.did):
            raise SubstrateError(
                Reason.LEDGER_BROKEN,
                f"{source} is a checkpoint of {fields['origin'][:100]}, but this ledger is {origin(broker.did)}. "
                "Either it is the wrong file, or the ledger was replaced along with its key.",
            )
        if not _is_signed(text, signatures, broker):
            raise SubstrateError(
                Reason.BAD_FILE, f"{source} was changed after the broker signed it. Use another copy of it."
            )
        return cls(size, b64decode(fields["root"]))


def origin(did: str) -> str:
    """The name of a broker's ledger, and of the key that signs its checkpoints."""
    return f"substrate/{did}"


def _key_id(key: PublicKey) -> bytes:
    return sha256(origin(key.did).encode() + b"\n" + _ED25519 + key.raw).digest()[:_KEY_ID_BYTES]


def _split(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    """The signed text has no blank or padded lines, so dropping those undoes only what an editor added."""
    text, signatures = "", []
    for line in filter(None, map(str.strip, note.split("\n"))):
        if found := _SIGNATURE.fullmatch(line):
            signatures.append((found["name"], b64decode(found["signature"])))
        else:
            text += line + "\n"
    return text, signatures


def _is_signed(text: str, signatures: list[tuple[str, bytes]], key: PublicKey) -> bool:
    known = (origin(key.did), _key_id(key))
    ours = [signed[_KEY_ID_BYTES:] for name, signed in signatures if (name, signed[:_KEY_ID_BYTES]) == known]
    try:
        for signature in ours:
            key.verify(signature, text.encode(errors="replace"))
    except BadSignature:
        return False
    return bool(ours)
