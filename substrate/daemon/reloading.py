"""`admin.reload`, which tells the config's history who asked."""

from pydantic import BaseModel

from substrate.daemon.configurator import ActiveConfig, Configurator
from substrate.features.history.versions import Loader
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin


class Reloaded(BaseModel):
    config: str
    config_hash: str
    warnings: list[str]


class ReloadTools:
    def __init__(self, config: ActiveConfig, configurator: Configurator) -> None:
        self._config = config
        self._configurator = configurator

    @builtin("admin.reload", Kind.ACTION)
    async def reload(self, call: BuiltinCall) -> Reloaded:
        """Read the config file again. If it has a fault, that is reported and the old config stays."""
        warnings = await self._configurator.reload(Loader("reload", call.agent, call.id))
        return Reloaded(config=str(self._config().source.path), config_hash=self._config().hash, warnings=warnings)
