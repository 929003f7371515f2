"""Puts a broker together, all but its listeners: the store, the kernel on it, and the features on that."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from anyio.abc import TaskGroup

from substrate.base.background import background, cancelled_once, spawn
from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.lockfile import exclusive
from substrate.base.logrecords import withhold_exception_text
from substrate.daemon.configurator import Configurator
from substrate.daemon.features import BUILT_IN, TABLES
from substrate.daemon.keys import broker_key
from substrate.daemon.order import ORDER
from substrate.daemon.shared_config import ActiveConfig
from substrate.daemon.status import Addresses, NodeStatus
from substrate.features.restore.evidence import mark_if_replaced
from substrate.kernel.adapter import installed_adapters
from substrate.kernel.agents.enrolment import Enrolment
from substrate.kernel.agents.registry import Registry
from substrate.kernel.calls.checks import KernelChecks
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.calls.hooks import AllHooks
from substrate.kernel.calls.placement import Placement
from substrate.kernel.calls.recall import Recall
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.route import Routes
from substrate.kernel.calls.runner import Runner
from substrate.kernel.feature import Feature, Features, Host
from substrate.kernel.ledger.ledger import Ledger
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.retention.schedule import Retention
from substrate.store import migrate, open_store
from substrate.store.cluster.membership import Membership
from substrate.store.cluster.queue import Queue
from substrate.store.cluster.replicas import Replicas
from substrate.store.outgoing.guard import Guard
from substrate.store.outgoing.policy import OUTGOING
from substrate.store.vault import Vault


@dataclass(frozen=True, slots=True)
class Assembly:
    """A broker that has started, as `serve` and the embedded broker hold it."""

    host: Host
    features: Features
    addresses: Addresses
    _work: TaskGroup

    def run(self) -> None:
        """Begin the features' background work. Call it once the doors are open, so that they know their addresses."""
        for feature in self.features:
            spawn(self._work, cancelled_once(feature.run()))

    async def drain(self, hurry: asyncio.Event | None = None) -> None:
        for feature in self.features:
            await feature.drain()
        await self.host.runner.drain(self.host.config().settings.timeouts.drain, hurry or asyncio.Event())


def claim_home(home: Home, stack: AsyncExitStack) -> None:
    try:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.enter_context(exclusive(home.lock, f"the home {home.path}", "End it with `substrate stop`"))
    except OSError as error:
        raise SubstrateError(
            Reason.CANNOT_START, f"Cannot use {home.path} as the home: {error.strerror}. Set SUBSTRATE_HOME."
        ) from None


@asynccontextmanager
async def assemble(home: Home, config: ActiveConfig, store_url: str | None = None) -> AsyncIterator[Assembly]:
    """The caller has claimed the home, and leaves the block in the task that entered it."""
    withhold_exception_text()
    async with AsyncExitStack() as stack:
        features, addresses = Features(), Addresses(config)
        host = await _open_kernel(home, config, store_url, addresses, features, stack)

        def add(*built: Feature) -> None:
            for feature in built:
                features.append(feature)
                stack.push_async_callback(feature.close)

        for kind in (*BUILT_IN, *installed_adapters()):
            add(kind(host, *map(features.get, BUILT_IN.get(kind, ()))))
        configurator = Configurator(host, config)
        add(configurator, configurator.names, NodeStatus(host, addresses, configurator.names))
        stack.push_async_callback(host.catalogue.close)  # providers stop before their features close

        toolsets = [toolset for feature in features for toolset in (feature, *feature.toolsets())]
        for builtins in host.catalogue.builtins.values():
            builtins.add(toolsets)

        await host.replicas.start()
        for feature in features:
            await feature.start()
        await host.membership.join()
        await configurator.apply(config.at_start)

        yield Assembly(host, features, addresses, await stack.enter_async_context(background()))


async def _open_kernel(
    home: Home,
    config: ActiveConfig,
    store_url: str | None,
    addresses: Addresses,
    features: Features,
    stack: AsyncExitStack,
) -> Host:
    url = store_url or config().store_url or str(home.database)
    mark_if_replaced(home, url)
    store = await open_store(url)
    stack.push_async_callback(store.close)
    await migrate(store, [*TABLES, *(kind.tables for kind in (*BUILT_IN, *installed_adapters()) if kind.tables)])
    key = await broker_key(home, store)
    ledger = Ledger(store, key, config)
    await stack.enter_async_context(ledger.running())

    tasks = await stack.enter_async_context(background())
    membership = Membership(
        store, home.lock, lambda: config().settings.timeouts.node, tasks, features.sweep, features.rejoined
    )
    stack.push_async_callback(membership.leave)
    queue, replicas = Queue(store), Replicas(store, tasks)
    registry, catalogue = Registry(key.did, replicas, features.roster_changed), Catalogue(tasks, features)

    hooks = AllHooks(features)
    recorder, placement = Recorder(store, ledger, hooks, membership.id), Placement(store, queue, membership)
    runner = Runner(recorder, placement)
    tasks.create_task(runner.writer.run())
    stack.push_async_callback(runner.close)

    routes = Routes(
        ORDER, catalogue, hooks, lambda routes: KernelChecks(routes, key, store, registry, catalogue, runner)
    )
    gateway = Gateway(key, config, registry, catalogue, replicas, routes, recorder, runner)
    return Host(
        home=home,
        config=config,
        key=key,
        tasks=await stack.enter_async_context(background()),
        door_url=addresses.door_url,
        grpc_address=addresses.grpc_address,
        store=store,
        queue=queue,
        replicas=replicas,
        membership=membership,
        vault=Vault(store, key),
        guard=Guard(lambda: config()[OUTGOING].allow),
        features=features,
        ledger=ledger,
        retention=Retention(store, config, features.pruners),
        registry=registry,
        agents=Enrolment(registry, catalogue.has),
        catalogue=catalogue,
        notify=catalogue.notify,
        recorder=recorder,
        placement=placement,
        runner=runner,
        recall=Recall(config, registry, routes),
        gateway=gateway,
    )
