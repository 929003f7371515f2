"""Wires what decides on a call: the gate's checks in their order, and the stages around dispatch in theirs."""

from contextlib import AsyncExitStack
from functools import partial

from substrate.base.tasks import Tasks
from substrate.kernel.calls.following import Follower
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.feature import Host
from substrate.kernel.gate import Check, Gate
from substrate.kernel.gate.body import parse_body
from substrate.kernel.gate.capacity import HasCapacity
from substrate.kernel.gate.cause import FindCause
from substrate.kernel.gate.commission import is_commissioned
from substrate.kernel.gate.duplicate import NotDuplicate
from substrate.kernel.gate.principal import keeps_to_its_own
from substrate.kernel.gate.reply import answered_message
from substrate.kernel.gate.rights import HasRight
from substrate.kernel.gate.schema import FitsSchema, fits_exactly
from substrate.kernel.gate.signature import SignatureAndTime
from substrate.kernel.gate.tool import FindTool
from substrate.policy.approvals import rows as approvals
from substrate.policy.approvals.hold import HoldForApproval, NotRetryOfHeld, asks_for_approval
from substrate.policy.approvals.release import HeldSecrets, PatientInbox, Releaser
from substrate.policy.approvals.tools import ApprovalTools, AskingTools
from substrate.policy.approvals.webhook import Webhook
from substrate.policy.filters.arguments import PassesFilters
from substrate.policy.filters.judge import Judges
from substrate.policy.filters.output import FitsOutputSchema
from substrate.policy.filters.results import FilterResults
from substrate.policy.filters.traces import discreetly, filtered_log
from substrate.policy.grants import rows as grant_rows
from substrate.policy.grants.check import UnderGrant
from substrate.policy.grants.registry import Grants
from substrate.policy.grants.tools import GrantTools
from substrate.policy.limits import accounts
from substrate.policy.limits.bounds import Bounds
from substrate.policy.limits.check import WithinLimits
from substrate.policy.limits.stage import UnderBudgets
from substrate.policy.limits.tools import UsageTools
from substrate.policy.oidc.feature import Authenticator
from substrate.policy.pins.check import IsAsPinned
from substrate.policy.pins.registry import PinRegistry
from substrate.policy.pins.tools import PinTools
from substrate.policy.resilience.fallback import absent_is_not_held
from substrate.policy.resilience.stage import Resilient
from substrate.policy.rules.check import AsEachIssuer, ObeysRules
from substrate.policy.rules.explain import ExplainTools
from substrate.policy.rules.opa import Opa
from substrate.policy.rules.replay import ReplayTools


class Governance:
    def __init__(self, host: Host, stack: AsyncExitStack) -> None:
        self._host = host
        self.webhook = Webhook(host)
        self.grants = Grants(host.ledger.lineage, host.registry, host.catalogue, host.replicas)
        self._pins = PinRegistry(host.config, host.store, host.replicas, host.catalogue, host.ledger, self.webhook)
        self._opa = Opa()
        self._bounds = Bounds(host.replicas)
        self._judges = Judges(host.registry, host.catalogue)
        stack.push_async_callback(self._pins.close)
        stack.push_async_callback(self._opa.close)
        stack.enter_context(filtered_log(host.config))

        self._gate, once_approved = self._gates()
        self._secrets = HeldSecrets(host.store, host.queue, host.runner, host.vault)
        self._releaser = Releaser(
            host.config,
            host.replicas,
            host.registry,
            once_approved,
            host.recorder,
            host.placement,
            host.queue,
            lambda: host.runner.draining,
            self.webhook,
            self._secrets,
        )
        self.inbox = PatientInbox(
            host.config,
            host.replicas,
            host.registry,
            host.catalogue,
            host.recorder,
            host.runner,
            host.placement,
            self.grants,
            host.queue,
        )
        self.gateway = host.gateway = self._gateway()
        self._judges.call_within = self.gateway.call_within

        host.runner.stages = [
            FilterResults(host.registry, self._judges),
            self.grants.stage,
            Resilient(self.gateway),
            UnderBudgets(host.store, self._bounds),
            FitsOutputSchema(host.catalogue),
        ]
        host.recorder.on_refusal.append(discreetly)
        host.recorder.on_close += [accounts.settle, self._releaser.closed]
        host.retention.add("grants", grant_rows.prune)
        accounts.add_pruners(host.retention)

    def toolsets(self) -> list[object]:
        host = self._host
        return [
            GrantTools(self.grants, host.store),
            PinTools(self._pins, host.store),
            ExplainTools(host.config, host.registry, self._gate, host.key),
            ReplayTools(host.config, host.registry, host.catalogue, host.store),
            UsageTools(host.config, host.store, host.registry),
            ApprovalTools(host.registry, host.recorder, host.queue, host.catalogue),
            AskingTools(),
        ]

    def start(self, background: Tasks) -> None:
        background.spawn(self._host.queue.serve(approvals.QUEUE, self._releaser.handle))
        background.spawn(self._secrets.run())
        background.spawn(self.webhook.run())

    def _gates(self) -> tuple[Gate, Gate]:
        """The gate, and the part of it that a held call passes again once it is approved."""
        host, store, catalogue = self._host, self._host.store, self._host.catalogue
        grant, right = UnderGrant(catalogue, self.grants, store), HasRight(catalogue)
        tool, pin, schema = FindTool(catalogue), IsAsPinned(self._pins), FitsSchema(host.key, [grant.again, right])
        filters = PassesFilters(host.key, store, self._judges, [grant.again, right, fits_exactly, grant.answering])
        rules = ObeysRules(store, catalogue, self._opa)
        issuers = AsEachIssuer(rules)
        gate = Gate(
            [
                SignatureAndTime(host.key.did, host.registry),
                is_commissioned,
                parse_body,
                grant,
                right,
                NotDuplicate(store, host.key, catalogue),
                tool,
                pin,
                keeps_to_its_own,
                FindCause(store, catalogue, partial(answered_message, store, host.ledger)),
                schema,
                grant.answering,
                filters,
                rules,
                issuers,
                NotRetryOfHeld(store),
                absent_is_not_held,
                WithinLimits(store, self._bounds),
                asks_for_approval,
                HoldForApproval(store, host.queue, host.ledger, self.webhook),
                HasCapacity(host.runner),
            ]
        )
        again: list[Check] = [grant.again, right, tool, pin, fits_exactly, grant.answering, filters.again]
        return gate, Gate([*again, rules, issuers])

    def _gateway(self) -> Gateway:
        host = self._host
        follower = Follower(host.config, host.recorder, host.runner)
        follower.on_fetched = self._releaser.fetched
        identify = Authenticator(host)
        return Gateway(
            host.key,
            host.config,
            host.registry,
            host.catalogue,
            self._gate,
            host.recorder,
            host.runner,
            follower,
            host.replicas,
            self.grants,
            identify,
        )
