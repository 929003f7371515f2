"""A whole broker but for its listeners. This is the one place that knows all the parts."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from substrate.agents.pause_tools import PauseTools
from substrate.agents.registry import Registry
from substrate.agents.roster import Roster
from substrate.agents.token_tools import TokenTools
from substrate.agents.tools import AgentTools
from substrate.approvals import rows as approvals
from substrate.approvals.release import Releaser
from substrate.approvals.tools import ApprovalTools
from substrate.approvals.webhook import Webhook
from substrate.calls.following import Follower
from substrate.calls.inbox import Inbox
from substrate.calls.placement import Placement, inbox_of
from substrate.calls.recorder import Recorder
from substrate.calls.recovery import recover
from substrate.calls.runner import Runner
from substrate.calls.tools import CallTools
from substrate.cluster.membership import Membership
from substrate.cluster.queue import Queue
from substrate.cluster.replicas import Replicas
from substrate.connected.gateway import StreamGateway
from substrate.connected.switchboard import Switchboard
from substrate.connected.tools import ConnectedTools
from substrate.daemon.configurator import ActiveConfig, Configurator
from substrate.daemon.directions import DirectionTools
from substrate.daemon.keys import broker_key
from substrate.daemon.reloading import ReloadTools
from substrate.daemon.tools import DaemonTools
from substrate.errors import Reason, SubstrateError
from substrate.filters.judge import Judges
from substrate.filters.output import FitsOutputSchema
from substrate.filters.results import FilterResults
from substrate.filters.traces import discreetly, filtered_log
from substrate.gate import Gate
from substrate.gate.body import parse_body
from substrate.gate.capacity import HasCapacity
from substrate.gate.cause import FindCause
from substrate.gate.duplicate import NotDuplicate
from substrate.gate.filters import PassesFilters
from substrate.gate.grants import UnderGrant
from substrate.gate.hold import HoldForApproval
from substrate.gate.issuers import AsEachIssuer
from substrate.gate.limits import WithinLimits
from substrate.gate.pin import IsAsPinned
from substrate.gate.reply import answered_message
from substrate.gate.rights import HasRight
from substrate.gate.rules import ObeysRules
from substrate.gate.schema import FitsSchema
from substrate.gate.signature import SignatureAndTime
from substrate.gate.tool import FindTool
from substrate.grants import rows as grant_rows
from substrate.grants.keeper import Grants
from substrate.grants.tools import GrantTools
from substrate.history.versions import History
from substrate.home import Home
from substrate.ledger.book import Ledger
from substrate.limits import accounts
from substrate.limits.tools import UsageTools
from substrate.lockfile import exclusive
from substrate.mail.office import PostOffice
from substrate.memory.wiring import open_memory
from substrate.oidc.authenticator import Authenticator
from substrate.outgoing.guard import Guard
from substrate.pins.board import Board
from substrate.pins.tools import PinTools
from substrate.providers.adapters import Adapter, Host, installed_adapters
from substrate.providers.catalogue import Catalogue
from substrate.providers.finding import FindingTools
from substrate.providers.notices import NoticeTools
from substrate.providers.tools import ProviderTools
from substrate.resilience.stage import Resilient
from substrate.retention.calls import CallPruners
from substrate.retention.pruning import Retention
from substrate.rules.explain import ExplainTools
from substrate.rules.opa import Opa
from substrate.rules.replay import ReplayTools
from substrate.store import Store, migrate, open_store
from substrate.tasks import Tasks
from substrate.vault import Vault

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
    )
]


@dataclass(frozen=True, slots=True)
class Node:
    config: ActiveConfig
    store: Store
    gateway: StreamGateway
    runner: Runner
    adapters: Sequence[Adapter]
    configurator: Configurator
    listeners: dict[str, str]
    """Whoever opens a listener enters its address here, for `admin.status`."""

    async def drain(self, hurry: asyncio.Event | None = None) -> None:
        await self.gateway.switchboard.drain()
        await self.runner.drain(self.config().settings.timeouts.drain, hurry or asyncio.Event())


def claim_home(home: Home, stack: AsyncExitStack) -> None:
    try:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.enter_context(exclusive(home.lock, f"the home {home.path}"))
    except OSError as error:
        raise SubstrateError(
            Reason.CANNOT_START, f"Cannot use {home.path} as the home: {error.strerror}. Set SUBSTRATE_HOME."
        ) from None


@asynccontextmanager
async def open_node(home: Home, config: ActiveConfig, store_url: str | None = None) -> AsyncIterator[Node]:
    """The caller has claimed the home."""
    async with AsyncExitStack() as stack:
        store = await open_store(store_url or config().store_url or str(home.database))
        stack.push_async_callback(store.close)
        await migrate(store, _FEATURES)
        key = await broker_key(home, store)

        ledger = Ledger(store, key, config)
        await ledger.start()
        stack.push_async_callback(ledger.stop)

        membership = Membership(store, home.lock, lambda: config().settings.timeouts.node)
        stack.push_async_callback(membership.leave)
        queue, replicas, background = Queue(store), Replicas(store), Tasks()
        stack.push_async_callback(replicas.close)

        recorder, placement = Recorder(store, ledger, key.did, membership.id), Placement(store, queue, membership)
        membership.sweepers += [partial(recover, recorder), ledger.sweep]
        runner = Runner(recorder, placement)
        membership.on_return.append(runner.disown)
        stack.push_async_callback(runner.close)

        retention = Retention(store, config)
        retention.pruners |= CallPruners(retention, store, ledger, key).by_name()
        accounts.add_pruners(retention)
        recorder.on_close.append(accounts.settle)

        vault = Vault(store, key)
        stack.push_async_callback(vault.close)

        registry, catalogue = Registry(key.did, replicas), Catalogue()
        registry.on_change.append(lambda before, after: _see_off(before, after, runner, catalogue, vault))
        mail = PostOffice(config, store, queue, registry, replicas)
        stack.push_async_callback(mail.close)
        guard = Guard(lambda: config().settings.outgoing.allow)
        webhook = Webhook(config, store, queue, guard, key)
        grants = Grants(key.did, registry, catalogue, replicas)
        runner.stages.append(grants.stage)
        retention.add("grants", grant_rows.prune)
        board = Board(config, store, replicas, catalogue, ledger, webhook)
        stack.push_async_callback(board.close)
        has_right, find_tool, fits_schema = HasRight(catalogue), FindTool(catalogue), FitsSchema()
        find_cause = FindCause(store, catalogue, partial(answered_message, store, ledger))
        opa, history = Opa(), History(store, vault)
        stack.push_async_callback(opa.close)
        obey_rules = ObeysRules(store, opa)
        under_grant, as_each_issuer = UnderGrant(catalogue, grants), AsEachIssuer(obey_rules)
        judges = Judges(registry, catalogue)
        passes_filters = PassesFilters(key, store, judges, [under_grant.again, has_right, fits_schema])
        recorder.on_refusal.append(discreetly)
        stack.enter_context(filtered_log(config))
        gate = Gate(
            [
                SignatureAndTime(key.did, registry),
                parse_body,
                under_grant,
                has_right,
                NotDuplicate(store, key),
                find_tool,
                IsAsPinned(board),
                find_cause,
                fits_schema,
                passes_filters,
                obey_rules,
                as_each_issuer,
                WithinLimits(store),
                HoldForApproval(store, queue, ledger, webhook),
                HasCapacity(runner),
            ]
        )
        once_approved = Gate(
            [
                under_grant.again,
                has_right,
                find_tool,
                IsAsPinned(board),
                fits_schema,
                passes_filters.again,
                obey_rules,
                as_each_issuer,
            ]
        )
        releaser = Releaser(
            config, replicas, registry, once_approved, recorder, placement, queue, lambda: runner.draining
        )
        recorder.on_close.append(releaser.closed)
        follower = Follower(config, recorder, runner)
        follower.on_fetched = releaser.fetched
        identify = Authenticator(registry, guard, store, ledger, catalogue.has)
        gateway = StreamGateway(
            key, config, registry, catalogue, gate, recorder, runner, follower, replicas, grants, identify
        )
        judges.call_within = gateway.call_within
        runner.stages = [FilterResults(registry, judges), *runner.stages, Resilient(gateway), FitsOutputSchema()]

        host = Host(home, gateway, config, catalogue.notify, guard, vault, lambda name: registry.roster.active(name))
        adapters = [adapter(host) for adapter in installed_adapters()]
        for adapter in adapters:
            stack.push_async_callback(adapter.close)
        stack.push_async_callback(catalogue.close)
        gateway.switchboard = Switchboard(store, membership, replicas, registry, catalogue)
        stack.push_async_callback(gateway.switchboard.close)

        configurator = Configurator(config, home, store, ledger, registry, catalogue, adapters, replicas, history)
        node = Node(config, store, gateway, runner, adapters, configurator, {})
        toolsets = [
            AgentTools(registry, catalogue.has),
            TokenTools(registry),
            PauseTools(registry),
            GrantTools(grants, store),
            CallTools(gateway, recorder, runner),
            ProviderTools(catalogue, store, replicas),
            NoticeTools(catalogue, registry),
            FindingTools(gateway.view),
            ConnectedTools(gateway.switchboard, registry, catalogue),
            DaemonTools(config, gateway, runner, catalogue, store, membership, node.listeners),
            ReloadTools(config, configurator),
            history,
            ExplainTools(config, registry, gate, key),
            ReplayTools(config, registry, catalogue, store),
            DirectionTools(config, node.listeners),
            ApprovalTools(registry, recorder, queue),
            UsageTools(config, store, registry),
            retention,
            *mail.toolsets,
            PinTools(board, store),
            *ledger.toolsets(),
            *open_memory(config, store, ledger, registry, replicas, retention),
            *(toolset for adapter in adapters for toolset in adapter.toolsets()),
        ]
        for builtins in catalogue.builtins.values():
            builtins.add(toolsets)

        await replicas.start()
        await membership.join()
        await configurator.apply(config())
        stack.push_async_callback(background.close)
        background.spawn(retention.run())
        inbox = Inbox(config, replicas, registry, catalogue, recorder, runner, placement)
        background.spawn(queue.serve(inbox_of(membership.id), inbox.handle))
        background.spawn(queue.serve(approvals.QUEUE, releaser.handle))
        background.spawn(webhook.run())
        background.spawn(mail.run())
        yield node


def _see_off(before: Roster, after: Roster, runner: Runner, catalogue: Catalogue, vault: Vault) -> None:
    for name, agent in before.agents.items():
        if agent.state == "active" and (state := after.agents[name].state) != "active":
            runner.interrupt_agent(name, SubstrateError(Reason.CANCELLED, f"The agent was {state}."))
            catalogue.forget(name)
            vault.forget(name)
        elif after.agents[name].paused and not agent.paused:
            runner.interrupt_agent(name, SubstrateError(Reason.CANCELLED, "The agent was paused."))
