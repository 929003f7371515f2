"""Memory as a feature of the broker."""

from substrate.features.memory.access import Access
from substrate.features.memory.lease_tools import LeaseTools
from substrate.features.memory.leases import Leases
from substrate.features.memory.pruning import MemoryPruners
from substrate.features.memory.settings import MemorySettings
from substrate.features.memory.tools import ValueTools
from substrate.features.memory.values import Values
from substrate.kernel.feature import Feature, Host
from substrate.kernel.retention.pruning import Pruner


class Memory(Feature):
    tables = "substrate.memory"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._values = Values(host.store, self._settings)

    def toolsets(self) -> list[object]:
        host = self.host
        access, leases = Access(host.registry, host.replicas), Leases(host.store, host.ledger, self._settings)
        return [ValueTools(host.store, self._values, access), LeaseTools(leases, access)]

    def pruners(self) -> dict[str, Pruner]:
        return MemoryPruners(self.host.store, self._values, self.host.registry, self._settings).all(self.host.retention)

    def _settings(self) -> MemorySettings:
        return self.host.config().settings.memory
