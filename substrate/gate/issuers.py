"""The rules would let each agent that delegated the call make it too. Those that would hold it do."""

from copy import copy

from substrate.gate import Check
from substrate.gate.request import Request


class AsEachIssuer:
    def __init__(self, obey_rules: Check) -> None:
        self._obey_rules = obey_rules

    async def __call__(self, request: Request) -> None:
        for issuer in request.issuers:
            theirs = copy(request)
            theirs.agent, theirs.holds = issuer, []
            await self._obey_rules(theirs)
            request.holds += [hold for hold in theirs.holds if hold not in request.holds]
