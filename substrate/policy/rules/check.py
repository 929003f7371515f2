"""No rule denies the call, nor does the OPA server. Those that hold it are noted for a later check."""

from collections.abc import Awaitable, Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import partial

from substrate.base.clock import rfc3339
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls import rows
from substrate.kernel.calls.request import Request
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.provider import Tool
from substrate.policy.rules.answers import answer_in
from substrate.policy.rules.defaults import readings_of
from substrate.policy.rules.opa import Opa
from substrate.policy.rules.scope import DECISIONS, Target
from substrate.policy.rules.settings import OPA_SERVER, RULES, Rule
from substrate.policy.rules.verdict import Finding, facts, judge
from substrate.store import Reader


class AsEachIssuer:
    def __init__(self, obey_rules: Callable[[Request], Awaitable[None]]) -> None:
        self._obey_rules = obey_rules

    async def __call__(self, request: Request) -> None:
        for issuer in request.issuers:
            theirs = copy(request)
            theirs.agent, theirs.holds = issuer, ()
            await self._obey_rules(theirs)
            for hold in theirs.holds:
                if hold not in request.holds:
                    # Approvals are counted by the rule's name, and OPA can ask for others of each agent.
                    taken = any(other.rule == hold.rule for other in request.holds)
                    request.holds += (replace(hold, rule=f"{hold.rule} (as {issuer.name})") if taken else hold,)


FINDINGS = "rules"
"""The claim in which a dry request is told what each rule said."""


class ObeysRules:
    def __init__(self, store: Reader, catalogue: Catalogue, opa: Opa) -> None:
        self._store = store
        self._catalogue = catalogue
        self._opa = opa

    async def __call__(self, request: Request) -> None:
        config = request.config
        if not (config[RULES] or config[OPA_SERVER]):
            return
        await self._judge(request, config[RULES])
        if (answer := await answer_in(request, self._store, self._catalogue)) and answer.as_call:
            await self._judge(answer.as_call, [rule for rule in config[RULES] if answer.is_read_by(rule.condition)])

    async def _judge(self, request: Request, rules: Iterable[Rule]) -> None:
        config = request.config
        target = Target.of(request.header.tool, request.tool, request.arguments)
        if target.tool in DECISIONS:
            target = await with_decided(self._store, target, request.arguments)
        _obey(request, list(judge(rules, target, partial(facts_of, request, request.tool))))
        if config[OPA_SERVER] and config[OPA_SERVER].scope.reaches(target):
            for known in facts_of(request, request.tool):
                finding = await self._opa.ask(
                    config[OPA_SERVER], request.config.folder, _question(request, target, known)
                )
                if not finding.hold or config[OPA_SERVER].scope.can_hold(target):
                    _obey(request, [finding])


async def with_decided(db: Reader, target: Target, arguments: JsonObject) -> Target:
    """The object of a decision is the tool of the call that it decides, and one right covers both kinds."""
    decided = await rows.load(db, arguments["id"]) if "\0" not in arguments["id"] else None
    return replace(target, right=DECISIONS[0], object=decided.tool if decided else None)


def facts_of(request: Request, tool: Tool | None) -> list[JsonObject]:
    """For each reading of the call."""
    known = facts(
        request.agent,
        request.header.tool,
        request.arguments,
        signed=request.assurance == "signed",
        door=request.caller.door,
        involved=list(request.record.involved),
        now_ms=request.now_ms,
    )
    return [known | {"args": reading} for reading in readings_of(tool, request.arguments)]


def _obey(request: Request, findings: list[Finding]) -> None:
    """Every rule is heard before one refuses, so that the receipt of a refusal has its observations too."""
    claims = request.claims
    for finding in findings:
        if request.dry:
            whose = "" if request.agent.name == request.caller.name else f" (as {request.agent.name})"
            said = finding.then + " (observed)" * finding.observed
            claims.setdefault(FINDINGS, {})[finding.rule + whose] = said
        elif finding.observed and finding.then != "allow":
            claims.setdefault("observed", {})[finding.rule] = finding.then
    for finding in findings:
        if finding.refusal and not finding.observed:
            claims["denied_by"] = finding.rule
            raise finding.refusal
    for finding in findings:
        if finding.hold and not finding.observed and finding.hold not in request.holds:
            # Approvals are counted by the rule's name, and OPA can ask for others for each reading.
            taken = any(other.rule == finding.hold.rule for other in request.holds)
            name = f"{finding.hold.rule} ({len(request.holds) + 1})" if taken else finding.hold.rule
            request.holds += (replace(finding.hold, rule=name),)


def _question(request: Request, target: Target, known: JsonObject) -> JsonObject:
    call = known["call"] | {"object": target.object, "dry": request.dry}
    return known | {"call": call, "now": rfc3339(request.now_ms)}
