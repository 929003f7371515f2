"""The rules would let each agent that delegated the call make it too. Those that would hold it do."""

from copy import copy
from dataclasses import replace

from substrate.kernel.gate import Check
from substrate.kernel.gate.request import Request


class AsEachIssuer:
    def __init__(self, obey_rules: Check) -> None:
        self._obey_rules = obey_rules

    async def __call__(self, request: Request) -> None:
        for issuer in request.issuers:
            theirs = copy(request)
            theirs.agent, theirs.holds = issuer, []
            await self._obey_rules(theirs)
            for hold in theirs.holds:
                if hold not in request.holds:
                    # Approvals are counted by the rule's name, and OPA can ask for others of each agent.
                    taken = any(other.rule == hold.rule for other in request.holds)
                    request.holds.append(replace(hold, rule=f"{hold.rule} (as {issuer.name})") if taken else hold)
