"""Tools that read every digit: as functions, and as an MCP server that parses decimals."""

import json
import re
import sys
import threading
from contextlib import contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pydantic import BaseModel

import substrate

SCHEMAS = {
    "echo": {},
    "capped": {"properties": {"value": {"maximum": Decimal("1.00000000000000000002"), "exclusiveMinimum": 0}}},
    "whole": {"properties": {"value": {"type": "integer"}}},
}


def written(value):
    """As JSON, in which a `Decimal` is a number."""
    return re.sub(r'"<([^"]*)>"', r"\1", json.dumps(value, default=lambda number: f"<{number}>"))


def read(text):
    return json.loads(text, parse_float=Decimal)


class Wrapped(BaseModel):
    value: Any


@substrate.tool
def echo(value: Any) -> Wrapped:
    return Wrapped(value=value)


@substrate.tool
def spell(amount: Decimal, count: int = 0, weight: float = 0) -> str:
    return f"{amount} {count} {weight}"


def answer(line):
    request = read(line)
    match request["method"]:
        case "initialize":
            info = {"name": "accountant", "version": "1"}
            said = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list":
            tools = [{"name": name, "inputSchema": {"type": "object"} | schema} for name, schema in SCHEMAS.items()]
            said = {"result": {"tools": tools}}
        case "tools/call":
            given = request["params"]["arguments"]
            said = {"result": {"content": [{"type": "text", "text": written(given)}], "structuredContent": given}}
        case _:
            said = {"error": {"code": -32601, "message": "No such method."}}
    return written({"jsonrpc": "2.0", "id": request["id"], **said}) if "id" in request else ""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = answer(self.rfile.read(int(self.headers["content-length"]))).encode()
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def over_http():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp"
        server.shutdown()


if __name__ == "__main__":
    for line in sys.stdin:
        if reply := answer(line):
            print(reply, flush=True)
