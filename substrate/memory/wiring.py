"""Puts the parts of memory together."""

from collections.abc import Callable

from substrate.agents.registry import Registry
from substrate.cluster.replicas import Replicas
from substrate.config.model import Config
from substrate.ledger.book import Ledger
from substrate.memory.access import Access
from substrate.memory.lease_tools import LeaseTools
from substrate.memory.leases import Leases
from substrate.memory.pruning import MemoryPruners
from substrate.memory.settings import MemorySettings
from substrate.memory.tools import ValueTools
from substrate.memory.values import Values
from substrate.retention.pruning import Retention
from substrate.store import Store


def open_memory(
    config: Callable[[], Config],
    store: Store,
    ledger: Ledger,
    registry: Registry,
    replicas: Replicas,
    retention: Retention,
) -> list[object]:
    """Joins retention, and returns the objects whose `@builtin` methods are the memory tools."""

    def settings() -> MemorySettings:
        return config().settings.memory

    values, access = Values(store, settings), Access(registry, replicas)
    MemoryPruners(store, values, registry, settings).join(retention)
    return [ValueTools(store, values, access), LeaseTools(Leases(store, ledger, settings), access)]
