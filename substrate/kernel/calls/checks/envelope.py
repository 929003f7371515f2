"""The agent signed this very header, for this broker, a moment ago, and the body is the one that it names."""

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.registry import Registry
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls.request import Request
from substrate.model.envelope import (
    MAX_HEADER_BYTES,
    MAX_LIFETIME_MS,
    SALT_BYTES,
    Envelope,
    Header,
    body_too_large,
    header_too_large,
)
from substrate_identity import IdentityError, PublicKey
from substrate_identity.tokens import CLOCK_SKEW_SECONDS


def authentic_header(envelope: Envelope, agent: Agent, roster: Roster) -> Header:
    """The header of an envelope that the connected agent must have signed."""
    if len(envelope.header) > MAX_HEADER_BYTES:
        raise header_too_large()
    try:
        return envelope.verify_header(PublicKey.from_did(agent.did))
    except IdentityError:  # also for an outside party's DID, which cannot sign envelopes
        pass
    # It is refused in any case. The unverified header only chooses the reason.
    try:
        claimed = Header.parse(envelope.header)
    except SubstrateError:
        pass
    else:
        if claimed.agent != agent.name or claimed.did != agent.did:
            raise _wrong_sender(claimed, agent, roster)
    raise SubstrateError(
        Reason.BAD_SIGNATURE,
        f"The signature is not {agent.name}'s over this header. Sign the exact bytes that you send, "
        "as docs/reference/envelope.md shows.",
    )


def check_header(registry: Registry, request: Request) -> None:
    header, agent, broker = request.header, request.agent, request.record.broker
    if header.agent != agent.name or header.did != agent.did:
        raise _wrong_sender(header, agent, registry.roster)
    if header.broker != broker:
        raise SubstrateError(Reason.WRONG_BROKER, f"The envelope is addressed to another broker. This one is {broker}.")
    if not 0 < header.expires_ms - header.created_ms <= MAX_LIFETIME_MS:
        raise SubstrateError(Reason.BAD_ENVELOPE, "An envelope must expire within five minutes of its creation.")
    if header.created_ms > request.now_ms + CLOCK_SKEW_SECONDS * 1000:
        message = "The envelope was made in the future. Check both machines' clocks."
        raise SubstrateError(Reason.BAD_ENVELOPE, message, {"clock": "ahead"})
    if header.expires_ms <= request.now_ms:
        message = "The envelope has expired. Sign a new one, and check both machines' clocks."
        raise SubstrateError(Reason.ENVELOPE_EXPIRED, message, {"clock": "behind"})
    if header.created_ms < registry.roster.restored_ms and request.record.assurance == "signed":
        raise SubstrateError(
            Reason.ENVELOPE_EXPIRED,
            "The envelope was signed before the broker was restored from a backup, so its call may have been made "
            "and forgotten. If it was not, sign a new one, and check both machines' clocks.",
        )


def read_body(request: Request) -> None:
    envelope, caps, body = request.envelope, request.config.settings.caps, request.envelope.body
    if len(body) > caps.body:
        raise body_too_large(len(body), caps.body)
    if request.record.assurance == "signed" and not envelope.holds_body_of(request.header):
        raise SubstrateError(
            Reason.BODY_ALTERED,
            f"The body is not the one that was signed for. body_hash must be SHA-256, in lower-case hex, of the "
            f"{SALT_BYTES} bytes of salt and then the body.",
        )
    # A door may have parsed it already, but knows nothing of this cap.
    if not request.arguments or body.count(b"[") + body.count(b"{") > caps.json_depth:
        try:
            arguments = strictjson.parse(body, max_depth=caps.json_depth)
        except ValueError as error:
            raise SubstrateError(Reason.BAD_ARGUMENTS, f"The arguments are not valid JSON: {error}.") from None
        if not isinstance(arguments, dict):
            message = 'The arguments must be a JSON object, such as {"name": "value"}.'
            raise SubstrateError(Reason.BAD_ARGUMENTS, message)
        request.arguments = arguments
    request.record.salt = envelope.salt


def _wrong_sender(header: Header, agent: Agent, roster: Roster) -> SubstrateError:
    if roster.is_retired(header.did):
        return SubstrateError(Reason.REVOKED, "The envelope names a key that was revoked. Sign with a current one.")
    message = f"You are connected as {agent.name}, and can send only that agent's own envelopes."
    return SubstrateError(Reason.WRONG_SENDER, message)
