"""Seals and opens messages, and carries them to where a peer's DID says, at once or from the queue."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from substrate.base.backoff import pause
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.mail.settings import MAIL
from substrate.kernel.agents.roster import Roster
from substrate.kernel.feature import Host
from substrate.model.pending import despite_outages
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate.store.outgoing.exchange import NotConnected, Oversized, turned_away
from substrate_adapters.didcomm.dids import DidError, did_of
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.seal import Route, pack, route
from substrate_adapters.didcomm.envelopes.unseal import Unpacked, unpack
from substrate_adapters.didcomm.envelopes.wire import ENCRYPTED, EnvelopeError
from substrate_adapters.didcomm.parties import Addresses, Peers
from substrate_adapters.didcomm.problems import Problem
from substrate_adapters.didcomm.resolver import RationedResolver, Resolver
from substrate_adapters.didcomm.settings import Settings, settings_of

log = logging.getLogger("substrate.didcomm")


_WORTH_RETRYING = (408, 425, 429)
_SMALL_ANSWER = 2**20

_QUEUE = "didcomm-outbox"
_KEPT_MS = 86400 * 1000
_MOST_FOR_ONE = 1000
_AT_ONCE = 32
_AT_ONCE_FOR_ONE = 8
_TURN_SECONDS, _LONGEST_TURN_SECONDS = 0.05, 5

_COUNT = """
INSERT INTO didcomm_outbox VALUES ($1, $2, $3) ON CONFLICT (peer)
DO UPDATE SET messages = didcomm_outbox.messages + $2, bytes = didcomm_outbox.bytes + $3 RETURNING messages, bytes
"""


@dataclass(eq=False)
class Undelivered(Exception):
    """A message that did not reach a peer, or may not have."""

    why: str
    lasting: bool = False
    """Trying again is useless."""
    certain: bool = True
    """False if the peer may have got the message all the same."""
    status: int | None = None
    reason: object = None
    """What a broker's door gave with the status. A proxy gives none."""

    @property
    def by_proxy(self) -> bool:
        """Of a message to a broker: the status is a proxy's, which may say 404 or 403 while that broker is away."""
        return self.status not in (None, 413) and self.reason is None

    def as_problem(self, what: str, advice: str = "") -> Problem:
        return Problem("e.m.xfer", f"{what} {self.why} {advice}".strip(), 400 if self.lasting else 503)


class Transport:
    """Owns our addresses, the peers and the resolver, and with them seals, opens and posts messages."""

    def __init__(
        self,
        host: Host,
        long_form: Callable[[str], Awaitable[str | None]],
        own_door: Callable[[bytes], Awaitable[int]],
    ) -> None:
        """`own_door` takes what is routed through our own mediator, and returns an HTTP status."""
        self.host = host
        self.addresses = Addresses(host)
        self.peers = Peers(host.store, self.addresses)
        self._resolver = Resolver(host.guard, long_form)
        self.senders = RationedResolver(self._resolver, lambda did: did in host.agents.roster.key_owners)
        """Resolves the DIDs that incoming messages name."""
        self._own_door = own_door

    async def seal(self, message: Message) -> bytes:
        """Authcrypt, from one of our addresses. Raises `Undelivered`."""
        with _resolving():
            return await pack(
                message, to=message.to[0], resolver=self._resolver, secrets=self.addresses, sender=message.sender
            )

    async def open(self, data: bytes) -> Unpacked:
        """Raises `EnvelopeError`."""
        return await unpack(data, self.senders, self.addresses, now=time.time())

    async def is_reachable(self, did: str) -> bool:
        """Whether it has an HTTP endpoint, or a mediator other than this broker. Raises `Undelivered`."""
        return bool(await self._leading_away(await self._routes(b"{}", did)))

    async def has_endpoint(self, did: str) -> bool:
        """The same, but this broker's mediator counts too."""
        return bool(await self._routes(b"{}", did))

    async def deliver(
        self,
        sealed: bytes,
        to: str,
        *,
        limit: int = _SMALL_ANSWER,
        timeout: float | None = None,
        away: bool = False,
        once: bool = False,
        to_broker: bool = False,
    ) -> bytes:
        """Returns what came back on the return route, which is often nothing. Raises `Undelivered`.

        `away` is for what comes from the peer's mailbox, to which our own mediator would only return it.
        `once` is for what must not arrive twice, and so tries no second endpoint after a 503.
        `to_broker` is for a paired broker. Only its own word then takes a message, or turns it down for good.
        """
        routes = await self._routes(sealed, to)
        if not routes:
            raise Undelivered("Its DID names no HTTP endpoint.", lasting=True)
        routes = await self._leading_away(routes) or ([] if away else routes)
        if not routes:
            raise Undelivered("It has no endpoint but this broker's mediator, and must pick its mail up.")
        timeout = timeout or settings_of(self.host.config()).timeout
        for way in routes[:-1]:
            try:
                return await self._post(way, limit, timeout, to_broker)
            except Undelivered as fault:
                if not fault.certain and (once or fault.status != 503):
                    raise
        return await self._post(routes[-1], limit, timeout, to_broker)

    async def _leading_away(self, routes: list[Route]) -> list[Route]:
        """Those that do not end in the peer's mailbox here."""
        return [way for way in routes if not (way.hops and await self.addresses.find(did_of(way.hops[-1])))]

    async def _routes(self, sealed: bytes, to: str) -> list[Route]:
        with _resolving():
            return await route(sealed, to, self._resolver)

    async def _post(self, way: Route, limit: int, timeout: float, to_broker: bool) -> bytes:
        if way.hops and await self.addresses.find(did_of(way.hops[0])):
            _check_status("This broker's mediator", await self._own_door(way.data), {}, to_broker)
            return b""
        try:
            answer = await self.host.guard.fetch(
                way.uri, method="POST", headers={"content-type": ENCRYPTED}, body=way.data, limit=limit, timeout=timeout
            )
        except SubstrateError as error:
            # An address that the guard refuses is worth retrying too: an operator may yet allow it.
            unsent = isinstance(error, NotConnected) or error.reason == Reason.ADDRESS_NOT_ALLOWED
            reason = Reason.TOO_LARGE if isinstance(error, Oversized) else None
            raise Undelivered(error.message, certain=unsent, reason=reason) from None
        _check_status("Its endpoint", answer.status, {} if answer.ok else answer.json(), to_broker)
        # A broker answers 202, or with a sealed message. While it is away, a proxy may serve a page of its own.
        if to_broker and answer.status != 202 and "ciphertext" not in answer.json():
            why = f"Its endpoint answered HTTP {answer.status}, but not as a broker does. Check any proxy before it."
            raise Undelivered(why, certain=False, status=answer.status)
        return answer.body


