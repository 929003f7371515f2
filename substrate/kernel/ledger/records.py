"""The signed statements that a ledger and its exports consist of."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from substrate.base import strictjson
from substrate.base.clock import now_ms, rfc3339
from substrate.base.strictjson import JsonObject
from substrate.kernel.ledger.merkle import CompactRange, leaf_hash
from substrate.model.lineage import HANDOVER_TYPE, Lineage
from substrate.model.receipt import RECEIPT_TYPE
from substrate_identity import BadSignature, Key, PublicKey, Signed, pae

RECEIPT, NOTE, HANDOVER, SEAL, OPENING = "receipt", "note", "handover", "seal", "opening"
TYPES = {
    RECEIPT: RECEIPT_TYPE,
    NOTE: "application/vnd.substrate.note.v1+json",
    HANDOVER: HANDOVER_TYPE,
    SEAL: "application/vnd.substrate.seal.v1+json",
    OPENING: "application/vnd.substrate.opening.v1+json",
}


@dataclass(frozen=True)
class Record:
    """A statement as it was found, which may be anything until `is_signed_by` says otherwise."""

    kind: str
    payload: bytes
    signature: bytes
    position: int | None = None

    @classmethod
    def sign(cls, key: Key, kind: str, claims: JsonObject) -> Record:
        payload = strictjson.dump({"broker": key.did, "time": rfc3339(now_ms())} | claims)
        return cls(kind, payload, Signed.by(key, TYPES[kind], payload).signature)

    @classmethod
    def stored(cls, kind: Any, payload: Any, signature: Any, position: int | None = None) -> Record:
        return cls(str(kind), as_bytes(payload), as_bytes(signature), position)

    @cached_property
    def claims(self) -> JsonObject:
        """Empty if the payload is damaged, so that a broken ledger can still be listed and exported."""
        try:
            claims = json.loads(self.payload)
        except (ValueError, RecursionError):
            return {}
        return claims if isinstance(claims, dict) else {}

    @property
    def is_entry(self) -> bool:
        return self.kind not in (SEAL, OPENING)

    @property
    def leaf(self) -> bytes:
        return entry_leaf(self.kind, self.payload, self.signature)

    def is_signed_by(self, signer: PublicKey) -> bool:
        try:
            Signed(self.payload, self.signature).verify(signer, TYPES[self.kind])
        except (BadSignature, KeyError):
            return False
        return True

    def is_genuine(self, lineage: Lineage) -> bool:
        """Whether the key of its position signed this entry."""
        return self.is_signed_by(lineage.key_at(self.position))

    def readable(self) -> JsonObject:
        """The claims beside the kind and position. A seal's ids are left out: a search for an id finds one line."""
        own = {"kind": self.kind, "position": self.position} if self.is_entry else {"kind": self.kind}
        hidden = {*own, "payload", "signature", *(["ids"] if self.kind == SEAL else [])}
        return own | {name: value for name, value in self.claims.items() if name not in hidden}

    def to_line(self) -> str:
        signed = {"payload": to_base64(self.payload), "signature": to_base64(self.signature)}
        return json.dumps(self.readable() | signed, separators=(",", ":"))


@dataclass(frozen=True, slots=True)
class Seal:
    """It lists ids, where a root would do to detect a change, so that a verifier can say which entry is gone."""

    start: int
    ids: list[str]
    root: bytes

    @property
    def size(self) -> int:
        return self.start + len(self.ids)

    def sign(self, key: Key) -> Record:
        claims = {"start": self.start, "size": self.size, "root": to_base64(self.root), "ids": self.ids}
        return Record.sign(key, SEAL, claims)

    @classmethod
    def of(cls, verified: Record) -> Seal:
        return cls(verified.claims["start"], verified.claims["ids"], b64decode(verified.claims["root"]))


@dataclass(frozen=True, slots=True)
class Opening:
    """Signed, so that nobody can cut either end off an export and have the rest pass as whole."""

    before: CompactRange
    """The tree up to the export's first entry, which lets a resumed piece verify alone."""
    size: int
    root: bytes

    def sign(self, key: Key, lineage: Lineage) -> Record:
        """It carries every hand-over, so that any piece verifies alone, given any of the broker's DIDs."""
        claims: JsonObject = {"start": self.before.size, "size": self.size, "root": to_base64(self.root)}
        claims["before"] = [to_base64(node) for node in self.before.hashes]
        return Record.sign(key, OPENING, claims | ({"handovers": lineage.to_json()} if lineage.handovers else {}))

    @classmethod
    def of(cls, verified: Record) -> Opening:
        claims = verified.claims
        before = CompactRange(claims["start"], map(b64decode, claims["before"]))
        return cls(before, claims["size"], b64decode(claims["root"]))


def entry_leaf(kind: str, payload: bytes, signature: bytes) -> bytes:
    if type(payload) is not bytes or type(signature) is not bytes:
        payload, signature = as_bytes(payload), as_bytes(signature)
    # A row of an unknown kind must not stop the sealer. Verification names it.
    return leaf_hash(pae(TYPES.get(kind, ""), payload) + signature)


def as_bytes(value: Any) -> bytes:
    """SQLite keeps whatever it is given, so a BLOB that was edited by hand often comes back as text."""
    return value if isinstance(value, bytes) else str(value).encode()


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()
