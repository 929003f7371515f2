"""HTTP exchanges with the door, which is looked up again whenever it cannot be reached."""

from __future__ import annotations

import asyncio
import os
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import httpx2

from substrate.adapter import Reason, SubstrateError, __version__
from substrate.base.backoff import retry
from substrate.base.network.proxies import Network
from substrate.base.printable import remark
from substrate.client.doors import IDENTITY, DoorAddress, find_door
from substrate.client.target import Credential, Target
from substrate.doors.relay.messages import Relayed
from substrate.doors.relay.requests import LOST, RESTART_TIMEOUT
from substrate.store.outgoing.exchange import transport_for
from substrate_adapters.mcp.door.shapes import refused_for_shutdown
from substrate_adapters.mcp.protocol import SINCE
from substrate_adapters.mcp.upstream.frames import Cursor, Events
from substrate_adapters.mcp.upstream.web import EVENT_STREAM, is_event_stream

T = TypeVar("T")

LONGEST_LINE = 2**30 - 1
"""The door has the real limits."""

_GONE = {404: "mcp-session-id", 412: SINCE}
"""The statuses by which a door says that it does not know what a header refers to."""
_HEADERS = {
    "accept": f"application/json, {EVENT_STREAM}",
    "content-type": "application/json",
    "user-agent": f"substrate-stdio/{__version__}",
}
# The door shows life every 15 seconds, and hangs up on a connection that has been idle for 75.
_TIMEOUT = httpx2.Timeout(60, connect=10, pool=None)
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=30)


class Recipient(ABC):
    """Whoever is told what the door says ahead of a response."""

    @abstractmethod
    def deliver(self, message: Relayed) -> None: ...

    @abstractmethod
    async def room(self) -> None:
        """Returns once it can take more. What the door has to say until then stays with the door, which bounds it."""


class Unsent(SubstrateError):
    """No broker has acted on the message, so it can be sent again."""


class SessionGone(Unsent):
    """The door has forgotten a legacy session, or has restarted under a modern client."""


@dataclass(frozen=True, slots=True)
class _Route:
    door: DoorAddress
    client: httpx2.AsyncClient
    broker_did: str

    @property
    def extensions(self) -> dict[str, str]:
        return {"sni_hostname": self.door.server_name} if self.door.server_name else {}


