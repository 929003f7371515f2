"""What a message must say, given what its envelope proved. No I/O."""

from substrate_adapters.didcomm.dids import same_did
from substrate_adapters.didcomm.envelopes.errors import MALFORMED, UNTIMELY, UNTRUSTED, EnvelopeError
from substrate_adapters.didcomm.envelopes.message import Message

SKEW = 60
"""Seconds for which a message is still taken after it expires."""
FURTHEST_AHEAD = 300
"""Seconds by which a sender's clock may be ahead of ours."""


def check_sender(message: Message, sender: str | None) -> None:
    if sender and not (message.sender and same_did(message.sender, sender)):
        raise EnvelopeError(UNTRUSTED, "The message's `from` must be the DID whose key encrypted or signed it.")


def check_recipient(message: Message, recipient: str | None, *, signed: bool) -> None:
    if recipient is None:
        return
    if signed and not message.to:
        # Otherwise whoever received it could encrypt it anew, and pass it off as meant for somebody else.
        raise EnvelopeError(MALFORMED, "A message that is signed and encrypted must name its recipient in `to`.")
    if message.to and not any(same_did(did, recipient) for did in message.to):
        raise EnvelopeError(MALFORMED, "The message's `to` must include the DID that it is encrypted to.")


def check_times(what: str, begins: float | None, expires: float | None, now: float) -> None:
    if expires is not None and expires + SKEW < now:
        raise EnvelopeError(UNTIMELY, f"The {what} has expired. Send a new one, and check the sender's clock.")
    if begins is not None and begins - FURTHEST_AHEAD > now:
        raise EnvelopeError(UNTIMELY, f"The {what} is dated in the future. Times are in seconds; check the clock too.")
