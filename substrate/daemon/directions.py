"""What the broker tells a client that knows one of its addresses and needs another."""

from collections.abc import Mapping

from pydantic import BaseModel

from substrate.daemon.configurator import ActiveConfig
from substrate.providers.builtin import Kind, builtin


class Directions(BaseModel):
    doors: dict[str, str]
    public_url: str | None


def doors_among(listeners: Mapping[str, str]) -> dict[str, str]:
    return {path[1:]: url for path, url in listeners.items() if path[0] == "/" and path[1] != "."}


def outside_url(config: ActiveConfig, listeners: Mapping[str, str], path: str) -> str | None:
    public = config().settings.public_url
    return f"{public.rstrip('/')}{path}" if public and path in listeners else listeners.get(path)


class DirectionTools:
    def __init__(self, config: ActiveConfig, listeners: Mapping[str, str]) -> None:
        self._config = config
        self._listeners = listeners

    @builtin("substrate.doors", Kind.QUERY, personal=True)
    async def doors(self) -> Directions:
        """Give the URL of each HTTP door on the broker's machine, and how outsiders reach the broker."""
        return Directions(doors=doors_among(self._listeners), public_url=self._config().settings.public_url)
