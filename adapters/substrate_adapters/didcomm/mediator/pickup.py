"""messagepickup/3.0, over a peer's mailbox. It takes no lease, so a slow peer loses nothing and waits for nothing."""

from base64 import urlsafe_b64encode
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from substrate.adapter import Host, JsonObject
from substrate_adapters.didcomm.dids import is_did_url
from substrate_adapters.didcomm.envelopes import ENCRYPTED, Message
from substrate_adapters.didcomm.inbound import Inbound, Protocol
from substrate_adapters.didcomm.mail.outgoing import Outgoing
from substrate_adapters.didcomm.mediator.recipients import label_of
from substrate_adapters.didcomm.post import Undelivered
from substrate_adapters.didcomm.problems import Problem, malformed

PICKUP = "https://didcomm.org/messagepickup/3.0"

_MOST_DELIVERED = 100
_MOST_RECEIVED = 1000


def _checked_did(text: str) -> str:
    if not is_did_url(text):
        raise ValueError("give a DID")
    return text


class _Selection(BaseModel):
    recipient_did: Annotated[str, AfterValidator(_checked_did)] | None = None

    def echo(self) -> JsonObject:
        return {"recipient_did": self.recipient_did} if self.recipient_did else {}


class _DeliveryRequest(_Selection):
    limit: int = Field(ge=0)


class _Received(BaseModel):
    message_id_list: list[Annotated[str, Field(max_length=64, pattern="^[!-~]+$")]] = Field(max_length=_MOST_RECEIVED)


class _LiveChange(BaseModel):
    live_delivery: bool


class Pickup:
    def __init__(self, host: Host, outgoing: Outgoing) -> None:
        self._agents = host.agents
        self._outgoing = outgoing
        handlers = {
            "status-request": self._status_request,
            "delivery-request": self._delivery_request,
            "messages-received": self._messages_received,
            "live-delivery-change": self._live_delivery_change,
        }
        self.protocol = Protocol(PICKUP, ("mediator",), handlers)

    async def _status_request(self, inbound: Inbound) -> Message:
        return await self._status(inbound, inbound.body(_Selection))

    async def _delivery_request(self, inbound: Inbound) -> Message:
        asked = inbound.body(_DeliveryRequest)
        found = await self._peek(inbound, asked, min(asked.limit, _MOST_DELIVERED))
        if not found["messages"]:
            return _status_of(inbound, asked, found["count"])
        attachments = [await self._attachment(letter, inbound.caller.name) for letter in found["messages"]]
        return inbound.reply(f"{PICKUP}/delivery", asked.echo(), attachments=tuple(attachments))

    async def _messages_received(self, inbound: Inbound) -> Message | None:
        if ids := inbound.body(_Received).message_id_list:
            await self._outgoing.ask(inbound.caller, "ack_peeked", ids=ids)
        return await self._status(inbound, _Selection()) if inbound.returns else None

    async def _live_delivery_change(self, inbound: Inbound) -> Message:
        if inbound.body(_LiveChange).live_delivery:
            raise Problem("e.m.live-mode-not-supported", "HTTP cannot deliver live. Poll with `delivery-request`.")
        return await self._status(inbound, _Selection())

    async def _status(self, inbound: Inbound, asked: _Selection) -> Message:
        return _status_of(inbound, asked, (await self._peek(inbound, asked, 0))["count"])

    async def _peek(self, inbound: Inbound, asked: _Selection, most: int) -> Any:
        if not inbound.returns:  # the answer would be stale, or would join the very queue that it tells of
            raise malformed("Pickup answers only in the HTTP response. Set the header `return_route` to `all`.")
        peer = self._agents.roster.named(inbound.caller.name)
        label = label_of(asked.recipient_did, peer) if asked.recipient_did else None
        return await self._outgoing.ask(inbound.caller, "peek", max=most, label=label)

    async def _attachment(self, letter: JsonObject, peer: str) -> JsonObject:
        try:
            sealed = await self._outgoing.seal(letter, peer)
        except Undelivered as fault:
            advice = f"Your mail cannot be encrypted to you. {fault.why}"
            raise Problem("e.m.xfer", advice, 400 if fault.lasting else 503) from None
        data = {"base64": urlsafe_b64encode(sealed).decode().rstrip("=")}
        return {"id": letter["id"], "media_type": ENCRYPTED, "data": data}


def _status_of(inbound: Inbound, asked: _Selection, count: int) -> Message:
    return inbound.reply(f"{PICKUP}/status", asked.echo() | {"message_count": count, "live_delivery": False})
