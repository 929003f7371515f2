"""The operator's tools for agents, their tokens and groups."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from substrate.base.clock import now_ms, rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.config.types import Did, Duration, Name, Pattern
from substrate.kernel.agents import rows
from substrate.kernel.agents.agent import Agent, AgentState, Token
from substrate.kernel.agents.registry import Registry
from substrate.kernel.agents.roster import Roster, belongs_to_config
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate_identity.tokens import hash_api_token, new_api_token


class TokenView(BaseModel):
    id: str
    agent: str
    label: str | None
    state: Literal["active", "expired", "revoked"]
    created: str
    expires: str | None


class NewToken(TokenView):
    token: str


class TokenList(BaseModel):
    tokens: list[TokenView]


_AgentName = Annotated[Name, Field(description="The agent's name.")]
_NewDid = Annotated[Did, Field(description="Its DID.")]
_Groups = Annotated[Sequence[Name], Field(description="Names of groups.")]
_Rights = Annotated[Sequence[Pattern], Field(description="Rights, each TOOL or TOOL:OBJECT as a glob.")]
_GroupName = Annotated[Name, Field(description="The group's name.")]
_Label = Annotated[
    Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")] | None,
    Field(description="A note on where it is used."),
]
_OnlyAgent = Annotated[Name | None, Field(description="Only this agent's.")]
_TokenId = Annotated[str, Field(description="As token_list shows it.")]


class TokenTools:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @builtin("admin.token_create", Kind.CHANGE, object="name", secret="token")
    async def create(
        self,
        call: BuiltinCall,
        name: _AgentName,
        ttl: Duration | None = None,
        label: _Label = None,
    ) -> NewToken:
        """Issue a bearer token for an agent. It is shown this once, and without `ttl` lasts until it is revoked."""
        (token_id, secret), now = new_api_token(), now_ms()
        async with self._registry.changing(call.tx) as roster:
            check_credential(call, roster, roster.active(name))
            expires_ms = now + round(ttl * 1000) if ttl else None
            token = Token(token_id, name, label, now, expires_ms, revoked=False)
            await rows.add_token(call.tx, token, hash_api_token(secret))
        return NewToken(**_token_view(token, roster).model_dump(), token=secret)

    @builtin("admin.token_list", Kind.QUERY, object="name")
    async def list_tokens(self, name: _OnlyAgent = None) -> TokenList:
        """List the tokens of one agent or of all. The secrets themselves are not kept."""
        roster = self._registry.roster
        owner = name and roster.named(name).name
        return TokenList(
            tokens=[_token_view(token, roster) for token in roster.tokens.values() if owner in (None, token.agent)]
        )

    @builtin("admin.token_revoke", Kind.CHANGE)
    async def revoke(self, call: BuiltinCall, id: _TokenId) -> TokenView:
        """End one token, and the streams that were opened with it."""
        async with self._registry.changing(call.tx) as roster:
            if id not in roster.tokens:
                raise SubstrateError(Reason.NOT_FOUND, "No token has that id. `substrate token list` shows the ids.")
            await rows.revoke_token(call.tx, id)
        return _token_view(replace(roster.tokens[id], revoked=True), roster)


def _token_view(token: Token, roster: Roster) -> TokenView:
    revoked = token.revoked or roster.agents[token.agent].state == "revoked"
    expired = token.expires_ms is not None and token.expires_ms <= now_ms()
    return TokenView(
        id=token.id,
        agent=token.agent,
        label=token.label,
        state="revoked" if revoked else "expired" if expired else "active",
        created=rfc3339(token.created_ms),
        expires=rfc3339(token.expires_ms) if token.expires_ms else None,
    )


class Pause(BaseModel):
    name: str
    paused: bool
    changed: bool
    """False if it was so already."""


class AgentView(BaseModel):
    name: str
    did: str
    state: AgentState
    paused: bool
    declared: bool
    groups: list[str]
    allow: list[str]
    created: str


class Granted(AgentView):
    warnings: list[str]
    """About what was given but allows nothing yet, and so may be misspelled."""


class AgentList(BaseModel):
    agents: list[AgentView]


class GroupView(BaseModel):
    name: str
    declared: bool
    allow: list[str]
    members: list[str]


class GroupGranted(GroupView):
    warnings: list[str]


class GroupList(BaseModel):
    groups: list[GroupView]


class AgentTools:
    def __init__(self, host: Host) -> None:
        self._registry, self._enrolment = host.registry, host.agents
        self._is_provider = host.catalogue.has

    @builtin("admin.agent_add", Kind.CHANGE, object="name")
    async def add(
        self, call: BuiltinCall, name: _AgentName, did: _NewDid, allow: Sequence[Pattern] = (), groups: _Groups = ()
    ) -> Granted:
        """Enrol an agent by its public key. It can do only what `allow` and its groups name."""
        roster = await self._enrolment.locked(call.tx)
        check_grant(call, roster, allow, groups)
        await self._enrolment.add(call.tx, name, did, allow, groups)
        return self._granted(await _reread(call, name), roster, allow, groups)

    @builtin("admin.agent_list", Kind.QUERY)
    async def list_agents(self) -> AgentList:
        """List every agent, revoked ones too."""
        return AgentList(agents=[_view(agent) for agent in self._registry.roster.agents.values()])

    @builtin("admin.agent_allow", Kind.CHANGE, object="name")
    async def allow(self, call: BuiltinCall, name: _AgentName, allow: _Rights = (), groups: _Groups = ()) -> Granted:
        """Give an agent more rights or groups."""
        async with self._registry.changing(call.tx) as roster:
            agent = roster.editable(name)
            check_grant(call, roster, allow, groups)
            await rows.set_rights(call.tx, name, [*agent.allow, *allow], [*agent.groups, *groups])
        return self._granted(await _reread(call, name), roster, allow, groups)

    @builtin("admin.agent_disallow", Kind.CHANGE, object="name")
    async def disallow(
        self,
        call: BuiltinCall,
        name: _AgentName,
        allow: Annotated[Sequence[str], Field(description="Rights, each TOOL or TOOL:OBJECT as a glob.")] = (),
        groups: Annotated[Sequence[str], Field(description="Names of groups.")] = (),
    ) -> AgentView:
        """Take rights or groups from an agent, each spelled as it was given."""
        async with self._registry.changing(call.tx) as roster:
            agent = roster.editable(name)
            await rows.set_rights(
                call.tx, name, _without(agent.allow, allow, name), _without(agent.groups, groups, name)
            )
        return await _reread(call, name)

    @builtin("admin.agent_rotate", Kind.CHANGE, object="name")
    async def rotate(self, call: BuiltinCall, name: _AgentName, did: _NewDid) -> AgentView:
        """Give an agent a new key. The old one is retired for good; rights, tokens and calls stay."""
        roster = await self._enrolment.locked(call.tx)
        check_credential(call, roster, roster.editable(name))
        await self._enrolment.move(call.tx, name, did)
        return await _reread(call, name)

    @builtin("admin.agent_revoke", Kind.CHANGE, object="name")
    async def revoke(self, call: BuiltinCall, name: _AgentName) -> AgentView:
        """End an agent for good, with its key, its tokens, its open streams and its running calls."""
        async with self._registry.changing(call.tx) as roster:
            await rows.set_state(call.tx, roster.named(name).name, "revoked")
        return await _reread(call, name)

    @builtin("admin.agent_pause", Kind.CHANGE, object="name")
    async def pause(self, call: BuiltinCall, name: _AgentName) -> Pause:
        """Stop an agent until it is resumed: its requests, streams, running calls and the grants that it issued."""
        return await self._set_paused(call, name, paused=True)

    @builtin("admin.agent_resume", Kind.CHANGE, object="name")
    async def resume(self, call: BuiltinCall, name: _AgentName) -> Pause:
        """Let a paused agent go on. Its held calls that were approved meanwhile then run."""
        return await self._set_paused(call, name, paused=False)

    async def _set_paused(self, call: BuiltinCall, name: str, *, paused: bool) -> Pause:
        async with self._registry.changing(call.tx) as roster:
            changed = roster.active(name).paused != paused
            await rows.set_paused(call.tx, name, paused)
        return Pause(name=name, paused=paused, changed=changed)

    @builtin("admin.group_allow", Kind.CHANGE, object="name")
    async def group_allow(self, call: BuiltinCall, name: _GroupName, allow: _Rights) -> GroupGranted:
        """Give rights to every member of a group."""
        async with self._registry.changing(call.tx) as roster:
            check_grant(call, roster, allow)
            await rows.set_group(call.tx, name, [*_group_rights(roster, name), *allow])
        group = _group_view(await rows.load(call.tx), name)
        return GroupGranted(**group.model_dump(), warnings=self._unknown_providers(allow))

    @builtin("admin.group_disallow", Kind.CHANGE, object="name")
    async def group_disallow(
        self,
        call: BuiltinCall,
        name: _GroupName,
        allow: Annotated[Sequence[str], Field(description="Rights, each TOOL or TOOL:OBJECT as a glob.")],
    ) -> GroupView:
        """Take rights from a group, each spelled as it was given."""
        async with self._registry.changing(call.tx) as roster:
            await rows.set_group(call.tx, name, _without(_group_rights(roster, name), allow, name))
        return _group_view(await rows.load(call.tx), name)

    @builtin("admin.group_list", Kind.QUERY)
    async def list_groups(self) -> GroupList:
        """List the groups that have rights or members."""
        roster = self._registry.roster
        names = {*roster.groups, *(group for agent in roster.agents.values() for group in agent.groups)}
        return GroupList(groups=[_group_view(roster, name) for name in sorted(names)])

    def _granted(self, agent: AgentView, roster: Roster, allow: Sequence[str], groups: Sequence[str]) -> Granted:
        warnings = self._unknown_providers(allow)
        warnings += [
            f"The group {group} has no rights yet. Give it some with `substrate group allow`."
            for group in groups
            if not (group in roster.groups and roster.groups[group].allow)
        ]
        return Granted(**agent.model_dump(), warnings=warnings)

    def _unknown_providers(self, allow: Sequence[str]) -> list[str]:
        return [
            f"There is no provider called {named[1]}, so {pattern} allows nothing yet."
            for pattern in allow
            if (named := re.match(r"([^.*?[:]+)\.", pattern)) and not self._is_provider(named[1])
        ]


def _group_rights(roster: Roster, name: str) -> tuple[str, ...]:
    group = roster.groups.get(name)
    if group and group.declared:
        raise belongs_to_config(f"group {name}")
    return group.allow if group else ()


def _without(held: Sequence[str], dropped: Sequence[str], holder: str) -> list[str]:
    # Saying nothing would let an operator believe that `files.write` had been cut out of `files.*`.
    if absent := [item for item in dropped if item not in held]:
        raise SubstrateError(
            Reason.NOT_FOUND, f"{holder} was not given {absent[0]}. Name one of: {', '.join(held) or '(none)'}."
        )
    return [item for item in held if item not in dropped]


async def _reread(call: BuiltinCall, name: str) -> AgentView:
    return _view((await rows.load(call.tx)).agents[name])


def _view(agent: Agent) -> AgentView:
    return AgentView(
        name=agent.name,
        did=agent.did,
        state=agent.state,
        paused=agent.paused and agent.state == "active",
        declared=agent.declared,
        groups=list(agent.groups),
        allow=list(agent.allow),
        created=rfc3339(agent.created_ms),
    )


def _group_view(roster: Roster, name: str) -> GroupView:
    group = roster.groups.get(name)
    return GroupView(
        name=name,
        declared=bool(group and group.declared),
        allow=list(group.allow) if group else [],
        members=[agent.name for agent in roster.agents.values() if name in agent.groups and agent.state == "active"],
    )


def check_grant(
    call: BuiltinCall, roster: Roster, patterns: Iterable[str], groups: Iterable[str] = (), *, tool: str | None = None
) -> None:
    """A right to manage only some agents or groups must not be a way to get more than its holder has.

    `tool` is the right under which the call is made, where that is not its own name.
    """
    tool = tool or f"admin.{call.tool}"
    if lacking := _beyond(roster.agents[call.agent], tool, patterns, groups):
        raise _refusal(tool, f"you can give only what you hold yourself, and you lack {lacking}")


def check_credential(call: BuiltinCall, roster: Roster, agent: Agent) -> None:
    """Whoever makes an agent's token or chooses its key can act as that agent."""
    if _beyond(roster.agents[call.agent], tool := f"admin.{call.tool}", agent.allow, agent.groups):
        raise _refusal(tool, f"you cannot make a credential for {agent.name}, who has rights or groups that you lack")


def _beyond(caller: Agent, tool: str, patterns: Iterable[str], groups: Iterable[str]) -> str | None:
    if caller.rights.allows(tool):
        return None
    lacking = [f"the right {pattern}" for pattern in patterns if not caller.rights.includes(pattern)]
    lacking += [f"the group {group}" for group in groups if group not in caller.groups]
    return lacking[0] if lacking else None


def _refusal(tool: str, consequence: str) -> SubstrateError:
    return SubstrateError(
        Reason.NOT_ALLOWED, f"Your right to {tool} names an object, so {consequence}. Ask an operator."
    )
