"""The call record: all that is known of a call before its outcome, and so all that its receipt will say."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Generic, Literal, Protocol, TypeAlias, TypeVar, overload

from substrate.base import money
from substrate.base.clock import milliseconds, rfc3339
from substrate.base.strictjson import JsonObject
from substrate.model.call import State

T = TypeVar("T")
D = TypeVar("D")

Assurance: TypeAlias = Literal["signed", "attested"]
Metering: TypeAlias = Literal["bounded", "unbounded"]

# The fields that are claims of the same name. An optional one is claimed only if it has a value.
_REQUIRED = ("id", "broker", "agent", "did", "credential", "door", "tool", "config_hash")
_ALMOST_ALWAYS = ("assurance", "request_hash", "body_hash", "tool_hash")
_SELDOM = (
    *("behind", "original", "traceparent", "span", "cause", "cause_derived", "root", "depth", "involved"),
    *("policy_from", "resumed", "metered"),
)
_OPTIONAL = _ALMOST_ALWAYS + _SELDOM
_seldom = attrgetter(*_SELDOM)

OWN_CLAIMS = {
    *(*_REQUIRED, *_OPTIONAL, "started", "reserved", "cost"),
    *("state", "time", "reason", "error_hash", "result_hash", "provider_did", "result_assurance", "result_signature"),
}
"""What only the broker may say in a receipt. Each `Note` adds its name."""


@dataclass(slots=True)
class CallRecord:
    """What the kernel knows of a call is in these fields. What a feature learns is in `notes`, under its own `Note`.

    The record of a refused request has only what had been established by then.
    """

    id: str
    broker: str
    agent: str
    did: str
    credential: str
    door: str
    config_hash: str
    started_ms: int
    notes: JsonObject = field(default_factory=dict)
    behind: str | None = None
    policy_from: str | None = None

    tool: str = ""
    assurance: Assurance | None = None
    request_hash: str | None = None
    body_hash: str | None = None
    original: JsonObject | None = None
    """Cites the request as it was sent, if a check has changed it since."""
    salt: bytes = b""
    """The envelope's, once its body has been accepted. It is stored beside the claims, and is never one of them."""
    tool_hash: str | None = None

    traceparent: str | None = None
    span: str | None = None
    """Its own place in a trace, written as a traceparent, if calls are traced."""
    cause: str | None = None
    cause_derived: bool = False
    root: str | None = None
    """The first call of the chain that its cause belongs to."""
    depth: int = 0
    involved: tuple[str, ...] = ()
    """The agents that caused or delegated it, and so may not approve it."""
    resumed: int = 0

    reserved: int | None = None
    """What is set aside for it, in billionths."""
    cost: int | None = None
    """What its provider has reported, or else what was reserved once the provider is known to have seen it."""
    metered: Metering | None = None
    """Set if its cost is reserved just before its dispatch, and not with its record."""

    @property
    def onward_trace(self) -> str | None:
        """The parent of whatever the call leads to."""
        return self.span or self.traceparent

    def copy(self) -> CallRecord:
        return replace(self, notes=dict(self.notes))

    def involve(self, *agents: str) -> None:
        self.involved = tuple(sorted({*self.involved, *agents}))

    def settled(self, state: State) -> CallRecord:
        """With the cost that a call which has a reservation comes to, if it ends in this state."""
        reserved, reported = self.reserved or 0, self.cost
        # A tool that states its own bound counts what a broken call used, and the bound is far more than any price.
        if state is State.UNKNOWN and (self.metered != "bounded" or reported is None):
            return replace(self, cost=max(reserved, reported or 0))
        if reported is None:
            return replace(self, cost=0 if state in (State.REFUSED, State.CANCELLED) else reserved)
        return self

    def to_claims(self) -> JsonObject:
        """As it is stored until the call ends, and as the receipt then says it."""
        claims: JsonObject = {
            "id": self.id,
            "broker": self.broker,
            "agent": self.agent,
            "did": self.did,
            "credential": self.credential,
            "door": self.door,
            "tool": self.tool,
            "started": rfc3339(self.started_ms),
            "config_hash": self.config_hash,
        }
        for name in _OPTIONAL if any(_seldom(self)) else _ALMOST_ALWAYS:
            if value := getattr(self, name):
                claims[name] = value
        if self.reserved is not None:
            claims["reserved"] = money.show(self.reserved)
        if self.cost is not None:
            claims["cost"] = money.show(self.cost)
        return claims | self.notes | claims if self.notes else claims

    @classmethod
    def from_claims(cls, claims: JsonObject, salt: bytes = b"") -> CallRecord:
        """Those of a receipt will do too. What they say of the outcome is then among the notes."""
        notes = dict(claims)
        known = {name: notes.pop(name, "") for name in _REQUIRED}
        known |= {name: notes.pop(name) for name in _OPTIONAL if name in notes}
        known |= {name: money.parse_shown(notes.pop(name)) for name in ("reserved", "cost") if name in notes}
        known["involved"] = tuple(known.get("involved", ()))
        return cls(**known, started_ms=milliseconds(notes.pop("started")), salt=salt, notes=notes)


class Noted(Protocol):
    """A call record, or the request or running call that it belongs to."""

    @property
    def notes(self) -> JsonObject: ...


@dataclass(frozen=True)
class Note(Generic[T]):
    """One fact about a call, which the feature that declares it owns: `HELD_BY = Note[list[str]]("held_by")`.

    Its value is JSON. It is stored with the call, comes back on any node, and is in the receipt under this name.
    """

    name: str

    def __post_init__(self) -> None:
        OWN_CLAIMS.add(self.name)

    def on(self, call: Noted) -> bool:
        return self.name in call.notes

    @overload
    def get(self, call: Noted) -> T | None: ...
    @overload
    def get(self, call: Noted, default: D) -> T | D: ...
    def get(self, call: Noted, default: object = None) -> object:
        return call.notes.get(self.name, default)

    def set(self, call: Noted, value: T) -> None:
        call.notes[self.name] = value

    def drop(self, call: Noted) -> None:
        call.notes.pop(self.name, None)
