"""A web address in parts. A request is built from these, so what was checked is what is dialled."""

from __future__ import annotations

import re
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from substrate.base.network.addresses import IpAddress, is_loopback

_PORTS = {"http": 80, "https": 443}
_HOST_NAME = re.compile(r"[a-z0-9_.-]{1,254}")
_LONGEST = 8192


@dataclass(frozen=True, slots=True)
class Origin:
    scheme: str
    host: str
    """In lower-case ASCII. An IPv6 address has no brackets."""
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def address(self) -> IpAddress | None:
        """The host, if it is not a name."""
        try:
            return ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        return is_loopback(address) if (address := self.address) else self.host == "localhost"

    @property
    def is_confidential(self) -> bool:
        """Whether what is sent to it is encrypted, or never leaves the machine."""
        return self.scheme == "https" or self.is_loopback


@dataclass(frozen=True, slots=True)
class Url:
    origin: Origin
    path: str
    query: str

    def __str__(self) -> str:
        return f"{self.origin}{self.target}"

    @property
    def target(self) -> str:
        return (self.path or "/") + (f"?{self.query}" if self.query else "")

    @classmethod
    def parse(cls, text: str) -> Url:
        """Raises `ValueError` with a phrase that quotes nothing of the text, which may hold a secret."""
        if len(text) > _LONGEST or not text.isprintable() or "\\" in text:
            raise ValueError("it is too long, or holds a backslash or a control character")
        try:
            parts = urlsplit(text)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise ValueError("its host or port is malformed") from None
        if parts.scheme not in _PORTS:
            raise ValueError("it does not begin with https:// or http://")
        if "@" in parts.netloc:
            raise ValueError("it holds a user's name or a password")
        origin = Origin(parts.scheme, host, port or _PORTS[parts.scheme])
        if port == 0 or "%" in host or not (origin.address or _HOST_NAME.fullmatch(host)):
            raise ValueError("its host or port is malformed")
        return cls(origin, _escaped(parts.path), _escaped(parts.query))


def _escaped(text: str) -> str:
    return quote(text, safe="%/?:@!$&'()*+,;=[]")
