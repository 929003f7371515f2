"""HTTP/1.1 on one connection, as ASGI. httptools does the parsing.

A general server spends more on each request than the broker does on a call. This one sets no timer and waits on no
event for a request that arrives whole, and sends a response's head and body in one packet.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import unquote

import httptools
from starlette.types import ASGIApp, Message, Scope

log = logging.getLogger("substrate")

_IDLE_SECONDS = 75
_LARGEST_HEAD = 2**20
_MOST_UNREAD = 2**20
"""Of a body that the app has not asked for yet. Beyond this the socket is not read."""
_ASGI = {"version": "3.0", "spec_version": "2.3"}
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_NOT_CONTROL = bytes([ord("\t"), *range(0x20, 0x7F), *range(0x80, 0x100)])


@dataclass(slots=True)
class Server:
    """What the connections of one listener share."""

    app: ASGIApp
    websocket: Callable[[], asyncio.Protocol] | None
    """Makes the protocol that takes over a connection which asks to become a WebSocket."""
    connections: set[Any] = field(default_factory=set)
    """Those open, WebSockets among them. Each has a `transport` and `shutdown()`."""
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    """One for each request that the app has not finished."""


class Connection(asyncio.Protocol):
    """Reads a client's requests, and has the app answer them one at a time, in their order."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.loop = asyncio.get_running_loop()
        self.writable = asyncio.Event()
        self.congested = False
        self._exchanges: deque[Exchange] = deque()
        """The one being answered, and those that were pipelined behind it."""
        self._incoming: Exchange | None = None
        """The one whose body is being read."""
        self._target = bytearray()
        self._last_target = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_size = 0
        self._idle_since = self.loop.time()
        self._timer = self.loop.call_later(_IDLE_SECONDS, self._close_if_idle)
        self.on_url = self._target.extend
        self._parser = self._new_parser()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.server.connections.add(self)
        ours, theirs = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
        self._scope: dict[str, Any] = {
            "type": "http",
            "asgi": _ASGI,
            "scheme": "https" if transport.get_extra_info("sslcontext") else "http",
            "server": ours and ours[:2],
            "client": theirs and theirs[:2],
            "root_path": "",
        }

    def connection_lost(self, error: Exception | None) -> None:
        self.server.connections.discard(self)
        self._timer.cancel()
        self.resume_writing()
        while self._exchanges:
            self._exchanges.pop().end()
        self._incoming = None

    def pause_writing(self) -> None:
        self.congested = True
        self.writable.clear()

    def resume_writing(self) -> None:
        self.congested = False
        self.writable.set()

    def data_received(self, data: bytes) -> None:
        self._head_size += len(data)  # until the parser shows that it was not all head
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self.refuse(400, "This is not a valid HTTP/1.1 request.")
                return
        if self._head_size > _LARGEST_HEAD:
            self.refuse(431, f"The request's headers are over {_LARGEST_HEAD:,} bytes. Send less in them.")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, self._head_size = self._parser, 0
        if parser.should_upgrade():
            return
        if self._target != self._last_target:  # a client asks for one URL again and again
            url = httptools.parse_url(self._target)
            path = url.path or b"/"
            self._scope |= {"path": unquote(path.decode("ascii")), "raw_path": path, "query_string": url.query or b""}
            self._last_target = bytes(self._target)
        version, method = parser.get_http_version(), parser.get_method().decode()
        scope = {**self._scope, "http_version": version, "method": method, "headers": self._headers, "state": {}}
        self._target.clear()
        self._headers = []
        self._incoming = exchange = Exchange(self, scope, version == "1.1" and parser.should_keep_alive())
        self._exchanges.append(exchange)
        if len(self._exchanges) == 1:
            self.server.tasks.add(self.loop.create_task(exchange.run()))
        else:
            self.transport.pause_reading()

    def on_body(self, body: bytes) -> None:
        exchange, self._head_size = self._incoming, 0
        if exchange and not exchange.over:
            exchange.body += body
            if len(exchange.body) > _MOST_UNREAD:
                self.transport.pause_reading()
            if exchange.waiting:
                exchange.wake()

    def on_message_complete(self) -> None:
        if exchange := self._incoming:
            self._incoming, exchange.whole = None, True
            self._headers.clear()  # trailers, which are no part of the next request
            if exchange.waiting:
                exchange.wake()

    def answered(self, exchange: "Exchange") -> None:
        """Go on to the next request."""
        self._exchanges.popleft()
        self._idle_since = self.loop.time()
        if not exchange.keep_alive:
            self.transport.close()
            return
        if self._exchanges:
            self.server.tasks.add(self.loop.create_task(self._exchanges[0].run()))
        if len(self._exchanges) <= 1:
            self.transport.resume_reading()

    def refuse(self, status: int, text: str) -> None:
        """End the connection. The client is told why, unless it is in the middle of reading a response."""
        if not (self.transport.is_closing() or (self._exchanges and self._exchanges[0].begun)):
            fields = b"content-type: text/plain; charset=utf-8\r\ncontent-length: %d\r\nconnection: close" % len(text)
            self.transport.write(b"%b%b\r\n\r\n%b" % (_opening(status, int(time.time())), fields, text.encode()))
        self.transport.close()

    def shutdown(self) -> None:
        """Close, once the request that is being answered has been."""
        if self._exchanges:
            self._exchanges[0].keep_alive = False
        else:
            self.transport.close()

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # what follows the last request is ignored
        return parser

    def _upgrade(self, rest: bytes) -> bytes:
        """Hand the request to the WebSocket protocol, or else return it to be read again as if it had not asked.

        Java's client offers HTTP/2 in every first request, and the parser then leaves that request's body unread.
        """
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        wanted = [value.lower() for name, value in self._headers if name == b"upgrade"]
        websocket = self.server.websocket if wanted == [b"websocket"] and not self._exchanges else None
        fields = [b"%b: %b\r\n" % field for field in self._headers if websocket or field[0] != b"upgrade"]
        request = b"%b %b HTTP/%b\r\n%b\r\n%b" % (method, bytes(self._target), version, b"".join(fields), rest)
        if method == b"CONNECT":
            self.refuse(405, "The broker is not a proxy.")
        elif websocket:
            self.connection_lost(None)
            self.transport.set_protocol(protocol := websocket())
            protocol.connection_made(self.transport)
            protocol.data_received(request)
        else:
            self._target.clear()
            self._headers, self._parser = [], self._new_parser()
            return request
        return b""

    def _close_if_idle(self) -> None:
        left = _IDLE_SECONDS if self._exchanges else self._idle_since + _IDLE_SECONDS - self.loop.time()
        if left > 0:
            self._timer = self.loop.call_later(left, self._close_if_idle)
        else:
            self.transport.close()


