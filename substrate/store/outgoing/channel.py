"""A gRPC channel to an address that the guard has permitted, by way of the same proxies and certificates as HTTP."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path

import grpc

from substrate.base.network.addresses import Address, IpAddress, is_loopback
from substrate.base.network.proxies import Network, NoRoute, host_and_port
from substrate.base.network.relay import Relay
from substrate.base.network.url import Origin
from substrate.store.outgoing.exchange import NotConnected

_CONNECT_SECONDS = 10
_SETTLED = (grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.TRANSIENT_FAILURE)


@asynccontextmanager
async def connected(
    origin: Origin, address: IpAddress | None, network: Network, limit: int
) -> AsyncIterator[grpc.aio.Channel]:
    """Raises `NotConnected` before anything is sent. `limit` is the largest message that it receives."""
    host = str(address or origin.host)
    options = [
        ("grpc.default_authority", origin.authority),
        ("grpc.max_receive_message_length", min(limit, 2**31 - 1)),
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.service_config_disable_resolution", 1),  # or a DNS record could have requests repeated
        ("grpc.keepalive_time_ms", 360_000),  # servers hang up on a client that pings within five minutes
    ]
    async with AsyncExitStack() as opened:
        try:
            proxy = network.proxy_for(origin.scheme, host if address and is_loopback(address) else origin.host)
            roots = _roots(*network.trust) if origin.scheme == "https" else None
        except (NoRoute, OSError) as fault:
            raise NotConnected(f"Cannot connect to {origin} ({fault}).") from None
        target, relay = f"dns:///{host_and_port(host, origin.port)}", None
        if proxy:
            relay = Relay(network, proxy, Address(host, origin.port))
            target = await relay.start()
            opened.push_async_callback(relay.close)
        if origin.scheme == "https":
            channel = grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(roots), options)
        else:
            channel = grpc.aio.insecure_channel(target, options)
        opened.push_async_callback(channel.close, None)
        if not await _is_reached(channel):
            why = (relay and relay.fault) or "no gRPC server answers there, or its certificate is not trusted"
            raise NotConnected(f"Cannot connect to {origin} ({why}).")
        yield channel


async def _is_reached(channel: grpc.aio.Channel) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(_CONNECT_SECONDS):
            while (state := channel.get_state(try_to_connect=True)) not in _SETTLED:
                await channel.wait_for_state_change(state)
            return state is grpc.ChannelConnectivity.READY
    return False


@lru_cache(maxsize=16)
def _roots(file: str | None, folder: str | None, extra: str | None) -> bytes | None:
    """None stands for those that come with gRPC."""
    if folder and not file:
        files = sorted(Path(folder).glob("*.[0-9]"))
    else:
        files = [Path(named)] if (named := file or ssl.get_default_verify_paths().cafile) else []
    if extra and Path(extra).is_file():
        files.append(Path(extra))
    return b"\n".join(one.read_bytes() for one in files) or None
