"""Puts the parts of memory together."""

from collections.abc import Callable

from substrate.config.model import Config
from substrate.features.memory.access import Access
from substrate.features.memory.lease_tools import LeaseTools
from substrate.features.memory.leases import Leases
from substrate.features.memory.pruning import MemoryPruners
from substrate.features.memory.settings import MemorySettings
from substrate.features.memory.tools import ValueTools
from substrate.features.memory.values import Values
from substrate.kernel.agents.registry import Registry
from substrate.kernel.ledger.book import Ledger
from substrate.kernel.retention.pruning import Retention
from substrate.store import Store
from substrate.store.cluster.replicas import Replicas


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
