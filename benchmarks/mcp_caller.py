"""A minimal MCP client on kept-alive connections. An SDK's would cost more than the servers that it measures."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httptools

LEGACY, MODERN = "2025-11-25", "2026-07-28"
_MOST_CONNECTIONS = 8
_MODERN_META = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}


class Refused(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"HTTP {status}: {body[:500].decode(errors='replace')}")
        self.status = status


class McpCaller:
    """One client, with one session where the version has them. It opens more connections only if its calls overlap."""

    def __init__(self, port: int, tool: str, version: str, token: str | None) -> None:
        self._port, self._tool, self._version = port, tool, version
        self._head = (
            f"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\ncontent-type: application/json\r\n"
            "accept: application/json, text/event-stream\r\n"
        ) + (f"authorization: Bearer {token}\r\n" if token else "")
        self._ids = itertools.count(1)
        self._idle: list[_Connection] = []
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)

    async def begin(self) -> None:
        if self._version == LEGACY:
            hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
            await self._post({"id": 0, "method": "initialize", "params": hello})
        self._head += f"mcp-protocol-version: {self._version}\r\n"
        if self._version == LEGACY:
            await self._post({"method": "notifications/initialized"})

    async def __call__(self, text: str, tool: str | None = None) -> str:
        tool = tool or self._tool
        number, params, headers = next(self._ids), {"name": tool, "arguments": {"text": text}}, ""
        if self._version == MODERN:
            params["_meta"], headers = _MODERN_META, f"mcp-method: tools/call\r\nmcp-name: {tool}\r\n"
        body = await self._post({"id": number, "method": "tools/call", "params": params}, headers)
        reply = json.loads(body if body.startswith(b"{") else body.rpartition(b"data:")[2])
        if reply.get("id") != number or "result" not in reply or reply["result"].get("isError"):
            raise Refused(200, body)
        return reply["result"]["content"][0]["text"]

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    async def _post(self, message: dict, headers: str = "") -> bytes:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        async with self._room:
            while self._idle and self._idle[-1].transport.is_closing():
                self._idle.pop()
            connection = self._idle.pop() if self._idle else await self._connect()
            try:
                await connection.exchange(f"{self._head}{headers}content-length: {len(body)}\r\n\r\n".encode() + body)
            except BaseException:
                connection.transport.close()
                raise
            self._idle.append(connection)
        if connection.status >= 300:
            raise Refused(connection.status, connection.body)
        if message["method"] == "initialize" and connection.session:
            self._head += f"mcp-session-id: {connection.session.decode()}\r\n"
        return connection.body

    async def _connect(self) -> "_Connection":
        return (await asyncio.get_running_loop().create_connection(_Connection, "127.0.0.1", self._port))[1]


@asynccontextmanager
async def mcp_caller(port: int, tool: str, version: str, token: str | None = None) -> AsyncIterator[McpCaller]:
    caller = McpCaller(port, tool, version, token)
    try:
        await caller.begin()
        yield caller
    finally:
        caller.close()


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.status, self.body, self.session = 0, b"", b""
        self._parser = httptools.HttpResponseParser(self)
        self._answered: asyncio.Future[None] | None = None

    def exchange(self, request: bytes) -> asyncio.Future[None]:
        self.body, self._answered = b"", asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answered

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if self._answered and not self._answered.done():
            self._answered.set_exception(ConnectionError("The server closed the connection before it answered"))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"mcp-session-id":
            self.session = value

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.status = self._parser.get_status_code()
        if not self._answered.done():
            self._answered.set_result(None)
