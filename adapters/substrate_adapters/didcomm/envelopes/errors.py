"""Why an envelope cannot be opened or made, in terms that fit a problem report."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from substrate_adapters.didcomm.envelopes.message import Message

MALFORMED = "e.m.msg"
UNTRUSTED = "e.m.trust.crypto"
BAD_DID = "e.m.did"
UNTIMELY = "e.m.req.time"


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
