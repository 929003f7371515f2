"""Waits for the end of a login: the browser's return to a loopback port, or that address pasted into the terminal."""

from __future__ import annotations

import os
import select
import sys
import time
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qs

from substrate.adapter import Reason, SubstrateError
from substrate.base.printable import remark


class Listener(TCPServer):
    allow_reuse_address = True

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__((host, port), _Handler)
        self.port: int = self.server_address[1]
        self.state = ""
        self.query: str | None = None

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: Listener
    # Browsers open connections that they never use.
    timeout = 2

    def do_GET(self) -> None:
        query = self.server.query = query_of(self.path, self.server.state)
        self.send_response(200 if query else 404)
        self.send_header("content-type", "text/plain; charset=utf-8")
        self.end_headers()
        text = "You can close this tab. The terminal has the outcome." if query else "This is not the awaited login."
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """The address holds the code."""


def query_of(address: str, state: str) -> str | None:
    """The query of a redirect that belongs to this login, however it was copied."""
    query = "".join(address.split()).strip("\ufeff\"'<>").partition("#")[0].split("?", 1)[-1]
    parameters = parse_qs(query)
    return query if parameters.get("state") == [state] and parameters.keys() & {"code", "error"} else None


def wait_for_redirect(listener: Listener | None, state: str, timeout: float) -> str:
    deadline, typed = time.monotonic() + timeout, b""
    sources: list[Any] = [source for source in (listener, sys.stdin) if source]
    if listener:
        listener.state = state
    while sources and (left := deadline - time.monotonic()) > 0:
        ready = select.select(sources, [], [], left)[0]
        if listener and listener in ready:
            listener.handle_request()
            if listener.query:
                return listener.query
        if sys.stdin in ready:
            if not (chunk := os.read(sys.stdin.fileno(), 2**16)):
                sources.remove(sys.stdin)
            *lines, typed = (typed + (chunk or b"\n")).split(b"\n")
            for line in filter(bytes.strip, lines):
                if query := query_of(line.decode(errors="replace"), state):
                    return query
                remark("That is not the end of this login. Paste the whole address, with its code= and state=.")
    raise SubstrateError(Reason.LOGIN_FAILED, "The login was not finished. Run the command again.")
