"""A request with no idempotency key is not the retry of a call that is held, or was until a few minutes ago.

It comes before the limits, which the first call may have used up. It does not ask whether a rule holds this request
too: one that goes by the time may have ceased to, and the retry would then run beside the call that still waits.
"""

from substrate.kernel.calls.retries import JOINABLE_MS, Retry
from substrate.kernel.gate.request import Request
from substrate.policy.approvals import rows
from substrate.policy.approvals.tools import TOOL
from substrate.policy.resilience.settings import IS_FALLBACK
from substrate.policy.rules.scope import Target
from substrate.policy.rules.settings import OPA_SERVER, RULES
from substrate.store import Reader


class NotRetryOfHeld:
    def __init__(self, store: Reader) -> None:
        self._store = store

    async def __call__(self, request: Request) -> None:
        if request.header.idempotency_key or not _may_have_been_held(request):
            return
        earlier = await rows.asked_before(self._store, likeness(request))
        if earlier and (earlier.ended_ms is None or earlier.ended_ms > request.now_ms - JOINABLE_MS):
            raise Retry(earlier.id)


def likeness(request: Request) -> str:
    """The same words in another project's folder are another request."""
    tool = f"{request.header.tool} in {request.slot.project!a}" if request.slot.project else request.header.tool
    return rows.likeness(request.caller.principal, tool, request.arguments, request.header.grants)


def _may_have_been_held(request: Request) -> bool:
    config, tool = request.config, request.header.tool
    if not request.tool.recorded or (request.header.meta or {}).get(IS_FALLBACK):
        return False
    scopes = [rule.scope for rule in config[RULES] if rule.then == "hold"] + (
        [config[OPA_SERVER].scope] if config[OPA_SERVER] else []
    )
    return tool == TOOL or any(scope.reaches(Target.of(tool, request.tool, request.arguments)) for scope in scopes)
