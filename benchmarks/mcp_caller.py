"""A minimal MCP client on one kept-alive connection. An SDK's would cost more than the servers that it measures."""

import asyncio
import itertools
import json

import httptools

LEGACY, MODERN = "2025-11-25", "2026-07-28"


class McpCaller(asyncio.Protocol):
    def __init__(self, port: int, path: str, tool: str, version: str, headers: dict[str, str]) -> None:
        self._tool, self._version = tool, version
        self._start = f"POST {path} HTTP/1.1\r\n"
        self._headers = {
            "host": f"127.0.0.1:{port}",
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            **headers,
        }
        self._ids = itertools.count(1)
        self._parser = httptools.HttpResponseParser(self)

    @classmethod
    async def connect(cls, port: int, path: str, tool: str, version: str, headers: dict[str, str]) -> "McpCaller":
        caller = cls(port, path, tool, version, headers)
        await asyncio.get_running_loop().create_connection(lambda: caller, "127.0.0.1", port)
        if version == LEGACY:
            hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
            await caller._post({"id": 0, "method": "initialize", "params": hello})
        caller._headers["mcp-protocol-version"] = version
        if version == LEGACY:
            await caller._post({"method": "notifications/initialized"})
        else:
            caller._headers |= {"mcp-method": "tools/call", "mcp-name": tool}
        return caller

    async def __call__(self, text: str) -> str:
        params: dict = {"name": self._tool, "arguments": {"text": text}}
        if self._version == MODERN:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
        body = await self._post({"id": next(self._ids), "method": "tools/call", "params": params})
        return json.loads(body if body.startswith(b"{") else body.rpartition(b"data:")[2])["result"]["content"][0][
            "text"
        ]

    def close(self) -> None:
        self._transport.close()

    def _post(self, message: dict) -> asyncio.Future[bytes]:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        head = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items())
        self._body, self._response = b"", asyncio.get_running_loop().create_future()
        self._transport.write(f"{self._start}{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        return self._response

    def connection_made(self, transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"mcp-session-id":
            self._headers["mcp-session-id"] = value.decode()

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._response.set_result(self._body)
