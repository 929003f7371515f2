"""Wires what decides on a call: the gate's checks in their order, and the stages around dispatch in theirs."""

from collections.abc import Iterator
from contextlib import AsyncExitStack

from substrate.base.errors import SubstrateError
from substrate.base.tasks import Tasks
from substrate.kernel.calls.hooks import Refusal
from substrate.kernel.calls.record import CallRecord
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Check, Route, Stage
from substrate.kernel.feature import Feature, Host
from substrate.kernel.gate.commission import is_commissioned, note_idempotent
from substrate.kernel.providers.handle import ProviderHandle
from substrate.model.call import Call
from substrate.model.provider import NotDelivered, Tool
from substrate.policy.approvals import rows as approvals
from substrate.policy.approvals.hold import HoldForApproval, NotRetryOfHeld, asks_for_approval
from substrate.policy.approvals.release import HeldSecrets, Releaser, check_same_tool
from substrate.policy.approvals.tools import ApprovalTools, AskingTools
from substrate.policy.approvals.webhook import Webhook
from substrate.policy.filters.arguments import PassesFilters
from substrate.policy.filters.judge import Judges
from substrate.policy.filters.output import FitsOutputSchema
from substrate.policy.filters.results import FilterResults
from substrate.policy.filters.settings import FILTERS
from substrate.policy.filters.traces import discreetly, filtered_log
from substrate.policy.grants import rows as grant_rows
from substrate.policy.grants.check import UnderGrant
from substrate.policy.grants.registry import Grants
from substrate.policy.grants.tools import GrantTools
from substrate.policy.limits import accounts
from substrate.policy.limits.bounds import Bounds
from substrate.policy.limits.check import WithinLimits
from substrate.policy.limits.settings import LIMITS
from substrate.policy.limits.stage import UnderBudgets
from substrate.policy.limits.tools import UsageTools
from substrate.policy.oidc.feature import Authenticator
from substrate.policy.pins.check import IsAsPinned
from substrate.policy.pins.registry import PinRegistry
from substrate.policy.pins.tools import PinTools
from substrate.policy.resilience.fallback import absent_is_not_held, stand_in_for_absent
from substrate.policy.resilience.stage import Resilient
from substrate.policy.rules.check import AsEachIssuer, ObeysRules
from substrate.policy.rules.explain import ExplainTools
from substrate.policy.rules.opa import Opa
from substrate.policy.rules.replay import ReplayTools
from substrate.policy.rules.scope import Target
from substrate.policy.rules.settings import OPA_SERVER, RULES
from substrate.store import Transaction


