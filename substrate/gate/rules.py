"""No rule denies the call. Those that hold it are noted for the last check."""

from datetime import UTC, datetime

from substrate.errors import Reason, SubstrateError
from substrate.expressions import Undecided
from substrate.gate.request import Request
from substrate.strictjson import JsonObject


async def obey_rules(request: Request) -> None:
    for rule in request.config.settings.rules:
        if not rule.covers.names(request.header.tool):
            continue
        try:
            if rule.condition and not rule.condition.holds(facts_of(request)):
                continue
        except Undecided as why:
            raise SubstrateError(
                Reason.DENIED, f"The rule {rule.name} cannot decide, as {why}.", {"rule": rule.name}
            ) from None
        if rule.then == "deny":
            raise SubstrateError(Reason.DENIED, f"The rule {rule.name} denies this call.", {"rule": rule.name})
        request.holds.append(rule.hold)


def facts_of(request: Request) -> JsonObject:
    return {
        "agent": {"name": request.agent.name, "groups": list(request.agent.groups)},
        "call": {"tool": request.header.tool, "signed": request.assurance == "signed", "door": request.caller.door},
        "args": request.arguments,
        "now": datetime.fromtimestamp(request.now_ms / 1000, UTC),
    }
