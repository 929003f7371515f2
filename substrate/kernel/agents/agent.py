"""Agents and their credentials, as values."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.vouched import Vouched
from substrate.model.clientsession import ClientSession
from substrate.model.principal import principal_of

WITHIN = "broker"
"""The door of a call that the broker makes itself on an agent's behalf, and whose cause it therefore knows."""

AgentState: TypeAlias = Literal["active", "removed", "revoked"]
"""`removed` left the config or was dismissed. It may return, without its tokens; a revoked one never does."""


@dataclass(frozen=True, slots=True)
class Agent:
    name: str
    did: str
    state: AgentState
    declared: bool
    """It comes from the config, which alone may change its key, groups and rights."""
    groups: tuple[str, ...]
    allow: tuple[str, ...]
    created_ms: int
    rights: Rights = field(compare=False)
    """Its own patterns and those of its groups."""
    paused: bool = False
    """It can do nothing for now, but keeps all that it has and can still be sent mail."""

    @property
    def outside(self) -> bool:
        """Its DID is not one that signs envelopes: it is a peer, and may be another broker with agents of its own."""
        return not self.did.startswith("did:key:z6Mk")

    @property
    def dismissed(self) -> bool:
        return self.state == "removed" and not self.declared


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    declared: bool
    allow: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Token:
    id: str
    agent: str
    label: str | None
    created_ms: int
    expires_ms: int | None
    revoked: bool


@dataclass(frozen=True, slots=True)
class Caller:
    """An agent that a door has authenticated. It may be revoked at any moment, so each request checks it again."""

    name: str
    door: str
    did: str | None = None
    """The key that it proved, unless it showed a token."""
    token_id: str | None = None
    vouched: Vouched | None = None
    """What an OIDC issuer said of it, if it showed such a JWT."""
    behind: str | None = None
    """For a peer with agents of its own: the one that it says it is calling for."""
    lasting: bool = False
    """It acts for a run, which belongs to the agent: a new key or its token's expiry does not end it."""
    session: ClientSession | None = field(default=None, compare=False, repr=False)
    """The connection or MCP session that the request came in, if its door keeps one."""

    @property
    def principal(self) -> str:
        return principal_of(self.name, self.behind)

    @property
    def credential(self) -> str:
        if self.vouched:
            return self.vouched.credential
        return f"token:{self.token_id}" if self.token_id else "key"

    def to_json(self) -> dict[str, Any]:
        """For a call that is taken up later, or on another node. `Registry.recall` reads it."""
        who = self.vouched
        vouched = who and {
            "issuer": who.issuer,
            "subject": who.subject,
            "groups": who.groups,
            "providers": who.providers,
        }
        stored = {"name": self.name, "door": self.door, "did": self.did, "token_id": self.token_id, "vouched": vouched}
        return stored | {name: value for name, value in (("behind", self.behind), ("lasting", self.lasting)) if value}
