"""A whole broker but for its listeners: the host, its governance, the features and the adapters."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.lockfile import exclusive
from substrate.base.logrecords import withhold_exception_text
from substrate.base.tasks import Tasks
from substrate.daemon.configurator import ActiveConfig, Configurator
from substrate.daemon.core import open_host
from substrate.daemon.directions import DirectionTools, outside_url
from substrate.daemon.features import BUILT_IN
from substrate.daemon.governance import Governance
from substrate.daemon.reloading import ReloadTools
from substrate.daemon.tools import DaemonTools
from substrate.doors.console.door import ConsoleDoor
from substrate.doors.console.sessions import PATH as CONSOLE
from substrate.doors.console.sessions import Sessions
from substrate.doors.telemetry.metrics import MetricsDoor
from substrate.doors.telemetry.wiring import open_metrics, open_tracing
from substrate.features.activity.trace import TraceTools
from substrate.features.activity.traffic import TrafficTools
from substrate.features.history.versions import History
from substrate.features.restore.service import Restores
from substrate.kernel.agents.tools import AgentTools, PauseTools, TokenTools
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.calls.placement import inbox_of
from substrate.kernel.calls.runner import Runner
from substrate.kernel.calls.tools import CallTools
from substrate.kernel.commissions.agency import Commissions
from substrate.kernel.feature import AsgiApp, Features, Host
from substrate.kernel.providers.adapters import installed_adapters
from substrate.kernel.providers.notices import NoticeTools
from substrate.kernel.providers.search import FindingTools
from substrate.kernel.providers.tools import ProviderTools
from substrate.store import Store


@dataclass(frozen=True, slots=True)
class Node:
    config: ActiveConfig
    store: Store
    gateway: Gateway
    runner: Runner
    features: Features
    configurator: Configurator
    listeners: dict[str, str]
    """Whoever opens a listener enters its address here, for `admin.status`."""
    background: Tasks
    console: AsgiApp
    metrics: AsgiApp

    def run_adapters(self) -> None:
        """Once the doors are open, so that adapters know their addresses."""
        for feature in self.features:
            self.background.spawn(feature.run())

    async def drain(self, hurry: asyncio.Event | None = None) -> None:
        for feature in self.features:
            await feature.drain()
        await self.runner.drain(self.config().settings.timeouts.drain, hurry or asyncio.Event())


def claim_home(home: Home, stack: AsyncExitStack) -> None:
    try:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.enter_context(exclusive(home.lock, f"the home {home.path}", "End it with `substrate stop`"))
    except OSError as error:
        raise SubstrateError(
            Reason.CANNOT_START, f"Cannot use {home.path} as the home: {error.strerror}. Set SUBSTRATE_HOME."
        ) from None


@asynccontextmanager
async def open_node(home: Home, config: ActiveConfig, store_url: str | None = None) -> AsyncIterator[Node]:
    """The caller has claimed the home."""
    withhold_exception_text()
    async with AsyncExitStack() as stack:
        listeners: dict[str, str] = {}
        features = Features()
        host = await open_host(home, config, store_url, listeners, features, stack)
        await open_tracing(host, stack)
        store, registry, catalogue, replicas = host.store, host.registry, host.catalogue, host.replicas
        governance = Governance(host, stack)
        commissions = Commissions(host.queue, registry, host.recorder, host.runner, governance.gateway)
        restores = Restores(home, host, commissions)

        _build_features(host, features, stack, [commissions, governance.grants, governance.webhook])

        history = History(store, host.vault)
        configurator = Configurator(config, home, store, host.ledger, registry, catalogue, features, replicas, history)
        configurator.publishers += [feature.publish for feature in features]
        background = Tasks()
        sessions = Sessions(store, registry, host.retention, partial(outside_url, config, listeners, CONSOLE))
        console = ConsoleDoor(config, governance.gateway, sessions)
        metrics = open_metrics(host, governance.gateway)
        node = Node(
            config,
            store,
            governance.gateway,
            host.runner,
            features,
            configurator,
            listeners,
            background,
            console,
            MetricsDoor(config, governance.gateway, metrics),
        )
        toolsets = [
            *_toolsets(host, node),
            *governance.toolsets(),
            history,
            restores,
            sessions,
            metrics,
        ]
        for builtins in catalogue.builtins.values():
            builtins.add(toolsets)

        await replicas.start()
        for feature in features:
            await feature.start()
        await restores.settle()
        stack.push_async_callback(restores.note_progress)
        await host.membership.join()
        await configurator.apply(config.at_start)

        stack.push_async_callback(background.close)
        background.spawn(host.queue.serve(inbox_of(host.membership.id), governance.inbox.handle))
        background.spawn(host.retention.run())
        for work in (commissions.run, restores.run):
            background.spawn(work())
        governance.start(background)
        yield node


def _build_features(host: Host, features: Features, stack: AsyncExitStack, services: list[object]) -> None:
    built = {type(service): service for service in services}
    for kind in (*BUILT_IN, *installed_adapters()):
        built[kind] = feature = kind(host, *(built[needed] for needed in BUILT_IN.get(kind, ())))
        features.append(feature)
        stack.push_async_callback(feature.close)
        host.membership.sweepers.append(feature.sweep)
        host.membership.on_return.append(feature.rejoined)
    stack.push_async_callback(host.catalogue.close)


def _toolsets(host: Host, node: Node) -> list[object]:
    config, store, registry, catalogue = host.config, host.store, host.registry, host.catalogue
    return [
        AgentTools(registry, catalogue.has),
        TokenTools(registry),
        PauseTools(registry),
        CallTools(node.gateway, host.recorder, host.runner),
        ProviderTools(catalogue, store, host.replicas),
        NoticeTools(catalogue, registry),
        FindingTools(node.gateway.view),
        DaemonTools(
            config,
            node.gateway,
            host.runner,
            catalogue,
            store,
            host.membership,
            node.listeners,
            node.configurator.names,
        ),
        ReloadTools(config, node.configurator),
        DirectionTools(config, node.listeners),
        TraceTools(store, host.ledger, catalogue),
        TrafficTools(store),
        host.retention,
        *host.ledger.toolsets(),
        *(toolset for feature in node.features for toolset in (feature, *feature.toolsets())),
    ]
