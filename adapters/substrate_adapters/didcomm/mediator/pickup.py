"""messagepickup/3.0. It takes no lease, so a slow client loses nothing and waits for nothing.

In live mode, what arrives for a client goes down its WebSocket, whichever node it arrived at. A message is sent once on
each such socket, and stays until the client says that it has received it. So a socket that breaks loses nothing.
"""

import asyncio
import logging
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate_adapters.didcomm.dids import is_did_url
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.wire import ENCRYPTED
from substrate_adapters.didcomm.inbound import Protocol, Received, Socket, compose
from substrate_adapters.didcomm.mediator.clients import Client, client_of
from substrate_adapters.didcomm.mediator.strangers import Listing, Waiting
from substrate_adapters.didcomm.problems import Problem, malformed
from substrate_adapters.didcomm.transport import Component, Transport, Undelivered

log = logging.getLogger("substrate.didcomm")


PICKUP = "https://didcomm.org/messagepickup/3.0"
MOST_DELIVERED = 100

# Twice over, a larger one might not fit an envelope.
_LARGEST_REPEATED = 16 * 2**20
# A JWE needs six levels at most.
_DEEPEST_REPEATED = 8

_MOST_FOR_ONE = 8
_RETRY_SECONDS = 1

_MOST_RECEIVED = 1000


def attachments_of(sealed: Mapping[str, bytes]) -> tuple[JsonObject, ...]:
    return tuple({"id": id, "media_type": ENCRYPTED, "data": _data(one)} for id, one in sealed.items())


def _data(sealed: bytes) -> JsonObject:
    """The protocol shows base64 and some libraries read only JSON. DIDComm lets an attachment have both."""
    data: JsonObject = {"base64": urlsafe_b64encode(sealed).decode().rstrip("=")}
    if len(sealed) <= _LARGEST_REPEATED:
        try:
            content = strictjson.parse(sealed, max_depth=_DEEPEST_REPEATED)
        except (ValueError, SubstrateError):  # a peer can put any bytes in its own mailbox
            return data
        if _is_portable(content):
            data["json"] = content
    return data


def _is_portable(value: object) -> bool:
    """Whether every library can parse it. One that cannot loses the whole delivery, and so can acknowledge nothing."""
    if isinstance(value, dict | list):
        return all(map(_is_portable, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**53)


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


class Pickup(Component):
    """Lets a client count, fetch and acknowledge its messages, and owns the sockets on which they go live."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self._live: defaultdict[str, list[Socket]] = defaultdict(list)
        harmless = {
            "status-request": self._status_request,
            "delivery-request": self._delivery_request,
            "messages-received": self._messages_received,
        }
        handlers = harmless | {"live-delivery-change": self._live_delivery_change}
        self.protocol = Protocol(PICKUP, ("mediator",), handlers, for_strangers=handlers, harmless=harmless.keys())

    async def _status_request(self, received: Received) -> Message | None:
        return await self._status(received, received.body(_Selection))

    async def _delivery_request(self, received: Received) -> Message | None:
        asked = received.body(_DeliveryRequest)
        found = await self._peek(received, asked, min(asked.limit, MOST_DELIVERED))
        if not found.sealed:
            return _status_of(received, asked, found.count, self._is_live(received))
        return received.reply(f"{PICKUP}/delivery", asked.echo(), attachments=attachments_of(found.sealed))

    async def _messages_received(self, received: Received) -> Message | None:
        if ids := received.body(_Received).message_id_list:
            await client_of(self._transport, received).remove(ids)
        return await self._status(received, _Selection()) if received.returns else None

    async def _live_delivery_change(self, received: Received) -> Message | None:
        client, socket, wanted = (
            client_of(self._transport, received),
            received.socket,
            received.body(_LiveChange).live_delivery,
        )
        if socket is None:
            if wanted:
                advice = "Use a WebSocket at the same URL, or poll with `delivery-request`."
                raise Problem("e.m.live-mode-not-supported", advice)
            return await self._status(received, _Selection())
        if not wanted and client.name in socket.streams:
            socket.streams.pop(client.name).cancel()
        # In this order, a message that arrives meanwhile may be both counted and delivered, but cannot be neither.
        backlog = await client.watch(None)
        status = _status_of(received, _Selection(), (await client.peek(0)).count, wanted)
        await socket.send(await self._transport.seal(status))  # here, so that it goes before any delivery
        if wanted and client.name not in socket.streams:
            socket.streams[client.name] = socket.tasks.create_task(self._go_live(client, received, socket, backlog))
        return None

    async def _go_live(self, client: Client, request: Received, socket: Socket, backlog: Listing) -> None:
        """Delivers what is not in `backlog`. A fault closes the socket, or the client would wait there in vain."""
        sockets = self._live[client.name]
        sockets.append(socket)
        try:
            for oldest in sockets[:-_MOST_FOR_ONE]:  # it has probably been abandoned
                await oldest.close("Too many connections of one client are live.")
            async with client.while_welcome():
                await self._follow(client, request, socket, backlog)
        except SubstrateError as error:
            await socket.close(f"Live delivery has ended: {error.reason}.")
        except Undelivered:
            await socket.close("Live delivery has ended: mail cannot be encrypted to this DID.")
        except Exception:
            log.exception("Live delivery failed")
            await socket.close("Live delivery has failed. Connect again.")
        finally:
            sockets.remove(socket)
            if not sockets:
                del self._live[client.name]

    async def _follow(self, client: Client, request: Received, socket: Socket, seen: Listing) -> None:
        sent = set(seen.ids)
        while True:
            try:
                listing = await client.watch(seen)
                sent.intersection_update(listing.ids)
                while new := [id for id in listing.ids if id not in sent][:MOST_DELIVERED]:
                    sealed = (await client.peek(len(new), ids=new)).sealed
                    await self._send(sealed, request, socket)
                    sent.update(sealed or new)  # none if they have gone meanwhile
                seen = listing
            except SubstrateError as error:
                if not error.retryable:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)

    async def _send(self, sealed: dict[str, bytes], request: Received, socket: Socket) -> None:
        """The protocol leaves the form open. A client that set no return route reads nothing from the mediator."""
        if not request.returns:
            for message in sealed.values():
                await socket.send(message)
        elif sealed:
            attachments = attachments_of(sealed)
            delivery = compose(f"{PICKUP}/delivery", {}, request.address.did, request.sender, attachments=attachments)
            await socket.send(await self._transport.seal(delivery))

    async def _status(self, received: Received, asked: _Selection) -> Message:
        return _status_of(received, asked, (await self._peek(received, asked, 0)).count, self._is_live(received))

    async def _peek(self, received: Received, asked: _Selection, most: int) -> Waiting:
        if not received.returns:  # the answer would be stale, or would join the very queue that it tells of
            raise malformed("Pickup answers only on the same connection. Set the header `return_route` to `all`.")
        try:
            return await client_of(self._transport, received).peek(most, did=asked.recipient_did)
        except Undelivered as fault:
            raise fault.as_problem("Your mail cannot be encrypted to you.") from None

    def _is_live(self, received: Received) -> bool:
        return received.socket is not None and client_of(self._transport, received).name in received.socket.streams


def _status_of(received: Received, asked: _Selection, count: int, live: bool) -> Message:
    return received.reply(f"{PICKUP}/status", asked.echo() | {"message_count": count, "live_delivery": live})