class Exchange:
    """One request and its response, with the `receive` and `send` that the app is given."""

    def __init__(self, connection: Connection, scope: Scope, keep_alive: bool) -> None:
        self.keep_alive = keep_alive
        self.body = bytearray()
        """What has arrived, and the app has not yet been given."""
        self.whole = False
        self.begun = False
        """Part of the response has been written."""
        self.over = False
        """The response has ended, or the connection has."""
        self.waiting: asyncio.Event | None = None
        self._connection = connection
        self._scope = scope
        self._asked = self._given_all = False
        self._head: bytes | None = None
        """None until the app starts its response, and empty once it is written."""
        self._owed: int | None = None
        """The bytes of body still to be sent, if their number was stated."""
        self._chunked = self._bodiless = False

    async def run(self) -> None:
        connection = self._connection
        try:
            await connection.server.app(self._scope, self.receive, self.send)
            if not self.over:
                log.error("A door left its response to %s unfinished", self._scope["method"])
        except Exception:
            log.exception("A door failed")
        finally:
            connection.server.tasks.discard(asyncio.current_task(connection.loop))
            if not self.over:
                connection.refuse(500, "The broker hit an error of its own. Its log has the cause.")

    async def receive(self) -> Message:
        if not (self.whole or self.over):
            if not (self._asked or self.begun) and self._expects_continue():
                self._connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._asked = True
            self._connection.transport.resume_reading()
        while not self.over and (self._given_all or not (self.body or self.whole)):
            self.waiting = self.waiting or asyncio.Event()
            await self.waiting.wait()
        if self.over:
            return {"type": "http.disconnect"}
        body, self._given_all = bytes(self.body), self.whole
        self.body.clear()
        if len(body) > _MOST_UNREAD:  # so that a hang-up is noticed
            self._connection.transport.resume_reading()
        return {"type": "http.request", "body": body, "more_body": not self.whole}

    async def send(self, message: Message) -> None:
        connection = self._connection
        if connection.congested:
            await connection.writable.wait()
        if self.over or connection.transport.is_closing():
            self.over = True
            return
        if message["type"] != ("http.response.start" if self._head is None else "http.response.body"):
            raise RuntimeError(f"The ASGI message {message['type']} is out of turn")
        if self._head is None:
            self._head = self._head_of(message["status"], message.get("headers", ()))
            if self._owed is not None:
                return  # it goes with the body
            body, more = b"", True
        else:
            body, more = b"" if self._bodiless else message.get("body", b""), message.get("more_body", False)
        if self._chunked:
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + (b"" if more else b"0\r\n\r\n")
        elif self._owed is not None and not self._bodiless:
            self._owed -= len(body)
            if self._owed < 0 or (self._owed and not more):
                raise RuntimeError("The response's body does not have the length that was stated")
        connection.transport.write(self._head + body)
        self._head, self.begun, self.over = b"", True, not more
        if self.over:
            if self.waiting:
                self.wake()
            connection.answered(self)

    def wake(self) -> None:
        if self.waiting:
            self.waiting.set()
            self.waiting = None

    def end(self) -> None:
        self.over = True
        self.wake()

    def _expects_continue(self) -> bool:
        return any(name == b"expect" and value.lower() == b"100-continue" for name, value in self._scope["headers"])

    def _head_of(self, status: int, headers: Any) -> bytes:
        fields: list[bytes] = []
        for name, value in headers:
            name = name.lower()
            if name == b"content-length":
                self._owed = int(value)
            if name == b"connection":
                self.keep_alive &= b"close" not in value.lower()
            elif name != b"transfer-encoding":
                fields += (name, b": ", value, b"\r\n")
        if len(b"".join(fields).translate(None, _NOT_CONTROL)) != len(fields) // 2:  # two end each field
            raise RuntimeError("A response's header holds a control character")
        if not (self.whole or self._asked) and self._expects_continue():
            self.keep_alive = False  # there is no telling whether its body will follow
        self._bodiless = self._scope["method"] == "HEAD" or status in (204, 304)
        self._chunked = self._owed is None and not self._bodiless and self._scope["http_version"] == "1.1"
        if self._chunked:
            fields.append(b"transfer-encoding: chunked\r\n")
        if not self.keep_alive:
            fields.append(b"connection: close\r\n")
        return b"%b%b\r\n" % (_opening(status, int(time.time())), b"".join(fields))


@lru_cache(maxsize=16)
def _opening(status: int, second: int) -> bytes:
    """A response's status line and date."""
    date = formatdate(second, usegmt=True).encode()
    return b"HTTP/1.1 %d %b\r\ndate: %b\r\n" % (status, _PHRASES.get(status, b""), date)
