"""The JSON and base64 that every layer is written in, and the error that a bad envelope raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate_adapters.didcomm.dids import is_did_url

if TYPE_CHECKING:
    from substrate_adapters.didcomm.envelopes.message import Message

MALFORMED = "e.m.msg"
UNTRUSTED = "e.m.trust.crypto"
BAD_DID = "e.m.did"
UNTIMELY = "e.m.req.time"

PLAIN = "application/didcomm-plain+json"
SIGNED = "application/didcomm-signed+json"
ENCRYPTED = "application/didcomm-encrypted+json"

LARGEST = 64 * 2**20
"""Each layer adds a third, so this holds a message of 16 MiB in all three and a forward."""
LARGEST_HEADER = 32 * 1024
"""Authcrypt names the sender's key twice, and the longest DID must fit."""


class EnvelopeError(Exception):
    def __init__(
        self,
        code: str,
        message: str,
        *,
        sender: str | None = None,
        message_id: str | None = None,
        transient: bool = False,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.sender = sender
        """The DID that was proved before the fault was found. Only it may be sent a problem report."""
        self.recipient: str | None = None
        """Our DID whose key opened the envelope, if one did."""
        self.message_id = message_id
        self.plaintext: Message | None = None
        """The message, if it was read and only then found wanting."""
        self.transient = transient
        """Whether a DID that did not resolve may do so later."""


def undecryptable() -> EnvelopeError:
    """One answer for an unknown key, a wrong key and a damaged ciphertext, so that it tells nothing about keys."""
    return EnvelopeError(UNTRUSTED, "The message cannot be decrypted. Encrypt it to the recipient's current keys.")


def check_size(data: bytes) -> bytes:
    if len(data) > LARGEST:
        raise EnvelopeError(MALFORMED, f"The message is larger than {format_size(LARGEST)}. Send less at once.")
    return data


def parse_object(data: bytes, what: str = "message") -> JsonObject:
    try:
        value = strictjson.parse(check_size(data))
    except ValueError as fault:
        raise EnvelopeError(MALFORMED, f"The {what} is not valid JSON: {fault}.") from None
    except SubstrateError:
        raise EnvelopeError(MALFORMED, f"The {what} is nested more than {strictjson.MAX_DEPTH} deep.") from None
    if not isinstance(value, dict):
        raise EnvelopeError(MALFORMED, f"The {what} must be a JSON object.")
    return value


def parse_header(encoded: str) -> JsonObject:
    if len(encoded) > LARGEST_HEADER:
        raise EnvelopeError(MALFORMED, f"The protected header is larger than {format_size(LARGEST_HEADER)}.")
    header = parse_object(decode(encoded, "protected header"), "protected header")
    for name in ("crit", "zip", "b64"):
        if name in header:
            raise EnvelopeError(MALFORMED, f"The header `{name}` is not supported. Leave it out.")
    return header


def text(members: JsonObject, name: str) -> str:
    if not isinstance(value := members.get(name), str):
        raise EnvelopeError(MALFORMED, f"The envelope needs `{name}`, as a string.")
    return value


def key_id(value: object, what: str) -> str:
    if not is_did_url(value) or "#" not in value:
        raise EnvelopeError(MALFORMED, f"The {what} must be a DID URL with a fragment, like did:example:alice#key-1.")
    return value


def encode(data: bytes) -> str:
    return urlsafe_b64encode(data).decode()


def decode(encoded: str, what: str) -> bytes:
    try:
        return urlsafe_b64decode(encoded.encode())
    except ValueError:
        raise EnvelopeError(MALFORMED, f"The {what} is not base64url without padding.") from None
