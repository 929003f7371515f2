"""Who may approve a held call, which approvals still count, and when there are enough."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent
from substrate.kernel.calls.request import Hold
from substrate.kernel.feature import Host
from substrate.kernel.record import CallRecord, Note
from substrate.policy.scope import APPROVE
from substrate.store import Reader, Transaction

APPROVED = Note[list[JsonObject]]("approvals")
"""The approvals that a call was released or refused with."""

# A token that has only run out was good when it was shown, so its expiry is judged as of a time before any.
_BEFORE_ANY_EXPIRY = 0


@dataclass(frozen=True, slots=True)
class Approval:
    agent: str
    call: str
    """The call of `admin.approve`, whose envelope and receipt are the signed decision."""
    rules: Sequence[str]
    """Those that it counts towards."""
    involved: Sequence[str] = ()
    """Who caused the decision, and so may not approve as well."""
    caller: JsonObject | None = None
    """The credential that it was given with, which is checked again before the call runs."""


@dataclass(frozen=True, slots=True)
class Held:
    """A call that waits for approval."""

    record: CallRecord
    expires_ms: int
    holds: Sequence[Hold]
    caller: JsonObject
    given: Sequence[Approval]

    @property
    def missing(self) -> dict[str, int]:
        """How many more approvals each rule wants. Empty once the call may run."""
        wanted = {hold.rule: hold.needed - sum(hold.rule in one.rules for one in self.given) for hold in self.holds}
        return {rule: count for rule, count in wanted.items() if count > 0}

    @property
    def summary(self) -> JsonObject:
        """For a note in the ledger, or a notice."""
        return {"call": self.record.id, "agent": self.record.agent, "tool": self.record.tool}

    def may_be_decided_by(self, agent: Agent) -> bool:
        return agent.rights.allows(APPROVE, self.record.tool) and any(hold.counts(agent) for hold in self.holds)

    def decided(self) -> CallRecord:
        """Its record, with the approvals as they are now. One that was held again still has those that it had then."""
        record = self.record.copy()
        APPROVED.drop(record)
        if self.given:
            keys = ("agent", "call", "rules", "involved")
            APPROVED.set(record, [{key: getattr(one, key) for key in keys} for one in self.given])
        return record


def check_independent(new: Approval, asking: Collection[str], given: Collection[Approval]) -> None:
    """`asking` has the held call's agent, and all that caused or delegated that call."""
    deciding = {new.agent, *new.involved}
    if deciding & set(asking):
        raise SubstrateError(
            Reason.NOT_ALLOWED, "You made, caused or delegated this call, so somebody else has to approve it."
        )
    if any(approval.agent in deciding for approval in given):
        raise SubstrateError(Reason.CONFLICT, "You have approved this call already. It needs somebody else too.")
    if any(new.agent in approval.involved for approval in given):
        raise SubstrateError(Reason.CONFLICT, "You caused an approval of this call. It needs somebody else too.")


async def review(host: Host, db: Reader, held: Held) -> tuple[Held, list[tuple[str, str]]]:
    """The call with the approvals that stand, and each approver whose own has lapsed, with the reason."""
    standing, lapses = [], []
    for approval in held.given:
        stored = approval.caller or await _caller_by_receipt(host, db, approval)
        try:
            caller = replace(host.registry.recall(stored), lasting=False)
            agent = host.registry.roster.current(caller, _BEFORE_ANY_EXPIRY)
        except SubstrateError as error:
            lapses.append((approval.agent, error.reason))
            continue
        rules = [hold.rule for hold in held.holds if hold.rule in approval.rules and hold.counts(agent)]
        if rules and agent.rights.allows(APPROVE, held.record.tool):
            standing.append(replace(approval, rules=rules))
        else:
            lapses.append((approval.agent, Reason.NOT_ALLOWED))
    return replace(held, given=standing), lapses


async def note_lapses(host: Host, tx: Transaction, held: Held, lapses: Iterable[tuple[str, str]]) -> None:
    for approver, reason in lapses:
        await host.ledger.add_note(tx, "approval_lapsed", held.summary | {"approver": approver, "reason": reason})


async def _caller_by_receipt(host: Host, db: Reader, approval: Approval) -> JsonObject:
    """For an approval that was stored without its caller. The groups that a JWT gave are not in the receipt."""
    receipt = await host.ledger.receipt(approval.call, db)
    claims = receipt.claims if receipt else {}
    kind, _, name = claims.get("credential", "").partition(":")
    token_id = name if kind == "token" else None
    return {"name": approval.agent, "door": "", "did": claims.get("did"), "token_id": token_id, "vouched": None}