class Governance(Feature):
    def __init__(self, host: Host, stack: AsyncExitStack) -> None:
        self.host = self._host = host
        self.webhook = Webhook(host)
        self.grants = Grants(host.ledger.lineage, host.registry, host.catalogue, host.replicas)
        self._pins = PinRegistry(host.config, host.store, host.replicas, host.catalogue, host.ledger, self.webhook)
        self._opa = Opa()
        self._bounds = Bounds(host.replicas)
        self._judges = Judges(host.registry, host.catalogue)
        stack.push_async_callback(self._pins.close)
        stack.push_async_callback(self._opa.close)
        stack.enter_context(filtered_log(host.config))

        self._under_grant = UnderGrant(host.catalogue, self.grants, host.store)
        self._secrets = HeldSecrets(host.store, host.queue, host.runner, host.vault)
        self._releaser = Releaser(
            host.config,
            host.replicas,
            host.registry,
            host.recall,
            host.recorder,
            host.placement,
            host.queue,
            lambda: host.runner.draining,
            self.webhook,
            self._secrets,
        )
        self.gateway = host.gateway
        self._judges.call_within = self.gateway.call_within
        self._stages = [
            Stage("filters", FilterResults(host.registry, self._judges)),
            Stage("grants", self.grants.stage),
            Stage("resilience", Resilient(self.gateway)),
            Stage("budgets", UnderBudgets(host.store, self._bounds)),
            Stage("output", FitsOutputSchema(host.catalogue)),
        ]
        host.recorder.on_close += [accounts.settle, self._releaser.closed]
        host.retention.add("grants", grant_rows.prune)
        accounts.add_pruners(host.retention)

    def toolsets(self) -> list[object]:
        host = self._host
        return [
            GrantTools(self.grants, host.store),
            PinTools(self._pins, host.store),
            ExplainTools(host.registry, host.gateway),
            ReplayTools(host.config, host.registry, host.catalogue, host.store),
            UsageTools(host.config, host.store, host.registry),
            ApprovalTools(host.registry, host.recorder, host.queue, host.catalogue),
            AskingTools(),
        ]

    def spawn(self, background: Tasks) -> None:
        background.spawn(self._host.queue.serve(approvals.QUEUE, self._releaser.handle))
        background.spawn(self._secrets.run())
        background.spawn(self.webhook.run())

    def access_checks(self, route: Route) -> Iterator[Check]:
        if route.repeatable:
            yield Check("commission", is_commissioned)
        if route.delegated:
            yield Check("grants", self._under_grant, again=self._under_grant.again)

    def checks(self, route: Route) -> Iterator[Check]:
        host, store = self._host, self._host.store
        if route.within and route.tool.idempotent:
            yield Check("tool", note_idempotent)
        pin = IsAsPinned(self._pins)
        yield Check("pin", pin, again=pin)
        if route.name == "substrate.call_answer":
            yield Check("grants.answers", self._under_grant.answering, again=self._under_grant.answering)
        filters = PassesFilters(host.key, store, self._judges)
        yield Check("filters", filters, again=filters.again)
        rules = ObeysRules(store, host.catalogue, self._opa)
        yield Check("rules", rules, again=rules)
        yield Check("issuers", AsEachIssuer(rules), again=AsEachIssuer(rules))
        yield Check("retry", NotRetryOfHeld(store))
        yield Check("absent", absent_is_not_held)
        yield Check("limits", WithinLimits(store, self._bounds))
        yield Check("asking", asks_for_approval)
        yield Check("hold", HoldForApproval(store, host.queue, host.ledger, self.webhook))

    def stages(self, route: Route) -> list[Stage]:
        return self._stages

    def delegation(self) -> Grants:
        return self.grants

    def authenticator(self) -> Authenticator:
        return Authenticator(self._host)

    def goes_by_arguments(self, request: Request, name: str, tool: Tool | None) -> bool:
        config, target = request.config, Target.of(name, tool, request.arguments)
        scopes = [rule.scope for rule in config[RULES]] + ([config[OPA_SERVER].scope] if config[OPA_SERVER] else [])
        scopes += [one.scope for one in config[FILTERS] if "arguments" in one.on]
        return (
            "grants" in request.notes
            or any(scope.reaches(target) for scope in scopes)
            or any(limit.repeats and limit.covers.names(name) for limit in config[LIMITS])
        )

    def stand_in(self, request: Request, trouble: NotDelivered) -> tuple[ProviderHandle, Tool] | None:
        return stand_in_for_absent(request, self._host.catalogue, trouble)

    def edit_refusal(self, request: Request, refusal: Refusal) -> Refusal:
        refusal.record.notes.pop("budgets", None)
        return discreetly(request, refusal)

    def before_start(self, request: Request) -> None:
        if "held_by" in request.notes:
            self.grants.maker_of(request.caller, request.notes)
            check_same_tool(request, request.record.to_claims())

    async def not_started(self, record: CallRecord, error: SubstrateError) -> bool:
        return await self._releaser.hold_again(record, error)

    async def charged_late(self, tx: Transaction, record: CallRecord, settled: int, cost: int) -> None:
        await accounts.settle_late(tx, record.to_claims(), settled, cost)

    async def fetched(self, call: Call) -> Call:
        return await self._releaser.fetched(call)
