"""What this node tells of itself: where it listens, and how it is doing."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pydantic import BaseModel

from substrate.base.clock import now_ms, rfc3339
from substrate.base.network.addresses import Address
from substrate.config.model import Config
from substrate.daemon.keys import is_replaced
from substrate.features.providers.feature import SETTLE_SECONDS, ProviderView
from substrate.kernel.feature import Feature, Host
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.policy.naming.feature import Naming, UnmatchedName
from substrate.store.cluster.membership import NodeView
from substrate.version import __version__


@dataclass(slots=True)
class Addresses:
    """Where this node listens, as `serve` has entered it. An embedded broker listens nowhere."""

    config: Callable[[], Config]
    grpc: str | None = None
    http: str | None = None
    urls: dict[str, str] = field(default_factory=dict)
    """Of each HTTP path that is served."""

    @property
    def doors(self) -> dict[str, str]:
        return {path[1:]: url for path, url in self.urls.items() if not path.startswith("/.")}

    def door_url(self, path: str) -> str | None:
        public = self.config().settings.public_url
        return f"{public}{path}" if public and path in self.urls else self.urls.get(path)

    def grpc_address(self, path: str) -> str | None:
        """Where those who reach an HTTP path reach gRPC. A proxy in front of HTTP says nothing about that."""
        settings = self.config().settings
        if self.grpc is None or path not in self.urls:
            return None
        if settings.public_grpc or settings.public_url:
            return settings.public_grpc
        door = Address.parse(urlsplit(self.urls[path]).netloc)
        return self.grpc if door.is_loopback or not Address.parse(self.grpc).is_loopback else None


class Directions(BaseModel):
    doors: dict[str, str]
    public_url: str | None


class Status(BaseModel):
    did: str
    version: str
    pid: int
    started: str
    time: str
    grpc: str | None
    http: str | None
    doors: dict[str, str]
    store: str
    node: str
    """The one that answers. Process, listeners, calls and providers are its own."""
    nodes: list[NodeView]
    config: str
    config_hash: str
    running_calls: int
    strangers_refused: int
    restored: str | None
    """When the store was restored from a backup, while only the operator is served because of it."""
    providers: list[ProviderView]
    unmatched: list[UnmatchedName]
    """The names in the config that match nothing."""


class NodeStatus(Feature):
    """Describes this node, and stops it taking calls if it finds that the broker's key was rotated."""

    def __init__(self, host: Host, addresses: Addresses, names: Naming) -> None:
        super().__init__(host)
        self._addresses = addresses
        self._names = names
        self._started = rfc3339(now_ms())

    async def rejoined(self) -> None:
        if await is_replaced(self.host.store, self.host.key):
            self.host.runner.draining = True

    @builtin("substrate.doors", Kind.QUERY, personal=True, behind_peers=True)
    async def doors(self) -> Directions:
        """Give the URL of each HTTP door on the broker's machine, and how outsiders reach the broker."""
        return Directions(doors=self._addresses.doors, public_url=self.host.config().settings.public_url)

    @builtin("admin.status", Kind.QUERY)
    async def status(self, wait: bool = False) -> Status:
        """Describe the broker and its providers. With `wait`, first wait for those that are starting."""
        host = self.host
        if wait:
            await asyncio.gather(*(handle.settled(SETTLE_SECONDS) for handle in host.catalogue.configured()))
        return Status(
            did=host.gateway.did,
            version=__version__,
            pid=os.getpid(),
            started=self._started,
            time=rfc3339(now_ms()),
            grpc=self._addresses.grpc,
            http=self._addresses.http,
            doors=self._addresses.doors,
            store=host.store.url,
            node=host.membership.id,
            nodes=await host.membership.nodes(),
            config=str(host.config().source.path),
            config_hash=host.config().hash,
            running_calls=len(host.runner),
            strangers_refused=host.gateway.strangers,
            restored=host.gateway.restored,
            providers=[ProviderView.of(handle, host.catalogue) for handle in host.catalogue.configured()],
            unmatched=self._names.report(),
        )
