"""A conversation's record. Each entry is salted and hashed by itself, so one that is private can be left out.

    {"statement": DSSE, "protocol": TEXT, "entries": [{"entry": TEXT} or {"hash": HEX}, ...], "handovers": [...]}

The broker signs the statement, which binds the protocol's hash, the chain of all entries, and the outcome.
"""

import hashlib
import json
import os

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.features.conversations.events import Event
from substrate.features.conversations.referee import Ruling

STATEMENT_TYPE = "application/vnd.substrate.transcript.v1+json"


def entry_of(seq: int, turn: int, event: Event, ruling: Ruling, proof: JsonObject | None) -> bytes:
    entry = {"seq": seq, "turn": turn, "event": vars(event) | _cited(event), "then": ruling.position.state}
    entry |= {"awaited": list(ruling.awaited)} if event.kind == "elapsed" else {}
    return strictjson.dump(entry | (proof or {}) | {"salt": os.urandom(16).hex()})


def hash_of(entry: bytes) -> str:
    return hashlib.sha256(entry).hexdigest()


def chain(head: str, entry_hash: str) -> str:
    return hashlib.sha256(f"{head}{entry_hash}".encode()).hexdigest()


def is_readable(entry: bytes, viewer: str | None) -> bool:
    """A guard may have read the arguments or result of a mover's call, and those are not for all who hear the move."""
    event = json.loads(entry)["event"]
    cited = event.get("evidence") or {}
    return viewer in (None, event.get("by")) or (cited.get("args") is None and cited.get("value") is None)


def _cited(event: Event) -> JsonObject:
    return {"evidence": vars(event.evidence)} if event.kind == "moved" and event.evidence else {}
