"""Everything known about agents at one moment, and the decisions that follow from it. No I/O."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import OPERATOR, suggestion
from substrate.kernel.agents.agent import WITHIN, Agent, Caller, Group, Token
from substrate.kernel.agents.vouched import Vouched, rights_within

REOPEN = "admin.store_reopen"


@dataclass(frozen=True, slots=True)
class Roster:
    """All agents, groups and tokens at one revision. It is never changed, only replaced."""

    agents: Mapping[str, Agent] = field(default_factory=dict)
    groups: Mapping[str, Group] = field(default_factory=dict)
    key_owners: Mapping[str, str] = field(default_factory=dict)
    """Each DID ever enrolled, and whose it was."""
    tokens: Mapping[str, Token] = field(default_factory=dict)
    token_ids: Mapping[str, str] = field(default_factory=dict)
    """By the token's hash."""
    subjects: Mapping[tuple[str, str, str], str] = field(default_factory=dict)
    """The agents enrolled on an issuer's word, by `Vouched.identity`."""
    restored_ms: int = 0
    """When the store was last found to have been restored from a backup, if ever."""
    operator_only: bool = False
    """The revocations that the backup lacks have yet to be redone."""

    def current(self, caller: Caller, now_ms: int) -> Agent:
        """The caller's agent as it is now, if the credential that it showed still holds and it is not paused."""
        # The credential comes first, so that one which is gone for good is never told to try again.
        agent = self._credited(caller, now_ms)
        if agent.paused:
            message = f"The agent {agent.name} is paused. An operator runs `substrate agent resume {agent.name}`."
            raise SubstrateError(Reason.PAUSED, message, {"agent": agent.name})
        if self.operator_only and not _may_reopen(agent, caller):
            raise SubstrateError(
                Reason.PAUSED,
                "The broker was restored from a backup, and serves only its operator's key for now. The operator "
                "redoes the revocations that the backup lacks, and then runs `substrate store reopen`.",
                {"agent": agent.name, "restored": True},
            )
        return agent

    def _credited(self, caller: Caller, now_ms: int) -> Agent:
        agent = self.agents[caller.name]
        if agent.state != "active":
            how = (
                "revoked" if agent.state == "revoked" else "unpaired" if agent.dismissed else "removed from the config"
            )
            raise SubstrateError(Reason.REVOKED, f"The agent {agent.name} was {how}. Ask an operator.")
        if caller.vouched:
            return self._as_vouched(agent, caller.vouched, now_ms)
        if caller.token_id:
            token = self.tokens[caller.token_id]
            if token.revoked:
                raise SubstrateError(Reason.REVOKED, "This token was revoked. Ask an operator for a new one.")
            if token.expires_ms is not None and token.expires_ms <= now_ms and not caller.lasting:
                raise SubstrateError(
                    Reason.CREDENTIAL_EXPIRED, "This token has expired. Ask an operator for a new one."
                )
        elif caller.did != agent.did and not caller.lasting:
            raise SubstrateError(Reason.REVOKED, f"This key of {agent.name} was replaced. Use its current one.")
        return agent

    def _as_vouched(self, agent: Agent, who: Vouched, now_ms: int) -> Agent:
        if who.expires_ms <= now_ms:
            raise SubstrateError(Reason.CREDENTIAL_EXPIRED, "The JWT has expired. Get a new one from its issuer.")
        # Otherwise a user could take a name early, and inherit what the config later gives to that name.
        if agent.declared and who.settings.subjects.get(who.subject) != agent.name:
            advice = f"If it is yours, an operator lists you in `oidc.{who.issuer}.subjects`."
            raise SubstrateError(Reason.REVOKED, f"The config now declares the agent {agent.name}. {advice}")
        shared = (pattern for name in who.groups if name in self.groups for pattern in self.groups[name].allow)
        rights = rights_within((*agent.rights.patterns, *shared), who.providers)
        return replace(agent, groups=tuple(dict.fromkeys((*agent.groups, *who.groups))), rights=rights)

    def is_retired(self, did: str) -> bool:
        owner = self.agents.get(self.key_owners.get(did, ""))
        return owner is not None and (owner.did != did or owner.state == "revoked")

    def named(self, name: str) -> Agent:
        if name not in self.agents:
            hint = suggestion(name, self.agents) or " `substrate agent list` shows them."
            raise SubstrateError(Reason.NOT_FOUND, f"There is no agent called {name}.{hint}")
        return self.agents[name]

    def active(self, name: str) -> Agent:
        agent = self.named(name)
        if agent.state != "active":
            raise SubstrateError(Reason.CONFLICT, f"The agent {name} is {agent.state}. Enrol another.")
        return agent

    def editable(self, name: str) -> Agent:
        agent = self.active(name)
        if agent.declared:
            raise belongs_to_config(f"agent {name}")
        return agent

    def namesake(self, name: str) -> Agent | None:
        folded = name.lower()
        return next((agent for agent in self.agents.values() if agent.name.lower() == folded), None)

    def check_unused(self, did: str) -> None:
        if owner := self.key_owners.get(did):
            whose = f"was {owner}'s and is retired for good" if self.is_retired(did) else f"belongs to {owner}"
            raise SubstrateError(Reason.ALREADY_EXISTS, f"That key {whose}. Generate a new one.")

    @property
    def has_operator(self) -> bool:
        """Whether anyone could still hand out rights."""
        active = (agent for agent in self.agents.values() if agent.state == "active" and not agent.paused)
        return any(agent.rights.allows("admin.agent_allow") for agent in active)


def _may_reopen(agent: Agent, caller: Caller) -> bool:
    """Only those for whom the home or the config vouches. Any token, or any other agent, may have been revoked."""
    is_vouched_for = agent.name == OPERATOR or agent.declared
    return is_vouched_for and caller.credential == "key" and caller.door != WITHIN and agent.rights.allows(REOPEN)


def belongs_to_config(what: str) -> SubstrateError:
    return SubstrateError(
        Reason.CONFLICT, f"The config declares the {what}. Change it there and run `substrate reload`."
    )
