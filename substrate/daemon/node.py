"""A whole broker but for its listeners: the core, its governance, the features and the adapters."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.lockfile import exclusive
from substrate.base.logrecords import withhold_exception_text
from substrate.base.tasks import Tasks
from substrate.daemon.configurator import ActiveConfig, Configurator
from substrate.daemon.core import Core, open_core
from substrate.daemon.directions import DirectionTools, outside_grpc, outside_url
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
from substrate.features.connected.switchboard import Switchboard
from substrate.features.connected.tools import ConnectedTools
from substrate.features.conversations.wiring import Conversations
from substrate.features.history.versions import History
from substrate.features.mail.office import PostOffice
from substrate.features.memory.wiring import open_memory
from substrate.features.restore.service import Restores
from substrate.features.workflows.wiring import Workflows
from substrate.kernel.agents.enrolment import Enrolment
from substrate.kernel.agents.pause_tools import PauseTools
from substrate.kernel.agents.token_tools import TokenTools
from substrate.kernel.agents.tools import AgentTools
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.calls.placement import inbox_of
from substrate.kernel.calls.runner import Runner
from substrate.kernel.calls.tools import CallTools
from substrate.kernel.commissions.agency import Commissions
from substrate.kernel.providers.adapters import Adapter, AsgiApp, Host, installed_adapters
from substrate.kernel.providers.finding import FindingTools
from substrate.kernel.providers.notices import NoticeTools
from substrate.kernel.providers.tools import ProviderTools
from substrate.store import Store


@dataclass(frozen=True, slots=True)
class Node:
    config: ActiveConfig
    store: Store
    gateway: Gateway
    switchboard: Switchboard
    runner: Runner
    adapters: Sequence[Adapter]
    configurator: Configurator
    listeners: dict[str, str]
    """Whoever opens a listener enters its address here, for `admin.status`."""
    background: Tasks
    console: AsgiApp
    metrics: AsgiApp

    def run_adapters(self) -> None:
        """Once the doors are open, so that adapters know their addresses."""
        for adapter in self.adapters:
            self.background.spawn(adapter.run())

    async def drain(self, hurry: asyncio.Event | None = None) -> None:
        await self.switchboard.drain()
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
        core = await open_core(home, config, store_url, stack)
        await open_tracing(core, stack)
        store, registry, catalogue, replicas = core.store, core.registry, core.catalogue, core.replicas
        mail = PostOffice(config, store, core.queue, registry, replicas)
        stack.push_async_callback(mail.close)
        governance = Governance(core, stack)
        commissions = Commissions(core.queue, registry, core.recorder, core.runner, governance.gateway)
        conversations = Conversations(core, commissions)
        workflows = Workflows(core, governance, commissions, conversations.hall)
        restores = Restores(home, core, commissions)

        listeners: dict[str, str] = {}
        adapters = _open_adapters(home, core, governance.gateway, listeners, stack)
        switchboard = Switchboard(store, core.membership, replicas, registry, catalogue)
        stack.push_async_callback(switchboard.close)

        history = History(store, core.vault)
        configurator = Configurator(config, home, store, core.ledger, registry, catalogue, adapters, replicas, history)
        configurator.publishers += [conversations.publish, workflows.publish]
        background = Tasks()
        sessions = Sessions(store, registry, core.retention, partial(outside_url, config, listeners, CONSOLE))
        console = ConsoleDoor(config, governance.gateway, sessions)
        metrics = open_metrics(core, governance.gateway)
        node = Node(
            config,
            store,
            governance.gateway,
            switchboard,
            core.runner,
            adapters,
            configurator,
            listeners,
            background,
            console,
            MetricsDoor(config, governance.gateway, metrics),
        )
        toolsets = [
            *_toolsets(core, node),
            *governance.toolsets(),
            *mail.toolsets,
            *conversations.toolsets,
            *workflows.toolsets,
            history,
            restores,
            sessions,
            metrics,
        ]
        for builtins in catalogue.builtins.values():
            builtins.add(toolsets)

        await replicas.start()
        await restores.settle()
        stack.push_async_callback(restores.note_progress)
        await core.membership.join()
        await configurator.apply(config.at_start)

        stack.push_async_callback(background.close)
        background.spawn(core.queue.serve(inbox_of(core.membership.id), governance.inbox.handle))
        background.spawn(core.retention.run())
        for work in (mail.run, commissions.run, conversations.hall.run, workflows.run, restores.run):
            background.spawn(work())
        governance.start(background)
        yield node


def _open_adapters(
    home: Home, core: Core, gateway: Gateway, listeners: Mapping[str, str], stack: AsyncExitStack
) -> list[Adapter]:
    host = Host(
        home,
        gateway,
        core.config,
        core.catalogue.notify,
        core.guard,
        core.vault,
        Enrolment(core.registry, core.catalogue.has),
        core.key,
        partial(outside_url, core.config, listeners),
        core.catalogue.seat,
        core.store,
        core.queue,
        core.replicas,
        core.retention,
        core.catalogue.providers,
        partial(outside_grpc, core.config, listeners),
    )
    adapters = [adapter(host) for adapter in installed_adapters()]
    for adapter in adapters:
        stack.push_async_callback(adapter.close)
    stack.push_async_callback(core.catalogue.close)
    return adapters


def _toolsets(core: Core, node: Node) -> list[object]:
    config, store, registry, catalogue = core.config, core.store, core.registry, core.catalogue
    return [
        AgentTools(registry, catalogue.has),
        TokenTools(registry),
        PauseTools(registry),
        CallTools(node.gateway, core.recorder, core.runner),
        ProviderTools(catalogue, store, core.replicas),
        NoticeTools(catalogue, registry),
        FindingTools(node.gateway.view),
        ConnectedTools(node.switchboard, registry, catalogue),
        DaemonTools(
            config,
            node.gateway,
            core.runner,
            catalogue,
            store,
            core.membership,
            node.listeners,
            node.configurator.names,
        ),
        ReloadTools(config, node.configurator),
        DirectionTools(config, node.listeners),
        TraceTools(store, core.ledger, catalogue),
        TrafficTools(store),
        core.retention,
        *core.ledger.toolsets(),
        *open_memory(config, store, core.ledger, registry, core.replicas, core.retention),
        *(toolset for adapter in node.adapters for toolset in adapter.toolsets()),
    ]
