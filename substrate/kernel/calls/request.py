"""A request on its way through the checks, and what they may ask for it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.record import Assurance, CallRecord, Note
from substrate.model.envelope import Envelope, Header
from substrate.model.provider import RENEWED_TIMEOUT
from substrate.store import Transaction
from substrate_identity import Key

if TYPE_CHECKING:
    from substrate.kernel.calls.route import Route

Work: TypeAlias = Callable[[Transaction, CallRecord], Awaitable[None]]

HELD_BY = Note[list[str]]("held_by")
"""The rules of the holds that a call was recorded with."""
ORDERED_AS = Note[str]("commission")
"""The key of a call that the broker undertook to make. Nobody waits for its answer."""
SESSION = Note[JsonObject]("session")
"""The client session of a call that does not run at once: its `id`, and whether the call has `required` it."""


@dataclass(frozen=True, slots=True)
class Hold:
    """One demand for approval. A call that has several must satisfy each."""

    rule: str
    approvers: Sequence[str] = ()
    """Groups or agents. With none, the right to approve the tool is enough."""
    needed: int = 1
    expires: float | None = None
    message: str | None = None
    """For the caller."""

    def counts(self, agent: Agent) -> bool:
        return not self.approvers or any(name in self.approvers for name in (agent.name, *agent.groups))


@dataclass(frozen=True, slots=True)
class Budget:
    """A cap for life on what all the calls that name `key` may cost."""

    key: str
    amount: Decimal
    label: str
    """How a refusal speaks of it, such as `the grant from alice`."""
    expires_ms: int | None = None
    """When no call can name it any more, so that its count may be forgotten. None keeps it for ever."""


class Charge(NamedTuple):
    """What a call takes from counters in the transaction that records it, and so never as a duplicate."""

    take: Callable[[Transaction, Sequence[Any]], Awaitable[None]]
    """Is given the `amounts` of all the calls that are recorded together and name this function.

    It raises if they do not all fit. The transaction is then rolled back, and each of them is tried alone.
    """
    amounts: Any


@dataclass(frozen=True, slots=True)
class StandingIn(Caller):
    """The caller of a call that stands in for another. Only the broker can make one, unlike a mark in `meta`."""

    tool: str = ""
    """The one that did not answer."""

    @classmethod
    def of(cls, caller: Caller, tool: str) -> StandingIn:
        return cls(**{field.name: getattr(caller, field.name) for field in fields(Caller)}, tool=tool)


class Request:
    """An authentic header and its body, with the record that they become and the route that they take.

    A feature's checks see it only once its `arguments` are parsed. Until `route.found`, `tool` and `handle` are blanks.
    """

    # What checks may ask for. Few do, so a request has none of these of its own until one is assigned.
    holds: tuple[Hold, ...] = ()
    """The approvals that it needs before it may run."""
    issuers: tuple[Agent, ...] = ()
    """Who delegated the call, the root first. A rule or limit that is aimed at any of them applies to it too."""
    budgets: tuple[Budget, ...] = ()
    """Its cost is reserved against each of these, beside the config's."""
    charge: Charge | None = None
    on_record: tuple[Work, ...] = ()
    """Work for the transaction that records the call, after its charge. If any raises, the call is refused."""
    likely_cause: CallRecord | None = None
    """What caused it if it states no cause, as far as a feature can tell."""
    cause_span: str | None = None
    """The trace context of its cause, which it continues if it states none."""
    dry = False
    """It is only being explained. A check decides as usual, but must record, charge, count and call nothing."""
    _unrecorded = False

    def __init__(
        self,
        caller: Caller,
        route: Route,
        record: CallRecord,
        envelope: Envelope,
        header: Header,
        arguments: JsonObject,
        now_ms: int,
    ) -> None:
        self.caller = caller
        self.route = route
        self.agent = route.agent
        """Under a grant, it has the rights that are lent to it in place of its own."""
        self.config = route.config
        self.handle = route.handle
        self.tool = route.tool
        self.record = record
        self.id = record.id
        self.notes = record.notes
        self.envelope = envelope
        self.header = header
        self.arguments = arguments
        self.now_ms = now_ms

    def copy(self) -> Request:
        """For a question such as how it would fare under another agent. Nothing noted on the copy is kept."""
        other = copy(self)
        other.record = self.record.copy()
        other.notes = other.record.notes
        return other

    @property
    def assurance(self) -> Assurance:
        return self.record.assurance or "attested"

    @property
    def citation(self) -> JsonObject:
        """What names it as it was sent, once that envelope is gone."""
        record = self.record
        own = {"request_hash": record.request_hash, "body_hash": record.body_hash, "assurance": record.assurance}
        return dict(record.original or own)

    def attest(self, header: Header, body: bytes, arguments: JsonObject, broker_key: Key) -> None:
        """From here on it is this request, which the broker signs. It is no longer what its agent signed."""
        record = self.record
        record.original, record.assurance = self.citation, "attested"
        self.envelope = envelope = Envelope.attest(header, body, broker_key)
        self.header, self.arguments = Header.parse(envelope.header), arguments
        record.request_hash, record.body_hash = hashlib.sha256(envelope.header).hexdigest(), self.header.body_hash
        record.salt = envelope.salt

    def leave_no_record(self) -> None:
        """It runs on this node and nothing of it is stored, but it still counts against rates and budgets."""
        self.tool, self._unrecorded = replace(self.tool, recorded=False), True

    @property
    def is_exempt(self) -> bool:
        """It looks, waits, acknowledges, answers or cancels, which an agent at its limits must still be able to do."""
        return not (self.tool.recorded or self._unrecorded) or self.header.tool == "substrate.call_answer"

    @property
    def fingerprint(self) -> str:
        """Identifies the envelope as it was sent. It begins with the time so that its index grows at one end."""
        sent = self.header.original["request_hash"] if self.header.original else self.record.request_hash
        return f"{self.header.created_ms:012x}{sent:.32}"

    @property
    def timeout(self) -> float:
        if asked := self.header.timeout_ms:
            return asked / 1000
        own, timeouts = self.tool.timeout, self.config.settings.timeouts
        if own:
            return timeouts.longest_call if own == math.inf and self.tool.recorded else own
        peer_ms = self.header.meta.get(RENEWED_TIMEOUT) if self.header.meta else None
        if type(peer_ms) is int and peer_ms > 0 and self.agent.outside:
            return min(peer_ms, 1000 * timeouts.longest_call) / 1000
        return timeouts.call


class LostRace(Exception):
    """Raised by work `on_record` that finds a duplicate recorded, to roll back. The request is then checked again."""
