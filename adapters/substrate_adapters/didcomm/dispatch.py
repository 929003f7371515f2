"""The way of every message that comes in: open, identify, check for replay, handle, answer."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.model.pending import outcome_pending
from substrate_adapters.didcomm.dids import digest_of
from substrate_adapters.didcomm.enrolment import Identifier
from substrate_adapters.didcomm.envelopes.message import Message, type_key
from substrate_adapters.didcomm.envelopes.unseal import Unpacked
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.inbound import (
    DOOR,
    Handler,
    Inbound,
    Protocol,
    Received,
    Socket,
    StrangerHandler,
    compose,
    wants_return,
)
from substrate_adapters.didcomm.mediator.strangers import Strangers
from substrate_adapters.didcomm.parties import BROKER, Address
from substrate_adapters.didcomm.problems import BUSY, REPORT, Problem
from substrate_adapters.didcomm.replay import ReplayGuard, stranger_name
from substrate_adapters.didcomm.transport import Component, Outbox, Transport, Undelivered

log = logging.getLogger("substrate.didcomm")


_NO_PROTOCOL = Protocol("", ())


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    sealed: bytes = b""
    """The message to send back. On a socket, a report to an unknown sender is plaintext."""
    problem: Problem | None = None
    """To be told in the clear, where nothing sealed can be."""
    handled: bool = True
    """False if the message certainly reached no handler."""


@dataclass(slots=True)
class _Known:
    """All that has been established of a message so far, which decides how a problem can be reported."""

    one_way: bool
    socket: Socket | None = None
    message: Message | None = None
    sender: str | None = None
    address: Address | None = None
    peer: str | None = None
    handled: bool = False


class Dispatcher(Component):
    """Hands each message to its protocol once its sender is known, and sends back the answer or the problem."""

    def __init__(
        self,
        transport: Transport,
        protocols: Iterable[Protocol],
        otherwise: Handler,
        identifier: Identifier,
        strangers: Strangers,
    ) -> None:
        """`otherwise` gets the messages that no protocol claims."""
        super().__init__(transport)
        self._protocols = {key[0]: one for one in protocols if (key := type_key(f"{one.uri}/any"))}
        self._otherwise = otherwise
        self._identifier = identifier
        self._strangers = strangers
        self._outbox = Outbox(transport)
        self._replays = ReplayGuard(transport)

    async def receive(self, data: bytes, socket: Socket | None = None, *, one_way: bool = False) -> Answer:
        """`one_way` is for what came in a forward or in a response, and so has no return route whatever it asks."""
        known = _Known(one_way, socket)
        try:
            with _as_problems():
                return await self._receive(data, known)
        except Problem as problem:
            return await self._report(problem, known)

    async def _receive(self, data: bytes, known: _Known) -> Answer:
        opened = await self._open(data, known)
        known.address = address = await self._address_of(opened)
        message, to_broker = opened.message, address.agent == BROKER
        protocol, name = self._protocol_of(message, address)
        if to_broker and opened.encrypted and name in protocol.anonymous:
            known.handled = True
            await protocol.anonymous[name](message)
            return Answer(202)
        if opened.sender is None:
            advice = "The broker takes nothing from an anonymous sender. Use authcrypt, or sign the message."
            raise Problem("e.m.trust.unauthenticated", advice, 401, reason=Reason.UNAUTHENTICATED)
        received = Received(message, opened.sender, opened.sender_kid, address, known.socket)
        harmless = name in protocol.harmless
        # Whoever answers an invitation or names a former DID means to be a peer, and must hear if that fails.
        may_be_stranger = (
            to_broker and opened.authcrypted and not (known.one_way or message.pthid or message.from_prior)
        )
        if may_be_stranger and name in protocol.for_strangers and await self._strangers.takes(opened.sender):
            return await self._from_stranger(received, protocol.for_strangers[name], harmless, known)
        caller = await self._identifier.identify(opened)
        inbound = Inbound(message, opened.sender, opened.sender_kid, address, known.socket, caller=caller)
        return await self._from_peer(inbound, protocol.handlers.get(name, self._otherwise), harmless, known)

    async def _from_peer(self, inbound: Inbound, handler: Handler, harmless: bool, known: _Known) -> Answer:
        caller, message, socket = inbound.caller, inbound.message, inbound.socket
        assert caller.did
        known.peer = caller.name
        async with self._replays.once(caller.name, caller.did, message, harmless=harmless):
            known.handled = True
            inbound.returns = bool(socket and socket.note(caller.name, message)) or wants_return(message)
            with _as_problems(inbound.made):
                async with self._host.gateway.while_valid(caller):
                    reply = await handler(inbound)
                if reply is None:
                    return Answer(202)
                # A peer that has no endpoint is answered on the same connection unasked, as there is no other way.
                if inbound.returns or not (known.one_way or await self._transport.has_endpoint(inbound.sender)):
                    return Answer(200, await self._transport.seal(reply))
                await self._outbox.put(caller.name, reply)
                return Answer(202)

    async def _from_stranger(
        self, received: Received, handler: StrangerHandler, harmless: bool, known: _Known
    ) -> Answer:
        """Its endpoint is never dialled, so it is answered on the same connection whether or not it asks for that."""
        did, message, socket = received.sender, received.message, received.socket
        name, is_client = stranger_name(digest_of(did)), await self._strangers.is_client(did)
        is_remembered = is_client and not harmless  # until it is a client it can change nothing
        async with self._replays.once(name, did, message, stranger=True) if is_remembered else nullcontext():
            known.handled = True
            received.returns = bool(socket and is_client and socket.note(name, message)) or wants_return(message)
            with _as_problems():
                reply = await handler(received)
        if socket and not is_client and await self._strangers.is_client(did):
            socket.note(name, message)
        return Answer(200, await self._transport.seal(reply)) if reply else Answer(202)

    async def _open(self, data: bytes, known: _Known) -> Unpacked:
        try:
            opened = await self._transport.open(data)
        except EnvelopeError as error:
            if error.sender and error.recipient:
                known.message, known.sender = error.plaintext, error.sender
                known.address = await self._addresses.find(error.recipient)
                with suppress(SubstrateError):
                    known.peer = (await self._host.gateway.recognise(self._peers.as_enrolled(error.sender), DOOR)).name
            raise Problem.of_envelope(error) from None
        if known.one_way:
            opened.message.headers.pop("return_route", None)
        known.message, known.sender = opened.message, opened.sender
        return opened

    async def _address_of(self, opened: Unpacked) -> Address:
        """A message that is only signed must name us, or anyone to whom it was sent could pass it on as theirs."""
        for did in [opened.recipient] if opened.recipient else opened.message.to[:16]:
            if address := await self._addresses.find(did):
                return address
        raise Problem("e.m.msg", "The message is not addressed to this broker. Put one of its DIDs in `to`.")

    def _protocol_of(self, message: Message, address: Address) -> tuple[Protocol, str]:
        """With the last part of the message's type."""
        family, name = type_key(message.type) or ("", "")
        protocol = self._protocols.get(family, _NO_PROTOCOL)
        return protocol if protocol.for_agents or address.agent == BROKER else _NO_PROTOCOL, name

    async def _report(self, problem: Problem, known: _Known) -> Answer:
        """A stranger's endpoint is never dialled, and a report is never answered with another."""
        message = known.message
        plain = Answer(problem.status, problem=problem, handled=known.handled or problem.code == BUSY)
        if message and message.is_a(REPORT):
            return plain
        about: dict[str, Any] = {"pthid": message.thread, "headers": {"ack": [message.id]}} if message else {}
        if known.sender and known.address:
            report = compose(REPORT, problem.body(), known.address.did, known.sender, **about)
            with suppress(Undelivered, SubstrateError):
                if known.socket:
                    return replace(plain, sealed=await self._transport.seal(report))
                if known.peer and not problem.passing:
                    if message and wants_return(message) and not known.one_way:
                        return Answer(200, await self._transport.seal(report))
                    await self._outbox.put(known.peer, report)
                    return Answer(202)
        if known.socket:  # it has no status codes, so even a sender that is not proved gets a report
            return replace(plain, sealed=Message(type=REPORT, body=problem.body(), **about).to_bytes())
        return plain


@contextmanager
def _as_problems(made: Sequence[str] = ()) -> Iterator[None]:
    """Once a call has been `made`, no fault may be reported as if nothing had been done."""
    try:
        yield
        return
    except Problem as raised:
        problem = raised
    except SubstrateError as error:
        problem = Problem.of(error)
    except Undelivered as fault:
        what = "The message was handled, but its answer cannot be sent to you."
        problem = fault.as_problem(what, "Set `return_route`.")
    except Exception:
        log.exception("Handling a DIDComm message failed")
        problem = Problem.of(internal_error())
    if made:
        cause = SubstrateError(problem.reason or Reason.FETCH_FAILED, problem.comment)
        problem = Problem.of(outcome_pending(made[-1], cause))
    raise problem from None
