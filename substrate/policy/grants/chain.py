"""A grant with agents for its keys, and whether it stands. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import TypeAlias

from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.expressions import Expression
from substrate.base.strictjson import JsonObject
from substrate.config.types import check_pattern
from substrate.kernel.agents.agent import Caller
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.kernel.agents.vouched import rights_within
from substrate.kernel.record import Note, Noted
from substrate.model.lineage import Lineage
from substrate.policy.facts import NAMES
from substrate_identity import Grant, IdentityError
from substrate_identity.grants import Link

Revocations: TypeAlias = Mapping[str, Collection[str]]
"""For a link's id, who has revoked it."""

AS_OPERATOR = ""
"""Stands among those for whoever used `admin.grant_revoke`."""
GRANTS = Note[list[JsonObject]]("grants")
"""The `Chain.claim` of the chain that a call is made under."""

NEVER_DELEGATED = frozenset(
    f"admin.{tool}"
    for tool in (
        # A decision is its maker's own.
        *("approve", "deny", "approvals"),
        # The rights and credentials that these hand out would outlive the grant.
        *("agent_add", "agent_allow", "agent_rotate", "group_allow", "token_create"),
    )
)


class _Combined(Rights):
    """It has no patterns of its own, so it `includes` nothing that could be handed out for good."""

    def __init__(self, parts: Sequence[Rights], combine: Callable[[Iterable[bool]], bool]) -> None:
        super().__init__(())
        self._parts = parts
        self._combine = combine

    def names(self, tool: str) -> bool:
        return self._combine(part.names(tool) for part in self._parts)

    def allows(self, tool: str, thing: str | None = None) -> bool:
        return self._combine(part.allows(tool, thing) for part in self._parts)

    def reaches(self, provider: str) -> bool:
        return self._combine(part.reaches(provider) for part in self._parts)


class AnyOf(_Combined):
    def __init__(self, *parts: Rights) -> None:
        super().__init__(parts, any)


class Delegated(_Combined):
    """What the root and every link allow."""

    def __init__(self, root: Rights, *links: Rights) -> None:
        super().__init__((root, *links), all)

    def names(self, tool: str) -> bool:
        return tool not in NEVER_DELEGATED and super().names(tool)

    def allows(self, tool: str, thing: str | None = None) -> bool:
        return tool not in NEVER_DELEGATED and super().allows(tool, thing)


@dataclass(frozen=True, slots=True)
class Step:
    """One link."""

    id: str
    issuer: str
    issuer_did: str
    holder: str
    holder_did: str
    allow: Sequence[str]
    expires_ms: int
    when: str | None = None
    budget: str | None = None
    onward: bool = False

    def refusal(self, why: str, state: str | None = None, reason: Reason = Reason.NOT_ALLOWED) -> SubstrateError:
        details = {"grant": self.id} | ({"state": state} if state else {})
        return SubstrateError(reason, f"The grant from {self.issuer} to {self.holder} {why}", details)


@dataclass(frozen=True)
class Chain:
    """The steps of one delegation, from the first issuer to the holder."""

    steps: tuple[Step, ...]

    @classmethod
    def of(cls, text: str, broker: Lineage, roster: Roster) -> Chain:
        """Raises BAD_GRANT."""
        try:
            links = Grant.parse(text).links
        except IdentityError as error:
            raise bad_grant(str(error)) from None
        if links[0].broker not in broker.dids:
            raise bad_grant(f"The grant is for another broker. Ask its issuer for one that names {broker.current}.")
        chain = cls(tuple(_step(link, roster) for link in links))
        for step in chain.steps:
            check_terms(step.allow, step.when)
        return chain

    @classmethod
    def from_claim(cls, claim: Iterable[JsonObject]) -> Chain:
        return cls(tuple(Step(**step) for step in claim))

    @cached_property
    def claim(self) -> list[JsonObject]:
        """For a receipt. It holds all that is needed to judge the call again."""
        names = [field.name for field in fields(Step)]
        return [{name: value for name in names if (value := getattr(step, name))} for step in self.steps]

    @property
    def last(self) -> Step:
        return self.steps[-1]

    @property
    def issuers(self) -> list[str]:
        return [step.issuer for step in self.steps]

    @property
    def parties(self) -> list[str]:
        """Those who may revoke its last link."""
        return [*self.issuers, self.last.holder]

    @property
    def expires_ms(self) -> int:
        return min(step.expires_ms for step in self.steps)

    def prefixes(self) -> list[Chain]:
        """The chain of each link."""
        return [Chain(self.steps[: count + 1]) for count in range(len(self.steps))]

    def rights(self, roster: Roster, caller: Caller) -> Delegated:
        links = [rights_within(tuple(step.allow), None) for step in self.steps]
        if caller.vouched and caller.vouched.providers is not None:
            links.append(rights_within(("*", "admin.*"), caller.vouched.providers))
        root = roster.agents.get(self.steps[0].issuer)  # a node may learn of a deposit a moment before its agents
        return Delegated(root.rights if root else Rights(()), *links)

    def fault(self, roster: Roster, revocations: Revocations, now_ms: int | None) -> SubstrateError | None:
        """Why it allows nothing now, if that is so. With no time given, its expiry is left aside."""
        may_revoke = {AS_OPERATOR}
        for step in self.steps:
            may_revoke |= {step.issuer, step.holder}
            if not may_revoke.isdisjoint(revocations.get(step.id, ())):
                return step.refusal("was revoked. Ask for a new one.", "revoked")
            if now_ms is not None and step.expires_ms <= now_ms:
                return step.refusal(f"expired at {rfc3339(step.expires_ms)}. Ask for a new one.", "expired")
            for name, did in ((step.issuer, step.issuer_did), (step.holder, step.holder_did)):
                agent = roster.agents.get(name)
                if agent is None or agent.state != "active":
                    return step.refusal(f"is void, as {name} is no longer an agent. Ask for a new one.", "void")
                if agent.did != did:
                    return step.refusal(f"is void, as {name} has a new key. Ask for a new one.", "void")
        # This comes last, so that a chain which is gone for good is never waited for.
        if paused := next((step for step in self.steps if roster.agents[step.issuer].paused), None):
            return paused.refusal(f"cannot be used while {paused.issuer} is paused.", "paused", Reason.PAUSED)
        return None


def issuers_of(call: Noted) -> list[str]:
    """Who delegated a call, the root first."""
    return [step["issuer"] for step in GRANTS.get(call, ())]


def check_terms(allow: Iterable[str], when: str | None) -> None:
    try:
        for pattern in allow:
            check_pattern(pattern)
        if when is not None:
            condition(when)
    except ValueError as error:
        raise bad_grant(f"The grant's terms will not do: {error}.") from None


@lru_cache(maxsize=1024)
def condition(source: str) -> Expression:
    return Expression(source, NAMES, trusted=False, guard=True)


def bad_grant(message: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_GRANT, message)


def _step(link: Link, roster: Roster) -> Step:
    parties = _owner(link.issuer, roster), link.issuer, _owner(link.holder, roster), link.holder
    return Step(link.id, *parties, link.allow, link.expires_ms, link.when, link.budget, link.onward)


def _owner(did: str, roster: Roster) -> str:
    if did not in roster.key_owners:
        raise bad_grant(f"The grant names the key {did}, which no agent of this broker has. Ask for a new one.")
    return roster.key_owners[did]
