"""Fetches from addresses that somebody other than an operator chose."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, TypeVar
from urllib.parse import urljoin

from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.addresses import IpAddress
from substrate.base.network.proxies import Network
from substrate.base.network.url import Origin, Url
from substrate.base.units import format_duration
from substrate.store.outgoing.exchange import (
    Connector,
    Fetched,
    NotConnected,
    NotFetched,
    Outgoing,
    Resolver,
    Streamed,
    dial,
    resolve,
    stream,
)
from substrate.store.outgoing.policy import Policy

if TYPE_CHECKING:
    import grpc

_MOST_REDIRECTS = 5

_Answer = TypeVar("_Answer", Fetched, Streamed)
_Connect: TypeAlias = Callable[[Outgoing, IpAddress | None], Awaitable[_Answer]]


class Guard:
    """Resolves a host, and dials only those of its addresses that the policy allows."""

    def __init__(
        self,
        allow: Callable[[], Iterable[str]],
        resolve: Resolver = resolve,
        dial: Connector = dial,
        network: Network | None = None,
    ) -> None:
        self._allow = allow
        self._resolve = resolve
        self._dial = dial
        self._network = network

    def through(self, network: Network) -> "Guard":
        """The same guard with other proxies and certificates than the broker's, which have no say in what it dials."""
        return Guard(self._allow, self._resolve, self._dial, network)

    async def fetch(
        self,
        url: str,
        *,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        trusted: Iterable[Origin] = (),
        limit: int = 2**20,
        timeout: float = 15,
    ) -> Fetched:
        """Returns an answer of any status. Raises ADDRESS_NOT_ALLOWED, or FETCH_FAILED.

        `trusted` are origins that the config itself gives, such as a server's own. `timeout` covers every redirect.
        """
        request = self._request(method, url, headers, body, limit)
        try:
            async with asyncio.timeout(timeout):
                return await self._follow(request, trusted, self._dial)
        except TimeoutError:
            raise NotFetched(f"{request.url.origin} did not answer within {format_duration(timeout)}.") from None

    @asynccontextmanager
    async def stream(
        self,
        url: str,
        *,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        trusted: Iterable[Origin] = (),
        limit: int = 2**20,
    ) -> AsyncIterator[Streamed]:
        """Like `fetch`, for an answer that is read as it arrives. The caller bounds the time."""
        async with AsyncExitStack() as opened:

            async def connect(request: Outgoing, address: IpAddress | None) -> Streamed:
                await opened.aclose()  # the answer that redirected
                return await opened.enter_async_context(stream(request, address))

            yield await self._follow(self._request(method, url, headers, body, limit), trusted, connect)

    @asynccontextmanager
    async def channel(
        self, url: str, *, trusted: Iterable[Origin] = (), limit: int = 2**20
    ) -> AsyncIterator["grpc.aio.Channel"]:
        """A connected gRPC channel to the address's origin, with TLS if that is https. `limit` is for each message."""
        from substrate.store.outgoing.channel import connected

        origin, network = _parse(url).origin, self._network or Network.of(os.environ)
        *others, last = await self._permitted(origin, Policy.of(self._allow(), trusted))
        async with AsyncExitStack() as opened:
            for address in others:
                with suppress(NotConnected):
                    channel = await opened.enter_async_context(connected(origin, address, network, limit))
                    break
            else:
                channel = await opened.enter_async_context(connected(origin, last, network, limit))
            yield channel

    async def check(self, url: str, *, trusted: Iterable[Origin] = ()) -> None:
        """Raise now what `fetch` would for this address, and dial nothing. Each request is checked again."""
        await self._permitted(_parse(url).origin, Policy.of(self._allow(), trusted))

    async def _follow(self, request: Outgoing, trusted: Iterable[Origin], connect: _Connect[_Answer]) -> _Answer:
        policy = Policy.of(self._allow(), trusted)
        for _ in range(1 + _MOST_REDIRECTS):
            answer = await self._exchange(request, policy, connect)
            if (following := _redirected(request, answer)) is None:
                return answer
            request = following
        raise NotFetched(f"{request.url.origin} redirected more than {_MOST_REDIRECTS} times.")

    async def _exchange(self, request: Outgoing, policy: Policy, connect: _Connect[_Answer]) -> _Answer:
        *others, last = await self._permitted(request.url.origin, policy)
        for address in others:
            with suppress(NotConnected):
                return await connect(request, address)
        return await connect(request, last)

    async def _permitted(self, origin: Origin, policy: Policy) -> Sequence[IpAddress | None]:
        if policy.names(origin):
            return [None]
        addresses = [origin.address] if origin.address else await self._addresses(origin.host)
        policy.check(origin, addresses)
        return addresses

    async def _addresses(self, host: str) -> Sequence[IpAddress]:
        with suppress(OSError, UnicodeError):
            if addresses := await self._resolve(host):
                return addresses
        raise NotConnected(f"The name {host} does not resolve. If only a proxy knows it, list it in `outgoing.allow`.")

    def _request(
        self, method: str, url: str, headers: Mapping[str, str] | None, body: bytes | None, limit: int
    ) -> Outgoing:
        lowered = {name.lower(): value for name, value in (headers or {}).items()}
        return Outgoing(method, _parse(url), lowered, body, limit, self._network or Network.of(os.environ))


def _redirected(request: Outgoing, answer: Fetched | Streamed) -> Outgoing | None:
    """The request to make next. Neither a body nor a credential ever follows a redirect to another origin."""
    followed = (301, 302, 303, 307, 308) if request.method == "GET" else (307, 308)
    if answer.status not in followed or "location" not in answer.headers:
        return None
    url = _parse(answer.headers["location"], base=str(request.url))
    if url.origin == request.url.origin:
        return replace(request, url=url)
    if request.method != "GET":
        return None
    return replace(request, url=url, body=None, headers={k: v for k, v in request.headers.items() if k == "accept"})


def _parse(text: str, base: str = "") -> Url:
    try:
        return Url.parse(urljoin(base, text))
    except ValueError as fault:
        raise SubstrateError(Reason.ADDRESS_NOT_ALLOWED, f"An address cannot be dialled, as {fault}.") from None
