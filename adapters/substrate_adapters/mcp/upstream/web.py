"""Every HTTP request to a server leaves through here."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar

import httpx2

from substrate.adapter import __version__
from substrate.store.outgoing.exchange import transport_for, turned_away
from substrate_adapters.mcp.servers.server import Endpoint
from substrate_adapters.mcp.upstream.failures import Lost, Oversized, Rejected, Unsent
from substrate_adapters.mcp.upstream.frames import Cursor, Events, ServerEvent

EVENT_STREAM = "text/event-stream"

_MOST_REDIRECTS = 5
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
# Node and uvicorn hang up after five idle seconds, and a request that crosses that moment has an unknown fate.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=3)

# httpx2 logs each URL, and ours may hold credentials. An embedding program's own requests are still logged.
_sending = ContextVar("sending", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _sending.get())


class Web:
    """One for each session, so that agents never share cookies."""

    def __init__(self, endpoint: Endpoint, limit: Callable[[], int]) -> None:
        self._limit = limit
        self._bearer = endpoint.bearer
        self._greeted = False
        self._standing: set[tuple[httpx2.URL, str]] = set()
        headers = httpx2.Headers({"user-agent": f"substrate/{__version__}", "accept-encoding": "identity"})
        headers.update(endpoint.headers)
        try:
            self.url = httpx2.URL(endpoint.url)
            self._client = httpx2.AsyncClient(
                auth=(self.url.username, self.url.password) if self.url.userinfo else None,
                headers=headers,
                transport=transport_for(endpoint.network, _LIMITS),
                trust_env=False,
                timeout=httpx2.Timeout(None, connect=10),
            )
        except (httpx2.InvalidURL, ValueError) as error:
            raise Unsent(f"Its url will not do: {error}") from None

    @asynccontextmanager
    async def request(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Yields the response before its body is read. Network errors come out as `Unsent` or `Lost`."""
        try:
            response = await self._authorized(method, url, headers, body)
            try:
                yield response
            finally:
                await response.aclose()
        except _NOT_CONNECTED as error:
            where = self.url.netloc.decode()
            raise Unsent(f"Cannot connect to {where} ({_say(error)}). Check `url`, and that it is running.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise Lost(f"The connection broke ({_say(error)}).") from None

    async def body(self, response: httpx2.Response) -> bytes:
        body, limit = bytearray(), self._limit()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > limit:
                raise Oversized(limit)
        return bytes(body)

    async def events(self, response: httpx2.Response, cursor: Cursor, take: Callable[[ServerEvent], None]) -> None:
        parser = Events(self._limit, cursor)
        async for chunk in response.aiter_bytes():
            for event in parser.feed(chunk):
                take(event)

    def within_origin(self, base: httpx2.URL, reference: str) -> httpx2.URL:
        """Resolve an address that the server gave. Its headers must not travel to anyone else."""
        try:
            url = base.join(reference)
        except (httpx2.InvalidURL, ValueError):
            raise Unsent("It points to an address that is not a URL.") from None
        if (url.scheme, url.host, url.port) != (self.url.scheme, self.url.host, self.url.port):
            origin = f"{url.scheme}://{url.netloc.decode()}"
            raise Unsent(f"It points to another origin, {origin}. If you trust that one, put it in `url`.")
        return url

    async def close(self) -> None:
        await self._client.aclose()

    async def _authorized(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None
    ) -> httpx2.Response:
        if self._bearer is None:
            return await self._follow(method, url, headers, body)
        # Once a session is open, a server may refuse all but its POSTs and still be usable.
        optional = method != "POST" and "mcp-protocol-version" in headers
        return await self._bearer.send(
            lambda more: self._follow(method, url, {**headers, **more}, body), optional=optional
        )

    async def _follow(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None
    ) -> httpx2.Response:
        for _ in range(_MOST_REDIRECTS):
            response = await self._send(self._client.build_request(method, url, headers=headers, content=body))
            if not self._leads_on(method, url, response):
                self._greeted |= method == "POST" and response.is_success
                return response
            await response.aclose()
            url = self.within_origin(url, response.headers["location"])
        raise Unsent(f"It redirected {_MOST_REDIRECTS} times in a row. Put its final address in `url`.")

    def _leads_on(self, method: str, url: httpx2.URL, response: httpx2.Response) -> bool:
        """303 says that a POST was acted on, and 302 may. So a 302 counts only if the handshake met it too."""
        if response.status_code not in (301, 302, 307, 308) or "location" not in response.headers:
            return False
        if response.status_code != 302 or method != "POST":
            return True
        if not self._greeted:
            self._standing.add((url, response.headers["location"]))
        return (url, response.headers["location"]) in self._standing

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        token = _sending.set(True)
        try:
            return await self._client.send(request, stream=True)
        finally:
            _sending.reset(token)


def is_event_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").lower().startswith(EVENT_STREAM)


def stream_headers(cursor: Cursor) -> dict[str, str]:
    last_id = cursor.last_id.decode("ascii", "ignore").strip()
    return {"accept": EVENT_STREAM} | ({"last-event-id": last_id} if last_id else {})


def failure_of(response: httpx2.Response, message: object = None) -> Rejected | Lost:
    status = response.status_code
    cause = f"It answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    cause += f" ({message})." if message else "."
    if not turned_away(status):
        return Lost(cause)
    remedy = {401: "`headers`", 403: "`headers`", 404: "`url`", 405: "`url` and `type`"}.get(status)
    wait = response.headers.get("retry-after", "")
    retry_after = float(wait) if wait.isdecimal() and len(wait) < 9 else None
    return Rejected(f"{cause} Check its {remedy}." if remedy else cause, status, retry_after)


def _say(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__
