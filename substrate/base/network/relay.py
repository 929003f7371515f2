"""Takes gRPC through a proxy. It knows neither SOCKS nor HTTPS proxies itself, and reads the variables its own way."""

import asyncio
import tempfile
from contextlib import closing, suppress

import anyio
import httpcore2

from substrate.base.background import background
from substrate.base.network.addresses import Address
from substrate.base.network.proxies import Network, NoRoute, Proxy
from substrate.base.network.tunnels import open_tunnel

_CONNECT_SECONDS = 8
_CHUNK = 2**18


class Relay:
    """A Unix socket in a private folder, whose connections lead to one address. TLS passes through it unread."""

    def __init__(self, network: Network, proxy: Proxy, address: Address) -> None:
        self.fault: str | None = None
        """Why the last connection could not be made."""
        self._network = network
        self._proxy = proxy
        self._address = address
        self._open: dict[anyio.CancelScope, asyncio.Event] = {}

    async def start(self) -> str:
        """Returns the target for gRPC to dial."""
        self._folder = tempfile.TemporaryDirectory()
        path = f"{self._folder.name}/grpc"
        self._server = await asyncio.start_unix_server(self._accept, path)
        return f"unix:{path}"

    async def close(self) -> None:
        self._server.close()
        for scope, ended in list(self._open.items()):
            scope.cancel()
            await ended.wait()
        self._folder.cleanup()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), anyio.CancelScope() as scope:
            self._open[scope] = asyncio.Event()
            try:
                await self._carry(reader, writer)
            except NoRoute as fault:
                self.fault = str(fault)
            finally:
                self._open.pop(scope).set()

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tunnel = await open_tunnel(self._network, self._proxy, self._address.host, self._address.port, _CONNECT_SECONDS)
        self.fault = None
        try:
            async with background() as tasks:
                tasks.start_soon(_inward, tunnel, writer)
                with suppress(OSError, httpcore2.NetworkError):
                    while data := await reader.read(_CHUNK):
                        await tunnel.write(data)
        finally:
            with anyio.move_on_after(1, shield=True):
                await tunnel.aclose()


async def _inward(tunnel: httpcore2.AsyncNetworkStream, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError, httpcore2.NetworkError):
        while data := await tunnel.read(_CHUNK):
            writer.write(data)
            await writer.drain()
