"""Takes gRPC through a proxy. It knows neither SOCKS nor HTTPS proxies itself, and reads the variables its own way."""

import asyncio
import tempfile
from contextlib import closing, suppress

import httpcore2

from substrate.base.address import Address
from substrate.base.network.proxies import Network, NoRoute, Proxy
from substrate.base.network.tunnels import open_tunnel
from substrate.base.tasks import Tasks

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
        self._tasks = Tasks()

    async def start(self) -> str:
        """Returns the target for gRPC to dial."""
        self._folder = tempfile.TemporaryDirectory()
        path = f"{self._folder.name}/grpc"
        self._server = await asyncio.start_unix_server(self._accept, path)
        return f"unix:{path}"

    async def close(self) -> None:
        self._server.close()
        await self._tasks.close()
        self._folder.cleanup()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.spawn(self._carry(reader, writer))

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host, port = self._address.host, self._address.port
        with closing(writer):
            try:
                tunnel = await open_tunnel(self._network, self._proxy, host, port, _CONNECT_SECONDS)
            except NoRoute as fault:
                self.fault = str(fault)
                return
            self.fault = None
            inward = self._tasks.spawn(_inward(tunnel, writer))
            try:
                with suppress(OSError, httpcore2.NetworkError):
                    while data := await reader.read(_CHUNK):
                        await tunnel.write(data)
            finally:
                inward.cancel()
                await tunnel.aclose()


async def _inward(tunnel: httpcore2.AsyncNetworkStream, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError, httpcore2.NetworkError):
        while data := await tunnel.read(_CHUNK):
            writer.write(data)
            await writer.drain()
