"""HTTP by way of a `Network`: each request goes directly, or through the proxy that is chosen for its host."""

import socket
import ssl
from typing import Any

import httpcore2
import httpx2

from substrate.base.network.proxies import Network, NoRoute, Proxy, host_and_port
from substrate.base.network.tunnels import open_tunnel, trust_of

# An answer may take hours. These notice in two minutes that the other host has gone, and keep a NAT's entry alive.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), value) for name, value in _PROBES.items() if hasattr(socket, name)),
]


class Transport(httpx2.AsyncBaseTransport):
    """Variables that will not do raise `httpx2.ProxyError`, like a proxy that fails: nothing has been sent."""

    def __init__(
        self, network: Network, limits: httpx2.Limits | None, trust: ssl.SSLContext | None, name: str | None
    ) -> None:
        self._network = network
        self._limits = limits or httpx2.Limits(max_connections=100, max_keepalive_connections=20)
        self._trust = trust
        self._name = name
        self._routes: dict[tuple[str, bytes], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        scheme, host = request.url.scheme, request.url.raw_host
        try:
            if (scheme, host) not in self._routes:
                self._routes[scheme, host] = self._route(scheme, self._name or host.decode())
            return await self._routes[scheme, host].handle_async_request(request)
        except NoRoute as fault:
            raise httpx2.ProxyError(str(fault)) from None

    async def aclose(self) -> None:
        for route in self._routes.values():
            await route.aclose()

    def _route(self, scheme: str, host: str) -> httpx2.AsyncHTTPTransport:
        network, limits = self._network, self._limits
        proxy = network.proxy_for(scheme, host)
        # Loading certificates is slow. Without TLS, a context that trusts nothing will do.
        trust = (self._trust or trust_of(network)) if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if proxy is None:
            return httpx2.AsyncHTTPTransport(verify=trust, limits=limits, socket_options=_KEEP_ALIVE)
        if scheme == "https" or proxy.kind.startswith("socks"):
            return _Tunnelled(_Tunnels(network, proxy), trust, limits)
        return _Forwarded(network, proxy, trust, limits)


class _Forwarded(httpx2.AsyncHTTPTransport):
    """Plain HTTP is handed to an HTTP proxy whole, as most proxies open tunnels only to port 443."""

    def __init__(self, network: Network, proxy: Proxy, trust: ssl.SSLContext, limits: httpx2.Limits) -> None:
        url = f"{proxy.kind}://{host_and_port(proxy.host, proxy.port)}"
        via = httpx2.Proxy(url, auth=proxy.login, ssl_context=trust_of(network) if proxy.kind == "https" else None)
        super().__init__(verify=trust, limits=limits, proxy=via)
        self._proxy = proxy

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        request.extensions.pop("sni_hostname", None)  # or the proxy's certificate would be checked against it
        try:
            return await super().handle_async_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise NoRoute(f"through {self._proxy}: {str(error).rstrip('.') or 'no answer'}") from None


class _Tunnels(httpcore2.AnyIOBackend):
    def __init__(self, network: Network, proxy: Proxy) -> None:
        self._network = network
        self._proxy = proxy

    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> httpcore2.AsyncNetworkStream:
        return await open_tunnel(self._network, self._proxy, host, port, timeout)


class _Tunnelled(httpx2.AsyncHTTPTransport):
    """httpx2 takes no backend. Its own pool is never made, so if it renames `_pool`, nothing goes around the proxy."""

    def __init__(self, tunnels: _Tunnels, trust: ssl.SSLContext, limits: httpx2.Limits) -> None:
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=trust,
            max_connections=limits.max_connections,
            max_keepalive_connections=limits.max_keepalive_connections,
            keepalive_expiry=limits.keepalive_expiry,
            network_backend=tunnels,
        )
