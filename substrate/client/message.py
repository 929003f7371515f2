"""A message as its recipient has it, once its envelope has been verified."""

from __future__ import annotations

import json
from base64 import b64decode
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.client.context import continuing
from substrate.client.transport import Info
from substrate.model import mailboxes as names
from substrate.model.call import Call
from substrate.model.envelope import ATTESTED_TYPE, REQUEST_TYPE, SALT_BYTES, Envelope, salted_hash
from substrate_identity import IdentityError, PublicKey, Signed

if TYPE_CHECKING:
    from substrate.client.mail import AsyncMail


@dataclass(eq=False)
class Delivered:
    """The fields of `Message` and `AsyncMessage`."""

    id: str
    sender: str
    body: Any
    topic: str | None
    """Where it was published. None if it was sent to this agent."""
    reply_to: str | None
    thread: str
    """The id of the message that began the exchange."""
    attempt: int
    """1 at its first delivery."""
    mailbox: str = field(repr=False)
    sent: str = field(repr=False)
    did: str = field(repr=False)
    """The sender's key at that time."""
    signed: bool = field(repr=False)
    """True if that key signed it, and False if the broker did on the sender's behalf."""
    envelope: Envelope = field(repr=False)
    delivery: str = field(repr=False)
    _mail: AsyncMail = field(repr=False)
    traceparent: str | None = field(default=None, repr=False)
    """The trace context of its sending, which a reply continues."""
    settled: bool = field(default=False, repr=False)
    """Whether this program has asked to acknowledge it or give it back."""


class AsyncMessage(Delivered):
    """`ack`, `nack` and `extend` raise LEASE_LOST once the message has passed to another receiver."""

    async def ack(self) -> None:
        await self._mail.ack(self)

    async def nack(
        self, *, delay: float | None = None, dead: bool = False, note: str | None = None, unread: bool = False
    ) -> None:
        """See `AsyncClient.nack`."""
        await self._mail.nack(self, delay=delay, dead=dead, note=note, unread=unread)

    async def extend(self, lease: float | None = None) -> None:
        await self._mail.extend(self, lease=lease)

    async def reply(self, body: Any, *, idempotency_key: str | None = None) -> Call:
        """Send to its sender, in its thread. That does not acknowledge it."""
        with continuing(self.traceparent):
            return await self._mail.send(self.sender, body, reply_to=self.id, idempotency_key=idempotency_key)


def broker_named(given: JsonObject) -> str | None:
    """The DID that a message's envelope is addressed to, unverified."""
    try:
        return str(json.loads(b64decode(given["envelope"]["header"]))["broker"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return None


def verified(given: JsonObject, me: Info) -> dict[str, Any]:
    """The fields of a message that `substrate.receive` gave sealed. Its content is read from the signed bytes alone."""
    try:
        envelope = Envelope(**{part: b64decode(text, validate=True) for part, text in given["envelope"].items()})
        header = strictjson.parse(envelope.header)
        signed = _signs(header["did"], REQUEST_TYPE, envelope)
        if not (signed or _signs(me.broker, ATTESTED_TYPE, envelope)):
            raise SubstrateError(Reason.BAD_SIGNATURE, "Neither its sender nor the broker signed it.")
        if len(envelope.salt) != SALT_BYTES or salted_hash(envelope.salt, envelope.body) != header["body_hash"]:
            raise SubstrateError(Reason.BODY_ALTERED, "Its body is not the one that was signed for.")
        arguments = strictjson.parse(envelope.body, max_depth=strictjson.DEEPEST)
        _check_route(header, arguments, given, me)
        content = {"body": arguments["body"], "topic": arguments.get("topic"), "reply_to": arguments.get("reply_to")}
        sender = names.spoken_by(arguments.get("speaker"), header["agent"])
    except (KeyError, TypeError, ValueError):
        raise SubstrateError(Reason.BAD_ENVELOPE, "Its envelope cannot be read.") from None
    carried = {name: given[name] for name in ("id", "thread", "attempt", "mailbox", "sent", "delivery")}
    carried["traceparent"] = given.get("traceparent")
    return carried | content | {"sender": sender, "did": header["did"], "signed": signed, "envelope": envelope}


def _signs(did: str, payload_type: str, envelope: Envelope) -> bool:
    try:
        Signed(envelope.header, envelope.signature).verify(PublicKey.from_did(str(did)), payload_type)
    except IdentityError:
        return False
    return True


def _check_route(header: JsonObject, arguments: JsonObject, given: JsonObject, me: Info) -> None:
    if header["broker"] != me.broker:
        raise SubstrateError(Reason.WRONG_BROKER, "It was addressed to another broker.")
    if header["agent"] != given["from"]:
        raise SubstrateError(Reason.WRONG_SENDER, "It is not from the agent that it is said to be from.")
    if header["tool"] == "substrate.publish":
        ours = names.collects(given["mailbox"], arguments["topic"])
    else:
        ours = header["tool"] == "substrate.send" and names.owner_of(str(arguments["to"])) == me.agent
    if not ours:
        raise SubstrateError(Reason.BAD_ENVELOPE, "It was addressed neither to this agent nor to a topic of its.")
