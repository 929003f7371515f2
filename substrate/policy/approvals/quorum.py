"""Who may approve a held call, and when enough have. No I/O."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent
from substrate.kernel.calls.request import Hold

RIGHT = "admin.approve"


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


def may_decide(agent: Agent, tool: str, holds: Iterable[Hold]) -> bool:
    return agent.rights.allows(RIGHT, tool) and any(hold.counts(agent) for hold in holds)


def missing(holds: Iterable[Hold], given: Collection[Approval]) -> dict[str, int]:
    """How many more approvals each rule wants. Empty once the call may run."""
    wanted = {hold.rule: hold.needed - sum(hold.rule in approval.rules for approval in given) for hold in holds}
    return {rule: count for rule, count in wanted.items() if count > 0}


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
