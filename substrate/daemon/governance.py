"""Wires what decides on a call: the gate's checks in their order, and the stages around dispatch in theirs."""

from contextlib import AsyncExitStack
from functools import partial

from substrate.base.tasks import Tasks
from substrate.daemon.core import Core
from substrate.kernel.calls.following import Follower
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.gate import Check, Gate
from substrate.kernel.gate.asking import asks_for_approval
from substrate.kernel.gate.body import parse_body
from substrate.kernel.gate.capacity import HasCapacity
from substrate.kernel.gate.cause import FindCause
from substrate.kernel.gate.commission import is_commissioned
from substrate.kernel.gate.duplicate import NotDuplicate
from substrate.kernel.gate.filters import PassesFilters
from substrate.kernel.gate.grants import UnderGrant
from substrate.kernel.gate.hold import HoldForApproval
from substrate.kernel.gate.issuers import AsEachIssuer
from substrate.kernel.gate.limits import WithinLimits
from substrate.kernel.gate.pin import IsAsPinned
from substrate.kernel.gate.principal import keeps_to_its_own
from substrate.kernel.gate.reply import answered_message
from substrate.kernel.gate.retry import NotRetryOfHeld
from substrate.kernel.gate.rights import HasRight
from substrate.kernel.gate.rules import ObeysRules
from substrate.kernel.gate.schema import FitsSchema, fits_exactly
from substrate.kernel.gate.signature import SignatureAndTime
from substrate.kernel.gate.tool import FindTool
from substrate.kernel.providers.schema_tools import SchemaTools
from substrate.policy.approvals import rows as approvals
from substrate.policy.approvals.asking import AskingTools
from substrate.policy.approvals.inbox import PatientInbox
from substrate.policy.approvals.release import Releaser
from substrate.policy.approvals.secrets import HeldSecrets
from substrate.policy.approvals.tools import ApprovalTools
from substrate.policy.approvals.webhook import Webhook
from substrate.policy.filters.judge import Judges
from substrate.policy.filters.output import FitsOutputSchema
from substrate.policy.filters.results import FilterResults
from substrate.policy.filters.traces import discreetly, filtered_log
from substrate.policy.grants import rows as grant_rows
from substrate.policy.grants.keeper import Grants
from substrate.policy.grants.tools import GrantTools
from substrate.policy.limits import accounts
from substrate.policy.limits.bounds import Bounds
from substrate.policy.limits.stage import UnderBudgets
from substrate.policy.limits.tools import UsageTools
from substrate.policy.oidc.authenticator import Authenticator
from substrate.policy.pins.board import Board
from substrate.policy.pins.tools import PinTools
from substrate.policy.resilience.absent import absent_is_not_held
from substrate.policy.resilience.stage import Resilient
from substrate.policy.rules.explain import ExplainTools
from substrate.policy.rules.opa import Opa
from substrate.policy.rules.replay import ReplayTools


class Governance:
    def __init__(self, core: Core, stack: AsyncExitStack) -> None:
        self._core = core
        self.webhook = Webhook(core.config, core.store, core.queue, core.guard, core.key)
        self.grants = Grants(core.ledger.lineage, core.registry, core.catalogue, core.replicas)
        self._board = Board(core.config, core.store, core.replicas, core.catalogue, core.ledger, self.webhook)
        self._opa = Opa()
        self._bounds = Bounds(core.replicas)
        self._judges = Judges(core.registry, core.catalogue)
        stack.push_async_callback(self._board.close)
        stack.push_async_callback(self._opa.close)
        stack.enter_context(filtered_log(core.config))

        self._gate, once_approved = self._gates()
        self._secrets = HeldSecrets(core.store, core.queue, core.runner, core.vault)
        self._releaser = Releaser(
            core.config,
            core.replicas,
            core.registry,
            once_approved,
            core.recorder,
            core.placement,
            core.queue,
            lambda: core.runner.draining,
            self.webhook,
            self._secrets,
        )
        self.inbox = PatientInbox(
            core.config,
            core.replicas,
            core.registry,
            core.catalogue,
            core.recorder,
            core.runner,
            core.placement,
            self.grants,
            core.queue,
        )
        self.gateway = self._gateway()
        self._judges.call_within = self.gateway.call_within

        core.runner.stages = [
            FilterResults(core.registry, self._judges),
            self.grants.stage,
            Resilient(self.gateway),
            UnderBudgets(core.store, self._bounds),
            FitsOutputSchema(core.catalogue),
        ]
        core.recorder.on_refusal.append(discreetly)
        core.recorder.on_close += [accounts.settle, self._releaser.closed]
        core.retention.add("grants", grant_rows.prune)
        accounts.add_pruners(core.retention)

    def toolsets(self) -> list[object]:
        core = self._core
        return [
            GrantTools(self.grants, core.store),
            PinTools(self._board, core.store),
            ExplainTools(core.config, core.registry, self._gate, core.key),
            ReplayTools(core.config, core.registry, core.catalogue, core.store),
            UsageTools(core.config, core.store, core.registry),
            ApprovalTools(core.registry, core.recorder, core.queue, core.catalogue),
            AskingTools(),
            SchemaTools(core.catalogue),
        ]

    def start(self, background: Tasks) -> None:
        background.spawn(self._core.queue.serve(approvals.QUEUE, self._releaser.handle))
        background.spawn(self._secrets.run())
        background.spawn(self.webhook.run())

    def _gates(self) -> tuple[Gate, Gate]:
        """The gate, and the part of it that a held call passes again once it is approved."""
        core, store, catalogue = self._core, self._core.store, self._core.catalogue
        grant, right = UnderGrant(catalogue, self.grants, store), HasRight(catalogue)
        tool, pin, schema = FindTool(catalogue), IsAsPinned(self._board), FitsSchema(core.key, [grant.again, right])
        filters = PassesFilters(core.key, store, self._judges, [grant.again, right, fits_exactly, grant.answering])
        rules = ObeysRules(store, catalogue, self._opa)
        issuers = AsEachIssuer(rules)
        gate = Gate(
            [
                SignatureAndTime(core.key.did, core.registry),
                is_commissioned,
                parse_body,
                grant,
                right,
                NotDuplicate(store, core.key, catalogue),
                tool,
                pin,
                keeps_to_its_own,
                FindCause(store, catalogue, partial(answered_message, store, core.ledger)),
                schema,
                grant.answering,
                filters,
                rules,
                issuers,
                NotRetryOfHeld(store),
                absent_is_not_held,
                WithinLimits(store, self._bounds),
                asks_for_approval,
                HoldForApproval(store, core.queue, core.ledger, self.webhook),
                HasCapacity(core.runner),
            ]
        )
        again: list[Check] = [grant.again, right, tool, pin, fits_exactly, grant.answering, filters.again]
        return gate, Gate([*again, rules, issuers])

    def _gateway(self) -> Gateway:
        core = self._core
        follower = Follower(core.config, core.recorder, core.runner)
        follower.on_fetched = self._releaser.fetched
        identify = Authenticator(core.registry, core.guard, core.store, core.ledger, core.catalogue.has)
        return Gateway(
            core.key,
            core.config,
            core.registry,
            core.catalogue,
            self._gate,
            core.recorder,
            core.runner,
            follower,
            core.replicas,
            self.grants,
            identify,
        )
