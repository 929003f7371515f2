"""Wires the parts that every feature stands on."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.daemon.configurator import ActiveConfig
from substrate.daemon.directions import outside_grpc, outside_url
from substrate.daemon.keys import broker_key, is_replaced
from substrate.features.restore.evidence import mark_if_replaced
from substrate.kernel.agents.enrolment import Enrolment
from substrate.kernel.agents.registry import Registry
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls.placement import Placement
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.recovery import adopt, recover
from substrate.kernel.calls.runner import Runner
from substrate.kernel.feature import Features, Host
from substrate.kernel.ledger.ledger import Ledger
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.retention.calls import CallPruners
from substrate.kernel.retention.schedule import Retention
from substrate.store import Store, migrate, open_store
from substrate.store.cluster.membership import Membership
from substrate.store.cluster.queue import Queue
from substrate.store.cluster.replicas import Replicas
from substrate.store.migrate import adapters_tables
from substrate.store.outgoing.guard import Guard
from substrate.store.outgoing.policy import OUTGOING
from substrate.store.vault import Vault
from substrate_identity import Key

_FEATURES = [
    f"substrate.{name}"
    for name in (
        "daemon",
        "cluster",
        "agents",
        "providers",
        "calls",
        "ledger",
        "vault",
        "history",
        "approvals",
        "pins",
        "retention",
        "memory",
        "grants",
        "limits",
        "connected",
        "mail",
        "documents",
        "commissions",
        "conversations",
        "workflows",
        "console",
        "restore",
    )
]


async def open_host(
    home: Home,
    config: ActiveConfig,
    store_url: str | None,
    listeners: Mapping[str, str],
    features: Features,
    stack: AsyncExitStack,
) -> Host:
    url = store_url or config().store_url or str(home.database)
    mark_if_replaced(home, url)
    store = await open_store(url)
    stack.push_async_callback(store.close)
    await migrate(store, [*_FEATURES, *adapters_tables()])
    key = await broker_key(home, store)

    ledger = Ledger(store, key, config)
    await ledger.start()
    stack.push_async_callback(ledger.stop)

    membership = Membership(store, home.lock, lambda: config().settings.timeouts.node)
    stack.push_async_callback(membership.leave)
    queue, replicas = Queue(store), Replicas(store)
    stack.push_async_callback(replicas.close)

    recorder, placement = Recorder(store, ledger, key.did, membership.id), Placement(store, queue, membership)
    runner = Runner(recorder, placement)
    membership.sweepers += [partial(recover, recorder), partial(adopt, store, runner, placement), ledger.sweep]
    membership.on_return += [runner.disown, partial(_stand_down_if_replaced, store, key, runner)]
    stack.push_async_callback(runner.close)

    retention = Retention(store, config, features.pruners)
    retention.pruners |= CallPruners(retention, store, ledger, key).by_name()
    vault = Vault(store, key)
    stack.push_async_callback(vault.close)

    registry, catalogue = Registry(key.did, replicas), Catalogue()
    registry.on_change.append(lambda before, after: _see_off(before, after, runner, catalogue, vault))
    guard = Guard(lambda: config()[OUTGOING].allow)
    registry.on_change.append(features.roster_changed)
    return Host(
        home=home,
        config=config,
        key=key,
        door_url=partial(outside_url, config, listeners),
        grpc_address=partial(outside_grpc, config, listeners),
        store=store,
        queue=queue,
        replicas=replicas,
        membership=membership,
        vault=vault,
        guard=guard,
        ledger=ledger,
        retention=retention,
        registry=registry,
        agents=Enrolment(registry, catalogue.has),
        catalogue=catalogue,
        recorder=recorder,
        placement=placement,
        runner=runner,
    )


async def _stand_down_if_replaced(store: Store, key: Key, runner: Runner) -> None:
    if await is_replaced(store, key):
        runner.draining = True


def _see_off(before: Roster, after: Roster, runner: Runner, catalogue: Catalogue, vault: Vault) -> None:
    for name, agent in before.agents.items():
        if agent.state == "active" and (state := after.agents[name].state) != "active":
            runner.interrupt_agent(name, SubstrateError(Reason.CANCELLED, f"The agent was {state}."))
            catalogue.forget(name)
            vault.forget(name)
        elif after.agents[name].paused and not agent.paused:
            runner.interrupt_agent(name, SubstrateError(Reason.CANCELLED, "The agent was paused."))