class DoorClient:
    """Owns the address of the door and the HTTP client for it, and signs each request."""

    def __init__(self, target: Target, credential: Callable[[], Credential], path: str) -> None:
        """`path` follows the door's own. The credential is read each time, since a key may be rotated."""
        self.path = path
        self._target = target
        self._credential = credential
        self._route: _Route | None = None
        self._finding = asyncio.Lock()
        self._clients: dict[object, httpx2.AsyncClient] = {}
        self._reached = False
        self._missing_since: float | None = None

    async def post(
        self, message: Relayed, headers: Mapping[str, str], client: Recipient, path: str | None = None
    ) -> Answer:
        async with self.request("POST", headers, message.line, path) as http:
            response = await read(http, client)
        if response and refused_for_shutdown(response.whole):
            raise self._missing("The broker is stopping. Start it again with `substrate serve`.")
        self._missing_since = None
        if response and response.id != message.id:  # the door could not read the request as far as its id
            response = response.but(id=message.id)
        return Answer(response, http.headers.get("mcp-session-id"), http.headers.get(SINCE))

    @asynccontextmanager
    async def request(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None, path: str | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Raises `Unsent`, or if the door may have got the request, another `SubstrateError`."""
        route = await self._find()
        url = route.door.url + (self.path if path is None else path)
        signed = {"authorization": self._credential().authorization(route.broker_did), **headers}
        try:
            async with route.client.stream(
                method, url, headers=signed, content=body, extensions=route.extensions
            ) as http:
                self._reached = True
                if _GONE.get(http.status_code, "") in headers:
                    self._missing_since = None
                    raise SessionGone(Reason.BROKER_UNREACHABLE, "The broker no longer knows the session.")
                if http.status_code == 401:
                    self._route = None  # another broker may have taken the port
                elif method == "GET" and http.is_success:
                    self._missing_since = None
                yield http
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise self._missing(_cannot_reach(route.door, error)) from None
        except (httpx2.HTTPError, OSError):
            self._route = None
            raise SubstrateError(Reason.BROKER_UNREACHABLE, LOST) from None

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """A broker that was never reached fails at once. One that has just gone is given time to come back."""
        began = time.monotonic()

        def again(error: SubstrateError) -> bool:
            waited = time.monotonic() - min(began, self._missing_since or began)
            return type(error) is Unsent and self._reached and waited < RESTART_TIMEOUT

        return await retry(attempt, again, first=0.2, longest=0.2)

    async def look(self) -> None:
        """Find the door ahead of the first request, and say on standard error if there is none."""
        try:
            await self._find()
        except SubstrateError as error:
            if not isinstance(error, Unsent):  # which has been said
                remark(f"substrate: {error.message}")

    async def _find(self) -> _Route:
        async with self._finding:
            if self._route is None:
                try:
                    credential = self._credential()
                    door = await find_door("mcp", self._target, credential)
                    client = self._client(door)
                    did = door.broker_did or (await _ask_did(door, client) if credential.key else "")
                except SubstrateError as error:
                    gone = error.reason in (Reason.BROKER_UNREACHABLE, Reason.SHUTTING_DOWN)
                    raise self._missing(error.message) if gone else error from None
                self._route = _Route(door, client, did)
            return self._route

    def _client(self, door: DoorAddress) -> httpx2.AsyncClient:
        roots = door.roots if door.url.lower().startswith("https:") else None
        if roots not in self._clients:
            try:
                trust = None if roots is None else _trust(roots)
            except (OSError, ValueError) as error:
                raise SubstrateError(Reason.BAD_USAGE, f"Check --ca: {error}") from None
            transport = transport_for(Network.of(os.environ), _LIMITS, trust=trust)
            self._clients[roots] = httpx2.AsyncClient(headers=_HEADERS, timeout=_TIMEOUT, transport=transport)
        return self._clients[roots]

    def _missing(self, cause: str) -> Unsent:
        self._route = None
        if self._missing_since is None:
            self._missing_since = time.monotonic()
            remark(f"substrate: {cause}")
        return Unsent(Reason.BROKER_UNREACHABLE, cause)


@dataclass(frozen=True, slots=True)
class Answer:
    response: Relayed | None
    session_id: str | None
    time: str | None

    def required(self) -> Relayed:
        if self.response is None:
            raise SubstrateError(Reason.BROKER_UNREACHABLE, LOST)
        return self.response


async def read(http: httpx2.Response, client: Recipient) -> Relayed | None:
    """The response, if the door gives one."""
    await client.room()
    if not is_event_stream(http):
        body = await http.aread()
        if (response := _message(body)).is_response:
            return response
        if http.is_success and not body:
            return None
        advice = response.whole.get("message") or "Check that this is the address of the broker's MCP door."
        raise SubstrateError(Reason.BROKER_UNREACHABLE, f"{http.url} answered HTTP {http.status_code}. {advice}")
    events, last = Events(lambda: LONGEST_LINE, Cursor()), None
    async for chunk in http.aiter_bytes():
        for event in events.feed(chunk):
            message = _message(event.data if isinstance(event.data, bytes) else b"")
            if message.is_response:
                last = message
            elif message.method:
                client.deliver(message)
        await client.room()
    return last


def _message(data: bytes) -> Relayed:
    with suppress(ValueError):
        message = Relayed.read(data.replace(b"\n", b" ").replace(b"\r", b" "))
        if "jsonrpc" in message.whole or "reason" in message.whole:
            return message
    return Relayed(data, {})


async def _ask_did(door: DoorAddress, client: httpx2.AsyncClient) -> str:
    try:
        return str((await client.get(door.url.removesuffix("/mcp") + IDENTITY)).raise_for_status().json()["did"])
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, KeyError, TypeError) as error:
        raise SubstrateError(Reason.BROKER_UNREACHABLE, _cannot_reach(door, error)) from None


def _trust(roots: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=roots.decode("ascii", "ignore") or " ")
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the broker's own certificate will do as a root
    return context


def _cannot_reach(door: DoorAddress, error: Exception) -> str:
    cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return f"Cannot reach a broker at {door.url} ({cause}). If none is running, start one with `substrate serve`."
