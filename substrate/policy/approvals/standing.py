"""Which of a held call's approvals still count. An approval is only as good as its approver is now."""

from dataclasses import dataclass, replace

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.registry import Registry
from substrate.kernel.ledger.ledger import Ledger
from substrate.policy.approvals.quorum import RIGHT, Approval
from substrate.policy.approvals.rows import Held
from substrate.store import Reader, Transaction

# A token that has only run out was good when it was shown, so its expiry is judged as of a time before any.
_BEFORE_ANY_EXPIRY = 0


@dataclass(frozen=True, slots=True)
class Lapse:
    approval: Approval
    why: str


class Approvers:
    def __init__(self, registry: Registry, ledger: Ledger) -> None:
        self._registry = registry
        self._ledger = ledger

    async def review(self, db: Reader, held: Held) -> tuple[Held, list[Lapse]]:
        """The call with the approvals that stand, and those that do not."""
        standing, lapses = [], []
        for approval in held.given:
            caller = approval.caller or await self._caller_by_receipt(db, approval)
            try:
                standing.append(replace(approval, rules=self._rules_met(held, approval, caller)))
            except SubstrateError as error:
                lapses.append(Lapse(approval, error.reason))
        return replace(held, given=standing), lapses

    async def note(self, tx: Transaction, held: Held, lapses: list[Lapse]) -> None:
        for lapse in lapses:
            facts = {"call": held.id, "agent": held.agent, "tool": held.tool, "approver": lapse.approval.agent}
            await self._ledger.add_note(tx, "approval_lapsed", facts | {"reason": lapse.why})

    def _rules_met(self, held: Held, approval: Approval, caller: JsonObject) -> list[str]:
        agent = self._registry.roster.current(replace(self._registry.recall(caller), lasting=False), _BEFORE_ANY_EXPIRY)
        rules = [hold.rule for hold in held.holds if hold.rule in approval.rules and hold.counts(agent)]
        if not (rules and agent.rights.allows(RIGHT, held.tool)):
            raise SubstrateError(Reason.NOT_ALLOWED, f"{agent.name} may no longer approve this call.")
        return rules

    async def _caller_by_receipt(self, db: Reader, approval: Approval) -> JsonObject:
        """For an approval that was stored without its caller. The groups that a JWT gave are not in the receipt."""
        receipt = await self._ledger.receipt(approval.call, db)
        claims = receipt.claims if receipt else {}
        kind, _, name = claims.get("credential", "").partition(":")
        token_id = name if kind == "token" else None
        return {"name": approval.agent, "door": "", "did": claims.get("did"), "token_id": token_id, "vouched": None}
