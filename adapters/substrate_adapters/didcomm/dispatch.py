"""The way of every message that comes in: open, identify, check for replay, handle, answer."""

import logging
import typing
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace

from substrate.adapter import Caller, Host, Reason, SubstrateError
from substrate.base.errors import internal_error
from substrate.model.pending import outcome_pending
from substrate_adapters.didcomm.addresses import BROKER, Address, Addresses
from substrate_adapters.didcomm.dids import digest_of
from substrate_adapters.didcomm.envelopes.message import Message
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
    is_type,
    type_key,
    wants_return,
)
from substrate_adapters.didcomm.outbox import Outbox
from substrate_adapters.didcomm.peers import Peers
from substrate_adapters.didcomm.problems import BUSY, REPORT, Problem
from substrate_adapters.didcomm.replay import ReplayGuard, stranger_name
from substrate_adapters.didcomm.transport import Transport, Undelivered

log = logging.getLogger("substrate.didcomm")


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


class Strangers(typing.Protocol):
    async def takes(self, did: str) -> bool:
        """Whether this DID may be heard although it is not enrolled."""

    async def is_client(self, did: str) -> bool:
        """Whether it has been granted mediation. Until then it can change nothing, and nothing is kept of it."""


class Dispatcher:
    def __init__(
        self,
        host: Host,
        addresses: Addresses,
        peers: Peers,
        transport: Transport,
        outbox: Outbox,
        identify: Callable[[Unpacked], Awaitable[Caller]],
        otherwise: Handler,
    ) -> None:
        """`otherwise` gets the messages that no protocol claims."""
        self.protocols: list[Protocol] = []
        self.strangers: Strangers | None = None
        self.seen = ReplayGuard(host)
        self._gateway = host.gateway
        self._addresses = addresses
        self._peers = peers
        self._transport = transport
        self._outbox = outbox
        self._identify = identify
        self._otherwise = otherwise

    async def receive(self, data: bytes, socket: Socket | None = None) -> Answer:
        return await self._answer_to(data, _Known(one_way=False, socket=socket))

    async def receive_one_way(self, data: bytes) -> Answer:
        """For what came in a forward or in a response, and so has no return route even if it asks for one."""
        return await self._answer_to(data, _Known(one_way=True))

    async def _answer_to(self, data: bytes, known: _Known) -> Answer:
        try:
            with _as_problems():
                return await self._receive(data, known)
        except Problem as problem:
            return await self._report(problem, known)

    async def _receive(self, data: bytes, known: _Known) -> Answer:
        opened = await self._open(data, known)
        known.address = address = await self._address_of(opened)
        if address.agent == BROKER and opened.encrypted and (anyones := self._anonymous_handler(opened.message)):
            known.handled = True
            await anyones(opened.message)
            return Answer(202)
        if opened.sender is None:
            advice = "The broker takes nothing from an anonymous sender. Use authcrypt, or sign the message."
            raise Problem("e.m.trust.unauthenticated", advice, 401, reason=Reason.UNAUTHENTICATED)
        handler = self._strangers_handler(opened, address) if not known.one_way else None
        if handler and self.strangers and await self.strangers.takes(opened.sender):
            return await self._from_stranger(opened, address, known, handler)
        return await self._from_peer(opened, address, known)

    async def _from_peer(self, opened: Unpacked, address: Address, known: _Known) -> Answer:
        caller, message, socket = await self._identify(opened), opened.message, known.socket
        assert opened.sender and caller.did
        known.peer = caller.name
        async with self.seen.once(caller.name, caller.did, message, harmless=self._is_harmless(message, address)):
            known.handled = True
            inbound = Inbound(
                message=message,
                sender=opened.sender,
                sender_kid=opened.sender_kid,
                address=address,
                returns=bool(socket and socket.note(caller.name, message)) or wants_return(message),
                socket=socket,
                caller=caller,
            )
            with _owning_up(inbound), _as_problems():
                async with self._gateway.while_valid(caller):
                    reply = await self._handler(inbound)(inbound)
                return await self._answer(inbound, reply, known) if reply else Answer(202)

    async def _from_stranger(
        self, opened: Unpacked, address: Address, known: _Known, handler: StrangerHandler
    ) -> Answer:
        """Its endpoint is never dialled, so it is answered on the same connection whether or not it asks for that."""
        assert opened.sender and self.strangers
        did, message, socket = opened.sender, opened.message, known.socket
        name, is_client = stranger_name(digest_of(did)), await self.strangers.is_client(did)
        is_remembered = is_client and not self._is_harmless(message, address)
        async with self.seen.once(name, did, message, stranger=True) if is_remembered else nullcontext():
            known.handled = True
            returns = bool(socket and is_client and socket.note(name, message)) or wants_return(message)
            received = Received(
                message=message,
                sender=did,
                sender_kid=opened.sender_kid,
                address=address,
                returns=returns,
                socket=socket,
            )
            with _as_problems():
                reply = await handler(received)
        if socket and not is_client and await self.strangers.is_client(did):
            socket.note(name, message)
        try:
            return Answer(200, await self._transport.seal(reply)) if reply else Answer(202)
        except Undelivered as fault:
            raise _unanswerable(fault) from None

    async def _open(self, data: bytes, known: _Known) -> Unpacked:
        try:
            opened = await self._transport.open(data)
        except EnvelopeError as error:
            await self._learn_from(error, known)
            raise Problem(error.code, str(error), 503 if error.transient else 400) from None
        if known.one_way:
            opened = replace(opened, message=_without_return_route(opened.message))
        known.message, known.sender = opened.message, opened.sender
        return opened

    async def _learn_from(self, error: EnvelopeError, known: _Known) -> None:
        if error.sender and error.recipient:
            known.sender, known.address = error.sender, await self._addresses.find(error.recipient)
            known.message = error.plaintext
            with suppress(SubstrateError):
                known.peer = (await self._gateway.recognise(self._peers.as_enrolled(error.sender), DOOR)).name

    async def _address_of(self, opened: Unpacked) -> Address:
        """A message that is only signed must name us, or anyone to whom it was sent could pass it on as theirs."""
        for did in [opened.recipient] if opened.recipient else opened.message.to[:16]:
            if address := await self._addresses.find(did):
                return address
        raise Problem("e.m.msg", "The message is not addressed to this broker. Put one of its DIDs in `to`.")

    def _anonymous_handler(self, message: Message) -> Callable[[Message], Awaitable[None]] | None:
        protocol, name = self._protocol_of(message)
        return (protocol.anonymous or {}).get(name) if protocol else None

    def _strangers_handler(self, opened: Unpacked, address: Address) -> StrangerHandler | None:
        """Whoever answers an invitation or names a former DID means to be a peer, and must hear if that fails."""
        message = opened.message
        if address.agent != BROKER or not opened.authcrypted or message.pthid or message.from_prior:
            return None
        protocol, name = self._protocol_of(message)
        return (protocol.for_strangers or {}).get(name) if protocol else None

    def _is_harmless(self, message: Message, address: Address) -> bool:
        protocol, name = self._protocol_of(message)
        return bool(protocol and name in protocol.harmless and (protocol.for_agents or address.agent == BROKER))

    def _handler(self, inbound: Inbound) -> Handler:
        protocol, name = self._protocol_of(inbound.message)
        if protocol and (protocol.for_agents or inbound.address.agent == BROKER):
            return protocol.handlers.get(name, self._otherwise)
        return self._otherwise

    def _protocol_of(self, message: Message) -> tuple[Protocol | None, str]:
        key = type_key(message.type)
        if key is None:
            return None, ""
        return next((one for one in self.protocols if type_key(f"{one.uri}/{key[1]}") == key), None), key[1]

    async def _answer(self, inbound: Inbound, reply: Message, known: _Known) -> Answer:
        """A peer that has no endpoint is answered on the same connection unasked, as there is no other way."""
        try:
            if inbound.returns or not (known.one_way or await self._has_endpoint(inbound.sender)):
                return Answer(200, await self._transport.seal(reply))
            await self._outbox.put(inbound.caller.name, reply)
        except Undelivered as fault:
            raise _unanswerable(fault) from None
        return Answer(202)

    async def _has_endpoint(self, did: str) -> bool:
        return await self._transport.is_reachable(did) or await self._transport.is_mediated_here(did)

    async def _report(self, problem: Problem, known: _Known) -> Answer:
        """A stranger's endpoint is never dialled, and a report is never answered with another."""
        handled, message = known.handled or problem.code == BUSY, known.message
        plain = Answer(problem.status, problem=problem, handled=handled)
        if message and is_type(message, REPORT):
            return plain
        about: dict[str, typing.Any] = {"pthid": message.thread, "headers": {"ack": [message.id]}} if message else {}
        if known.socket:
            return replace(plain, sealed=await self._report_on_socket(problem, known, about))
        if not (known.sender and known.address) or problem.passing:
            return plain
        report = compose(REPORT, problem.body(), known.address.did, known.sender, **about)
        with suppress(Undelivered, SubstrateError):
            if known.peer and message and wants_return(message) and not known.one_way:
                return Answer(200, await self._transport.seal(report))
            if known.peer:
                await self._outbox.put(known.peer, report)
                return Answer(202)
        return plain

    async def _report_on_socket(self, problem: Problem, known: _Known, about: dict[str, typing.Any]) -> bytes:
        """A socket has no status codes, so every problem is a report: sealed, if its sender is proved."""
        if known.sender and known.address:
            with suppress(Undelivered, SubstrateError):
                return await self._transport.seal(
                    compose(REPORT, problem.body(), known.address.did, known.sender, **about)
                )
        return Message(type=REPORT, body=problem.body(), **about).to_bytes()


def _unanswerable(fault: Undelivered) -> Problem:
    advice = f"The message was handled, but its answer cannot be sent to you. {fault.why} Set `return_route`."
    return Problem("e.m.xfer", advice, 400 if fault.lasting else 503)


def _without_return_route(message: Message) -> Message:
    return replace(message, headers={name: value for name, value in message.headers.items() if name != "return_route"})


@contextmanager
def _owning_up(inbound: Inbound) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        if not inbound.made:
            raise
        cause = SubstrateError(problem.reason or Reason.FETCH_FAILED, problem.comment)
        raise Problem.of(outcome_pending(inbound.made[-1], cause)) from None


@contextmanager
def _as_problems() -> Iterator[None]:
    try:
        yield
    except Problem:
        raise
    except SubstrateError as error:
        raise Problem.of(error) from None
    except Exception:
        log.exception("Handling a DIDComm message failed")
        raise Problem.of(internal_error()) from None
