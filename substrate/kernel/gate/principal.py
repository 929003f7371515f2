"""An agent behind a peer does not reach what belongs to the peer as a whole, and so to all its agents at once."""

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.gate.request import Request


def _builtins(names: str) -> frozenset[str]:
    return frozenset(f"substrate.{name}" for name in names.split())


# A personal tool that is not named here is refused, so that a new one cannot mix callers up by being forgotten.
KEPT_APART = _builtins(
    "approval call_get call_cancel call_answer call_list memory_get memory_put memory_delete memory_list "
    "memory_history memory_watch memory_acquire memory_renew memory_release"
)
SAME_FOR_ALL = _builtins(
    "usage directory find_tools doors handovers didcomm_address protocol_list protocol_get workflow_check "
    "workflow_tools"
)
# These take a right, but what they make or reuse is the calling agent's own.
ALSO_PERSONAL = _builtins("conversation_open subscribe workflow_fork")
# A run's conversation is the run's own, and it alone is told the outcome.
OF_RUNS = _builtins("conversation_open conversation_cancel")


async def keeps_to_its_own(request: Request) -> None:
    caller, tool = request.caller, request.header.tool
    if caller.behind is None or (caller.door == WITHIN and tool in OF_RUNS):
        return
    if tool in ALSO_PERSONAL or (request.tool.personal and tool not in KEPT_APART and tool not in SAME_FOR_ALL):
        raise SubstrateError(
            Reason.NOT_ALLOWED,
            f"{tool} acts on what belongs to {caller.name} as a whole, so {caller.principal} may not call it. "
            "Use your own broker's, or ask to be enrolled at this one.",
        )
    if tool == "substrate.send" and request.arguments.get("speaker") not in (None, caller.behind):
        message = f"{caller.principal} may not write as another agent of {caller.name}. Leave `speaker` out."
        raise SubstrateError(Reason.NOT_ALLOWED, message)
