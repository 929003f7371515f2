"""The operator's tools for the broker as a whole."""

import asyncio
import os
from collections.abc import Mapping

from pydantic import BaseModel

from substrate.base.clock import now_ms, rfc3339
from substrate.daemon.configurator import ActiveConfig
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.calls.runner import Runner
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.providers.tools import SETTLE_SECONDS, ProviderView
from substrate.policy.naming.watch import UnmatchedName, Watch
from substrate.store import Store
from substrate.store.cluster.membership import Membership, NodeView
from substrate.version import __version__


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


class DaemonTools:
    def __init__(
        self,
        config: ActiveConfig,
        gateway: Gateway,
        runner: Runner,
        catalogue: Catalogue,
        store: Store,
        membership: Membership,
        listeners: Mapping[str, str],
        names: Watch,
    ) -> None:
        self._config = config
        self._gateway = gateway
        self._runner = runner
        self._catalogue = catalogue
        self._store = store
        self._membership = membership
        self._listeners = listeners
        self._names = names
        self._started = rfc3339(now_ms())

    @builtin("admin.status", Kind.QUERY)
    async def status(self, wait: bool = False) -> Status:
        """Describe the broker and its providers. With `wait`, first wait for those that are starting."""
        if wait:
            await asyncio.gather(*(handle.settled(SETTLE_SECONDS) for handle in self._catalogue.configured()))
        return Status(
            did=self._gateway.did,
            version=__version__,
            pid=os.getpid(),
            started=self._started,
            time=rfc3339(now_ms()),
            grpc=self._listeners.get("grpc"),
            http=self._listeners.get("http"),
            doors={path[1:]: url for path, url in self._listeners.items() if path[0] == "/" and path[1] != "."},
            store=self._store.url,
            node=self._membership.id,
            nodes=await self._membership.nodes(),
            config=str(self._config().source.path),
            config_hash=self._config().hash,
            running_calls=len(self._runner),
            strangers_refused=self._gateway.strangers,
            restored=self._gateway.restored,
            providers=[ProviderView.of(handle, self._catalogue) for handle in self._catalogue.configured()],
            unmatched=self._names.report(),
        )
