"""Where an HTTP door is, for a command that was given what any other is: a home, or the broker's URL."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from substrate.base import textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.addresses import Address
from substrate.client.asynchronous import AsyncClient
from substrate.client.target import Credential, Target, not_running

IDENTITY = "/.well-known/substrate"
"""Every HTTP listener tells the broker's DID here, which a JWT must name."""


@dataclass(frozen=True, slots=True)
class DoorAddress:
    url: str
    broker_did: str | None = None
    server_name: str | None = None
    """The name in the certificate, where the URL has another."""
    roots: bytes | None = None


async def find_door(name: str, target: Target, credential: Credential) -> DoorAddress:
    """Look again after a failure, because a broker that restarts may have another port."""
    if target.url and _is_http(target.url):
        return DoorAddress(f"{target.url.rstrip('/').removesuffix(f'/{name}')}/{name}", roots=_roots(target))
    if target.url:
        return await _ask(name, target, credential)
    endpoint, announced = target.endpoint(), target.home.announcement()
    if announced is None or announced.doors is None:
        raise not_running(target.home)
    return DoorAddress(_among(announced.doors, name), announced.did, endpoint.server_name, endpoint.roots)


def check_url(target: Target) -> None:
    """Raise for a URL or a file of certificates that could never work."""
    _roots(target)
    if target.url and not _is_http(target.url):
        target.endpoint()
    elif target.url:
        with suppress(ValueError):
            parts = urlsplit(target.url)
            if parts.hostname and parts.port != 0 and not (parts.username or parts.query):
                return
        raise SubstrateError(Reason.BAD_USAGE, "Write the broker's HTTP address like https://HOST:PORT.")


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _roots(target: Target) -> bytes | None:
    return textfile.read_bytes(Path(target.ca)) if target.ca else None


async def _ask(name: str, target: Target, credential: Credential) -> DoorAddress:
    endpoint = target.endpoint()
    async with AsyncClient(
        url=target.url, key=credential.key, token=credential.token, ca=target.ca, reconnect=0
    ) as client:
        announced, did = (await client.call("substrate.doors")).value, (await client.info()).broker
    own = urlsplit(_among(announced["doors"], name))
    if not endpoint.address.is_loopback and announced["public_url"]:
        return DoorAddress(f"{announced['public_url']}/{name}", did, roots=endpoint.roots)
    # The broker knows its door by a local address. Its host is the one that has just answered.
    url = own._replace(netloc=str(Address(endpoint.address.host, own.port or 0))).geturl()
    if endpoint.tls and own.scheme != "https":
        raise SubstrateError(Reason.BAD_USAGE, f"The door at {url} has no TLS. Give its public URL as --url.")
    return DoorAddress(url, did, roots=endpoint.roots)


def _among(doors: dict[str, str], name: str) -> str:
    if name not in doors:
        raise door_is_off(name)
    return doors[name]


def door_is_off(name: str) -> SubstrateError:
    return SubstrateError(
        Reason.BAD_CONFIG, f"The broker's {name} door is off. Take it out of `doors` in the config, and restart."
    )
