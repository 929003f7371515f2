"""What the broker tells a client that knows one of its addresses and needs another."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from pydantic import BaseModel

from substrate.base.network.addresses import Address
from substrate.daemon.configurator import ActiveConfig
from substrate.kernel.providers.builtin import Kind, builtin


class Directions(BaseModel):
    doors: dict[str, str]
    public_url: str | None


def doors_among(listeners: Mapping[str, str]) -> dict[str, str]:
    return {path[1:]: url for path, url in listeners.items() if path[0] == "/" and path[1] != "."}


def outside_url(config: ActiveConfig, listeners: Mapping[str, str], path: str) -> str | None:
    public = config().settings.public_url
    return f"{public.rstrip('/')}{path}" if public and path in listeners else listeners.get(path)


def outside_grpc(config: ActiveConfig, listeners: Mapping[str, str], path: str) -> str | None:
    """Where those who reach an HTTP path reach gRPC. A proxy in front of HTTP says nothing about that."""
    settings, own = config().settings, listeners.get("grpc")
    if own is None or path not in listeners:
        return None
    if settings.public_grpc or settings.public_url:
        return settings.public_grpc
    door = Address.parse(urlsplit(listeners[path]).netloc)
    return own if door.is_loopback or not Address.parse(own).is_loopback else None


class DirectionTools:
    def __init__(self, config: ActiveConfig, listeners: Mapping[str, str]) -> None:
        self._config = config
        self._listeners = listeners

    @builtin("substrate.doors", Kind.QUERY, personal=True)
    async def doors(self) -> Directions:
        """Give the URL of each HTTP door on the broker's machine, and how outsiders reach the broker."""
        return Directions(doors=doors_among(self._listeners), public_url=self._config().settings.public_url)
