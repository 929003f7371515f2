"""Seals and opens messages, and carries them to where a peer's DID says."""

import time
from collections.abc import Awaitable, Callable

from substrate.adapter import Host, NotConnected, Reason, SubstrateError
from substrate_adapters.didcomm.addresses import Addresses
from substrate_adapters.didcomm.dids import DidError, Resolver
from substrate_adapters.didcomm.envelopes import ENCRYPTED, EnvelopeError, Message, Route, Unpacked, pack, route, unpack
from substrate_adapters.didcomm.settings import settings_of
from substrate_adapters.didcomm.strangers import Rationed

_WORTH_RETRYING = (408, 425, 429)
_SMALL_ANSWER = 2**20


class Undelivered(Exception):
    def __init__(self, why: str, *, lasting: bool = False, certain: bool = True) -> None:
        super().__init__(why)
        self.why = why
        self.lasting = lasting
        """Trying again is useless."""
        self.certain = certain
        """False if the peer may have got the message all the same."""


class Post:
    def __init__(self, host: Host, addresses: Addresses, resolver: Resolver) -> None:
        self.own_door: Callable[[bytes], Awaitable[int]] | None = None
        """Takes what is routed through our own mediator, and returns an HTTP status."""
        self._host = host
        self._addresses = addresses
        self._resolver = resolver
        self._senders = Rationed(resolver, lambda did: did in host.agents.roster.key_owners)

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
        return bool(await self._routes(b"{}", did)) and not await self.is_mediated_here(did)

    async def is_mediated_here(self, did: str) -> bool:
        try:
            services = (await self._resolver.resolve(did)).services
        except DidError as error:
            raise _unaddressable(error) from None
        firsts = [(service.uri, *service.routing_keys[:1]) for service in services]
        return any([await self._addresses.find(hop.partition("#")[0]) for hops in firsts for hop in hops])

    async def deliver(
        self, sealed: bytes, to: str, *, limit: int = _SMALL_ANSWER, timeout: float | None = None
    ) -> bytes:
        """Returns what came back on the return route, which is often nothing. Raises `Undelivered`."""
        routes = await self._routes(sealed, to)
        if not routes:
            raise Undelivered("Its DID names no HTTP endpoint.", lasting=True)
        if self.own_door and await self.is_mediated_here(to):
            _check_status("This broker's mediator", await self.own_door(routes[0].data))
            return b""
        timeout = timeout or settings_of(self._host.config()).timeout
        for way in routes[:-1]:
            try:
                return await self._post(way, limit, timeout)
            except Undelivered as fault:
                if not fault.certain:
                    raise
        return await self._post(routes[-1], limit, timeout)

    async def _routes(self, sealed: bytes, to: str) -> list[Route]:
        try:
            routes = await route(sealed, to, self._resolver)
        except (EnvelopeError, DidError) as error:
            raise _unaddressable(error) from None
        return [way for way in routes if way.uri.lower().startswith(("http://", "https://"))]

    async def _post(self, way: Route, limit: int, timeout: float) -> bytes:
        try:
            answer = await self._host.guard.fetch(
                way.uri, method="POST", headers={"content-type": ENCRYPTED}, body=way.data, limit=limit, timeout=timeout
            )
        except SubstrateError as error:
            # An address that the guard refuses is worth retrying too: an operator may yet allow it.
            unsent = isinstance(error, NotConnected) or error.reason == Reason.ADDRESS_NOT_ALLOWED
            raise Undelivered(error.message, certain=unsent) from None
        _check_status("Its endpoint", answer.status)
        return answer.body


def pause_after(failures: int, host: Host) -> float:
    return float(min(2.0 ** min(failures - 1, 32), settings_of(host.config()).longest_backoff))


def _check_status(who: str, status: int) -> None:
    if not 200 <= status < 300:
        lasting = status < 500 and status not in _WORTH_RETRYING
        raise Undelivered(f"{who} answered HTTP {status}.", lasting=lasting, certain=status < 500 or status == 503)


def _unaddressable(error: Exception) -> Undelivered:
    return Undelivered(str(error), lasting=not getattr(error, "transient", False))
