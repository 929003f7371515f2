"""The rules as a check: none denies the call, nor does the OPA server. Their holds are left for `approvals`."""

from collections.abc import Awaitable, Iterable, Iterator, Sequence
from dataclasses import replace

from substrate.base.clock import rfc3339
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls.request import Hold, Request
from substrate.kernel.calls.route import Check, Route
from substrate.kernel.feature import Feature, Host
from substrate.kernel.record import Note
from substrate.model.provider import Tool
from substrate.model.toolschema import input_schema
from substrate.policy.facts import ANSWER, NAMES, answer_in, facts_of, may_have_issuers, target_of
from substrate.policy.rules.opa import Opa
from substrate.policy.rules.settings import OPA_SERVER, RULES, Rule
from substrate.policy.rules.tools import PolicyTools
from substrate.policy.rules.verdict import Finding, judge, reaching
from substrate.policy.scope import DECISIONS, Target, has_one_target

DENIED_BY = Note[str]("denied_by")
OBSERVED = Note[dict[str, str]]("observed")
"""By name, what each observing rule would have done, unless that is to allow."""
FINDINGS = Note[dict[str, str]]("rules")
"""For a request that is only being explained: what each rule said."""


class Rules(Feature):
    """Gives each route the rules that can reach its tool. It owns the connections to the OPA server."""

    settings = (RULES, OPA_SERVER)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._opa = Opa()

    def toolsets(self) -> list[object]:
        return [PolicyTools(self.host)]

    def checks(self, route: Route) -> Iterator[Check]:
        rules = _RouteRules(self.host, self._opa, route)
        if rules.apply:
            yield Check("rules", rules.for_caller, again=rules.for_caller)
        if rules.apply and may_have_issuers(route):
            yield Check("issuers", rules.for_issuers, again=rules.for_issuers)

    def goes_by_arguments(self, request: Request, name: str, tool: Tool | None) -> bool:
        target, config = Target.of(name, tool, request.arguments), request.config
        return any(one.scope.reaches(target) for one in (*config[RULES], config[OPA_SERVER]) if one)

    async def close(self) -> None:
        await self._opa.close()


class _RouteRules:
    """The rules that can reach one route's tool, with all that is the same for each of its calls worked out."""

    def __init__(self, host: Host, opa: Opa, route: Route) -> None:
        name, tool, server = route.name, route.tool, route.config[OPA_SERVER]
        self._host = host
        self._opa = opa
        # An answer falls under the rules of whichever tool asked.
        self._rules = [rule for rule in route.config[RULES] if name == ANSWER or rule.scope.may_reach(name, tool)]
        self._server = server if server and (name == ANSWER or server.scope.may_reach(name, tool)) else None
        self.apply = bool(self._rules or self._server)
        self._waits = bool(self._server) or name in (ANSWER, *DECISIONS)

        self._target = Target.of(name, tool, {}) if has_one_target(name, tool) else None
        self._reaching = reaching(self._rules, self._target) if self._target else []
        read = {path[0] for rule in self._rules if rule.condition for path in rule.condition.paths}
        self._names = read if self._target else NAMES
        # The schema's check has left arguments that fit, and those read as they are unless there is more to add.
        unchecked = Rights(route.config.settings.unchecked).allows(name)
        as_sent = self.apply and self._target and not (unchecked or tool.readings or input_schema(tool).has_defaults)
        self._read_by = None if as_sent else tool

    def for_caller(self, request: Request) -> Awaitable[None] | None:
        if self._waits:
            return self._wait_for_caller(request)
        name, arguments, agent = request.header.tool, request.arguments, request.agent
        target = self._target or Target.of(name, request.tool, arguments)
        rules = self._reaching if self._target else reaching(self._rules, target)
        if rules:
            facts = facts_of(request.record, agent, request.now_ms, name, self._read_by, arguments, self._names)
            findings = judge(rules, target, facts)
            if findings or request.dry:
                request.holds = _obey(request, agent, findings, request.holds, rules)
        return None

    def for_issuers(self, request: Request) -> Awaitable[None] | None:
        """The rules would let each agent that delegated the call make it too. Those that would hold it do."""
        return self._wait_for_issuers(request) if request.issuers else None

    async def _wait_for_caller(self, request: Request) -> None:
        request.holds = await self._holds(request, request.agent, request.holds)

    async def _wait_for_issuers(self, request: Request) -> None:
        for issuer in request.issuers:
            for hold in await self._holds(request, issuer, ()):
                request.holds = _with_hold(request.holds, hold, f"as {issuer.name}")

    async def _holds(self, request: Request, agent: Agent, holds: tuple[Hold, ...]) -> tuple[Hold, ...]:
        """`holds` and those that the call would get as this agent's. Raises if it would be refused."""
        calls = [(request.header.tool, request.tool, request.arguments, self._rules)]
        answer = await answer_in(request, self._host) if request.header.tool == ANSWER else None
        if answer and answer.tool and answer.names:
            concerned = [rule for rule in self._rules if answer.is_read_by(rule.condition)]
            calls.append((answer.asked.tool, answer.tool, answer.arguments, concerned))
        for name, tool, arguments, candidates in calls:
            target = await target_of(self._host, name, tool, arguments)
            rules, server = reaching(candidates, target), self._server
            asked = server and server.scope.reaches(target)
            readings = facts_of(request.record, agent, request.now_ms, name, tool, arguments) if rules or asked else []
            holds = _obey(request, agent, judge(rules, target, readings), holds, rules)
            for facts in readings if asked else ():
                assert server
                call = facts["call"] | {"object": target.object, "dry": request.dry}
                question = facts | {"call": call, "now": rfc3339(request.now_ms)}
                finding = await self._opa.ask(server, request.config.folder, question)
                if not finding.hold or server.scope.can_hold(target):
                    holds = _obey(request, agent, [finding], holds)
        return holds


def _obey(
    request: Request,
    agent: Agent,
    findings: Sequence[Finding],
    holds: tuple[Hold, ...],
    asked: Iterable[tuple[Rule, Target]] = (),
) -> tuple[Hold, ...]:
    """Raises the first refusal, or adds to `holds`. All is noted first, so that a refusal has its observations too."""
    if request.dry:
        whose = "" if agent.name == request.caller.name else f" (as {agent.name})"
        allowing = [Finding(rule.name, "allow", rule.mode == "observe") for rule, _ in asked]
        verdicts = {one.rule + whose: one.then + " (observed)" * one.observed for one in (*allowing, *findings)}
        if verdicts:
            FINDINGS.set(request, FINDINGS.get(request, {}) | verdicts)
    elif observed := {one.rule: str(one.then) for one in findings if one.observed and one.then != "allow"}:
        OBSERVED.set(request, OBSERVED.get(request, {}) | observed)
    for finding in findings:
        if finding.refusal and not finding.observed:
            DENIED_BY.set(request, finding.rule)
            raise finding.refusal
        if finding.hold and not finding.observed:
            holds = _with_hold(holds, finding.hold, str(len(holds) + 1))
    return holds


def _with_hold(holds: tuple[Hold, ...], new: Hold, distinction: str) -> tuple[Hold, ...]:
    """Approvals are counted by the rule's name, and OPA can ask for others for each agent and each reading."""
    if new in holds:
        return holds
    taken = any(other.rule == new.rule for other in holds)
    return *holds, replace(new, rule=f"{new.rule} ({distinction})") if taken else new
