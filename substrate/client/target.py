"""Which broker a client speaks to, and with which credential."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from substrate.base import textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home, read_key
from substrate.base.network.addresses import Address
from substrate.model.principal import check_length
from substrate_identity import Key
from substrate_identity.tokens import sign_jwt

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Credential:
    key: Key | None = None
    token: str | None = field(default=None, repr=False)
    from_file: bool = False
    """Then a rotation may put another key in its place."""

    @classmethod
    def choose(cls, agent: str | None, key: Key | PathLike | None, token: str | None, home: Home) -> Credential:
        """What was given comes first, then $SUBSTRATE_TOKEN. Nobody is the operator by omission."""
        if key is not None:
            return cls(key) if isinstance(key, Key) else cls(read_key(key), from_file=True)
        if token is None and agent is not None:
            return cls(home.key(agent), from_file=True)
        if token is None and (token := os.environ.get("SUBSTRATE_TOKEN")) is None:
            raise no_identity()
        if not (token := token.strip()) or not (token.isascii() and token.isprintable()):
            raise SubstrateError(Reason.BAD_USAGE, "The token is empty or garbled. Check SUBSTRATE_TOKEN.")
        check_length(token)
        return cls(token=token)

    def authorization(self, broker_did: str) -> str:
        return f"Bearer {sign_jwt(self.key, broker_did, time.time()) if self.key else self.token}"


@dataclass(frozen=True, slots=True)
class Endpoint:
    address: Address
    tls: bool
    roots: bytes | None = None
    broker_did: str | None = None
    server_name: str | None = None


@dataclass(frozen=True, slots=True)
class Target:
    """The broker as the user named it. An `Endpoint` is where that is now."""

    home: Home
    url: str | None
    ca: PathLike | None
    broker_did: str | None

    def endpoint(self) -> Endpoint:
        """Looked up for each connection, because a broker that restarts may have another port."""
        roots = textfile.read_bytes(Path(self.ca)) if self.ca else None
        if self.url:
            return Endpoint(*_parse_url(self.url, wants_tls=roots is not None), roots, self.broker_did)
        announced = self.home.announcement()
        if announced is None or announced.grpc_url is None:
            raise not_running(self.home)
        address, tls = _parse_url(announced.grpc_url, wants_tls=False)
        if tls and roots is None and announced.certificate:
            # The home names the very certificate, so it is trusted whoever issued it and whichever host it is for.
            roots = textfile.read_bytes(Path(announced.certificate))
            return Endpoint(address, tls, roots, self.broker_did or announced.did, _subject_of(roots))
        return Endpoint(address, tls, roots, self.broker_did or announced.did)


def no_identity() -> SubstrateError:
    return SubstrateError(
        Reason.BAD_USAGE,
        "The client has no identity: its agent, key and token are all None. Give one of them. "
        'To act as the operator, give the name "operator".',
    )


def not_running(home: Home) -> SubstrateError:
    return SubstrateError(
        Reason.BROKER_UNREACHABLE,
        f"No broker is running in {home.path}. Start one with `substrate start` or `substrate serve`, or give its URL.",
    )


def _parse_url(url: str, *, wants_tls: bool) -> tuple[Address, bool]:
    """A bare HOST:PORT uses TLS unless it is on loopback, so no credential crosses a network in clear by accident."""
    scheme, _, rest = url.rstrip("/").rpartition("://")
    try:
        address = Address.parse(rest)
    except ValueError:
        address = None
    if address is None or scheme not in ("", "grpc", "grpcs"):
        raise SubstrateError(
            Reason.BAD_USAGE,
            "The broker's URL must be its gRPC address: HOST:PORT, grpcs://HOST:PORT or grpc://HOST:PORT.",
        )
    return address, scheme == "grpcs" or (not scheme and (wants_tls or not address.is_loopback))


def _subject_of(certificate: bytes) -> str | None:
    from cryptography import x509

    try:
        leaf = x509.load_pem_x509_certificate(certificate)
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):
        return None
    return next((name.replace("*", "broker") for name in names.get_values_for_type(x509.DNSName)), None)
