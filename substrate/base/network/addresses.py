"""Where a listener is, as HOST:PORT, and which IP addresses are on the public internet."""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import TypeAlias

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9_.-]*)):)?(?P<port>[0-9]{1,5})")
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        """A port alone is on loopback."""
        match = _ADDRESS.fullmatch(text.strip())
        if not match or int(match["port"]) > 65535:
            raise ValueError(f"{text!r} is not an address; write it like 127.0.0.1:7450 or [::1]:7450")
        return cls(match["v6"] or match["host"] or "127.0.0.1", int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    @property
    def dialable(self) -> Address:
        """Where a client on this machine reaches a listener with this address."""
        return Address(_LOOPBACK_FOR.get(self.host, self.host), self.port)


IpAddress: TypeAlias = IPv4Address | IPv6Address

# What `is_global` lets through in some versions of Python, and the address at which Azure's hosts serve their guests.
_SPECIAL_V4 = tuple(map(IPv4Network, ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")))
_UNICAST_V6 = IPv6Network("2000::/3")
# Protocol assignments such as Teredo, 6to4, and the two blocks for documentation.
_SPECIAL_V6 = tuple(map(IPv6Network, ("2001::/23", "2002::/16", "2001:db8::/32", "3fff::/20")))
_NAT64 = IPv6Network("64:ff9b::/96")
_ISATAP = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")


def destination(address: IpAddress) -> IpAddress:
    """Where packets end up: some IPv6 addresses only spell an IPv4 one."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[12:])
    return address


def is_public(address: IpAddress) -> bool:
    address = destination(address)
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in net for net in _SPECIAL_V4)
    if address.packed[8:12] in _ISATAP and not is_public(IPv4Address(address.packed[12:])):
        return False
    return address in _UNICAST_V6 and not any(address in net for net in _SPECIAL_V6)


def is_loopback(address: IpAddress) -> bool:
    return (address.ipv4_mapped or address if isinstance(address, IPv6Address) else address).is_loopback
