"""routing/2.0. Anyone may send a forward. For a peer, its payload becomes mail from that peer to itself."""

import hashlib
import time
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent
from substrate.kernel.calls.following import Follow
from substrate.model.envelope import Draft
from substrate_adapters.didcomm.dids import did_of, digest_of, is_did_url
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.inbound import Protocol
from substrate_adapters.didcomm.mail.letters import as_forwarded
from substrate_adapters.didcomm.mediator.recipients import Recipients, label_of
from substrate_adapters.didcomm.mediator.strangers import Strangers
from substrate_adapters.didcomm.problems import Problem, check_sent, malformed
from substrate_adapters.didcomm.settings import SEND
from substrate_adapters.didcomm.transport import Component, Transport

ROUTING = "https://didcomm.org/routing/2.0"

_MOST_PAYLOADS = 16
_LONGEST_TTL = 365 * 86400
_JWE_TEXTS = ("protected", "iv", "ciphertext", "tag")


class Forwards(Component):
    """Keeps each payload of a forward for the peer or the stranger that has registered its DID."""

    def __init__(self, transport: Transport, receive: Callable[[bytes], Awaitable[Problem | None]]) -> None:
        """`receive` takes the payloads that are meant for the broker itself."""
        super().__init__(transport)
        self._recipients = Recipients(transport)
        self._strangers = Strangers(transport)
        self._receive = receive
        self.protocol = Protocol(ROUTING, ("mediator",), anonymous={"forward": self._forward})

    async def _forward(self, message: Message) -> None:
        if not is_did_url(to := message.body.get("next")):
            raise malformed("A forward's `body.next` must be a DID or a DID URL.")
        payloads, ttl = _payloads(message), _ttl(message, time.time())
        if await self._addresses.find(did_of(to)):
            for payload in payloads:
                if problem := await self._receive(strictjson.dump(payload)):
                    raise problem
            return
        peer = await self._recipients.peer_for(to)
        try:
            if peer:
                for payload in payloads:
                    await self._keep(payload, peer, to, ttl)
            elif not await self._strangers.keep({_id(one, to): strictjson.dump(one) for one in payloads}, to, ttl):
                advice = "This broker takes no forwards for that DID. Its owner registers it with `recipient-update`."
                raise Problem("e.m.req.not-found", advice, 404, reason=Reason.NOT_FOUND)
        except SubstrateError as error:
            raise _for_a_stranger(error) from None

    async def _keep(self, payload: JsonObject, peer: Agent, to: str, ttl: float | None) -> None:
        arguments = {"to": peer.name, "body": as_forwarded(payload), "label": label_of(to, peer), "ttl": ttl}
        draft = Draft(SEND, strictjson.dump(arguments), f"didcomm-forward:{_id(payload, to)}", detach=True)
        check_sent(await self._host.gateway.call_within(peer.name, draft, Follow(wait=False)))


def _id(payload: JsonObject, to: str) -> str:
    """By content, since a sender that tries again may wrap the same payload in a new forward."""
    return hashlib.sha256(digest_of(to).encode() + strictjson.canonical(payload)).hexdigest()


def _payloads(forward: Message) -> list[JsonObject]:
    if not 1 <= len(forward.attachments) <= _MOST_PAYLOADS:
        raise malformed(f"A forward must have from 1 to {_MOST_PAYLOADS} attachments.")
    return [_encrypted(_content(attachment.get("data"))) for attachment in forward.attachments]


def _content(data: object) -> object:
    if isinstance(data, dict) and data.get("json") is not None:
        return data["json"]
    if isinstance(data, dict) and isinstance(text := data.get("base64"), str):
        with suppress(ValueError, SubstrateError):  # senders differ in alphabet and in padding
            return strictjson.parse(b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True))
    raise malformed("An attachment must hold a message, in `data.json` or `data.base64`. Links are not followed.")


def _encrypted(content: object) -> JsonObject:
    if (
        isinstance(content, dict)
        and all(isinstance(content.get(name), str) for name in _JWE_TEXTS)
        and isinstance(content.get("recipients"), list)
        and "type" not in content
    ):
        return content
    raise malformed("The mediator takes only encrypted messages. Encrypt the attachment to its recipient.")


def _ttl(forward: Message, now: float) -> float | None:
    if forward.expires_time is None:
        return None
    if forward.expires_time <= now:
        raise Problem("e.m.req.time", "The forward has expired. Send a new one, and check the sender's clock.")
    return min(forward.expires_time - now, _LONGEST_TTL)


def _for_a_stranger(error: SubstrateError) -> Problem:
    """The broker's own words would name the peer, and so tell which DIDs belong together."""
    problem = Problem.of(error)
    if problem.passing:
        problem.comment = "The mediator cannot take this message now. Send it again later."
    elif error.reason == Reason.TOO_LARGE:
        problem.comment = "The message is too large for this mediator. Send less at a time."
    else:
        problem.comment = "The mediator refuses this message. Its operator can see why in the audit log."
    return problem
