"""Seals and opens messages, and carries them to where a peer's DID says."""

import time
from collections.abc import Awaitable, Callable

from substrate.adapter import Host, JsonObject, Reason, SubstrateError
from substrate.base import strictjson
from substrate.store.outgoing.exchange import NotConnected, Oversized, turned_away
from substrate_adapters.didcomm.addresses import Addresses
from substrate_adapters.didcomm.dids import DidError, did_of
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.seal import Route, pack, route
from substrate_adapters.didcomm.envelopes.unseal import Unpacked, unpack
from substrate_adapters.didcomm.envelopes.wire import ENCRYPTED, EnvelopeError
from substrate_adapters.didcomm.resolver import Resolver, Resolves
from substrate_adapters.didcomm.settings import settings_of

_WORTH_RETRYING = (408, 425, 429)
_SMALL_ANSWER = 2**20


class Undelivered(Exception):
    def __init__(
        self, why: str, *, lasting: bool = False, certain: bool = True, status: int | None = None, reason: object = None
    ) -> None:
        super().__init__(why)
        self.why = why
        self.lasting = lasting
        """Trying again is useless."""
        self.certain = certain
        """False if the peer may have got the message all the same."""
        self.status = status
        self.reason = reason
        """What a broker's door gave with the status. A proxy gives none."""

    @property
    def by_proxy(self) -> bool:
        """Of a message to a broker: the status is a proxy's, which may say 404 or 403 while that broker is away."""
        return self.status not in (None, 413) and self.reason is None


class Transport:
    def __init__(self, host: Host, addresses: Addresses, resolver: Resolver, senders: Resolves) -> None:
        """`senders` resolves the DIDs that incoming messages name."""
        self.own_door: Callable[[bytes], Awaitable[int]] | None = None
        """Takes what is routed through our own mediator, and returns an HTTP status."""
        self._host = host
        self._addresses = addresses
        self._resolver = resolver
        self._senders = senders

    async def seal(self, message: Message) -> bytes:
        """Authcrypt, from one of our addresses. Raises `Undelivered`."""
        try:
            return await pack(
                message, to=message.to[0], resolver=self._resolver, secrets=self._addresses, sender=message.sender
            )
        except (EnvelopeError, DidError) as error:
            raise _unaddressable(error) from None

    async def open(self, data: bytes) -> Unpacked:
        """Raises `EnvelopeError`."""
        return await unpack(data, self._senders, self._addresses, now=time.time())

    async def is_reachable(self, did: str) -> bool:
        """Whether it has an HTTP endpoint, or a mediator other than this broker. Raises `Undelivered`."""
        return bool(await self._leading_away(await self._routes(b"{}", did)))

    async def is_mediated_here(self, did: str) -> bool:
        routes = await self._routes(b"{}", did)
        return len(await self._leading_away(routes)) < len(routes)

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
        timeout = timeout or settings_of(self._host.config()).timeout
        post = self._post_to_broker if to_broker else self._post
        for way in routes[:-1]:
            try:
                return (await post(way, limit, timeout))[1]
            except Undelivered as fault:
                if not fault.certain and (once or fault.status != 503):
                    raise
        return (await post(routes[-1], limit, timeout))[1]

    async def _leading_away(self, routes: list[Route]) -> list[Route]:
        """Those that do not end in the peer's mailbox here."""
        return [way for way in routes if not (way.hops and await self._addresses.find(did_of(way.hops[-1])))]

    async def _routes(self, sealed: bytes, to: str) -> list[Route]:
        try:
            routes = await route(sealed, to, self._resolver)
        except (EnvelopeError, DidError) as error:
            raise _unaddressable(error) from None
        return [way for way in routes if way.uri.lower().startswith(("http://", "https://"))]

    async def _post_to_broker(self, way: Route, limit: int, timeout: float) -> tuple[int, bytes]:
        """A broker answers 202, or with a sealed message. While it is away, a proxy may serve a page of its own."""
        try:
            status, body = await self._post(way, limit, timeout)
        except Undelivered as fault:
            fault.lasting &= not fault.by_proxy
            raise
        if status != 202 and not _is_sealed(body):
            why = f"Its endpoint answered HTTP {status}, but not as a broker does. Check any proxy before it."
            raise Undelivered(why, certain=False, status=status)
        return status, body

    async def _post(self, way: Route, limit: int, timeout: float) -> tuple[int, bytes]:
        if self.own_door and way.hops and await self._addresses.find(did_of(way.hops[0])):
            _check_status("This broker's mediator", await self.own_door(way.data), {})
            return 202, b""
        try:
            answer = await self._host.guard.fetch(
                way.uri, method="POST", headers={"content-type": ENCRYPTED}, body=way.data, limit=limit, timeout=timeout
            )
        except SubstrateError as error:
            # An address that the guard refuses is worth retrying too: an operator may yet allow it.
            unsent = isinstance(error, NotConnected) or error.reason == Reason.ADDRESS_NOT_ALLOWED
            reason = Reason.TOO_LARGE if isinstance(error, Oversized) else None
            raise Undelivered(error.message, certain=unsent, reason=reason) from None
        _check_status("Its endpoint", answer.status, {} if answer.ok else answer.json())
        return answer.status, answer.body


def pause_after(failures: int, host: Host) -> float:
    return float(min(2.0 ** min(failures - 1, 32), settings_of(host.config()).longest_backoff))


def _check_status(who: str, status: int, said: JsonObject) -> None:
    if not 200 <= status < 300:
        lasting = status < 500 and status not in _WORTH_RETRYING
        certain = turned_away(status) or (status == 503 and said.get("handled") is False)
        named = f" ({said['reason']})" if said.get("reason") in tuple(Reason) else ""
        why = f"{who} answered HTTP {status}{named}."
        raise Undelivered(why, lasting=lasting, certain=certain, status=status, reason=said.get("reason"))


def _is_sealed(body: bytes) -> bool:
    try:
        parsed = strictjson.parse(body)
    except (SubstrateError, ValueError):
        return False
    return isinstance(parsed, dict) and "ciphertext" in parsed


def _unaddressable(error: Exception) -> Undelivered:
    return Undelivered(str(error), lasting=not getattr(error, "transient", False))
