"""One request and its answer: what the guard asks for, and the resolver and connector that really do it.

httpx2 is imported on first use, as many brokers never dial out.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from typing import TYPE_CHECKING, TypeAlias

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.addresses import IpAddress, is_loopback
from substrate.base.network.proxies import Network
from substrate.base.network.url import Origin, Url
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.version import __version__


@dataclass(frozen=True, slots=True, repr=False)
class Outgoing:
    method: str
    url: Url
    headers: Mapping[str, str]
    body: bytes | None
    limit: int
    """The largest answer, in bytes after decompression."""
    network: Network


@dataclass(frozen=True, slots=True, repr=False)
class Fetched:
    status: int
    headers: Mapping[str, str]
    """By their names in lower case."""
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> JsonObject:
        """The body as an object, which is empty if the body is anything else."""
        try:
            value = strictjson.parse(self.body.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, SubstrateError):
            return {}
        return value if isinstance(value, dict) else {}


@dataclass(frozen=True, slots=True, repr=False)
class Streamed:
    """An answer whose body is still arriving."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]
    """Decompressed. Reading them may raise `NotFetched`."""


class NotFetched(SubstrateError):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.FETCH_FAILED, message)


class NotConnected(NotFetched):
    """Nothing was sent, so another address may be tried."""


class Oversized(NotFetched):
    """The answer passed the request's `limit`."""


# The rest may come from a proxy that has passed the request on: 408 and 5xx when it gave up waiting, 409 when it sent
# the request twice, 424 when the server crashed. 302 and 303 are also how a server points to what it has just done.
_NOT_ACTED_ON = frozenset({301, 307, 308, *range(400, 408), *range(410, 418), 421, 422, 425, 426, 428, 429, 431, 451})


def turned_away(status: int) -> bool:
    """Whether an HTTP status promises that the request had no effect."""
    return status in _NOT_ACTED_ON


Resolver: TypeAlias = Callable[[str], Awaitable[Sequence[IpAddress]]]
"""Gives every address of a name, or raises `OSError`."""
Connector: TypeAlias = Callable[[Outgoing, IpAddress | None], Awaitable[Fetched]]
"""Sends the request to that address and no other. Given None, it goes by the URL's own host."""


if TYPE_CHECKING:
    import httpx2

# Short enough that a dead first address leaves time for the next.
_CONNECT_SECONDS = 5


def transport_for(
    network: Network,
    limits: httpx2.Limits | None = None,
    *,
    trust: ssl.SSLContext | None = None,
    name: str | None = None,
) -> httpx2.AsyncBaseTransport:
    """`trust` replaces the network's certificates. `name` chooses the proxy for URLs that give only its address."""
    from substrate.store.outgoing.transport import Transport

    return Transport(network, limits, trust, name)


async def resolve(host: str) -> list[IpAddress]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


async def dial(request: Outgoing, address: IpAddress | None) -> Fetched:
    async with stream(request, address) as answer:
        return Fetched(answer.status, answer.headers, b"".join([chunk async for chunk in answer.chunks]))


@asynccontextmanager
async def stream(request: Outgoing, address: IpAddress | None) -> AsyncIterator[Streamed]:
    """A bare transport of its own: it keeps no cookie, logs no URL, and lends its connection to no other name."""
    origin = request.url.origin
    name = str(address) if address and is_loopback(address) else origin.host
    async with transport_for(request.network, name=name) as transport:
        with _in_our_words(origin):
            response = await transport.handle_async_request(_pinned(request, address))
        async with aclosing(response), aclosing(_chunks(response, request)) as chunks:
            yield Streamed(response.status_code, dict(response.headers), chunks)


@contextmanager
def _in_our_words(origin: Origin) -> Iterator[None]:
    import httpx2

    try:
        yield
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise NotConnected(f"Cannot connect to {origin} ({str(error).rstrip('.') or 'no answer'}).") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        # The error's text may quote a header.
        raise NotFetched(f"The exchange with {origin} broke off ({type(error).__name__}).") from None


def _pinned(request: Outgoing, address: IpAddress | None) -> httpx2.Request:
    """The connection goes to the address, while the Host header and the certificate's check use the name."""
    import httpx2

    origin = request.url.origin
    dialled = Origin(origin.scheme, str(address), origin.port) if address else origin
    return httpx2.Request(
        request.method,
        f"{dialled}{request.url.target}",
        headers={"user-agent": f"substrate/{__version__}", **request.headers, "host": origin.authority},
        content=request.body,
        extensions={"sni_hostname": origin.host, "timeout": {"connect": _CONNECT_SECONDS}},
    )


async def _chunks(response: httpx2.Response, request: Outgoing) -> AsyncGenerator[bytes]:
    size = 0
    with _in_our_words(request.url.origin):
        async for chunk in response.aiter_bytes():
            size += len(chunk)
            if size > request.limit:
                raise Oversized(f"{request.url.origin} answered with more than {format_size(request.limit)}.")
            yield chunk
