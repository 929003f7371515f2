"""What may be dialled, and the config's `outgoing` section, which widens that. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, BeforeValidator

from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.addresses import IpAddress, destination, is_loopback, is_public
from substrate.base.network.url import Origin, Url
from substrate.config.types import Section, Setting, Text, one_or_many

Allowance: TypeAlias = Origin | IPv4Network | IPv6Network


def parse_allowance(text: str) -> Allowance:
    """One entry of `outgoing.allow`."""
    try:
        if "://" not in text:
            return ip_network(text.strip())
        url = Url.parse(text.strip())
        if url.target == "/":
            return url.origin
    except ValueError:
        pass
    raise ValueError("write a range like 10.0.0.0/8, or an origin with no path like https://sso.example.com:8443")


@dataclass(frozen=True, slots=True)
class Policy:
    allowed: tuple[Allowance, ...]

    @classmethod
    def of(cls, allow: Iterable[str], trusted: Iterable[Origin] = ()) -> Policy:
        return cls((*map(parse_allowance, allow), *trusted))

    def names(self, origin: Origin) -> bool:
        """An operator wrote this very origin down, so it is dialled wherever its name leads."""
        return origin in self.allowed

    def check(self, origin: Origin, addresses: Sequence[IpAddress]) -> None:
        """One bad address spoils the name: whoever controls it also chooses the order of its addresses."""
        for address in addresses:
            if not (is_public(address) or self._in_range(address)):
                raise _refusal(origin, "is not on the public internet")
            if origin.scheme != "https" and not is_loopback(address):
                raise _refusal(origin, "does not use HTTPS")

    def _in_range(self, address: IpAddress) -> bool:
        return any(destination(address) in entry for entry in self.allowed if not isinstance(entry, Origin))


def _refusal(origin: Origin, fault: str) -> SubstrateError:
    return SubstrateError(
        Reason.ADDRESS_NOT_ALLOWED,
        f"The broker does not dial {origin}, which {fault}. An operator who trusts it adds it to `outgoing.allow`.",
    )


_Allowance = Annotated[Text, AfterValidator(lambda text: str(parse_allowance(text)))]


class OutgoingSettings(Section):
    allow: Annotated[tuple[_Allowance, ...], BeforeValidator(one_or_many)] = ()
    """Ranges and origins that an address learned from outside may lead to, beyond public HTTPS."""


OUTGOING = Setting(
    "outgoing", OutgoingSettings, OutgoingSettings(), "Which addresses learned from outside the broker may reach."
)
