"""Tools that say what the policy would do: with one call, check by check, and with recorded calls under a new config.

Explaining runs the real checks on a dry request. Of a replay, only rights and rules take part.
"""

import asyncio
import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from substrate.base import strictjson
from substrate.base.clock import now_ms, rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import DeclaredAgent, DeclaredGroup
from substrate.config.types import Name, Section
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls import rows
from substrate.kernel.calls.checks.rights import permits
from substrate.kernel.calls.gate import run_checks
from substrate.kernel.calls.request import Hold, Request
from substrate.kernel.calls.route import LOOKUP, OTHERS, Check
from substrate.kernel.feature import Host
from substrate.kernel.ledger.queries import Filter, search
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.kernel.record import CallRecord
from substrate.model.envelope import Draft
from substrate.model.provider import Tool
from substrate.policy.facts import facts_of, target_of
from substrate.policy.grants.chain import issuers_of
from substrate.policy.rules.settings import RULES, Rule, RuleList
from substrate.policy.rules.verdict import judge, reaching
from substrate.policy.scope import Target

_ENVELOPE = ("assurance", "request_hash", "body_hash")
_PAGE = 200
_SECONDS_AT_A_STRETCH = 0.005


class Step(BaseModel):
    check: str
    about: str
    outcome: Literal["passed", "refused", "joined", "not reached"]
    found: JsonObject = {}
    """What it would add to the receipt."""


class Explanation(BaseModel):
    verdict: Literal["allow", "hold", "refuse"]
    error: JsonObject | None
    holds: list[JsonObject]
    joins: str | None
    """The held call that asked the same, and that this one would join."""
    checks: list[Step]


class Proposal(Section):
    rules: RuleList = ()
    agents: dict[Name, DeclaredAgent] = Field(default_factory=dict)
    groups: dict[Name, DeclaredGroup] = Field(default_factory=dict)


class Fate(BaseModel):
    verdict: str
    """`allow`, `hold`, `deny`, `error` (a rule cannot decide) or `not_allowed` (by the rights)."""
    rules: list[str] = []


class Change(BaseModel):
    id: str
    time: str
    agent: str
    tool: str
    now: Fate
    proposed: Fate


class Replayed(BaseModel):
    changes: list[Change] = []
    replayed: int = 0
    refused: int = 0
    """Not replayed, because the gate keeps no arguments of a call that it refuses."""
    pruned: int = 0
    """Not replayed, because the arguments have been pruned."""
    next: int | None = None


@dataclass(frozen=True, slots=True)
class _Past:
    """A call that has ended, and whose arguments are still kept."""

    record: CallRecord
    arguments: JsonObject
    target: Target
    builtin: Tool | None
    listed: Tool | None
    """Its tool as the provider lists it now."""

    def allowed_to(self, agent: Agent) -> bool:
        return agent.state == "active" and permits(agent, self.record.tool, self.builtin, self.arguments)

    def fate(self, rules: Sequence[Rule], parties: Sequence[Agent]) -> Fate:
        record, findings = self.record, []
        enforced = reaching((rule for rule in rules if rule.mode == "enforce"), self.target)
        for agent in parties if enforced else ():
            facts = facts_of(record, agent, record.started_ms, record.tool, self.listed, self.arguments)
            findings += judge(enforced, self.target, facts)
        if refusing := next((finding for finding in findings if finding.refusal), None):
            return Fate(verdict=refusing.then, rules=[refusing.rule])
        holding = sorted({finding.rule for finding in findings if finding.hold})
        return Fate(verdict="hold" if holding else "allow", rules=holding)


_Caller = Annotated[str, Field(description="Who would call.")]
_ToolName = Annotated[str, Field(description="provider.tool")]
_ToolArguments = Annotated[JsonObject | None, Field(description="The call's arguments.")]
_IsSigned = Annotated[bool, Field(description="False for a caller with a token.")]
_DoorName = Annotated[str, Field(description="Such as grpc or mcp.")]
_GrantText = Annotated[str | None, Field(description="A grant to call under.")]
_Proposed = Annotated[JsonObject, Field(description="The proposed config.")]
_Since = Annotated[AwareDatetime | None, Field(description="Nothing earlier than this.")]


