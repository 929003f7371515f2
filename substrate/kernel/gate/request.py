"""A request on its way through the gate."""

import hashlib
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal, TypeAlias

from substrate.base.clock import new_id
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.calls.rows import Opening
from substrate.kernel.providers.handle import ProviderHandle
from substrate.model.envelope import Envelope, Header
from substrate.model.provider import RENEWED_TIMEOUT, Tool
from substrate.policy.approvals.quorum import Hold
from substrate.store import Transaction
from substrate_identity import Key

Assurance: TypeAlias = Literal["signed", "attested"]


@dataclass(frozen=True, slots=True)
class Purse:
    """A cap for life on what all the calls that name `key` may cost."""

    key: str
    amount: Decimal
    label: str
    """How a refusal speaks of it, such as `the grant from alice`."""
    expires_ms: int | None = None
    """When no call can name it any more, so that its count may be forgotten. None keeps it for ever."""


class Request:
    """The attributes below are set by the checks, in this order. Reading one too early raises, and so refuses."""

    header: Header
    arguments: JsonObject
    handle: ProviderHandle
    tool: Tool

    def __init__(
        self,
        caller: Caller,
        agent: Agent,
        envelope: Envelope,
        assurance: Assurance,
        config: Config,
        now_ms: int,
    ) -> None:
        self.id = new_id()
        """Of the call that it becomes, if it is recorded now."""
        self.caller = caller
        self.agent = agent
        self.envelope = envelope
        self._assurance = assurance
        self.config = config
        self.now_ms = now_ms
        self.hash = hashlib.sha256(envelope.header).hexdigest()
        self.dry = False
        """It is only being explained. A check decides as usual, but must record, charge, count and call nothing."""
        self._unrecorded = False
        self.claims: JsonObject = {}
        """What checks add to the receipt."""
        self.cause_span: str | None = None
        """The trace context of its cause, which it continues if it states none."""
        self.issuers: list[Agent] = []
        """Who delegated the call, the root first. A rule or limit that is aimed at any of them applies to it too."""
        self.holds: list[Hold] = []
        """The approvals that it needs before it may run."""
        self.purses: list[Purse] = []
        """Its cost is reserved against each of these, beside the config's budgets."""
        self.on_record: list[Callable[[Transaction, Opening], Awaitable[None]]] = []
        """Work that checks leave for the transaction which records the call. If it raises, the call is refused."""

    @property
    def assurance(self) -> Assurance:
        """Once a filter or the reading of a near miss has changed it, it is no longer what its agent signed."""
        return "attested" if "original" in self.claims else self._assurance

    @assurance.setter
    def assurance(self, as_sent: Assurance) -> None:
        self._assurance = as_sent

    def involve(self, *agents: str) -> None:
        """These caused or delegated the call, and so may not approve it."""
        self.claims["involved"] = sorted({*self.claims.get("involved", ()), *agents})

    @property
    def citation(self) -> JsonObject:
        """What names it as it was sent, once that envelope is gone."""
        own = {"request_hash": self.hash, "body_hash": self.header.body_hash, "assurance": self.assurance}
        return dict(self.claims.get("original", own))

    def attest(self, header: Header, body: bytes, arguments: JsonObject, broker_key: Key) -> None:
        """From here on it is this request, which the broker signs."""
        self.claims["original"] = self.citation
        self.envelope = Envelope.attest(header, body, broker_key)
        self.header, self.arguments = Header.parse(self.envelope.header), arguments
        self.hash = hashlib.sha256(self.envelope.header).hexdigest()

    def leave_no_record(self) -> None:
        """It runs on this node and nothing of it is stored, but it still counts against rates and budgets."""
        self.tool, self._unrecorded = replace(self.tool, recorded=False), True

    @property
    def is_errand(self) -> bool:
        """It looks, waits, acknowledges, answers or cancels, which an agent at its limits must still be able to do."""
        return not (self.tool.recorded or self._unrecorded) or self.header.tool == "substrate.call_answer"

    @property
    def fingerprint(self) -> str:
        """Identifies the envelope as it was sent. It begins with the time so that its index grows at one end."""
        sent = self.header.original["request_hash"] if self.header.original else self.hash
        return f"{self.header.created_ms:012x}{sent[:32]}"

    @property
    def timeout(self) -> float:
        if asked := self.header.timeout_ms:
            return asked / 1000
        own, timeouts = self.tool.timeout if hasattr(self, "tool") else None, self.config.settings.timeouts
        if own:
            return timeouts.longest_call if own == math.inf and self.tool.recorded else own
        peer_ms = (self.header.meta or {}).get(RENEWED_TIMEOUT) if self.agent.outside else None
        if type(peer_ms) is int and peer_ms > 0:
            return min(peer_ms, 1000 * timeouts.longest_call) / 1000
        return timeouts.call


class Duplicate(Exception):
    """The request was admitted before, as the call `id`. It is answered with that call."""

    def __init__(self, id: str) -> None:
        self.id = id
