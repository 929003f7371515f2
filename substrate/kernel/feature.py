"""How anything joins the broker, built in or installed: it is a `Feature`, and is handed a `Host`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, MutableMapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from substrate.kernel.calls.hooks import CallHooks
from substrate.kernel.providers.catalogue import CatalogueHooks

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from substrate.base.home import Home
    from substrate.config.model import Config
    from substrate.config.types import Setting
    from substrate.kernel.agents.enrolment import Enrolment
    from substrate.kernel.agents.registry import Registry
    from substrate.kernel.agents.roster import Roster
    from substrate.kernel.calls.gateway import Gateway
    from substrate.kernel.calls.placement import Placement
    from substrate.kernel.calls.recall import Recall
    from substrate.kernel.calls.recorder import Recorder
    from substrate.kernel.calls.runner import Runner
    from substrate.kernel.ledger.ledger import Ledger
    from substrate.kernel.providers.catalogue import Catalogue
    from substrate.kernel.retention.schedule import Pruner, Retention
    from substrate.model.call import Call
    from substrate.model.provider import Notice
    from substrate.store import Reader, Store, Transaction
    from substrate.store.cluster.membership import Membership
    from substrate.store.cluster.queue import Queue
    from substrate.store.cluster.replicas import Replicas
    from substrate.store.outgoing.guard import Guard
    from substrate.store.vault import Vault
    from substrate_identity import Key

_Message: TypeAlias = MutableMapping[str, Any]
AsgiApp: TypeAlias = Callable[
    [_Message, Callable[[], Awaitable[_Message]], Callable[[_Message], Awaitable[None]]], Awaitable[None]
]
CallListener: TypeAlias = Callable[["Transaction", str, "Call"], Awaitable[None]]
"""Is given a broker call's key and its outcome. It must not raise, or that outcome could never be recorded."""
GrpcService: TypeAlias = Callable[[str, bytes, Any], Awaitable[None]]
"""Given a method's name, its one request and a `grpc.aio.ServicerContext`, it writes each reply's bytes to that."""


class Gauge(NamedTuple):
    name: str
    meaning: str
    value: int


@dataclass(slots=True)
class Host:
    """All that a feature is given of the broker: the services of the store and of the kernel."""

    home: Home
    config: Callable[[], Config]
    """The config in force, which a reload replaces."""
    key: Key
    """The broker's own. Sign only what carries a type that nothing else has."""
    tasks: TaskGroup
    """For work with no narrower owner: `spawn(tasks, work)`. It is cancelled after every `close`."""
    door_url: Callable[[str], str | None]
    """How outsiders reach a path of `routes`. None where it is not served."""
    grpc_address: Callable[[str], str | None]
    """The gRPC listener's HOST:PORT for whoever reaches this path of `routes`, if they are known to reach it."""

    store: Store
    queue: Queue
    """For work that must outlast a crash."""
    replicas: Replicas
    membership: Membership
    vault: Vault
    """Keeps secrets, encrypted. An agent's are deleted when it is revoked or removed."""
    guard: Guard
    """Makes every request to an address that the config did not give."""

    features: Features
    """Only for putting a question to them all. Those that a feature needs are passed to its constructor."""
    ledger: Ledger
    retention: Retention
    registry: Registry
    agents: Enrolment
    """The roster, and a way to enrol outside parties in it."""
    catalogue: Catalogue
    recorder: Recorder
    placement: Placement
    runner: Runner
    recall: Recall
    gateway: Gateway
    """Where a door hands in its requests."""
    notify: Callable[[Notice], None]
    """For what a provider has to say outside a call, such as that its `tools` have changed."""


class Feature(CallHooks, CatalogueHooks):
    """One part of the broker, which declares here all that it adds. Every member is optional.

    The constructor builds objects, and starts nothing. The daemon then calls `start`, `publish`, `listening`, `run`,
    `drain` and `close`, in that order.
    """

    settings: ClassVar[Sequence[Setting[Any]]] = ()
    """The top-level config keys that it owns."""
    tables: ClassVar[str | None] = None
    """The package that holds its `migrations/NNNN_name.sql`. The store records this name, so it can never change.

    A built-in's leaves out the layer, as in `substrate.mail`.
    """

    def __init__(self, host: Host) -> None:
        self.host = host

    # What it adds

    def toolsets(self) -> list[object]:
        """Objects whose `@builtin` methods join the tools of `admin` and `substrate`. Its own always do."""
        return []

    def routes(self) -> Mapping[str, AsgiApp]:
        """Doors on the HTTP listener, by the path that they serve together with all below it."""
        return {}

    def grpc_services(self) -> Mapping[str, GrpcService]:
        """Doors on the gRPC listener, by full name. A `SubstrateError` becomes a status."""
        return {}

    def pruners(self) -> Mapping[str, Pruner]:
        """What clears away its old rows, by the name of what each prunes. It is asked anew for each round."""
        return {}

    async def gauges(self, db: Reader) -> Iterable[Gauge]:
        """What of its own is waiting in the store, for /metrics. Read only counters, or indexes of unfinished rows."""
        return ()

    # What it is told

    async def publish(self, tx: Transaction, config: Config, providers: Collection[str]) -> None:
        """A config with these providers is being put in force. Store what all nodes must agree on, or raise."""

    def call_listeners(self) -> Mapping[str, CallListener]:
        """Who is told of the calls that it has the scheduler make, by the part of their keys before the first slash."""
        return {}

    def roster_changed(self, before: Roster, after: Roster) -> None:
        """Agents or their rights have changed, on this node or another."""

    async def sweep(self) -> None:
        """Clear up after nodes that have died. Each node calls this as it starts, and at each heartbeat."""

    async def rejoined(self) -> None:
        """The others had given this node up, and may have cleared away what it held."""

    async def restored(self, tx: Transaction) -> None:
        """The store turns out to have been restored from a backup. Drop what must not have an effect twice."""

    # Its life

    async def start(self) -> None:
        """The replicas are loaded. The node has not yet joined the others, nor put its config in force."""

    def listening(self) -> AbstractAsyncContextManager[None]:
        """For a door off HTTP: entered before the daemon is ready, and left once it has drained."""
        return nullcontext()

    async def run(self) -> None:
        """Background work, from when the doors are open until it is cancelled, which happens once."""

    async def drain(self) -> None:
        """The broker is about to stop, and will now wait for its running calls."""

    async def close(self) -> None:
        """Release what it holds. All providers have stopped."""


F = TypeVar("F", bound=Feature)


class Features(list[Feature]):
    """A broker's features, in order. The kernel is built on the empty list, which the daemon then fills."""

    def get(self, kind: type[F]) -> F:
        return next(feature for feature in self if isinstance(feature, kind))

    def routes(self) -> dict[str, AsgiApp]:
        return {path: door for feature in self for path, door in feature.routes().items()}

    def roster_changed(self, before: Roster, after: Roster) -> None:
        for feature in self:
            feature.roster_changed(before, after)

    async def sweep(self) -> None:
        for feature in self:
            await feature.sweep()

    async def rejoined(self) -> None:
        for feature in self:
            await feature.rejoined()

    def pruners(self) -> dict[str, Pruner]:
        return {name: pruner for feature in self for name, pruner in feature.pruners().items()}
