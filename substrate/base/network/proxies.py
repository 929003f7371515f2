"""Which proxy an environment's variables choose for a host, read as curl reads them. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import quote, unquote, urlsplit

from substrate.base.network.addresses import is_loopback

# In order of precedence. HTTP_PROXY is not among them: under CGI, a request's `Proxy` header sets it.
_PROXY_VARIABLES = {
    "http": ("http_proxy", "all_proxy", "ALL_PROXY"),
    "https": ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"),
}
_EXCEPTION_VARIABLES = ("no_proxy", "NO_PROXY")
TRUST_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
_VARIABLES = sorted({*_PROXY_VARIABLES["http"], *_PROXY_VARIABLES["https"], *_EXCEPTION_VARIABLES, *TRUST_VARIABLES})
_KINDS = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")


class NoRoute(Exception):
    """A host cannot be reached by way of these variables, and nothing was sent to it. The text holds no password."""


@dataclass(frozen=True, slots=True)
class Proxy:
    variable: str
    """The one that names it."""
    kind: str
    host: str
    port: int
    login: tuple[str, str] | None = field(repr=False)

    def __str__(self) -> str:
        return f"the proxy {host_and_port(self.host, self.port)} in {self.variable}"

    @property
    def url(self) -> str:
        """With its password."""
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        return f"{self.kind}://{login}{host_and_port(self.host, self.port)}"

    @classmethod
    def parse(cls, variable: str, text: str) -> Proxy:
        with suppress(ValueError):
            url = urlsplit(text if "://" in text else f"http://{text}")
            kind = "socks4" if url.scheme == "socks" else url.scheme
            # To curl, a SOCKS proxy on localhost with a path is a Unix socket, and not a port.
            is_socket = kind.startswith("socks") and url.hostname == "localhost" and url.path.strip("/")
            if kind in _KINDS and url.hostname and not is_socket:
                login = (unquote(url.username), unquote(url.password or "")) if url.username else None
                port = url.port or (443 if kind == "https" else 1080)
                return cls(variable, kind, url.hostname.encode("idna").decode(), port, login)
        raise NoRoute(f"{variable} will not do: write it like http://HOST:PORT or socks5h://HOST:PORT")


@dataclass(frozen=True, slots=True)
class Network:
    """The proxy and certificate variables of one environment: the broker's, a command's or a client session's.

    Every outgoing connection is made by way of one, so that the same variables mean the same everywhere.
    """

    variables: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> Network:
        return cls(tuple((name, value) for name in _VARIABLES if (value := environment.get(name, "").strip())))

    @property
    def trust(self) -> tuple[str | None, ...]:
        """A file and a folder of certificates to trust in place of the system's, and a file to trust as well."""
        return tuple(map(dict(self.variables).get, TRUST_VARIABLES))

    def proxy_for(self, scheme: str, host: str) -> Proxy | None:
        """A variable is parsed only if it applies, so a bad one cannot fail a host that is reached without it."""
        given = dict(self.variables)
        variable = next((name for name in _PROXY_VARIABLES.get(scheme, ()) if name in given), None)
        exceptions = next((given[name] for name in _EXCEPTION_VARIABLES if name in given), "")
        if variable is None or _is_direct(host.lower().removesuffix("."), exceptions.lower()):
            return None
        return Proxy.parse(variable, given[variable])


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_direct(host: str, exceptions: str) -> bool:
    if exceptions == "*":
        return True
    entries = re.findall(r"[^,\s]+", exceptions)
    try:
        address = ip_address(host)
    except ValueError:
        domains = ["localhost", *(entry.removesuffix(".").removeprefix(".") for entry in entries)]
        return any(f".{host}".endswith(f".{domain}") for domain in domains)
    for entry in entries:
        with suppress(ValueError):
            if address in ip_network(entry, strict=False):
                return True
    return is_loopback(address) or address.is_unspecified
