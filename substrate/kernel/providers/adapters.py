"""How an adapter joins the broker."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, MutableMapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from substrate.base.home import Home
from substrate.base.installed import installed
from substrate.config.model import Config
from substrate.config.source import KeyPath
from substrate.model.provider import Notice, Provider

if TYPE_CHECKING:
    from substrate.kernel.agents.agent import Caller
    from substrate.kernel.agents.enrolment import Enrolment
    from substrate.kernel.calls.gateway import Gateway
    from substrate.kernel.retention.pruning import Retention
    from substrate.store import Store
    from substrate.store.cluster.queue import Queue
    from substrate.store.cluster.replicas import Replicas
    from substrate.store.outgoing.guard import Guard
    from substrate.store.vault import Vault
    from substrate_identity import Key

_Message: TypeAlias = MutableMapping[str, Any]
AsgiApp: TypeAlias = Callable[
    [_Message, Callable[[], Awaitable[_Message]], Callable[[_Message], Awaitable[None]]], Awaitable[None]
]


@dataclass(frozen=True, slots=True)
class SocketDoor:
    """A route that also takes WebSockets, which the listener refuses at every other."""

    app: AsgiApp
    largest_message: Callable[[], int]
    """A socket is closed at a message of more bytes, before that is read."""
    origins: Callable[[], tuple[str, ...]] = tuple
    """Patterns for the pages that may use this route, beside those of `allowed_origins`."""

    def __call__(self, *arguments: Any) -> Awaitable[None]:
        return self.app(*arguments)


GrpcService: TypeAlias = Callable[[str, bytes, Any], Awaitable[None]]
"""Given a method's name, its one request and a `grpc.aio.ServicerContext`, it writes each reply's bytes to that."""


@dataclass(frozen=True, slots=True)
class Host:
    """All that an adapter is given of the broker."""

    home: Home
    gateway: Gateway
    """Where a door hands in its requests."""
    config: Callable[[], Config]
    """The config in force, which a reload replaces."""
    notify: Callable[[Notice], None]
    """For what a provider has to say outside a call, such as that its `tools` have changed."""
    guard: Guard
    """Makes every request to an address that the config did not give."""
    vault: Vault
    """Keeps secrets, encrypted. An agent's are deleted when it is revoked or removed."""
    agents: Enrolment
    """The roster, and a way to enrol outside parties in it."""
    key: Key
    """The broker's own. Sign only what carries a type that nothing else has."""
    door_url: Callable[[str], str | None]
    """How outsiders reach a path of `routes`. None where it is not served."""
    seat: Callable[[str, Collection[str], Callable[[str], Provider]], None]
    """Given a kind, agents' names and a builder, it makes those agents all the providers of that kind."""
    store: Store
    """For the adapter's own tables, whose package it names under the entry-point group `substrate.tables`."""
    queue: Queue
    replicas: Replicas
    retention: Retention
    providers: Callable[[str], list[Provider]]
    """Those that serve under a name now: the one for callers with no session, then each session's, oldest first."""
    grpc_address: Callable[[str], str | None]
    """The gRPC listener's HOST:PORT for whoever reaches this path of `routes`, if they are known to reach it."""


@dataclass(frozen=True, slots=True)
class ProviderPlan:
    """A provider that the config asks for."""

    name: str
    """As the config spells it. The broker maps one that does not fit, and passes the result to `build`."""
    where: KeyPath
    fingerprint: object
    """A reload leaves a running provider alone while this compares equal."""
    build: Callable[[str], Provider] = field(compare=False)
    disabled: bool = False
    warnings: tuple[str, ...] = ()
    pinned: bool = True
    """Whether a tool is withheld when its definition changes."""
    local: bool = False
    """It finds its tools without leaving this process, so it may be started early to check a config's names by them."""
    excluded: tuple[str, ...] = ()
    """The tools that the config keeps it from offering. Its status says which of them it really has."""
    included: tuple[str, ...] = ()
    """The only tools that the config lets it offer, if it names any."""
    fallback: str | None = None
    """Another provider, whose tools of the same names stand in for this one's while it cannot list them."""
    for_session: Callable[[Caller], ProviderPlan] | None = field(default=None, compare=False)
    """Plans a provider for the caller's session alone, which ends with that session.

    What `build` makes then serves only callers that have no session, and is not run until one needs it.
    """
    project: str | None = None
    """In a plan for one session: the folder of the client that it works in."""


@dataclass(frozen=True, slots=True)
class Lack:
    """What a valid config needs, and this machine does not have."""

    of: Literal["commands", "variables", "extras"]
    where: KeyPath
    problem: str
    """It says how to mend it, and holds no secret."""


@dataclass(frozen=True, slots=True)
class Exposure:
    """A provider is given a folder with the broker's own files."""

    where: KeyPath
    outcome: Literal["hidden", "in reach", "not started"]
    account: str
    """Unless they are hidden, it says how to mend that. It holds no secret."""


class Adapter:
    """Registered under the entry-point group `substrate.adapters`. It may bring providers, doors, or both."""

    kind: ClassVar[str]
    """What `substrate status` calls its providers."""
    sections: ClassVar[Mapping[str, Any]] = {}
    """The top-level config keys that it owns, each with the pydantic type of its value."""

    def __init__(self, host: Host) -> None:
        self.host = host

    @classmethod
    def check(cls, config: Config) -> None:
        """Raise for a fault that can be found without a broker, for `substrate config check`."""

    @classmethod
    def lacks(cls, config: Config, home: Home) -> Iterable[Lack]:
        """For `substrate doctor`. It starts, contacts and changes nothing."""
        return ()

    @classmethod
    def exposures(cls, config: Config, home: Home) -> Iterable[Exposure]:
        """For `substrate doctor`. It may try out a provider's confinement, but does not start the provider."""
        return ()

    def plan(self, config: Config) -> list[ProviderPlan]:
        """Say which providers a config asks for, and start nothing: the config may yet be rejected."""
        return []

    def routes(self) -> Mapping[str, AsgiApp]:
        """Doors on the HTTP listener, by the path that they serve together with all below it."""
        return {}

    def grpc_services(self) -> Mapping[str, GrpcService]:
        """Provisional. Doors on the gRPC listener, by full name. A `SubstrateError` becomes a status."""
        return {}

    def toolsets(self) -> list[object]:
        """Objects whose `@builtin` methods join the tools of `admin` and `substrate`."""
        return []

    def listening(self) -> AbstractAsyncContextManager[None]:
        """Provisional. For a door off HTTP: entered before the daemon is ready, and left once it has drained."""
        return nullcontext()

    async def run(self) -> None:
        """Background work, from when the doors are open until it is cancelled."""

    async def close(self) -> None:
        """Release what its providers shared. They have all stopped."""


def installed_adapters() -> list[type[Adapter]]:
    return [entry.load() for entry in installed("adapters")]