class Component:
    """A part of the adapter that works with the peers. This gives it the services that all such parts share."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._host = transport.host
        self._store = transport.host.store
        self._addresses = transport.addresses
        self._peers = transport.peers

    @property
    def _roster(self) -> Roster:
        return self._host.agents.roster

    @property
    def _settings(self) -> Settings:
        return settings_of(self._host.config())

    def _pause_after(self, failures: int) -> float:
        return pause(failures, first=1, longest=self._settings.longest_backoff)


def _check_status(who: str, status: int, body: JsonObject, to_broker: bool) -> None:
    if not 200 <= status < 300:
        reason = body.get("reason")
        certain = turned_away(status) or (status == 503 and body.get("handled") is False)
        named = f" ({reason})" if reason in tuple(Reason) else ""
        fault = Undelivered(f"{who} answered HTTP {status}{named}.", certain=certain, status=status, reason=reason)
        fault.lasting = status < 500 and status not in _WORTH_RETRYING and not (to_broker and fault.by_proxy)
        raise fault


@contextmanager
def _resolving() -> Iterator[None]:
    try:
        yield
    except (EnvelopeError, DidError) as error:
        raise Undelivered(str(error), lasting=not error.transient) from None


class Outbox(Component):
    """Owns the queue of the answers that have no return route. Each waits there, sealed, until its peer takes it."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self._under_way = Counter[str]()

    async def put(self, peer: str, message: Message) -> None:
        """Raises `Undelivered` if it can never go, and MAILBOX_FULL."""
        to = message.to[0]
        if not await self._transport.has_endpoint(to):
            raise Undelivered("Its DID names no HTTP endpoint.", lasting=True)
        sealed = (await self._transport.seal(message)).decode()

        async def write(tx: Transaction) -> None:
            messages, size = await tx.fetch_one(_COUNT, peer, 1, len(sealed)) or ()
            if messages > _MOST_FOR_ONE or size > self._host.config()[MAIL].bytes:
                advice = "Too many answers are waiting for your endpoint to take them."
                raise SubstrateError(Reason.MAILBOX_FULL, advice)
            until_ms = self._store.now_ms() + _KEPT_MS
            await self._host.queue.put(tx, _QUEUE, {"peer": peer, "to": to, "sealed": sealed, "until_ms": until_ms})

        await self._store.write(write)

    async def run(self) -> None:
        """Items go side by side, so that one peer that hangs does not hold up the others."""
        await self._host.queue.serve(_QUEUE, self._send, at_once=_AT_ONCE)

    async def _send(self, item: Item) -> float | None:
        peer, sealed, until_ms = item.data["peer"], item.data["sealed"], item.data["until_ms"]
        if self._under_way[peer] >= _AT_ONCE_FOR_ONE:
            return min(_TURN_SECONDS * item.attempts, _LONGEST_TURN_SECONDS)
        self._under_way[peer] += 1
        try:
            # What waited in a backup may have been sent, and its peer revoked, since.
            if self._roster.agents[peer].state == "active" and until_ms - _KEPT_MS > self._roster.restored_ms:
                to_broker = await despite_outages(lambda: self._peers.is_broker(peer))
                await self._transport.deliver(sealed.encode(), item.data["to"], to_broker=to_broker)
        except Undelivered as fault:
            if not fault.lasting and self._store.now_ms() < until_ms:
                return self._pause_after(item.attempts)
            log.warning("An answer to the peer %s is dropped. %s", peer, fault.why)
        finally:
            self._under_way[peer] -= 1

        async def finish(tx: Transaction) -> None:
            if await self._host.queue.finish(tx, item.id, item.lease):
                await tx.fetch_one(_COUNT, peer, -1, -len(sealed))

        await self._store.write(finish)
        return None
