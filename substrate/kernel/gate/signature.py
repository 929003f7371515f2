"""The connected agent signed this very header, for this broker, a moment ago."""

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.registry import Registry
from substrate.kernel.gate.request import Request
from substrate.model.envelope import MAX_HEADER_BYTES, MAX_LIFETIME_MS, Header
from substrate_identity import IdentityError, PublicKey
from substrate_identity.tokens import CLOCK_SKEW_SECONDS


class SignatureAndTime:
    def __init__(self, broker_did: str, registry: Registry) -> None:
        self._broker_did = broker_did
        self._registry = registry

    async def __call__(self, request: Request) -> None:
        request.header = header = self._authentic_header(request)
        self._check_sender(header, request)
        if header.broker != self._broker_did:
            raise SubstrateError(
                Reason.WRONG_BROKER, f"The envelope is addressed to another broker. This one is {self._broker_did}."
            )
        _check_time(header, request.now_ms)
        if header.created_ms < self._registry.roster.restored_ms and request.assurance == "signed":
            raise SubstrateError(
                Reason.ENVELOPE_EXPIRED,
                "The envelope was signed before the broker was restored from a backup, so its call may have been made "
                "and forgotten. If it was not, sign a new one, and check both machines' clocks.",
            )

    def _authentic_header(self, request: Request) -> Header:
        envelope = request.envelope
        if len(envelope.header) > MAX_HEADER_BYTES:
            raise SubstrateError(Reason.TOO_LARGE, f"The request's header is over {MAX_HEADER_BYTES} bytes.")
        if request.assurance == "attested":  # we signed it ourselves just now
            return Header.parse(envelope.header)
        try:
            return envelope.verify_header(PublicKey.from_did(request.agent.did))
        except IdentityError:  # also for an outside party's DID, which cannot sign envelopes
            pass
        # It is refused in any case. The unverified header only chooses the reason.
        try:
            claimed = Header.parse(envelope.header)
        except SubstrateError:
            pass
        else:
            self._check_sender(claimed, request)
        raise SubstrateError(
            Reason.BAD_SIGNATURE,
            f"The signature is not {request.agent.name}'s over this header. Sign the exact bytes that you send, "
            "as docs/envelope.md shows.",
        )

    def _check_sender(self, header: Header, request: Request) -> None:
        agent = request.agent
        if header.agent == agent.name and header.did == agent.did:
            return
        if self._registry.roster.is_retired(header.did):
            raise SubstrateError(Reason.REVOKED, "The envelope names a key that was revoked. Sign with a current one.")
        raise SubstrateError(
            Reason.WRONG_SENDER, f"You are connected as {agent.name}, and can send only that agent's own envelopes."
        )


def _check_time(header: Header, now_ms: int) -> None:
    if not 0 < header.expires_ms - header.created_ms <= MAX_LIFETIME_MS:
        raise SubstrateError(Reason.BAD_ENVELOPE, "An envelope must expire within five minutes of its creation.")
    if header.created_ms > now_ms + CLOCK_SKEW_SECONDS * 1000:
        message = "The envelope was made in the future. Check both machines' clocks."
        raise SubstrateError(Reason.BAD_ENVELOPE, message, {"clock": "ahead"})
    if header.expires_ms <= now_ms:
        message = "The envelope has expired. Sign a new one, and check both machines' clocks."
        raise SubstrateError(Reason.ENVELOPE_EXPIRED, message, {"clock": "behind"})
