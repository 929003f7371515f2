"""Recorded calls, judged by the config in force and by a proposed one. Only rights and rules take part."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import DeclaredAgent, DeclaredGroup
from substrate.config.types import Name, Section
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls import rows
from substrate.kernel.calls.checks.rights import permits
from substrate.kernel.feature import Host
from substrate.kernel.ledger.queries import Filter, search
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.kernel.record import CallRecord
from substrate.model.provider import Tool
from substrate.policy.facts import facts_of, target_of
from substrate.policy.grants.chain import issuers_of
from substrate.policy.rules.settings import RULES, Rule, Rules
from substrate.policy.rules.verdict import judge, reaching
from substrate.policy.scope import Target

_PAGE = 200
_SECONDS_AT_A_STRETCH = 0.005


class Proposal(Section):
    rules: Rules = ()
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


_Proposed = Annotated[JsonObject, Field(description="The proposed config.")]
_Since = Annotated[AwareDatetime | None, Field(description="Nothing earlier than this.")]


class ReplayTools:
    def __init__(self, host: Host) -> None:
        self._host = host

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