class PolicyTools:
    def __init__(self, host: Host) -> None:
        self._host = host

    @builtin("admin.policy_explain", Kind.QUERY, object="agent")
    async def explain(
        self,
        agent: _Caller,
        tool: _ToolName,
        arguments: _ToolArguments = None,
        signed: _IsSigned = True,
        door: _DoorName = "grpc",
        involved: tuple[str, ...] = (),
        grant: _GrantText = None,
        at: AwareDatetime | None = None,
    ) -> Explanation:
        """Say, check by check, whether an agent's call would pass. Nothing is recorded, charged, held or called.

        `involved` are the agents that caused or delegated it, and `at` is the time that the checks are to assume.
        """
        who, when = self._host.registry.roster.active(agent), round(at.timestamp() * 1000) if at else now_ms()
        draft = Draft(tool, strictjson.dump(arguments or {}), grants=grant)
        about = {"agent": "The agent is not paused.", **self._host.gateway.routes.order.checks}
        steps = {
            name: Step(check=name.partition(".")[0], about=text, outcome="not reached") for name, text in about.items()
        }
        holds: Sequence[Hold] = ()
        error = join = None
        at_check = "agent"
        try:
            self._host.registry.current(caller := Caller(agent, door, did=who.did))
            at_check = "signature"
            request = self._host.gateway.dry_request(caller, who, draft, when)
            request.record.involve(*involved)
            for check in _checks_of(request):
                at_check = check.name if check.name in steps else OTHERS
                before = copy.deepcopy(request.record.to_claims())
                try:
                    join = await run_checks(request, [check])
                finally:
                    found = _added(before, request.record.to_claims()) if check.name != LOOKUP else {}
                    steps[at_check].found |= {name: value for name, value in found.items() if name not in _ENVELOPE}
                    holds = request.holds
                if join:
                    break
                # We cannot sign for the agent, so the signature is ours until it has been checked.
                if signed and check.name == "body":
                    request.record.assurance = "signed"
        except SubstrateError as refusal:
            error = refusal.to_json()
        for name, step in steps.items():
            step.outcome = "passed"
            if name == at_check and (error or join):
                step.outcome = "refused" if error else "joined"
                break
        if not (steps[OTHERS].outcome in ("refused", "joined") or steps[OTHERS].found):
            del steps[OTHERS]
        return Explanation(
            verdict="refuse" if error else "hold" if holds else "allow",
            error=error,
            holds=[{"rule": hold.rule, "approvers": hold.approvers, "approvals": hold.needed} for hold in holds],
            joins=join and join.call_id,
            checks=list(steps.values()),
        )

    @builtin("admin.policy_test", Kind.QUERY)
    async def test(
        self,
        config: _Proposed,
        since: _Since = None,
        cursor: Annotated[int, Field(ge=1, lt=2**53)] | None = None,
    ) -> Replayed:
        """List the recorded calls, newest first, that a config's `rules`, `agents` and `groups` would treat otherwise.

        Ask again with the page's `next` as `cursor` until that is null.
        """
        proposal, roster = _read(config), self._host.registry.roster
        wanted = Filter(since=rfc3339(round(since.timestamp() * 1000)) if since else None)
        found = await search(self._host.store, wanted, cursor=cursor, limit=_PAGE, oldest_first=False)
        page, rested = Replayed(next=found.next), time.monotonic()
        for claims in (entry.claims for entry in found.entries):
            if time.monotonic() - rested > _SECONDS_AT_A_STRETCH:
                await asyncio.sleep(0.001)
                rested = time.monotonic()
            if past := await self._recall(CallRecord.from_claims(claims)):
                page.replayed += 1
                if change := _change(past, claims["time"], self._host.config()[RULES], roster, proposal):
                    page.changes.append(change)
            elif claims["state"] == "refused":
                page.refused += 1
            else:
                page.pruned += 1
        return page

    async def _recall(self, record: CallRecord) -> _Past | None:
        if not (body := (await rows.load_kept(self._host.store, record.id)).body):
            return None
        arguments, catalogue = strictjson.parse(body, max_depth=strictjson.DEEPEST), self._host.catalogue
        builtin = catalogue.builtin(record.tool)
        target = await target_of(self._host, record.tool, builtin, arguments)
        return _Past(record, arguments, target, builtin, catalogue.known(record.tool, record.agent))


def _checks_of(request: Request) -> Iterator[Check]:
    yield from request.route.checks
    yield from request.route.checks  # the last of those has put it on the route to its tool


def _added(before: JsonObject, after: JsonObject) -> JsonObject:
    changed = {name: value for name, value in after.items() if before.get(name) != value}
    return {
        name: _added(before[name], value) if isinstance(before.get(name), dict) else value
        for name, value in changed.items()
    }


def _read(config: JsonObject) -> Proposal:
    try:
        return Proposal.model_validate(config)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"The config is wrong at {where}: {fault['msg']}.") from None


def _change(past: _Past, ended: str, rules: Sequence[Rule], roster: Roster, proposal: Proposal) -> Change | None:
    record = past.record
    parties = [roster.agents[name] for name in (*issuers_of(record), record.agent)]  # it rests on the first one's right
    future = [_as_proposed(agent, roster, proposal) for agent in parties]
    now, proposed = past.fate(rules, parties), past.fate(proposal.rules, future)
    # If neither config gives the right, an OIDC group may have, and the rules are still worth comparing.
    match past.allowed_to(parties[0]), past.allowed_to(future[0]):
        case True, False:
            proposed = Fate(verdict="not_allowed")
        case False, True:
            now = Fate(verdict="not_allowed")
    if now == proposed:
        return None
    return Change(id=record.id, time=ended, agent=record.agent, tool=record.tool, now=now, proposed=proposed)


def _as_proposed(agent: Agent, roster: Roster, proposal: Proposal) -> Agent:
    """What loading the config would make of it."""
    if agent.state == "revoked":
        return agent
    if declared := proposal.agents.get(agent.name):
        agent = replace(agent, state="active", groups=declared.groups, allow=declared.allow)
    elif agent.declared:
        return replace(agent, state="removed")
    groups: Mapping[str, tuple[str, ...]] = {
        **{name: group.allow for name, group in roster.groups.items() if not group.declared},
        **{name: group.allow for name, group in proposal.groups.items()},
    }
    shared = (pattern for name in agent.groups for pattern in groups.get(name, ()))
    return replace(agent, rights=Rights([*agent.allow, *shared]))
