"""The keys that one broker has had, each handed over to the next. It verifies offline, given any one of their DIDs."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate_identity import IdentityError, Key, PublicKey, Signed

HANDOVER_TYPE = "application/vnd.substrate.handover.v1+json"
ACCEPTANCE_TYPE = "application/vnd.substrate.acceptance.v1+json"

_TERMS = {"id": str, "broker": str, "successor": str, "time": str, "position": int, "root": str}


@dataclass(frozen=True, slots=True)
class Handover:
    """The last entry that a key signs. Its successor signs the terms too, so neither can be named against its will."""

    broker: str
    successor: str
    time: str
    position: int
    root: bytes
    """Of the tree before it."""
    signed: Signed

    @classmethod
    def sign(cls, old: Key, new: Key, *, id: str, time: str, position: int, root: bytes) -> Handover:
        terms = dict(zip(_TERMS, (id, old.did, new.did, time, position, b64encode(root).decode()), strict=True))
        acceptance = Signed.by(new, ACCEPTANCE_TYPE, strictjson.dump(terms)).signature
        payload = strictjson.dump(terms | {"acceptance": b64encode(acceptance).decode()})
        return cls(old.did, new.did, time, position, root, Signed.by(old, HANDOVER_TYPE, payload))

    @classmethod
    def verified(cls, envelope: Any) -> Handover:
        try:
            signed = Signed.from_json(envelope)
            claims = json.loads(signed.payload)
            terms = {name: claims[name] for name in _TERMS}
            if any(type(terms[name]) is not kind for name, kind in _TERMS.items()):
                raise TypeError
            signed.verify(PublicKey.from_did(terms["broker"]), HANDOVER_TYPE)
            acceptance = Signed(strictjson.dump(terms), b64decode(claims["acceptance"], validate=True))
            acceptance.verify(PublicKey.from_did(terms["successor"]), ACCEPTANCE_TYPE)
            root = b64decode(terms["root"], validate=True)
        except (IdentityError, KeyError, TypeError, ValueError, RecursionError):
            raise _unsound("one of them was edited, or lacks the signature of the old key or of the new") from None
        return cls(terms["broker"], terms["successor"], terms["time"], terms["position"], root, signed)


@dataclass(frozen=True, slots=True)
class Lineage:
    dids: tuple[str, ...]
    """Oldest first. Each but the last is retired by the hand-over of the same index."""
    handovers: tuple[Handover, ...] = ()

    @classmethod
    def of(cls, did: str, envelopes: Iterable[Any] = ()) -> Lineage:
        """Hand-overs among which `did` has no part are another broker's, and so vouch for nothing."""
        handovers = tuple(map(Handover.verified, envelopes))
        dids = (*(one.broker for one in handovers[:1]), *(one.successor for one in handovers))
        joined = all(one.successor == then.broker and one.position < then.position for one, then in pairwise(handovers))
        if not joined or len(set(dids)) != len(dids):
            raise _unsound("one of them is missing, repeated or out of order")
        return cls(dids, handovers) if did in dids else cls((did,))

    @property
    def current(self) -> str:
        return self.dids[-1]

    def key_at(self, position: int | None) -> PublicKey:
        """The key that signs the entry at `position`, and the root of a tree of that size. None is for the unsealed."""
        passed = sum(position is None or one.position < position for one in self.handovers)
        return PublicKey.from_did(self.dids[passed])

    def retirement(self, did: object) -> Handover | None:
        return next((one for one in self.handovers if one.broker == did), None)

    def to_json(self) -> list[JsonObject]:
        """Standard DSSE envelopes."""
        return [one.signed.to_json(HANDOVER_TYPE) for one in self.handovers]


def _unsound(fault: str) -> SubstrateError:
    return SubstrateError(
        Reason.LEDGER_BROKEN,
        f"The hand-overs of the broker's key do not verify: {fault}. Compare another copy of them.",
    )
