"""Binds the addresses that the broker listens on, and checks them and its certificate first."""

import errno
import logging
import socket
import ssl
from dataclasses import replace
from typing import NoReturn

from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.addresses import Address
from substrate.config.model import Config

log = logging.getLogger("substrate")

BACKLOG = 2048


def tls_context(config: Config) -> ssl.SSLContext | None:
    """Ask before listening anywhere: gRPC would report a bad certificate only as a failure to bind."""

    def no_password() -> NoReturn:
        raise ssl.SSLError("the key is encrypted")

    tls = config.settings.tls
    if tls is None:
        return None
    for key, path in (("cert", tls.cert), ("key", tls.key)):
        if not path.is_file():
            raise config.source.error(("tls", key), f"there is no file {path}.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert, tls.key, no_password)
    except OSError as error:
        raise config.source.error(
            ("tls",), f"these are not a certificate and its unencrypted key, both readable and in PEM ({error})."
        ) from None
    return context


def listen(address: Address, flag: str, *, protected: bool) -> tuple[Address, socket.socket]:
    """The address comes back with the port that it got. `protected` says that there is TLS, or that it is waived."""
    if not (address.is_loopback or protected):
        raise SubstrateError(
            Reason.BAD_USAGE,
            f"{address} can be reached from other machines, so it needs `tls` in the config. "
            "If something in front of the broker encrypts, pass --insecure.",
        )
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        bound = socket.create_server((address.host, address.port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = "it is in use, perhaps by another broker" if error.errno == errno.EADDRINUSE else error.strerror
        raise SubstrateError(
            Reason.CANNOT_START, f"Cannot listen on {address}: {cause}. Choose another address with {flag}."
        ) from None
    return replace(address, port=bound.getsockname()[1]), bound


def listen_on_loopback(address: Address, flag: str) -> tuple[Address, socket.socket]:
    """A client's launch must not open a port to the network, nor fail because another program has the usual one."""
    if not address.is_loopback:
        address = replace(address, host="::1" if ":" in address.host else "127.0.0.1")
    try:
        return listen(address, flag, protected=False)
    except SubstrateError:
        log.warning("Cannot listen on %s, so another port takes its place", address)
        return listen(replace(address, port=0), flag, protected=False)
