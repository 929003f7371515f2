"""One request and its answer, as they pass between the guard and a connector."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.addresses import IpAddress
from substrate.base.network.proxies import Network
from substrate.base.network.url import Url
from substrate.base.strictjson import JsonObject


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
