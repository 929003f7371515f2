"""Fetches from addresses that somebody other than an operator chose."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urljoin

from substrate.errors import Reason, SubstrateError
from substrate.outgoing import network
from substrate.outgoing.addresses import IpAddress
from substrate.outgoing.exchange import Connector, Fetched, NotConnected, NotFetched, Outgoing, Resolver
from substrate.outgoing.policy import Policy
from substrate.outgoing.url import Origin, Url
from substrate.units import format_duration

_MOST_REDIRECTS = 5


class Guard:
    def __init__(
        self, allow: Callable[[], Iterable[str]], resolve: Resolver = network.resolve, dial: Connector = network.dial
    ) -> None:
        self._allow = allow
        self._resolve = resolve
        self._dial = dial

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
        policy = Policy.of(self._allow(), trusted)
        request = Outgoing(method, _parse(url), {k.lower(): v for k, v in (headers or {}).items()}, body, limit)
        try:
            async with asyncio.timeout(timeout):
                for _ in range(1 + _MOST_REDIRECTS):
                    answer = await self._exchange(request, policy)
                    if (following := _redirected(request, answer)) is None:
                        return answer
                    request = following
        except TimeoutError:
            raise NotFetched(f"{request.url.origin} did not answer within {format_duration(timeout)}.") from None
        raise NotFetched(f"{request.url.origin} redirected more than {_MOST_REDIRECTS} times.")

    async def _exchange(self, request: Outgoing, policy: Policy) -> Fetched:
        origin = request.url.origin
        if policy.names(origin):
            return await self._dial(request, None)
        addresses = [origin.address] if origin.address else await self._addresses(origin.host)
        policy.check(origin, addresses)
        for address in addresses[:-1]:
            with suppress(NotConnected):
                return await self._dial(request, address)
        return await self._dial(request, addresses[-1])

    async def _addresses(self, host: str) -> Sequence[IpAddress]:
        with suppress(OSError, UnicodeError):
            if addresses := await self._resolve(host):
                return addresses
        raise NotFetched(f"The name {host} does not resolve. If only a proxy knows it, list it in `outgoing.allow`.")


def _redirected(request: Outgoing, answer: Fetched) -> Outgoing | None:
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
