"""An agent's signature on the result of a call that it served. docs/envelope.md gives the bytes."""

from substrate.base import strictjson
from substrate_identity import Key, PublicKey, Signed

RESULT_TYPE = "application/vnd.substrate.result.v1+json"


def sign_result(key: Key, broker: str, call_id: str, result_hash: str) -> bytes:
    return Signed.by(key, RESULT_TYPE, _statement(broker, call_id, result_hash)).signature


def verify_result(did: str, signature: bytes, broker: str, call_id: str, result_hash: str) -> None:
    """Raises `IdentityError`."""
    Signed(_statement(broker, call_id, result_hash), signature).verify(PublicKey.from_did(did), RESULT_TYPE)


def _statement(broker: str, call_id: str, result_hash: str) -> bytes:
    """It does not travel: a receipt has all three values, and none of them needs an escape."""
    return strictjson.dump({"broker": broker, "id": call_id, "result_hash": result_hash})
