"""Puts a config in force, whole or not at all."""

import asyncio
import logging
from collections.abc import Sequence
from functools import cache

from pydantic import BaseModel

from substrate.base.names import fit_name
from substrate.config.model import Config
from substrate.daemon.foresight import Foresight
from substrate.daemon.keys import key_at
from substrate.daemon.shared_config import ActiveConfig, InForce, SharedPolicy
from substrate.doors.http.listener import names_of
from substrate.features.conversations.checker import library_names
from substrate.features.history.versions import History, Loader
from substrate.kernel.adapter import Adapter
from substrate.kernel.agents import rows
from substrate.kernel.agents.declared import apply_declared
from substrate.kernel.agents.roster import Roster
from substrate.kernel.feature import Feature, Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.catalogue import Planned
from substrate.policy.naming.feature import Naming, UnmatchedName
from substrate.store import Transaction

log = logging.getLogger("substrate.config")

_AT_START, _BY_SIGNAL = Loader("start"), Loader("signal")


class Reloaded(BaseModel):
    config: str
    config_hash: str
    warnings: list[str]


class Configurator(Feature):
    """Checks a config against the providers that it asks for, has each feature publish its part, and switches over."""

    def __init__(self, host: Host, config: ActiveConfig) -> None:
        super().__init__(host)
        features = host.features
        self._config = config
        self._adapters = [feature for feature in features if isinstance(feature, Adapter)]
        self._history = features.get(History)
        self.names = Naming(host, cache(lambda: list(names_of(features.routes()))), _protocol_names)
        self._foresight = Foresight(host.catalogue, self.names)
        self._policy = SharedPolicy(host.replicas, self._adopt)
        self._one_at_a_time = asyncio.Lock()

    @builtin("admin.reload", Kind.ACTION)
    async def reload_tool(self, call: BuiltinCall) -> Reloaded:
        """Read the config file again. If it has a fault, that is reported and the old config stays."""
        warnings = await self.reload(Loader("reload", call.agent, call.id))
        return Reloaded(config=str(self._config().source.path), config_hash=self._config().hash, warnings=warnings)

    async def reload(self, by: Loader = _BY_SIGNAL) -> list[str]:
        """Returns warnings. If it raises, the old config stays."""
        # Shielded, or a caller's departure could leave the store and the providers on different configs.
        warnings = await asyncio.shield(self.apply(self._config.load(), by))
        await self._foresight.listed()
        return warnings + [name.message for name in self.names.report()]

    async def apply(self, config: Config, by: Loader = _AT_START) -> list[str]:
        async with self._one_at_a_time:
            wanted, warnings = plan_providers(config, self._adapters)
            warnings += _needing_restart(self._config.at_start, config) + config.warnings
            kept = await self._history.without_secrets(config)

            async def write(tx: Transaction) -> list[str]:
                of_agents = await apply_declared(tx, self.host.registry, config, self._local_did)
                warnings.extend(_leave_out_namesakes(wanted, await rows.load(tx), config))
                await self._policy.publish(tx, config)
                for feature in self.host.features:
                    await feature.publish(tx, config, wanted)
                version = await self._history.add(tx, config, kept, by)
                loaded = {"config_hash": config.hash, "version": version} | ({"by": by.agent} if by.agent else {})
                await self.host.ledger.add_note(tx, "config_loaded", loaded)
                return of_agents

            async with self._foresight.checked(config, wanted) as early:
                with self.names.switching():
                    warnings += await self.host.store.write(write)
                    self._config.set_own(config)
                    self.host.catalogue.apply(wanted, config.settings.timeouts.drain, early)
        for warning in warnings:
            log.warning("%s", warning)
        return warnings

    def foresee(self, config: Config, roster: Roster) -> list[UnmatchedName]:
        """The names of another config that would match nothing, as far as can be told without starting anything."""
        wanted, _ = plan_providers(config, self._adapters)
        found = self._foresight.unstarted(config, wanted, roster)
        return [UnmatchedName.of(one, config, in_force=False) for one in found]

    def _adopt(self, shared: InForce | None) -> None:
        self._config.set_shared(shared)
        self.names.changed()

    def _local_did(self, agent: str) -> str:
        return key_at(self.host.home.key_path(agent)).did


def plan_providers(config: Config, adapters: Sequence[Adapter]) -> tuple[dict[str, Planned], list[str]]:
    """The providers that a config asks for, by the names that they will have, and warnings."""
    wanted: dict[str, Planned] = {}
    spelled: dict[str, str] = {}
    warnings: list[str] = []
    for adapter in adapters:
        for plan in adapter.plan(config):
            name = fit_name(plan.name)
            if name.lower() in spelled:
                other = spelled[name.lower()]
                raise config.source.error(plan.where, f"this and {other!r} would both be called {name}. Rename one.")
            wanted[name], spelled[name.lower()] = Planned(adapter.kind, plan), plan.name
            renamed = [f"this name does not fit, so its tools are called {name}.TOOL."] if name != plan.name else []
            warnings += [config.source.describe(plan.where, warning) for warning in (*renamed, *plan.warnings)]
    return wanted, warnings


def _protocol_names(config: Config) -> list[str]:
    return [*library_names(), *(document.name for document in config.documents["protocols"])]


def _leave_out_namesakes(wanted: dict[str, Planned], roster: Roster, config: Config) -> list[str]:
    """Agents and providers share one namespace. A clash in another program's file costs only that server."""
    warnings = []
    for name in [name for name in wanted if roster.namesake(name)]:
        where, clash = wanted.pop(name).plan.where, f"an agent is or was called {name}. Rename this."
        if where[:1] != ("include",):
            raise config.source.error(where, clash)
        warnings.append(config.source.describe(where, f"left out, because {clash}"))
    return warnings


def _needing_restart(started: Config, config: Config) -> list[str]:
    before, after = started.settings, config.settings
    changed = [
        (key,) for key in ("grpc", "http", "doors", "tls", "store") if getattr(before, key) != getattr(after, key)
    ]
    raised = [("caps", "body")] if after.caps.body > before.caps.body else []
    return [
        config.source.describe(where, "this change takes effect at the next start.") for where in (*changed, *raised)
    ]
