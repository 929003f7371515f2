"""Sends a response's head and body in one packet. uvicorn writes each by itself, and so wakes the client twice."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_ENOUGH = 2**16


class GatheringProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Gathering(transport, self.loop)))

    def on_response_complete(self) -> None:
        cast(_Gathering, self.transport).flush()
        super().on_response_complete()


class _Gathering:
    """A transport that holds what is written until the response ends, or at most until the loop's next turn."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._loop = loop
        self._held = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held:
            self._loop.call_soon(self.flush)
        self._held += data
        if len(self._held) > _ENOUGH:  # so that the transport can tell its writer to pause
            self.flush()

    def flush(self) -> None:
        if self._held:
            data, self._held = self._held, b""
            if not self.is_closing():
                self._transport.write(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()
