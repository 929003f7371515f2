"""The broker's signed statement of one outcome. It verifies offline, with the broker's DID."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model.envelope import SALT_BYTES, salted_hash
from substrate.model.lineage import Lineage
from substrate_identity import IdentityError, Key, PublicKey, Signed

RESULT_TYPE = "application/vnd.substrate.result.v1+json"
RECEIPT_TYPE = "application/vnd.substrate.receipt.v1+json"


@dataclass(frozen=True, slots=True)
class Receipt:
    """The JSON that the broker signed for one outcome, as its exact bytes, and the signature."""

    payload: bytes
    signature: bytes

    @property
    def claims(self) -> JsonObject:
        """What the receipt says, unverified."""
        claims: JsonObject = json.loads(self.payload)
        return claims

    def verify(
        self, broker: str, *, salt: bytes = b"", result: bytes | None = None, handovers: Iterable[JsonObject] = ()
    ) -> JsonObject:
        """Return the claims if `broker` signed them and, where a result is given, signed for that very result.

        If they say that an agent signed the result, its signature is checked too. With the broker's `handovers`, the
        receipt may be by any key that it has had.
        """
        try:
            claims = signed_claims(Signed(self.payload, self.signature), RECEIPT_TYPE, Lineage.of(broker, handovers))
        except (IdentityError, SubstrateError) as error:
            raise SubstrateError(Reason.BAD_RECEIPT, f"The receipt does not verify. {error}") from None
        # With a salt of any other length, bytes could be moved between salt and result under one hash.
        if result is not None and (len(salt) != SALT_BYTES or claims.get("result_hash") != salted_hash(salt, result)):
            raise SubstrateError(Reason.BAD_RECEIPT, "The receipt is genuine, but it was given for another result.")
        if claims.get("result_assurance") == "signed":
            _verify_provider(claims)
        return claims

    def to_json(self) -> JsonObject:
        """A standard DSSE envelope."""
        return Signed(self.payload, self.signature).to_json(RECEIPT_TYPE)

    @classmethod
    def from_json(cls, envelope: Any) -> Receipt:
        try:
            signed = Signed.from_json(envelope)
        except IdentityError as error:
            raise SubstrateError(Reason.BAD_RECEIPT, f"This is not a receipt. {error}") from None
        return cls(signed.payload, signed.signature)


def error_hash(salt: bytes, error: SubstrateError) -> str:
    """The same for an error as it is raised, as it is stored, and as it arrives over gRPC."""
    written = error.to_json() | {"message": error.message.encode(errors="backslashreplace").decode()}
    return salted_hash(salt, strictjson.canonical(strictjson.load(strictjson.dump(written))))


def covers_error(claims: JsonObject, salt: bytes, error: SubstrateError, *, pruned: bool) -> bool:
    """Only the reason can be checked once the salt has been pruned, or if the receipt has no `error_hash`."""
    if error.reason != claims.get("reason", Reason.PRUNED if pruned else None):
        return False
    return pruned or "error_hash" not in claims or claims["error_hash"] == error_hash(salt, error)


def signed_claims(signed: Signed, payload_type: str, lineage: Lineage) -> JsonObject:
    """Of any statement that names its `broker` and its `time`. Raises `IdentityError`."""
    try:
        named = json.loads(signed.payload)["broker"]
    except (ValueError, KeyError, TypeError, RecursionError):
        named = lineage.current
    if named not in lineage.dids:
        raise IdentityError(
            f"It names another key than {lineage.current}. If the broker's was rotated, give its hand-overs too."
        )
    claims: JsonObject = json.loads(signed.verify(PublicKey.from_did(named), payload_type))
    if (retired := lineage.retirement(named)) and str(claims.get("time")) > retired.time:
        raise IdentityError(f"It is dated after {retired.time}, when its key was retired.")
    return claims


def _verify_provider(claims: JsonObject) -> None:
    try:
        signature = b64decode(claims["result_signature"], validate=True)
        verify_result(claims["provider_did"], signature, claims["broker"], claims["id"], claims["result_hash"])
    except (IdentityError, KeyError, TypeError, ValueError):
        fault = "The broker signed this receipt, but the agent that it names as the provider did not sign the result."
        raise SubstrateError(Reason.BAD_RECEIPT, fault) from None


def sign_result(key: Key, broker: str, call_id: str, result_hash: str) -> bytes:
    """An agent's signature on the result of a call that it served. docs/reference/envelope.md gives the bytes."""
    return Signed.by(key, RESULT_TYPE, _statement(broker, call_id, result_hash)).signature


def verify_result(did: str, signature: bytes, broker: str, call_id: str, result_hash: str) -> None:
    """Raises `IdentityError`."""
    Signed(_statement(broker, call_id, result_hash), signature).verify(PublicKey.from_did(did), RESULT_TYPE)


def _statement(broker: str, call_id: str, result_hash: str) -> bytes:
    """It does not travel: a receipt has all three values, and none of them needs an escape."""
    return strictjson.dump({"broker": broker, "id": call_id, "result_hash": result_hash})
