"""A call of `substrate.approval` is held on its own terms. The arguments have passed its schema."""

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.gate.request import Request
from substrate.policy.approvals.quorum import Hold
from substrate.policy.approvals.tools import TOOL


async def asks_for_approval(request: Request) -> None:
    if request.header.tool != TOOL:
        return
    # What an operator has loaded may ask on anyone's behalf. To take up people's time at will is a right.
    if request.caller.door != WITHIN and not request.agent.rights.allows(TOOL):
        raise SubstrateError(Reason.NOT_ALLOWED, f"You may not call {TOOL}. Ask an operator for the right.")
    terms = request.arguments
    request.holds.append(
        Hold("asked", terms.get("approvers", ()), int(terms.get("approvals", 1)), terms.get("expires"))
    )
    request.involve(*terms.get("excluded", ()))
