"""Opens a connection to a host through a proxy, and loads the certificates that a network trusts."""

import asyncio
import logging
import ssl
from base64 import b64encode
from functools import lru_cache

import httpcore2
import httpx2

from substrate.base.network.proxies import Network, NoRoute, Proxy, host_and_port

log = logging.getLogger("substrate.outgoing")

_FAULTS = (OSError, ValueError, httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.ProxyError)


async def open_tunnel(
    network: Network, proxy: Proxy, host: str, port: int, timeout: float | None
) -> httpcore2.AsyncNetworkStream:
    try:
        async with asyncio.timeout(timeout):
            if proxy.kind.startswith("socks"):
                return await _by_socks(proxy, host, port)
            return await _by_connect(network, proxy, host_and_port(host, port))
    except _FAULTS as error:
        raise NoRoute(f"through {proxy}: {str(error).rstrip('.') or 'no answer'}") from None


def trust_of(network: Network) -> ssl.SSLContext:
    return _trust(*network.trust)


@lru_cache(maxsize=16)
def _trust(file: str | None, folder: str | None, extra: str | None) -> ssl.SSLContext:
    try:
        if file or folder:
            context = ssl.create_default_context(cafile=file, capath=None if file else folder)
        else:
            context = httpx2.create_ssl_context(trust_env=False)
    except OSError as error:
        raise NoRoute(f"SSL_CERT_FILE must name a file of certificates in PEM: {error.strerror}") from None
    if extra and extra != file:
        try:
            context.load_verify_locations(extra)
        except OSError as error:  # Node goes on without them too
            log.warning("The certificates in NODE_EXTRA_CA_CERTS cannot be read: %s", error.strerror)
    return context


async def _by_connect(network: Network, proxy: Proxy, target: str) -> httpcore2.AsyncNetworkStream:
    url = httpcore2.URL(scheme=proxy.kind, host=proxy.host, port=proxy.port, target=target)
    headers = {"Host": target}
    if proxy.login:
        headers["Proxy-Authorization"] = f"Basic {b64encode(':'.join(proxy.login).encode()).decode()}"
    connection = httpcore2.AsyncHTTPConnection(url.origin, trust_of(network) if proxy.kind == "https" else None)
    response = await connection.handle_async_request(httpcore2.Request("CONNECT", url, headers=[*headers.items()]))
    if not 200 <= response.status < 300:
        await connection.aclose()
        raise httpcore2.ProxyError(f"it answered {response.status} {httpx2.codes.get_reason_phrase(response.status)}")
    stream: httpcore2.AsyncNetworkStream = response.extensions["network_stream"]
    return stream


async def _by_socks(proxy: Proxy, host: str, port: int) -> httpcore2.AsyncNetworkStream:
    import anyio
    from httpcore2._backends.anyio import AnyIOStream
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.anyio import Proxy as Socks

    version = ProxyType.SOCKS5 if proxy.kind.startswith("socks5") else ProxyType.SOCKS4
    user, password = proxy.login or (None, None)
    socks = Socks(version, proxy.host, proxy.port, user, password, rdns=proxy.kind in ("socks4a", "socks5h"))
    try:
        return AnyIOStream(await socks.connect(host, port))
    except (ProxyError, anyio.BrokenResourceError) as error:
        raise httpcore2.ProxyError(error) from None
